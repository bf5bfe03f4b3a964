//! Finds the name that someone probably meant.

/// Comparing is quadratic, and a hint is not worth a wait.
const MAX_CANDIDATES: usize = 2000;
const MAX_BYTES: usize = 300;

/// The candidate that is the fewest slips away, if at most `allowed`. A slip adds, drops, changes or swaps letters.
/// Names are compared as `key` spells them.
pub fn closest<'a>(
    wrong: &str,
    allowed: usize,
    candidates: &mut dyn Iterator<Item = &'a str>,
    key: fn(&str) -> String,
) -> Option<&'a str> {
    let wrong = Some(key(wrong)).filter(|wrong| wrong.len() <= MAX_BYTES)?;
    let keyed = candidates
        .take(MAX_CANDIDATES)
        .map(|name| (key(name), name));
    let near = keyed.filter(|(key, _)| key.len().abs_diff(wrong.len()) <= allowed);
    let scored = near.map(|(key, name)| (strsim::osa_distance(&wrong, &key), name));
    scored
        .filter(|(slips, _)| *slips <= allowed)
        .min()
        .map(|(_, name)| name)
}
