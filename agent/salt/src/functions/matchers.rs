//! The matchers that say whether a target means this machine.

use crate::error::{Error, Result, bail};
use crate::jinja::ip_filters;
use crate::python::nested::{self, MatchKind};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{Dict, Value, glob};
use crate::tree::Tree;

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

pub fn matches_target(tree: &Tree, matcher: &str, target: &Value) -> Result<bool> {
    matches_target_by(tree, matcher, target, ":")
}

fn matches_target_by(tree: &Tree, matcher: &str, target: &Value, delimiter: &str) -> Result<bool> {
    let text = &target.text()?;
    let describes = |data: &Dict, kind| nested::subdict_match(data, text, delimiter, kind);
    match matcher {
        // The commonest target needs no grains.
        "glob" => Ok(text == "*" || glob::matches(text, &tree.id())),
        "pcre" => Ok(Regex::new(text, RegexFlags::NONE)?
            .match_start(&tree.id())?
            .is_some()),
        "list" => Ok(target
            .as_sequence()
            .unwrap_or_else(|| text.split(',').map(Value::from).collect())
            .contains(&tree.id().into())),
        "grain" => describes(tree.grains(), MatchKind::Glob),
        "grain_pcre" => describes(tree.grains(), MatchKind::Regex),
        "pillar" => describes(tree.read_pillar(), MatchKind::Glob),
        "pillar_pcre" => describes(tree.read_pillar(), MatchKind::Regex),
        "pillar_exact" => describes(tree.read_pillar(), MatchKind::Exact),
        "ipcidr" => {
            let net = ip_filters::parse(text)
                .ok_or_else(|| format!("`{text}` is not an address or a network"))?;
            let own = ["ipv4", "ipv6"]
                .into_iter()
                .filter_map(|grain| tree.grains().get(grain))
                .flat_map(|all| all.one_or_many());
            Ok(own
                .filter_map(|address| ip_filters::parse(address.as_str()?))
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
            matches_target_by(tree, matcher, &pattern.into(), delimiter)
        }
    }
}
