//! Top files: which SLS files this machine is given.
//!
//! `top_matches` in <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>
//! and in <https://github.com/saltstack/salt/blob/v3008.4/salt/pillar/__init__.py>

use super::sls::{SlsDocument, SlsLoader};
use crate::error::{Error, Result, SourceLocation};
use crate::functions::matches_target;
use crate::lowstate::Diagnostics;
use crate::python::yaml::MappingEntry;
use crate::python::{Dict, Value};
use crate::tree::Tree;

/// An SLS name or a glob, from a top file or the command line.
pub struct WantedSls {
    pub name: String,
    pub origin: Option<SourceLocation>,
    /// Its target says `ignore_missing`.
    pub may_be_missing: bool,
    /// Only the pillar's top file can set it.
    order: i64,
}

impl WantedSls {
    /// One that was asked for by name, and so has no line.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            origin: None,
            may_be_missing: false,
            order: 0,
        }
    }
}

/// The SLS names that the root's top file gives this machine; none if there is no such file.
pub fn matches(loader: &mut SlsLoader<'_>) -> Vec<WantedSls> {
    if loader.find("top").is_none() {
        return Vec::new();
    }
    let Some(top) = loader.load("top", None, Dict::default()) else {
        return Vec::new();
    };

    let environments = top.entries(top.node.as_ref(), "a top file");
    let environments = loader.diagnostics.ok_or_report(environments);

    let mut wanted = Vec::new();
    for environment in environments.unwrap_or_default() {
        wanted.extend(match_environment(
            loader.tree,
            &top,
            &environment,
            loader.diagnostics,
        ));
    }
    wanted.sort_by_key(|wanted| wanted.order);
    wanted
}

/// An environment other than `base` is refused only if it gives this machine something.
fn match_environment(
    tree: &Tree,
    top: &SlsDocument,
    environment: &MappingEntry<'_>,
    diagnostics: &mut Diagnostics,
) -> Vec<WantedSls> {
    let origin = top.origin(environment.line);
    let name = &environment.key;
    if name.as_str() == Some("include") {
        diagnostics
            .error(Error::unsupported("`include` is not supported in a top file").at(&origin));
        return Vec::new();
    }

    let mut wanted = Vec::new();
    let targets = top.entries(Some(environment.value), "an environment");
    for target in diagnostics.ok_or_report(targets).unwrap_or_default() {
        match match_target(tree, top, &target) {
            Ok(named) if named.is_empty() || name.as_str() == Some("base") => wanted.extend(named),
            Ok(_) => {
                let message = format!("the environment `{name}` is not supported; only `base` is");
                diagnostics.error(Error::unsupported(message).at(&origin));
            }
            Err(error) => diagnostics.error(error.at(&top.origin(target.line))),
        }
    }
    wanted
}

/// The names under a target, or none if it does not mean this machine.
fn match_target(
    tree: &Tree,
    top: &SlsDocument,
    target: &MappingEntry<'_>,
) -> Result<Vec<WantedSls>> {
    let (names, options) = names_and_options(top, target)?;
    let matcher = options.remove(&"match".into()).unwrap_or_default();
    let order = options.remove(&"order".into()).unwrap_or_default();
    let ignore_missing = options.remove(&"ignore_missing".into()).unwrap_or_default();
    if let Some(other) = options.keys().first() {
        return Err(Error::unsupported(format!(
            "`{other}` is not supported in a top file"
        )));
    }

    tree.notes.move_to(&top.origin(target.line));
    let is_match = matches_target(tree, matcher.as_str().unwrap_or("compound"), &target.key);
    tree.notes.check()?;
    if !is_match? {
        return Ok(Vec::new());
    }

    let order = match order.int() {
        Ok(order) if top.is_pillar => order,
        _ => 0,
    };
    Ok(names
        .into_iter()
        .map(|(name, origin)| WantedSls {
            name,
            origin: Some(origin),
            may_be_missing: ignore_missing.is_true(),
            order,
        })
        .collect())
}

/// A target's list mixes SLS names with options such as `- match: grain`.
fn names_and_options(
    top: &SlsDocument,
    target: &MappingEntry<'_>,
) -> Result<(Vec<(String, SourceLocation)>, Dict)> {
    let is_lone_name = target.value.text().is_some_and(|name| !name.is_empty());
    let items = if is_lone_name {
        std::slice::from_ref(target.value)
    } else {
        top.items(target.value, target.line, "a target's SLS names")?
    };

    let mut names = Vec::new();
    let options = Dict::default();
    for item in items {
        let origin = top.origin(item.line);
        match top.value(item)? {
            Value::Dict(option) => {
                if let Some(name) = option.remove(&"base".into()) {
                    names.push((name.to_string(), origin));
                }
                options.update(&option);
            }
            name => names.push((name.str()?.to_owned(), origin)),
        }
    }
    Ok((names, options))
}
