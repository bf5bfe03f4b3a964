//! An INI file as Salt reads and writes one. Comments survive, and spacing does not.
//!
//! Copies the classes `_Section` and `_Ini` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/ini_manage.py>

use indexmap::IndexMap;

/// Its options, in order. Comments and other lines are kept under keys that begin with `#`.
type Section = IndexMap<String, String>;

#[derive(Clone, PartialEq)]
pub struct IniFile {
    separator: String,
    /// The options above the first heading come first, under the empty name.
    pub sections: IndexMap<String, Section>,
}

/// Whether a key of a section stands for a line that is no option.
pub fn is_verbatim(key: &str) -> bool {
    key.starts_with('#')
}

impl IniFile {
    /// Any text parses: a line that is not understood is kept as it is.
    pub fn parse(text: &str, separator: &str) -> Self {
        let mut ini = Self {
            separator: separator.to_owned(),
            sections: IndexMap::new(),
        };

        let mut name = "";
        let mut body = Vec::new();
        for line in text.lines() {
            if let Some(next) = heading(line) {
                ini.read_section(name, &body);
                name = next;
                body.clear();
            } else {
                body.push(line);
            }
        }
        ini.read_section(name, &body);
        ini
    }

    fn read_section(&mut self, name: &str, lines: &[&str]) {
        self.sections.entry(name.to_owned()).or_default();

        let mut option_indent = 0;
        for line in without_outer_blanks(lines) {
            let indent = indentation(line);
            let is_comment = line.trim_start().starts_with(['#', ';']);
            let option = self.option_in(line).filter(|_| !is_comment);

            let section = &mut self.sections[name];
            match (section.last_mut(), option) {
                // A line that is indented further continues the one above.
                (Some((_, value)), _) if !is_comment && indent > option_indent => {
                    *value += "\n";
                    *value += line;
                }
                (_, Some((key, value))) => {
                    option_indent = indent;
                    self.set(name, key, value);
                }
                _ => {
                    let unique_key = format!("#{}{line}", section.len());
                    section.insert(unique_key, (*line).to_owned());
                }
            }
        }
    }

    fn option_in<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (key, value) = line.trim_start().split_once(&self.separator)?;
        (!key.is_empty()).then(|| (key.trim_end(), value.trim_start()))
    }

    /// Adds the section if need be. A new option takes the place of its own commented-out line.
    pub fn set(&mut self, section: &str, key: &str, value: &str) {
        let commented_out = self.position_of_commented(section, key);

        let options = self.sections.entry(section.to_owned()).or_default();
        if let Some(at) = commented_out
            && !options.contains_key(key)
        {
            options.shift_remove_index(at);
            options.shift_insert(at, key.to_owned(), String::new());
        }
        options.insert(key.to_owned(), value.to_owned());
    }

    fn position_of_commented(&self, section: &str, wanted: &str) -> Option<usize> {
        self.sections.get(section)?.iter().position(|(key, line)| {
            is_verbatim(key)
                && line.starts_with('#')
                && self
                    .option_in(line.trim_start_matches('#'))
                    .is_some_and(|(name, _)| name == wanted)
        })
    }

    /// `spaced` puts a space on each side of the separator.
    pub fn write(&self, spaced: bool) -> String {
        let separator = match self.separator.trim() {
            "" => " ".to_owned(),
            mark if spaced => format!(" {mark} "),
            mark => mark.to_owned(),
        };

        let mut text = String::new();
        for (name, options) in &self.sections {
            if !name.is_empty() {
                let gap = if text.is_empty() { "" } else { "\n" };
                text += &format!("{gap}[{name}]\n");
            }
            for (key, value) in options {
                if !is_verbatim(key) {
                    text += key;
                    text += &separator;
                }
                text += value;
                text += "\n";
            }
        }
        text
    }
}

/// The name in `[name]`.
fn heading(line: &str) -> Option<&str> {
    let name = line.trim().strip_prefix('[')?.strip_suffix(']')?;
    (!name.is_empty()).then_some(name)
}

/// A tab counts as four spaces.
fn indentation(line: &str) -> usize {
    let margin = &line[..line.len() - line.trim_start().len()];
    margin.len() + 3 * margin.matches('\t').count()
}

fn without_outer_blanks<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let has_text = |line: &&str| !line.trim().is_empty();
    match (
        lines.iter().position(has_text),
        lines.iter().rposition(has_text),
    ) {
        (Some(first), Some(last)) => &lines[first..=last],
        _ => &[],
    }
}
