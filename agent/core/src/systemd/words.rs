//! Splits and quotes words as unit files do. See systemd.syntax(7), "Quoting".

pub fn split(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => match chars.next() {
                Some('n') => word.get_or_insert_default().push('\n'),
                Some('t') => word.get_or_insert_default().push('\t'),
                Some('s') => word.get_or_insert_default().push(' '),
                escaped => word.get_or_insert_default().extend(escaped),
            },
            (c, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (c, None) if c.is_ascii_whitespace() => words.extend(word.take()),
            (c, _) => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// One word of an `ExecStart=` line, which systemd will pass on exactly as it is given here.
pub fn quote(word: &str) -> String {
    let literal = word.replace('%', "%%").replace('$', "$$");
    let needs_quotes = |c: char| c.is_ascii_whitespace() || "\"'\\;".contains(c);
    if !literal.is_empty() && !literal.contains(needs_quotes) {
        return literal;
    }
    let escaped = literal
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .replace('\r', "\\r");
    format!("\"{escaped}\"")
}
