//! Splits and quotes words as unit files do. See "Quoting" in
//! <https://www.freedesktop.org/software/systemd/man/latest/systemd.syntax.html>.

/// The words of a line, without their quotes and escapes. Variables are left as they are.
pub fn split(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    // `None` between words, so that `""` can be a word.
    let mut word: Option<String> = None;
    let mut quote = None;

    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word
                .get_or_insert_default()
                .extend(chars.next().map(unescape)),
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

/// What a character stands for after a backslash.
fn unescape(c: char) -> char {
    match c {
        'n' => '\n',
        't' => '\t',
        's' => ' ',
        other => other,
    }
}

/// One word of an `ExecStart=` line, which systemd will pass on exactly as it is given here.
pub fn quote(word: &str) -> String {
    let literal = word.replace('%', "%%").replace('$', "$$");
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

fn needs_quotes(c: char) -> bool {
    c.is_ascii_whitespace() || matches!(c, '"' | '\'' | '\\' | ';')
}
