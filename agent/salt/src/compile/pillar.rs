//! The pillar: each matching file merged deeply over those before it, and over what it includes.
//!
//! `render_pillar` and `render_pstate` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/pillar/__init__.py>

use std::collections::HashMap;

use plimsoll_core::yaml::MAX_DEPTH;

use super::sls::{MAX_INCLUDE_DEPTH, SlsDocument, SlsLoader};
use super::top;
use crate::error::{Result, SourceLocation, bail};
use crate::lowstate::Diagnostics;
use crate::python::{Dict, KeyOrder, Value};

/// Given pillar data on its command line, Salt renders the files a second time, and they then see
/// the first result.
pub fn load(loader: &mut SlsLoader<'_>) {
    render_all(loader);
    if loader.tree.pillar_was_read.get() && !loader.tree.input.pillar.is_empty() {
        *loader.diagnostics = Diagnostics::default();
        render_all(loader);
    }
}

fn render_all(loader: &mut SlsLoader<'_>) {
    let pillar = Dict::default();
    let mut rendered = RenderedFiles::new();
    let mut done = Vec::new();

    for wanted in top::matches(loader) {
        if done.contains(&wanted.name) {
            continue;
        }
        for name in loader.expand(&wanted.name) {
            if wanted.may_be_missing && loader.find(&name).is_none() {
                continue;
            }

            let data = render_file(
                loader,
                &name,
                wanted.origin.as_ref(),
                Dict::default(),
                &mut rendered,
                0,
            );
            let copy = loader.tree.memory.deep_copy(&data);
            let merged = copy.and_then(|copy| loader.tree.merge_pillar(&pillar, &copy));
            loader.diagnostics.ok_or_report(merged);
        }
        done.push(wanted.name);
    }

    let stored = loader.tree.set_pillar(&pillar);
    loader.diagnostics.ok_or_report(stored);
}

/// Each file's own data, which is all that a second `include` of it gets.
type RenderedFiles = HashMap<String, Dict>;

/// A file with a fault gives no data. The fault is reported, and stops the tree before any state is
/// read.
fn render_file(
    loader: &mut SlsLoader<'_>,
    name: &str,
    asked_at: Option<&SourceLocation>,
    defaults: Dict,
    rendered: &mut RenderedFiles,
    depth: usize,
) -> Dict {
    let Some(document) = loader.load(name, asked_at, defaults) else {
        return Dict::default();
    };

    let merged = with_includes(loader, name, &document, rendered, depth);
    loader.diagnostics.ok_or_report(merged).unwrap_or_default()
}

fn with_includes(
    loader: &mut SlsLoader<'_>,
    name: &str,
    document: &SlsDocument,
    rendered: &mut RenderedFiles,
    depth: usize,
) -> Result<Dict> {
    let own = Dict::default();
    let mut includes = [].as_slice();
    for entry in document.entries(document.node.as_ref(), "a pillar file")? {
        match entry.key.as_str() {
            Some("include") => includes = document.items(entry.value, entry.line, "`include`")?,
            _ => own.set(entry.key, document.value(entry.value)?),
        }
    }
    rendered.insert(name.to_owned(), own.clone());

    let tree = loader.tree;
    let includes_win = tree.config.is_on("pillar_includes_override_sls");
    let merged = if includes_win {
        tree.memory.deep_copy(&own)?
    } else {
        Dict::default()
    };

    for node in includes {
        let origin = document.origin(node.line);
        if depth > MAX_INCLUDE_DEPTH {
            return Err(origin.error(format!(
                "includes nest past the limit of {MAX_INCLUDE_DEPTH}"
            )));
        }
        let include = Include::read(&document.value(node)?, name, document.is_init)
            .map_err(|error| error.at(&origin))?;

        for target in loader.expand(&include.name) {
            let data = match rendered.get(&target).cloned() {
                Some(data) => data,
                None => render_file(
                    loader,
                    &target,
                    Some(&origin),
                    include.defaults.clone(),
                    rendered,
                    depth + 1,
                ),
            };
            tree.memory
                .deep_copy(&data)
                .and_then(|copy| tree.merge_pillar(&merged, &include.under_key(copy)))
                .map_err(|error| error.at(&origin))?;
        }
    }

    if !includes_win {
        tree.merge_pillar(&merged, &own)?;
    }
    Ok(merged)
}

/// One item of a pillar file's `include`.
struct Include {
    name: String,
    /// Where its data goes; empty for the top.
    key: String,
    /// Variables for its template.
    defaults: Dict,
}

impl Include {
    fn read(written: &Value, from: &str, from_init: bool) -> Result<Self> {
        let entry = written.dict().ok().and_then(|dict| dict.entries().pop());
        let (name, options) = match entry {
            Some((name, options)) => (name.text()?, options.dict()?.clone()),
            None => (written.str()?.to_owned(), Dict::default()),
        };

        let defaults = match options.get("defaults") {
            Some(defaults) => defaults.dict()?.clone(),
            None => Dict::default(),
        };
        let key = match options.get("key") {
            Some(key) if key.is_true() => key.to_string(),
            _ => String::new(),
        };
        if key.matches(':').count() > MAX_DEPTH {
            bail!("`key` nests past the limit of {MAX_DEPTH} levels");
        }

        Ok(Self {
            name: full_name(name, from, from_init),
            key,
            defaults,
        })
    }

    /// The data, nested under each part of the key. No data makes no keys.
    fn under_key(&self, data: Dict) -> Dict {
        let mut nested = data.with_order(KeyOrder::AsWritten);
        if nested.is_empty() {
            return nested;
        }

        for key in self.key.rsplit(':').filter(|key| !key.is_empty()) {
            nested = Dict::from_iter([(key, nested)]);
        }
        nested
    }
}

/// A name that starts with a dot is in the folder of the file `from`.
fn full_name(name: String, from: &str, from_init: bool) -> String {
    if !name.starts_with('.') {
        return name;
    }

    let package = if from_init {
        from
    } else {
        from.rsplit_once('.').map_or("", |(package, _)| package)
    };
    format!("{package}{name}")
        .trim_start_matches('.')
        .to_owned()
}
