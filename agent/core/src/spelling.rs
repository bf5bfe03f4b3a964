//! Finds the name that someone probably meant.

/// Comparing is quadratic, and a hint is not worth a wait.
const MAX_CANDIDATES: usize = 2000;
const MAX_BYTES: usize = 300;

/// The candidate that is the fewest slips away, if at most `allowed`. A slip adds, drops, changes
/// or swaps letters.
/// Names are compared as `key` spells them.
pub fn closest<'a>(
    wrong: &str,
    allowed: usize,
    candidates: &mut dyn Iterator<Item = &'a str>,
    key: fn(&str) -> String,
) -> Option<&'a str> {
    let wrong = key(wrong);
    if wrong.len() > MAX_BYTES {
        return None;
    }

    // Of two that are equally near, the first in the alphabet wins.
    let mut best: Option<(usize, &str)> = None;
    for name in candidates.take(MAX_CANDIDATES) {
        let spelt = key(name);
        if spelt.len().abs_diff(wrong.len()) > allowed {
            continue;
        }

        let slips = strsim::osa_distance(&wrong, &spelt);
        if slips <= allowed && best.is_none_or(|best| (slips, name) < best) {
            best = Some((slips, name));
        }
    }
    best.map(|(_, name)| name)
}
