//! The `ini` states. Like Salt's, they write the whole file again in one style.

use indexmap::IndexMap;
use plimsoll_core::resource::{Change, Changes, Plan};

use super::file::edit::{OriginalFile, SaveOptions};
use super::{BuildResult, DeclaredState, path_resource, without_dry_run_changes};
use crate::python::{Dict, Value, string_list};

/// Comments and other lines are kept under keys that begin with `#`.
type Section = IndexMap<String, String>;

#[derive(Clone, Default, PartialEq)]
pub struct Ini {
    separator: String,
    /// The options above the first heading are under the empty name.
    pub sections: IndexMap<String, Section>,
}

pub(super) fn build(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, function) = (state.params, state.chunk.function.clone());
    params.require_utf8()?;
    let (separator, wanted) = (
        params.nonempty("separator").unwrap_or("=".into()),
        params.take("sections"),
    );
    let sets = *function == *"options_present";
    let (strict, spaced) = (
        sets && params.flag("strict", false),
        !(sets && params.flag("no_spaces", false)),
    );
    let options = if function.starts_with("options") {
        params.mapping("sections")?
    } else {
        Dict::default()
    };
    let names = wanted.dict().map_or_else(
        |_| string_list(&wanted),
        |named| named.keys().iter().map(Value::to_string).collect(),
    );
    path_resource(state.path()?, move |context, path| {
        let file = OriginalFile::open(context, path)?;
        let old = Ini::parse(&file.text, &separator);
        let mut new = old.clone();
        match &*function {
            "options_present" => new.set_all(&options, strict),
            "options_absent" => new.remove_all(&options, context.dry_run),
            "sections_present" => names.iter().for_each(|name| {
                new.sections.entry(name.clone()).or_default();
            }),
            _ => new.sections.retain(|name, _| !names.contains(name)),
        }
        if new == old && (context.dry_run || !function.starts_with("options")) {
            return Ok(file.unchanged());
        }
        Ok(
            match file.rewrite(context, new.write(spaced), &SaveOptions::default())? {
                Plan::Change(change) if new == old => Plan::Change(Change {
                    changes: Changes::new(),
                    ..change
                }),
                plan => without_dry_run_changes(context, plan),
            },
        )
    })
}

impl Ini {
    pub fn parse(text: &str, separator: &str) -> Self {
        let mut ini = Self {
            separator: separator.to_owned(),
            sections: IndexMap::new(),
        };
        let mut parts = vec![("", Vec::new())];
        for line in text.lines() {
            match (
                line.trim()
                    .strip_prefix('[')
                    .and_then(|rest| rest.strip_suffix(']'))
                    .filter(|name| !name.is_empty()),
                parts.last_mut(),
            ) {
                (None, Some((_, lines))) => lines.push(line),
                (name, _) => parts.push((name.unwrap_or_default(), Vec::new())),
            }
        }
        for (name, lines) in parts {
            let first = lines
                .iter()
                .position(|line| !line.trim().is_empty())
                .unwrap_or(0);
            let last = lines
                .iter()
                .rposition(|line| !line.trim().is_empty())
                .map_or(0, |last| last + 1);
            ini.read_section(name, &lines[first..last]);
        }
        ini
    }

    fn read_section(&mut self, name: &str, lines: &[&str]) {
        let mut margin = 0;
        self.sections.entry(name.to_owned()).or_default();
        for line in lines {
            let indent = line[..line.len() - line.trim_start().len()]
                .replace('\t', "    ")
                .len();
            let is_comment = line.trim_start().starts_with(['#', ';']);
            let option = self.option_in(line).filter(|_| !is_comment);
            let section = &mut self.sections[name];
            match (section.last_mut(), option) {
                (Some((_, value)), _) if !is_comment && indent > margin => {
                    *value += &format!("\n{line}")
                }
                (_, Some((key, value))) => {
                    margin = indent;
                    self.set(name, key, value);
                }
                _ => drop(section.insert(format!("#{}", section.len()) + line, (*line).to_owned())),
            }
        }
    }

    fn option_in<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (key, value) = line.trim_start().split_once(&self.separator)?;
        (!key.is_empty()).then(|| (key.trim_end(), value.trim_start()))
    }

    /// A new option takes the place of its own commented-out line.
    pub fn set(&mut self, section: &str, key: &str, value: &str) {
        let is_placeholder = |line: &String| {
            line.starts_with('#')
                && self
                    .option_in(line.trim_start_matches('#'))
                    .is_some_and(|(name, _)| name == key)
        };
        let place = self.sections.get(section).and_then(|lines| {
            lines
                .iter()
                .position(|(name, line)| name.starts_with('#') && is_placeholder(line))
        });
        let lines = self.sections.entry(section.to_owned()).or_default();
        if let Some(at) = place.filter(|_| !lines.contains_key(key)) {
            lines.shift_remove_index(at);
            lines.shift_insert(at, key.to_owned(), String::new());
        }
        lines.insert(key.to_owned(), value.to_owned());
    }

    fn set_all(&mut self, wanted: &Dict, strict: bool) {
        if strict && !wanted.is_empty() {
            self.sections.retain(|name, lines| {
                let declared = if name.is_empty() {
                    Some(wanted.clone())
                } else {
                    wanted
                        .get(name)
                        .and_then(|options| options.dict().ok().cloned())
                };
                let declared = declared.map(|options| {
                    options
                        .keys()
                        .iter()
                        .map(Value::to_string)
                        .collect::<Vec<_>>()
                });
                declared
                    .map(|keys| lines.retain(|key, _| key.starts_with('#') || keys.contains(key)))
                    .is_some()
            });
        }
        for (name, value) in wanted.entries() {
            let name = name.to_string();
            let Value::Dict(options) = value else {
                self.set("", &name, &value.to_string());
                continue;
            };
            self.sections.entry(name.clone()).or_default();
            options
                .entries()
                .iter()
                .for_each(|(key, value)| self.set(&name, &key.to_string(), &value.to_string()));
        }
    }

    /// For a section that is missing, Salt looks above the first heading, but not in a dry run.
    fn remove_all(&mut self, unwanted: &Dict, dry_run: bool) {
        for (name, keys) in unwanted.entries() {
            let Some(section) = self
                .sections
                .get_index_of(&name.to_string())
                .or((!dry_run).then_some(0))
            else {
                continue;
            };
            string_list(&keys)
                .iter()
                .for_each(|key| drop(self.sections[section].shift_remove(key)));
        }
    }

    pub fn write(&self, spaced: bool) -> String {
        let joint = match self.separator.trim() {
            "" => " ".to_owned(),
            mark if spaced => format!(" {mark} "),
            mark => mark.to_owned(),
        };
        let mut text = String::new();
        for (name, lines) in &self.sections {
            if !name.is_empty() {
                text += &format!("{}[{name}]\n", if text.is_empty() { "" } else { "\n" });
            }
            text.extend(lines.iter().map(|(key, value)| {
                if key.starts_with('#') {
                    format!("{value}\n")
                } else {
                    format!("{key}{joint}{value}\n")
                }
            }));
        }
        text
    }
}
