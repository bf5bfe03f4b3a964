//! The `%` specifiers of a system unit. Those that are the same on every machine are expanded.
//!
//! See <https://www.freedesktop.org/software/systemd/man/latest/systemd.unit.html#Specifiers>.

use super::UnitName;

/// Those that depend on the machine or the boot, such as `%H` for the host's name.
const OF_THE_HOST: &str = "aAbBdHlmMoqsvwWyY";

/// The text without the specifiers that need nothing but the unit's name. `%%` stays.
pub(super) fn expand(text: &str, unit: &UnitName) -> String {
    let mut expanded = String::new();
    let mut rest = text;

    while let Some((before, after)) = rest.split_once('%') {
        let letter = after.chars().next();
        let (written, after) = after.split_at(letter.map_or(0, char::len_utf8));

        expanded.push_str(before);
        match letter.and_then(|letter| meaning(letter, unit.as_str())) {
            Some(meaning) => expanded.push_str(meaning),
            None => expanded.extend(["%", written]),
        }
        rest = after;
    }
    expanded + rest
}

fn meaning(letter: char, unit: &str) -> Option<&str> {
    Some(match letter {
        'C' => "/var/cache",
        'D' => "/usr/share",
        'E' => "/etc",
        'L' => "/var/log",
        'S' => "/var/lib",
        'T' => "/tmp",
        'V' => "/var/tmp",
        'h' => "/root",
        't' => "/run",
        'g' | 'u' => "root",
        'G' | 'U' => "0",
        'n' => unit,
        'N' | 'p' => unit.trim_end_matches(".service"),
        _ => return None,
    })
}

/// Whether a word of a unit still holds a specifier that only the running machine can expand.
pub fn has_host_specifier(word: &str) -> bool {
    let mut after_each = word.split('%').skip(1);
    after_each.any(|after| after.starts_with(|letter| OF_THE_HOST.contains(letter)))
}
