//! Salt's high data: every declaration of the wanted SLS files and of those that they include.

use std::collections::HashSet;
use std::rc::Rc;

use indexmap::IndexMap;
use plimsoll_core::yaml::YamlNode;

use super::sls::{Document, Loader};
use super::top::Wanted;
use crate::error::{Error, Result, SourceLocation, bail};
use crate::lowstate::{StateArg, split_single_key};
use crate::python::yaml::MappingEntry;
use crate::python::{Dict, Value};

const FIRST_ORDER: i64 = 10_000;
pub const MAX_INCLUDE_DEPTH: usize = 200;

/// One module's part of a declaration.
#[derive(Clone)]
pub struct Block {
    pub module: Rc<str>,
    pub function: Option<Rc<str>>,
    pub args: Vec<StateArg>,
    pub origin: SourceLocation,
}

impl Block {
    pub fn has(&self, key: &str) -> bool {
        self.args.iter().any(|arg| *arg.key == *key)
    }
}

pub struct Declaration {
    pub id: Rc<str>,
    pub sls: Rc<str>,
    /// The chain of files whose `include` first brought it in, the nearest first.
    pub included_from: Vec<Rc<str>>,
    pub blocks: Vec<Block>,
    pub origin: SourceLocation,
}

#[derive(Default)]
pub struct High {
    pub declarations: IndexMap<Rc<str>, Declaration>,
    pub extensions: Vec<Declaration>,
    /// Names or globs.
    pub excluded_files: Vec<String>,
    pub excluded_ids: Vec<String>,
}

pub fn load(loader: &mut Loader<'_>, wanted: &[Wanted]) -> High {
    let mut reader = Reader {
        loader,
        high: High::default(),
        seen: HashSet::new(),
        including: Vec::new(),
        next_order: FIRST_ORDER,
    };
    for wanted in wanted {
        reader.files(&wanted.name, wanted.origin.as_ref());
    }
    reader.high
}

struct Reader<'a, 'b> {
    loader: &'a mut Loader<'b>,
    high: High,
    seen: HashSet<String>,
    including: Vec<Rc<str>>,
    next_order: i64,
}

impl Reader<'_, '_> {
    fn files(&mut self, pattern: &str, asked_at: Option<&SourceLocation>) {
        for name in self.loader.expand(pattern) {
            if self.seen.insert(name.clone())
                && let Some(document) = self.loader.load(&name, asked_at, Dict::default())
            {
                self.file(&name.into(), document);
            }
        }
    }

    /// A file's own states are listed before those that it includes, but are numbered after them.
    fn file(&mut self, sls: &Rc<str>, document: Document) {
        let (first, mut includes) = (self.high.declarations.len(), Vec::new());
        for entry in self
            .loader
            .diagnostics
            .ok_or_report(document.entries(document.node.as_ref(), "an SLS file"))
            .unwrap_or_default()
        {
            let read = self.entry(sls, &document, &entry, &mut includes);
            self.loader
                .diagnostics
                .ok_or_report(read.map_err(|error| error.at(&document.origin(entry.line))));
        }
        let spent = self
            .loader
            .tree
            .spend(document.weight())
            .map_err(|error| error.at(&document.origin(1)));
        if self.loader.diagnostics.ok_or_report(spent).is_none() {
            self.high.declarations.truncate(first);
            return;
        }
        drop(document);
        let own = first..self.high.declarations.len();
        self.including.push(sls.clone());
        includes
            .iter()
            .for_each(|(name, origin)| self.files(name, Some(origin)));
        self.including.pop();
        let blocks = self.high.declarations[own]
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

    fn entry(
        &mut self,
        sls: &Rc<str>,
        document: &Document,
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
                    match split_single_key(&document.value(node)?) {
                        (Some(kind), id) if kind == "id" => {
                            self.high.excluded_ids.push(id.to_string())
                        }
                        (Some(kind), _) if kind != "sls" => {
                            bail!("`exclude` takes `sls:` or `id:`, not `{kind}:`")
                        }
                        (_, name) => self.high.excluded_files.push(name.to_string()),
                    }
                }
            }
            Some("extend") if entry.value.text().is_some() => {
                bail!("`extend` must be a mapping of IDs")
            }
            Some("extend") => {
                for entry in document.entries(Some(entry.value), "`extend`")? {
                    self.high
                        .extensions
                        .push(declaration(sls, document, &entry, Vec::new())?);
                }
            }
            Some(id) if id.starts_with("__") => {}
            _ => {
                let declared = declaration(
                    sls,
                    document,
                    entry,
                    self.including.iter().rev().cloned().collect(),
                )?;
                if let Some(other) = self.high.declarations.get(&declared.id) {
                    bail!(
                        "the ID `{}` is also declared at {}; rename one, or use `extend`",
                        other.id,
                        other.origin
                    );
                }
                self.high.declarations.insert(declared.id.clone(), declared);
            }
        }
        Ok(())
    }
}

