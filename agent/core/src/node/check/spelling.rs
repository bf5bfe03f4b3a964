//! Finds the name that someone probably meant.

/// The candidate that differs only in case and punctuation, or else by a slip of one or two letters.
pub(super) fn near_miss<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| {
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect::<Vec<_>>()
    };
    let wrong = letters(wrong);
    let allowed = (wrong.len() / 5).min(2);
    let scored = candidates
        .filter(|name| name.len().abs_diff(wrong.len()) < 10)
        .map(|name| (distance(&wrong, &letters(name)), name));
    scored.filter(|(slips, _)| *slips <= allowed).min().map(|(_, name)| name)
}

fn distance(one: &[char], other: &[char]) -> usize {
    let steps = similar::capture_diff_slices(similar::Algorithm::Myers, one, other);
    let slips = steps.iter().filter(|step| step.tag() != similar::DiffTag::Equal);
    slips.map(|step| step.old_range().len().max(step.new_range().len())).sum()
}
