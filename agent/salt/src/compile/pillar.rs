//! The pillar: each matching file merged deeply over those before it, and over what it includes.

use std::collections::HashMap;

use plimsoll_core::yaml::MAX_DEPTH;

use super::high::MAX_INCLUDE_DEPTH;
use super::sls::{Document, Loader};
use super::top;
use crate::error::{Result, SourceLocation, bail};
use crate::lowstate::Diagnostics;
use crate::python::{Dict, KeyOrder, Value, nested};

/// Given pillar data on its command line, Salt renders the files a second time, and they then see the first result.
pub fn load(loader: &mut Loader<'_>) {
    render_all(loader);
    if loader.tree.pillar_was_read.get() && !loader.tree.input.pillar.is_empty() {
        *loader.diagnostics = Diagnostics::default();
        render_all(loader);
    }
}

fn render_all(loader: &mut Loader<'_>) {
    let (pillar, mut rendered, mut done) = (Dict::default(), HashMap::new(), Vec::new());
    for wanted in top::matches(loader) {
        if done.contains(&wanted.name) {
            continue;
        }
        for name in loader.expand(&wanted.name) {
            if !wanted.may_be_missing || loader.find(&name).is_some() {
                let data = file(
                    loader,
                    &name,
                    wanted.origin.as_ref(),
                    Dict::default(),
                    &mut rendered,
                    0,
                );
                loader
                    .diagnostics
                    .ok_or_report(nested::merge(&pillar, &data.deep_copy(), false));
            }
        }
        done.push(wanted.name);
    }
    loader
        .diagnostics
        .ok_or_report(loader.tree.set_pillar(&pillar));
}

/// Each file's own data, which is all that a second `include` of it gets.
type RenderedText = HashMap<String, Dict>;

fn file(
    loader: &mut Loader<'_>,
    name: &str,
    asked_at: Option<&SourceLocation>,
    defaults: Dict,
    rendered: &mut RenderedText,
    depth: usize,
) -> Dict {
    let merged = loader
        .load(name, asked_at, defaults)
        .map(|document| with_includes(loader, name, &document, rendered, depth));
    merged
        .and_then(|merged| loader.diagnostics.ok_or_report(merged))
        .unwrap_or_default()
}

fn with_includes(
    loader: &mut Loader<'_>,
    name: &str,
    document: &Document,
    rendered: &mut RenderedText,
    depth: usize,
) -> Result<Dict> {
    let (own, merged, mut includes) = (Dict::default(), Dict::default(), [].as_slice());
    for entry in document.entries(document.node.as_ref(), "a pillar file")? {
        match entry.key.as_str() {
            Some("include") => includes = document.items(entry.value, entry.line, "`include`")?,
            _ => own.set(entry.key, document.value(entry.value)?),
        }
    }
    rendered.insert(name.to_owned(), own.clone());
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
            let known = rendered.get(&target).cloned();
            let data = known.unwrap_or_else(|| {
                file(
                    loader,
                    &target,
                    Some(&origin),
                    include.defaults.clone(),
                    rendered,
                    depth + 1,
                )
            });
            let keys = include
                .key
                .rsplit(':')
                .filter(|key| !key.is_empty() && !data.is_empty());
            let nested = keys.fold(
                data.deep_copy().with_order(KeyOrder::AsWritten),
                |inner, key| Dict::from_iter([(key, inner)]),
            );
            nested::merge(&merged, &nested, false).map_err(|error| error.at(&origin))?;
        }
    }
    nested::merge(&merged, &own, false).map(|()| merged)
}

struct Include {
    name: String,
    /// Where its data goes; empty for the top.
    key: String,
    defaults: Dict,
}

impl Include {
    fn read(written: &Value, from: &str, from_init: bool) -> Result<Self> {
        let (name, options) = match written
            .dict()
            .ok()
            .and_then(|single| single.entries().pop())
        {
            Some((name, options)) => (name.text()?, options.dict()?.clone()),
            None => (written.str()?.to_owned(), Dict::default()),
        };
        let package = if from_init {
            from
        } else {
            from.rsplit_once('.').map_or("", |(package, _)| package)
        };
        let name = if name.starts_with('.') {
            format!("{package}{name}")
                .trim_start_matches('.')
                .to_owned()
        } else {
            name
        };
        let defaults = options
            .get("defaults")
            .map_or(Ok(Dict::default()), |defaults| defaults.dict().cloned())?;
        let key = options
            .get("key")
            .filter(Value::is_true)
            .map(|key| key.to_string())
            .unwrap_or_default();
        if key.matches(':').count() > MAX_DEPTH {
            bail!("`key` nests past the limit of {MAX_DEPTH} levels");
        }
        Ok(Self {
            name,
            key,
            defaults,
        })
    }
}