fn included_name(written: &Value, from: &str, from_init: bool) -> Result<String> {
    let (environment, name) = split_single_key(written);
    if let Some(other) = environment.filter(|environment| environment != "base") {
        return Err(Error::unsupported(format!(
            "the environment `{other}` is not supported; only `base` is"
        )));
    }
    let (name, rest) = (name.str()?, name.str()?.trim_start_matches('.'));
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

fn declaration(
    sls: &Rc<str>,
    document: &Document,
    entry: &MappingEntry<'_>,
    included_from: Vec<Rc<str>>,
) -> Result<Declaration> {
    let origin = document.origin(entry.line);
    let Value::Str(id) = entry.key.clone() else {
        return Err(origin.error(format!(
            "the ID `{}` is {}; put it in quotes",
            entry.key,
            entry.key.kind()
        )));
    };
    let mut blocks: Vec<Block> = Vec::new();
    if let Some(short) = entry.value.text() {
        let (module, function) = short
            .split_once('.')
            .ok_or_else(|| origin.error(format!("`{id}` declares no state")))?;
        blocks.push(Block {
            module: module.into(),
            function: Some(function.into()),
            args: Vec::new(),
            origin: origin.clone(),
        });
    } else {
        let mut parts =
            document.entries(Some(entry.value), &format!("the declaration of `{id}`"))?;
        parts.retain(|part| !part.key.to_string().starts_with("__"));
        // Salt moves `module.function` keys to the end as it splits them, and numbers states afterwards.
        parts.sort_by_key(|part| part.key.to_string().contains('.'));
        for part in &parts {
            let block = block(document, part)?;
            if blocks.iter().any(|other| other.module == block.module) {
                return Err(block.origin.error(format!(
                    "`{id}` has two `{}` states; give one another ID",
                    block.module
                )));
            }
            blocks.push(block);
        }
    }
    Ok(Declaration {
        id,
        sls: sls.clone(),
        included_from,
        blocks,
        origin,
    })
}

fn block(document: &Document, part: &MappingEntry<'_>) -> Result<Block> {
    let (key, origin) = (part.key.to_string(), document.origin(part.line));
    if part.value.text() == Some("") {
        return Err(origin.error(format!(
            "`{key}:` has no arguments; remove the colon, or write `{key}: []`"
        )));
    }
    let (module, function) = key
        .split_once('.')
        .map_or((&*key, None), |(module, function)| {
            (module, Some(function.into()))
        });
    let mut block = Block {
        module: module.into(),
        function,
        args: Vec::new(),
        origin,
    };
    for item in document.items(part.value, part.line, &format!("the arguments of `{key}`"))? {
        add_item(document, item, &mut block)?;
    }
    Ok(block)
}

fn add_item(document: &Document, item: &YamlNode, block: &mut Block) -> Result<()> {
    let origin = document.origin(item.line);
    match item.text() {
        Some("") => {}
        Some(word) if word.contains(plimsoll_core::text::NO_BREAK_SPACE) => {
            return Err(origin
                .error("this line has a no-break space; write `- key: value` with a plain one"));
        }
        Some(word) if block.function.is_some() || word.trim().contains(' ') => {
            return Err(origin.error(
                "this line names a second function; an argument is written `- key: value`",
            ));
        }
        Some(function) => block.function = Some(function.into()),
        None => {
            for entry in document.entries(Some(item), "an argument")? {
                let (key, value) = (entry.key.to_string().into(), document.value(entry.value)?);
                block.args.push(StateArg {
                    key,
                    value,
                    origin: document.origin(entry.line),
                });
            }
        }
    }
    Ok(())
}
