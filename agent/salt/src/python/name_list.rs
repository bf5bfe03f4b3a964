//! Lists of names, written as one text with spaces between.

/// Whether `name` is one of the words of `names`.
pub fn has_word(names: &str, name: &str) -> bool {
    // The first test is much the quicker, and settles most cases.
    names.contains(name) && names.split(' ').any(|known| known == name)
}
