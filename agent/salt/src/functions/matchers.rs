//! The matchers that say whether a target means this machine.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/matchers/compound_match.py>, and the files beside it.

use crate::error::{Error, Result, bail};
use crate::jinja::ip_filters;
use crate::python::nested::{MatchKind, subdict_match};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{Value, glob};
use crate::tree::Tree;

const MAX_WORDS: usize = 500;
/// The letters before `@` in a compound target, and the matcher that each stands for.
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

/// Whether a target, read by the named matcher, means this machine.
pub fn matches_target(tree: &Tree, matcher: &str, target: &Value) -> Result<bool> {
    matches_target_by(tree, matcher, target, ":")
}

fn matches_target_by(tree: &Tree, matcher: &str, target: &Value, delimiter: &str) -> Result<bool> {
    let text = &target.text()?;
    match matcher {
        // The commonest target needs no grains.
        "glob" => Ok(text == "*" || glob::matches(text, &tree.id())),
        "pcre" => {
            let regex = Regex::new(text, RegexFlags::NONE)?;
            Ok(regex.match_start(&tree.id())?.is_some())
        }
        "list" => {
            let ids = target
                .as_sequence()
                .unwrap_or_else(|| text.split(',').map(Value::from).collect());
            Ok(ids.contains(&tree.id().into()))
        }
        "grain" => subdict_match(tree.grains(), text, delimiter, MatchKind::Glob),
        "grain_pcre" => subdict_match(tree.grains(), text, delimiter, MatchKind::Regex),
        "pillar" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Glob),
        "pillar_pcre" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Regex),
        "pillar_exact" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Exact),
        "ipcidr" => has_address_in(tree, text),
        "compound" => matches_compound(tree, text),
        _ => Err(Error::unsupported(format!(
            "the matcher `{matcher}` is not supported"
        ))),
    }
}

fn has_address_in(tree: &Tree, cidr: &str) -> Result<bool> {
    let Some(network) = ip_filters::parse(cidr) else {
        bail!("`{cidr}` is not an address or a network");
    };

    Ok(["ipv4", "ipv6"]
        .into_iter()
        .filter_map(|grain| tree.grains().get(grain))
        .flat_map(|addresses| addresses.one_or_many())
        .filter_map(|address| ip_filters::parse(address.as_str()?))
        .any(|address| network.contains(&address)))
}

fn matches_compound(tree: &Tree, target: &str) -> Result<bool> {
    let mut words: Vec<&str> = target.split_whitespace().rev().collect();
    if words.len() > MAX_WORDS {
        bail!("the target is longer than the limit of {MAX_WORDS} words");
    }

    let holds = expression(tree, &mut words)?;
    if let Some(word) = words.last() {
        bail!("expected `and` or `or` before `{word}` in the target");
    }
    Ok(holds)
}

/// Operands joined by `and` and `or`. `words` is reversed, so that the next is at its end.
fn expression(tree: &Tree, words: &mut Vec<&str>) -> Result<bool> {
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
        Some("not") => Ok(!operand(tree, words)?),
        Some("(") => {
            let holds = expression(tree, words)?;
            if words.pop_if(|word| *word == ")").is_none() {
                bail!("the target lacks a `)`, with spaces around it");
            }
            Ok(holds)
        }
        Some(word) => matches_word(tree, word),
    }
}

/// A word such as `G@os:Debian`. One with no known prefix is a glob.
fn matches_word(tree: &Tree, word: &str) -> Result<bool> {
    for (prefix, matcher) in PREFIXES {
        let Some((delimiter, pattern)) = word
            .strip_prefix(prefix)
            .and_then(|rest| rest.split_once('@'))
        else {
            continue;
        };

        if delimiter.is_empty() {
            return matches_target_by(tree, matcher, &pattern.into(), ":");
        }
        // `G|@a|b` names a delimiter of its own.
        if delimiter.chars().count() == 1 && "GPIJ".contains(prefix) {
            return matches_target_by(tree, matcher, &pattern.into(), delimiter);
        }
    }
    matches_target_by(tree, "glob", &word.into(), ":")
}
