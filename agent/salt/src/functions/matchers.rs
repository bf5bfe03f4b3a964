//! The matchers that say whether a target means this machine.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/matchers/compound_match.py>, and the files beside it.

use crate::error::{Error, Result, bail};
use crate::jinja::ip_filters;
use crate::python::nested::{self, MatchKind, subdict_match};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{CallArgs, Value, glob};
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

/// What a target is held against.
#[derive(Clone, Copy)]
struct Minion<'a> {
    tree: &'a Tree,
    /// Takes the place of this machine's ID. Its grains and its pillar stay.
    other_id: Option<&'a Value>,
}

impl Minion<'_> {
    fn id(self) -> String {
        match self.other_id.filter(|id| id.is_true()) {
            Some(id) => id.to_string(),
            None => self.tree.id(),
        }
    }
}

/// Whether a target, read by the named matcher, means this machine.
pub fn matches_target(tree: &Tree, matcher: &str, target: &Value) -> Result<bool> {
    let other_id = None;
    matches_target_by(Minion { tree, other_id }, matcher, target, ":")
}

/// Calls `match.FUNCTION`.
///
/// <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/match.py>
pub fn call(tree: &Tree, function: &str, args: &CallArgs) -> Result<Value> {
    let is_match = match function {
        "filter_by" => return filter_by(tree, args),
        "ipcidr" => matches_target(tree, function, &args.bind(["tgt"])?[0])?,
        "glob" | "pcre" | "list" | "compound" => {
            let [target, id] = args.bind(["tgt", "minion_id"])?;
            let other_id = id.given();
            matches_target_by(Minion { tree, other_id }, function, &target, ":")?
        }
        _ => {
            let [target, delimiter] = args.bind(["tgt", "delimiter"])?;
            let other_id = None;
            let minion = Minion { tree, other_id };
            matches_target_by(minion, function, &target, delimiter.or(":").str()?)?
        }
    };
    Ok(is_match.into())
}

/// The value of the first target that matches.
fn filter_by(tree: &Tree, args: &CallArgs) -> Result<Value> {
    let [table, matcher, id, merge, merge_lists, default] = args.bind([
        "lookup",
        "tgt_type",
        "minion_id",
        "merge",
        "merge_lists",
        "default",
    ])?;
    let table = table.dict()?;
    let matcher = matcher.or("compound");
    let other_id = id.given();

    for (target, value) in table.entries() {
        if !matches_target_by(Minion { tree, other_id }, matcher.str()?, &target, ":")? {
            continue;
        }
        if merge.is_true() {
            let Some(found) = value.given() else {
                return Ok(merge);
            };
            let more = merge.dict()?.deep_copy();
            nested::merge(found.dict()?, &more, merge_lists.is_true())?;
        }
        return Ok(value);
    }
    Ok(table.lookup(&default.or("default")).into())
}

fn matches_target_by(
    minion: Minion<'_>,
    matcher: &str,
    target: &Value,
    delimiter: &str,
) -> Result<bool> {
    let tree = minion.tree;
    let text = &target.text()?;
    match matcher {
        // The commonest target needs no grains.
        "glob" => Ok(text == "*" || glob::matches(text, &minion.id())),
        "pcre" => {
            let regex = Regex::new(text, RegexFlags::NONE)?;
            Ok(regex.match_start(&minion.id())?.is_some())
        }
        "list" => {
            let ids = target
                .as_sequence()
                .unwrap_or_else(|| text.split(',').map(Value::from).collect());
            Ok(ids.contains(&minion.id().into()))
        }
        "grain" => subdict_match(tree.grains(), text, delimiter, MatchKind::Glob),
        "grain_pcre" => subdict_match(tree.grains(), text, delimiter, MatchKind::Regex),
        "pillar" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Glob),
        "pillar_pcre" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Regex),
        "pillar_exact" => subdict_match(tree.read_pillar(), text, delimiter, MatchKind::Exact),
        "ipcidr" => has_address_in(tree, text),
        "compound" => matches_compound(minion, text),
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

fn matches_compound(minion: Minion<'_>, target: &str) -> Result<bool> {
    let mut words: Vec<&str> = target.split_whitespace().rev().collect();
    if words.len() > MAX_WORDS {
        bail!("the target is longer than the limit of {MAX_WORDS} words");
    }

    let holds = expression(minion, &mut words)?;
    if let Some(word) = words.last() {
        bail!("expected `and` or `or` before `{word}` in the target");
    }
    Ok(holds)
}

/// Operands joined by `and` and `or`. `words` is reversed, so that the next is at its end.
fn expression(minion: Minion<'_>, words: &mut Vec<&str>) -> Result<bool> {
    let mut any = false;
    loop {
        let mut all = operand(minion, words)?;
        // Salt reads `a not b` as `a and not b`.
        while words.pop_if(|word| *word == "and").is_some() || words.last() == Some(&"not") {
            all &= operand(minion, words)?;
        }

        any |= all;
        if words.pop_if(|word| *word == "or").is_none() {
            return Ok(any);
        }
    }
}

fn operand(minion: Minion<'_>, words: &mut Vec<&str>) -> Result<bool> {
    match words.pop() {
        None | Some("and" | "or" | ")") => bail!("the target lacks something to match"),
        Some("not") => Ok(!operand(minion, words)?),
        Some("(") => {
            let holds = expression(minion, words)?;
            if words.pop_if(|word| *word == ")").is_none() {
                bail!("the target lacks a `)`, with spaces around it");
            }
            Ok(holds)
        }
        Some(word) => matches_word(minion, word),
    }
}

/// A word such as `G@os:Debian`. One with no known prefix is a glob.
fn matches_word(minion: Minion<'_>, word: &str) -> Result<bool> {
    for (prefix, matcher) in PREFIXES {
        let Some((delimiter, pattern)) = word
            .strip_prefix(prefix)
            .and_then(|rest| rest.split_once('@'))
        else {
            continue;
        };

        if delimiter.is_empty() {
            return matches_target_by(minion, matcher, &pattern.into(), ":");
        }
        // `G|@a|b` names a delimiter of its own.
        if delimiter.chars().count() == 1 && "GPIJ".contains(prefix) {
            return matches_target_by(minion, matcher, &pattern.into(), delimiter);
        }
    }
    matches_target_by(minion, "glob", &word.into(), ":")
}
