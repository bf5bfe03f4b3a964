//! Gathers the wanted SLS files, and those that they include, into high data. Each is read once.
//!
//! `render_highstate` and `render_state` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use super::declaration;
use super::high::HighData;
use super::sls::{MAX_INCLUDE_DEPTH, SlsDocument, SlsLoader};
use super::top::WantedSls;
use crate::error::{Error, Result, SourceLocation, bail};
use crate::lowstate::{StateArg, split_single_key};
use crate::python::yaml::MappingEntry;
use crate::python::{Dict, Value};

/// Where Salt starts to number the states that have no `order`.
const FIRST_ORDER: i64 = 10_000;

/// A fault goes to the loader's diagnostics, and the rest is still read.
pub fn load(loader: &mut SlsLoader<'_>, wanted: &[WantedSls]) -> HighData {
    let mut reader = HighReader {
        loader,
        high: HighData::default(),
        seen: HashSet::new(),
        including: Vec::new(),
        next_order: FIRST_ORDER,
    };
    for wanted in wanted {
        reader.add_matching(&wanted.name, wanted.origin.as_ref());
    }
    reader.high
}

struct HighReader<'a, 'b> {
    loader: &'a mut SlsLoader<'b>,
    high: HighData,
    seen: HashSet<String>,
    /// The files whose includes are being read, the outermost first.
    including: Vec<Rc<str>>,
    next_order: i64,
}

impl HighReader<'_, '_> {
    fn add_matching(&mut self, pattern: &str, asked_at: Option<&SourceLocation>) {
        for name in self.loader.expand(pattern) {
            if self.seen.insert(name.clone())
                && let Some(document) = self.loader.load(&name, asked_at, Dict::default())
            {
                self.add_file(&name.into(), document);
            }
        }
    }

    /// A file's own states are listed before those that it includes, but are numbered after them.
    fn add_file(&mut self, sls: &Rc<str>, document: SlsDocument) {
        let first = self.high.declarations.len();
        let includes = self.add_entries(sls, &document);

        if let Err(error) = self.loader.tree.memory.spend(document.weight()) {
            self.loader.diagnostics.error(error.at(&document.origin(1)));
            self.high.declarations.truncate(first);
            return;
        }
        // Or a long chain of includes would hold all of its files at once.
        drop(document);

        let own = first..self.high.declarations.len();
        self.including.push(sls.clone());
        for (name, origin) in &includes {
            self.add_matching(name, Some(origin));
        }
        self.including.pop();

        self.number_states(own);
    }

    /// Gives back what the file includes.
    fn add_entries(
        &mut self,
        sls: &Rc<str>,
        document: &SlsDocument,
    ) -> Vec<(String, SourceLocation)> {
        let entries = document.entries(document.node.as_ref(), "an SLS file");
        let entries = self.loader.diagnostics.ok_or_report(entries);

        let mut includes = Vec::new();
        for entry in entries.unwrap_or_default() {
            if let Err(error) = self.add_entry(sls, document, &entry, &mut includes) {
                let origin = document.origin(entry.line);
                self.loader.diagnostics.error(error.at(&origin));
            }
        }
        includes
    }

    fn number_states(&mut self, declarations: Range<usize>) {
        let blocks = self.high.declarations[declarations]
            .values_mut()
            .flat_map(|declaration| &mut declaration.blocks);

        for block in blocks.filter(|block| !block.has("order")) {
            block.args.push(StateArg {
                key: "order".into(),
                value: self.next_order.into(),
                origin: block.origin.clone(),
            });
            self.next_order += 1;
        }
    }

    fn add_entry(
        &mut self,
        sls: &Rc<str>,
        document: &SlsDocument,
        entry: &MappingEntry<'_>,
        includes: &mut Vec<(String, SourceLocation)>,
    ) -> Result<()> {
        match entry.key.as_str() {
            Some("include") if self.including.len() > MAX_INCLUDE_DEPTH => {
                bail!("includes nest past the limit of {MAX_INCLUDE_DEPTH}")
            }
            Some("include") => {
                for node in document.items(entry.value, entry.line, "`include`")? {
                    let origin = document.origin(node.line);
                    let name = included_name(&document.value(node)?, sls, document.is_init)
                        .map_err(|error| error.at(&origin))?;
                    includes.push((name, origin));
                }
            }
            Some("exclude") => {
                for node in document.items(entry.value, entry.line, "`exclude`")? {
                    self.add_exclusion(&document.value(node)?)?;
                }
            }
            Some("extend") if entry.value.text().is_some() => {
                bail!("`extend` must be a mapping of IDs")
            }
            Some("extend") => {
                for entry in document.entries(Some(entry.value), "`extend`")? {
                    let extension = declaration::read(sls, document, &entry, Vec::new())?;
                    self.high.extensions.push(extension);
                }
            }
            Some(id) if id.starts_with("__") => {}
            _ => self.add_declaration(sls, document, entry)?,
        }
        Ok(())
    }

    fn add_exclusion(&mut self, item: &Value) -> Result<()> {
        let (kind, name) = split_single_key(item);
        match kind.as_deref() {
            Some("id") => self.high.excluded_ids.push(name.to_string()),
            Some("sls") | None => self.high.excluded_files.push(name.to_string()),
            Some(kind) => bail!("`exclude` takes `sls:` or `id:`, not `{kind}:`"),
        }
        Ok(())
    }

    fn add_declaration(
        &mut self,
        sls: &Rc<str>,
        document: &SlsDocument,
        entry: &MappingEntry<'_>,
    ) -> Result<()> {
        let included_from = self.including.iter().rev().cloned().collect();
        let declared = declaration::read(sls, document, entry, included_from)?;

        if let Some(other) = self.high.declarations.get(&declared.id) {
            bail!(
                "the ID `{}` is also declared at {}; rename one, or use `extend`",
                other.id,
                other.origin
            );
        }
        self.high.declarations.insert(declared.id.clone(), declared);
        Ok(())
    }
}

/// The full name of an include. Each leading dot climbs one level from the file `from`.
fn included_name(written: &Value, from: &str, from_init: bool) -> Result<String> {
    let (environment, name) = split_single_key(written);
    if let Some(other) = environment.filter(|environment| environment != "base") {
        return Err(Error::unsupported(format!(
            "the environment `{other}` is not supported; only `base` is"
        )));
    }

    let name = name.str()?;
    let rest = name.trim_start_matches('.');
    if name.len() == rest.len() {
        return Ok(name.to_owned());
    }

    let parts: Vec<&str> = from.split('.').chain(from_init.then_some("init")).collect();
    let kept = parts
        .len()
        .checked_sub(name.len() - rest.len())
        .ok_or_else(|| format!("`{name}` leads above the top of the tree"))?;
    Ok([&parts[..kept], &[rest]].concat().join("."))
}
