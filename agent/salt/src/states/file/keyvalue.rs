//! `file.keyvalue`.
//!
//! Copies `keyvalue` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::Path;

use plimsoll_core::engine::PlanContext;

use super::edit::{OriginalFile, SaveOptions, with_final_newline};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::{Dict, split_at_newlines};
use crate::states::plan::without_dry_run_changes;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

struct KeyValueState {
    settings: Vec<Setting>,
    separator: String,
    /// The characters to strip from the start of a line, to find a key that is commented out.
    uncomment: Option<String>,
    key_ignore_case: bool,
    value_ignore_case: bool,
    /// Lines that begin with none of the keys are removed.
    prune: bool,
    append_if_not_found: bool,
    prepend_if_not_found: bool,
    ignore_if_missing: bool,
    create_if_missing: bool,
    save: SaveOptions,
}

#[derive(Clone)]
struct Setting {
    key: String,
    value: String,
    /// How many lines are to have it; negative for any number.
    count: i64,
}

/// Builds `file.keyvalue`.
pub fn keyvalue(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let mut keyvalue = KeyValueState {
        settings: read_settings(params)?,
        separator: params.nonempty("separator").unwrap_or("=".into()),
        uncomment: params.text("uncomment"),
        key_ignore_case: params.flag("key_ignore_case", false),
        value_ignore_case: params.flag("value_ignore_case", false),
        prune: params.flag("prune", false),
        append_if_not_found: params.flag("append_if_not_found", false),
        prepend_if_not_found: params.flag("prepend_if_not_found", false),
        ignore_if_missing: params.flag("ignore_if_missing", false),
        create_if_missing: params.flag("create_if_missing", false),
        save: SaveOptions::default(),
    };

    if params.flag("search_only", false) {
        state.warn(
            "search_only",
            "is ignored, as in Salt: the file is changed all the same",
        );
    }
    keyvalue.save = SaveOptions::read(params);

    path_resource(state.path()?, move |context, path| {
        keyvalue.plan(context, path)
    })
}

fn read_settings(params: &StateParams) -> Result<Vec<Setting>> {
    let key = params.text("key");
    let value = params.text("value");
    let mut pairs = params.mapping("key_values")?;
    if let (Some(key), Some(value)) = (key, value) {
        pairs = Dict::from_iter([(key, value)]);
    }
    if pairs.is_empty() {
        bail!("give `key` and `value`, or `key_values`");
    }

    let count = params.int("count")?.unwrap_or(1);
    let mut settings = Vec::new();
    for (key, value) in pairs.entries() {
        settings.push(Setting {
            key: key.to_string(),
            value: value.to_string(),
            count,
        });
    }
    Ok(settings)
}

impl KeyValueState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let mut file = OriginalFile::open(context, path)?;
        if !self.create_if_missing {
            if self.ignore_if_missing && !file.exists() {
                return Ok(file.unchanged());
            }
            file = file.existing()?;
        }

        let mut remaining = self.settings.clone();
        let mut new = String::new();
        for line in split_at_newlines(&file.text, true) {
            self.edit_line(line, &mut remaining, &mut new);
        }

        remaining.retain(|setting| setting.count > 0);
        for setting in &remaining {
            let line = self.line(&setting.key, &setting.value);
            if self.append_if_not_found || !file.exists() {
                new = with_final_newline(&new, "\n") + &line;
            } else if self.prepend_if_not_found {
                new.insert_str(0, &line);
            }
        }

        let plan = file.rewrite(context, new, &self.save)?;
        if self.save.hides_changes {
            return Ok(without_dry_run_changes(context, plan));
        }
        Ok(plan)
    }

    /// Adds to `new` what becomes of one line, and counts it against its setting.
    fn edit_line(&self, line: &str, remaining: &mut [Setting], new: &mut String) {
        let bare = match &self.uncomment {
            Some(marks) => line.trim_start_matches(|c| marks.contains(c)),
            None => line.trim_start(),
        };
        let (key, value) = bare.split_once(&self.separator).unwrap_or_default();

        let setting = remaining
            .iter_mut()
            .find(|setting| !key.is_empty() && same(&setting.key, key, self.key_ignore_case));
        let Some(setting) = setting else {
            if !self.prune || self.starts_with_a_key(bare) {
                *new += line;
            }
            return;
        };

        // Salt takes an indented line, too, for one that is commented out.
        let is_commented = bare.len() < line.len();
        let needs_edit = if is_commented {
            setting.count > 0
        } else {
            setting.count == 0 || !same(value.trim(), setting.value.trim(), self.value_ignore_case)
        };

        // A line past the count is dropped.
        if !needs_edit {
            *new += line;
        } else if setting.count != 0 {
            *new += &self.line(key, &setting.value);
        }
        if setting.count > 0 {
            setting.count -= 1;
        }
    }

    fn starts_with_a_key(&self, line: &str) -> bool {
        self.settings.iter().any(|Setting { key, .. }| {
            if self.key_ignore_case {
                line.to_lowercase().starts_with(&key.to_lowercase())
            } else {
                line.starts_with(key)
            }
        })
    }

    fn line(&self, key: &str, value: &str) -> String {
        format!("{key}{}{value}\n", self.separator)
    }
}

fn same(one: &str, other: &str, ignore_case: bool) -> bool {
    if ignore_case {
        one.to_lowercase() == other.to_lowercase()
    } else {
        one == other
    }
}
