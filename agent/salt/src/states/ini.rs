//! The `ini` states. Like Salt's, they write the whole file again in one style.
//!
//! Copies `options_present`, `options_absent`, `sections_present` and `sections_absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/ini_manage.py>

use std::path::Path;

use plimsoll_core::engine::{PlanContext, ResourcePlan};

use super::file::{OriginalFile, SaveOptions};
use super::ini_file::{IniFile, is_verbatim};
use super::plan::without_dry_run_changes;
use super::resource::path_resource;
use super::{BuildResult, DeclaredState, PlanResult};
use crate::python::{Dict, Value, string_list};

struct IniState {
    edit: IniEdit,
    separator: String,
    spaced: bool,
}

/// The state's function, with its `sections`.
enum IniEdit {
    OptionsPresent { sections: Dict, strict: bool },
    OptionsAbsent(Dict),
    SectionsPresent(Vec<String>),
    SectionsAbsent(Vec<String>),
}

/// Builds any of the four.
pub fn edit(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.require_utf8()?;
    let separator = params.nonempty("separator").unwrap_or("=".into());

    let edit = match state.function() {
        "options_present" => IniEdit::OptionsPresent {
            sections: params.mapping("sections")?,
            strict: params.flag("strict", false),
        },
        "options_absent" => IniEdit::OptionsAbsent(params.mapping("sections")?),
        "sections_present" => IniEdit::SectionsPresent(names(&params.take("sections"))),
        _ => IniEdit::SectionsAbsent(names(&params.take("sections"))),
    };
    let no_spaces = state.function() == "options_present" && params.flag("no_spaces", false);

    let ini = IniState {
        edit,
        separator,
        spaced: !no_spaces,
    };
    path_resource(state.path()?, move |context, path| ini.plan(context, path))
}

/// The keys of a mapping, or the items of a list.
fn names(written: &Value) -> Vec<String> {
    match written {
        Value::Dict(mapping) => mapping.keys().iter().map(Value::to_string).collect(),
        other => string_list(other),
    }
}

impl IniState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let file = OriginalFile::open(context, path)?;
        let old = IniFile::parse(&file.text, &self.separator);
        let mut new = old.clone();
        self.edit.apply(&mut new, context.dry_run);

        // A real run of an `options` state restyles the file even if no option changes, and does
        // not report that.
        let only_restyles = new == old;
        let is_about_sections = matches!(
            self.edit,
            IniEdit::SectionsPresent(_) | IniEdit::SectionsAbsent(_)
        );
        if only_restyles && (context.dry_run || is_about_sections) {
            return Ok(file.unchanged());
        }

        let mut plan = file.rewrite(context, new.write(self.spaced), &SaveOptions::default())?;
        if only_restyles && let ResourcePlan::Change(change) = &mut plan {
            change.changes.clear();
        }
        Ok(without_dry_run_changes(context, plan))
    }
}

impl IniEdit {
    fn apply(&self, ini: &mut IniFile, dry_run: bool) {
        match self {
            Self::OptionsPresent { sections, strict } => {
                if *strict && !sections.is_empty() {
                    remove_undeclared(ini, sections);
                }
                set_options(ini, sections);
            }
            Self::OptionsAbsent(sections) => remove_options(ini, sections, dry_run),
            Self::SectionsPresent(names) => {
                for name in names {
                    ini.sections.entry(name.clone()).or_default();
                }
            }
            Self::SectionsAbsent(names) => ini.sections.retain(|name, _| !names.contains(name)),
        }
    }
}

fn remove_undeclared(ini: &mut IniFile, sections: &Dict) {
    ini.sections.retain(|name, options| {
        let declared = if name.is_empty() {
            Some(sections.clone().into())
        } else {
            sections.get(name)
        };
        let Some(declared @ Value::Dict(_)) = &declared else {
            return false;
        };

        let keys = names(declared);
        options.retain(|key, _| is_verbatim(key) || keys.contains(key));
        true
    });
}

/// An entry that is not a mapping is an option above the first heading.
fn set_options(ini: &mut IniFile, sections: &Dict) {
    for (name, value) in sections.entries() {
        let name = name.to_string();
        let Value::Dict(options) = value else {
            ini.set("", &name, &value.to_string());
            continue;
        };

        ini.sections.entry(name.clone()).or_default();
        for (key, value) in options.entries() {
            ini.set(&name, &key.to_string(), &value.to_string());
        }
    }
}

fn remove_options(ini: &mut IniFile, sections: &Dict, dry_run: bool) {
    for (name, keys) in sections.entries() {
        let section = match ini.sections.get_index_of(&name.to_string()) {
            Some(section) => section,
            None if dry_run => continue,
            // For a section that is missing, Salt's real run looks above the first heading.
            None => 0,
        };

        for key in string_list(&keys) {
            ini.sections[section].shift_remove(&key);
        }
    }
}
