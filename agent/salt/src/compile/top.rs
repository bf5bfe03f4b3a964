//! Top files: which SLS files this machine is given.

use super::sls::{Document, Loader};
use crate::error::{Error, Result, SourceLocation};
use crate::functions::matches_target;
use crate::python::yaml::MappingEntry;
use crate::python::{Dict, Value};
use crate::tree::Tree;

pub struct Wanted {
    pub name: String,
    pub origin: Option<SourceLocation>,
    pub may_be_missing: bool,
    order: i64,
}

impl Wanted {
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
pub fn matches(loader: &mut Loader<'_>) -> Vec<Wanted> {
    let Some(top) = loader
        .find("top")
        .and_then(|_| loader.load("top", None, Dict::default()))
    else {
        return Vec::new();
    };
    let mut wanted = Vec::new();
    for environment in loader
        .diagnostics
        .ok_or_report(top.entries(top.node.as_ref(), "a top file"))
        .unwrap_or_default()
    {
        let refusal = |what: String| Error::unsupported(what).at(&top.origin(environment.line));
        if environment.key.as_str() == Some("include") {
            loader
                .diagnostics
                .error(refusal("`include` is not supported in a top file".into()));
            continue;
        }
        for target in loader
            .diagnostics
            .ok_or_report(top.entries(Some(environment.value), "an environment"))
            .unwrap_or_default()
        {
            let named = names_for(loader.tree, &top, &target)
                .map_err(|error| error.at(&top.origin(target.line)));
            let named = loader.diagnostics.ok_or_report(named).unwrap_or_default();
            if !named.is_empty() && environment.key.as_str() != Some("base") {
                loader.diagnostics.error(refusal(format!(
                    "the environment `{}` is not supported; only `base` is",
                    environment.key
                )));
            } else {
                wanted.extend(named);
            }
        }
    }
    wanted.sort_by_key(|wanted| wanted.order);
    wanted
}

fn names_for(tree: &Tree, top: &Document, target: &MappingEntry<'_>) -> Result<Vec<Wanted>> {
    let (options, mut names) = (Dict::default(), Vec::new());
    let lone = target.value.text().is_some_and(|name| !name.is_empty());
    for item in if lone {
        std::slice::from_ref(target.value)
    } else {
        top.items(target.value, target.line, "a target's SLS names")?
    } {
        match top.value(item)? {
            Value::Dict(option) => {
                names.extend(
                    option
                        .remove(&"base".into())
                        .map(|name| (name.to_string(), top.origin(item.line))),
                );
                options.update(&option);
            }
            name => names.push((name.str()?.to_owned(), top.origin(item.line))),
        }
    }
    let [matcher, order, optional] = ["match", "order", "ignore_missing"]
        .map(|key| options.remove(&key.into()).unwrap_or_default());
    if let Some(other) = options.keys().first() {
        return Err(Error::unsupported(format!(
            "`{other}` is not supported in a top file"
        )));
    }
    if !matches_target(tree, matcher.as_str().unwrap_or("compound"), &target.key)? {
        names.clear();
    }
    let order = order.int().ok().filter(|_| top.is_pillar).unwrap_or(0);
    Ok(names
        .into_iter()
        .map(|(name, origin)| Wanted {
            name,
            origin: Some(origin),
            may_be_missing: optional.is_true(),
            order,
        })
        .collect())
}
