//! Reads apt's `.sources` files, only to tell whether one has a repository. None is ever edited.
//!
//! <https://manpages.debian.org/trixie/apt/sources.list.5.en.html#DEB822-STYLE_FORMAT>

use super::apt_source::AptSource;

/// The components that the file's enabled stanzas give the source's suite. `None` if none has it.
pub fn components_of(text: &str, source: &AptSource) -> Option<Vec<String>> {
    let lines: Vec<&str> = text.lines().filter(|it| !it.starts_with('#')).collect();

    let mut found: Option<Vec<String>> = None;
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let has = |name, wanted: &str| {
            let wanted = wanted.trim_end_matches('/');
            let mut words = field(stanza, name).into_iter();
            words.any(|word| word.trim_end_matches('/') == wanted)
        };

        let is_disabled = has("Enabled", "no") || has("Enabled", "false");
        let is_same =
            has("Types", &source.kind) && has("URIs", &source.uri) && has("Suites", &source.suite);
        if is_same && !is_disabled {
            let components = field(stanza, "Components");
            found.get_or_insert_default().extend(components);
        }
    }
    found
}

/// The words of a field, which goes on over the indented lines below it.
fn field(stanza: &[&str], name: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut is_inside = false;
    for line in stanza {
        let mut value = *line;
        if !line.starts_with([' ', '\t']) {
            let (key, rest) = line.split_once(':').unwrap_or_default();
            is_inside = key.eq_ignore_ascii_case(name);
            value = rest;
        }

        if is_inside {
            words.extend(value.split_whitespace().map(str::to_owned));
        }
    }
    words
}
