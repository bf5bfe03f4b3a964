//! How far a key or a flag may be from the one that was meant.

/// The candidate that differs only in case and punctuation, or else by a slip of one or two letters.
pub(super) fn near_miss<'a>(
    wrong: &str,
    mut candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let letters = |name: &str| {
        name.to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "")
    };
    crate::spelling::closest(
        wrong,
        (letters(wrong).len() / 5).min(2),
        &mut candidates,
        letters,
    )
}
