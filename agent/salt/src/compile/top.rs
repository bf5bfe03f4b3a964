//! Top files, and the matchers that say whether a target means this machine.

use super::sls::{Document, Loader};
use crate::data::{self, Pattern};
use crate::error::{Error, Origin, Result, bail};
use crate::network;
use crate::python::regex::{Flags, Regex};
use crate::python::{Dict, Value, glob};
use crate::tree::Tree;
use crate::yaml::Entry;

const MAX_WORDS: usize = 500;
const PREFIXES: [(&str, &str); 8] = [
    ("G", "grain"),
    ("P", "grain_pcre"),
    ("I", "pillar"),
    ("J", "pillar_pcre"),
    ("L", "list"),
    ("E", "pcre"),
    ("S", "ipcidr"),
    ("N", "nodegroup"),
];

pub struct Wanted {
    pub name: String,
    pub origin: Option<Origin>,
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
        .findings
        .keep(top.entries(top.node.as_ref(), "a top file"))
        .unwrap_or_default()
    {
        let refusal = |what: String| Error::unsupported(what).at(&top.origin(environment.line));
        if environment.key.as_str() == Some("include") {
            loader
                .findings
                .error(refusal("`include` is not supported in a top file".into()));
            continue;
        }
        for target in loader
            .findings
            .keep(top.entries(Some(environment.value), "an environment"))
            .unwrap_or_default()
        {
            let named = names_for(loader.tree, &top, &target)
                .map_err(|error| error.at(&top.origin(target.line)));
            let named = loader.findings.keep(named).unwrap_or_default();
            if !named.is_empty() && environment.key.as_str() != Some("base") {
                loader.findings.error(refusal(format!(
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

fn names_for(tree: &Tree, top: &Document, target: &Entry<'_>) -> Result<Vec<Wanted>> {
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
    if !is_target(tree, matcher.as_str().unwrap_or("compound"), &target.key)? {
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

pub fn is_target(tree: &Tree, matcher: &str, target: &Value) -> Result<bool> {
    is_target_by(tree, matcher, target, ":")
}

fn is_target_by(tree: &Tree, matcher: &str, target: &Value, delimiter: &str) -> Result<bool> {
    let text = &target.text()?;
    let describes = |data: &Dict, kind| data::describes(data, text, delimiter, kind);
    match matcher {
        // The commonest target needs no grains.
        "glob" => Ok(text == "*" || glob::matches(text, &tree.id())),
        "pcre" => Ok(Regex::new(text, Flags::NONE)?
            .at_start(&tree.id())?
            .is_some()),
        "list" => Ok(target
            .as_sequence()
            .unwrap_or_else(|| text.split(',').map(Value::from).collect())
            .contains(&tree.id().into())),
        "grain" => describes(tree.grains(), Pattern::Glob),
        "grain_pcre" => describes(tree.grains(), Pattern::Regex),
        "pillar" => describes(tree.read_pillar(), Pattern::Glob),
        "pillar_pcre" => describes(tree.read_pillar(), Pattern::Regex),
        "pillar_exact" => describes(tree.read_pillar(), Pattern::Exact),
        "ipcidr" => {
            let net = network::parse(text)
                .ok_or_else(|| format!("`{text}` is not an address or a network"))?;
            let own = ["ipv4", "ipv6"]
                .into_iter()
                .filter_map(|grain| tree.grains().get(grain))
                .flat_map(|all| all.one_or_many());
            Ok(own
                .filter_map(|address| network::parse(address.as_str()?))
                .any(|address| net.contains(&address)))
        }
        "compound" => {
            let mut words: Vec<&str> = text.split_whitespace().rev().collect();
            if words.len() > MAX_WORDS {
                bail!("the target is longer than the limit of {MAX_WORDS} words");
            }
            let holds = either(tree, &mut words)?;
            words.last().map_or(Ok(holds), |word| {
                bail!("expected `and` or `or` before `{word}` in the target")
            })
        }
        _ => Err(Error::unsupported(format!(
            "the matcher `{matcher}` is not supported"
        ))),
    }
}

/// `words` is reversed, so that the next is at its end.
fn either(tree: &Tree, words: &mut Vec<&str>) -> Result<bool> {
    let mut any = false;
    loop {
        let mut all = operand(tree, words)?;
        // Salt reads `a not b` as `a and not b`.
        while words.pop_if(|word| *word == "and").is_some() || words.last() == Some(&"not") {
            all &= operand(tree, words)?;
        }
        any |= all;
        if words.pop_if(|word| *word == "or").is_none() {
            return Ok(any);
        }
    }
}

fn operand(tree: &Tree, words: &mut Vec<&str>) -> Result<bool> {
    match words.pop() {
        None | Some("and" | "or" | ")") => bail!("the target lacks something to match"),
        Some("not") => operand(tree, words).map(|holds| !holds),
        Some("(") => {
            let holds = either(tree, words)?;
            Ok(words
                .pop_if(|word| *word == ")")
                .map(|_| holds)
                .ok_or("the target lacks a `)`, with spaces around it")?)
        }
        Some(word) => {
            let prefixed = |(prefix, matcher): (&str, &'static str)| {
                // `G|@a|b` names a delimiter of its own.
                let (delimiter, pattern) = word.strip_prefix(prefix)?.split_once('@')?;
                let is_prefix = delimiter.is_empty()
                    || (delimiter.chars().count() == 1 && "GPIJ".contains(prefix));
                is_prefix.then_some((
                    matcher,
                    pattern,
                    if delimiter.is_empty() { ":" } else { delimiter },
                ))
            };
            let (matcher, pattern, delimiter) = PREFIXES
                .into_iter()
                .find_map(prefixed)
                .unwrap_or(("glob", word, ":"));
            is_target_by(tree, matcher, &pattern.into(), delimiter)
        }
    }
}
