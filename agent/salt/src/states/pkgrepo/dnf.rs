//! A repository as a section of a `.repo` file. Each argument that is left over is an option.
//!
//! Copies `mod_repo` and `del_repo` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/yumpkg.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use super::{files_in, finish, remove_file};
use crate::error::bail;
use crate::lowstate::StateParams;
use crate::python::{Value, string_list};
use crate::states::config_file::persist;
use crate::states::ini_file::IniFile;
use crate::states::plan::PlanBuilder;
use crate::states::resource::closure_resource;
use crate::states::tool::allow_for_pending;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::tree::Tree;

const REPOS_DIRECTORY: &str = "/etc/yum.repos.d";

/// The ways to say where the packages are. One that is given takes the place of the others.
const LOCATION_OPTIONS: [&str; 3] = ["baseurl", "mirrorlist", "metalink"];

/// A key and its value. An empty value removes the key.
type RepoOption = (String, String);

struct DnfRepository {
    tree: Rc<Tree>,
    id: String,
    present: bool,
    /// Where it goes if no file has it yet.
    file: Option<PathBuf>,
    options: Vec<RepoOption>,
}

/// The state's name is the repository's ID.
pub fn build(state: &mut DeclaredState<'_, '_>, enabled: bool) -> BuildResult {
    let id = state.name.clone();
    let file = state.params.nonempty("file").map(PathBuf::from);

    let mut options = read_options(state.params, &id, enabled);
    if !is_repository_id(&id) || !options.iter().all(is_one_line) {
        bail!("the name must be a `deb` line or a repository ID, and each option one line");
    }
    remove_other_locations(&mut options);

    let repository = DnfRepository {
        tree: state.tree.clone(),
        id,
        present: state.function() == "managed",
        file,
        options,
    };
    closure_resource(move |context| allow_for_pending(context, repository.plan(context)))
}

fn read_options(params: &StateParams, id: &str, enabled: bool) -> Vec<RepoOption> {
    let name = params.nonempty("humanname").unwrap_or(id.to_owned());
    let mut options = vec![
        ("name".to_owned(), name),
        ("enabled".to_owned(), u8::from(enabled).to_string()),
    ];
    if let Some(url) = params.nonempty("key_url") {
        options.push(("gpgkey".to_owned(), url));
    }

    for (key, value) in params.rest().entries() {
        options.push((key.to_string(), option_text(&value)));
    }
    options
}

/// A boolean is 0 or 1. A list, or text of several lines, is parted by spaces.
fn option_text(value: &Value) -> String {
    if let Value::Bool(flag) = value {
        return u8::from(*flag).to_string();
    }

    let text = string_list(value).join(" ");
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    lines.join(" ")
}

fn is_repository_id(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    !name.is_empty() && name.chars().all(is_allowed)
}

fn is_one_line((key, value): &RepoOption) -> bool {
    !key.contains(['\n', '\r', '[', '=']) && !value.contains(['\n', '\r'])
}

fn remove_other_locations(options: &mut Vec<RepoOption>) {
    let mut others = LOCATION_OPTIONS.to_vec();
    others.retain(|location| {
        !options
            .iter()
            .any(|(key, value)| key == location && !value.is_empty())
    });

    if others.len() < LOCATION_OPTIONS.len() {
        options.extend(
            others
                .into_iter()
                .map(|key| (key.to_owned(), String::new())),
        );
    }
}

impl DnfRepository {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let file = self.locate(context.machine)?;
        let text = context.machine.read_text(&file)?.unwrap_or_default();
        let sections = IniFile::parse(&text, "=").sections;
        let exists = sections.contains_key(&self.id);

        // dnf would stop at such a repository, whatever it was asked to do.
        if self.present && !exists && !self.has_location() {
            let message = format!(
                "there is no repository `{}`; to add it, give a `baseurl`, `mirrorlist` or `metalink`",
                self.id
            );
            return Err(Failure::new(Reason::FileNotFound, message));
        }

        let mut plan = PlanBuilder::default();
        let is_alone = sections.keys().all(|id| id.is_empty() || *id == self.id);
        if !self.present && exists && is_alone {
            remove_file(&mut plan, file);
        } else {
            let edit = persist(context, &file, &|text| self.edit(text))?;
            plan.include(file.display(), edit);
        }
        Ok(finish(&self.tree, plan, &self.id))
    }

    fn has_location(&self) -> bool {
        let mut options = self.options.iter();
        options.any(|(key, value)| LOCATION_OPTIONS.contains(&&**key) && !value.is_empty())
    }

    /// The last file that has the repository, or else the one to add it to.
    fn locate(&self, machine: &dyn Machine) -> RunResult<PathBuf> {
        let mut found = None;
        for file in files_in(machine, REPOS_DIRECTORY, ".repo")? {
            if let Some(text) = machine.read_text(&file)?
                && IniFile::parse(&text, "=").sections.contains_key(&self.id)
            {
                found = Some(file);
            }
        }

        let named_for_id = || Path::new(REPOS_DIRECTORY).join(format!("{}.repo", self.id));
        Ok(found
            .or_else(|| self.file.clone())
            .unwrap_or_else(named_for_id))
    }

    /// A file that needs no change keeps its own style.
    fn edit(&self, text: &str) -> String {
        let old = IniFile::parse(text, "=");
        let mut new = old.clone();
        if self.present {
            self.set_options(&mut new);
        } else {
            new.sections.shift_remove(&self.id);
        }

        if new == old {
            text.to_owned()
        } else {
            new.write(false)
        }
    }

    fn set_options(&self, file: &mut IniFile) {
        for (key, value) in &self.options {
            if value.is_empty() {
                let section = file.sections.entry(self.id.clone()).or_default();
                section.shift_remove(key);
            } else {
                file.set(&self.id, key, value);
            }
        }
    }
}
