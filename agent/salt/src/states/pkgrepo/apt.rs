//! A repository as a line of apt's sources.
//!
//! Copies `mod_repo` and `del_repo` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/aptpkg.py>

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::packages::PackageManager;
use plimsoll_core::machine::{Action, Machine};
use plimsoll_core::{Failure, Reason};

use super::apt_key::SigningKey;
use super::apt_source::AptSource;
use super::keyserver::KeyserverKeys;
use super::{apt_stanza, files_in, finish, remove_file};
use crate::error::{Error, bail};
use crate::lowstate::StateParams;
use crate::python::string_list;
use crate::states::config_file::{persist, with_line};
use crate::states::plan::{PlanBuilder, unchanged};
use crate::states::resource::closure_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::tree::Tree;

const SOURCES_LIST: &str = "/etc/apt/sources.list";
const SOURCES_DIRECTORY: &str = "/etc/apt/sources.list.d";

struct AptRepository {
    tree: Rc<Tree>,
    source: AptSource,
    /// As it is to be written: commented out unless it is enabled.
    line: String,
    enabled: bool,
    key: Option<SigningKey>,
    named_keys: Option<KeyserverKeys>,
    file: Option<PathBuf>,
    /// The file is to hold this line alone.
    clean_file: bool,
    refresh: bool,
}

/// `source` is the state's name, parsed.
pub fn build(
    state: &mut DeclaredState<'_, '_>,
    mut source: AptSource,
    enabled: bool,
    refresh: bool,
) -> BuildResult {
    let params = state.params;
    params.accept("humanname");
    let present = state.function() == "managed";

    override_parts(&mut source, params);
    let key = SigningKey::read(state)?;
    let named_keys = KeyserverKeys::read(state)?;
    if key.is_some() && named_keys.is_some() {
        bail!("give `keyid`, or the key itself, not both");
    }

    let file = params.nonempty("file").map(PathBuf::from);
    let clean_file = params.flag("clean_file", false);
    let extension = file.as_ref().and_then(|file| file.extension());
    if present && extension.is_some_and(|extension| extension == "sources") {
        return Err(Error::unsupported(
            "a `.sources` file is not supported; name a `.list` file",
        ));
    }

    let comment = if enabled { "" } else { "# " };
    let line = format!("{comment}{source}");
    if line.contains(char::is_control) || AptSource::parse(&line).as_ref() != Some(&source) {
        bail!("`dist`, `comps`, `architectures` and `signedby` must be single words");
    }

    let repository = AptRepository {
        tree: state.tree.clone(),
        source,
        line,
        enabled,
        key,
        named_keys,
        file,
        clean_file,
        refresh,
    };
    closure_resource(move |context| {
        if present {
            repository.plan_managed(context)
        } else {
            repository.plan_absent(context)
        }
    })
}

/// Applies the arguments that take the place of parts of the line.
fn override_parts(source: &mut AptSource, params: &StateParams) {
    if let Some(suite) = params.nonempty("dist") {
        source.suite = suite;
    }

    let components = params.take("comps");
    if components.is_true() {
        let words = string_list(&components).join(" ").replace(',', " ");
        source.components = words.split_whitespace().map(str::to_owned).collect();
    }

    source.set_option("arch", &string_list(&params.take("architectures")));
    source.set_option("signed-by", &string_list(&params.take("signedby")));
}

/// The key and the line are planned apart, and both may lack the same parent.
fn make_each_directory_once(actions: &mut Vec<Action>) {
    let mut made = BTreeSet::new();
    actions.retain(|action| match action {
        Action::MakeDirectory { path, .. } => made.insert(path.clone()),
        _ => true,
    });
}

/// Salt would edit the stanza. A line beside it would neither disable it nor replace it.
fn cannot_edit_stanza(file: &Path) -> Failure {
    let cause = "it has this repository as a stanza; manage it with `file.managed`";
    Failure::cannot(Reason::WrongFileType, "edit", file.display(), cause)
}

impl AptRepository {
    fn plan_managed(&self, context: &PlanContext<'_>) -> PlanResult {
        let first_with_suite = self.files_with_suite(context.machine)?.into_iter().next();
        let file = self
            .file
            .clone()
            .or(first_with_suite)
            .unwrap_or(SOURCES_LIST.into());

        let line = persist(context, &file, &|text| self.edit(text))?;
        let line_changes = matches!(line, ResourcePlan::Change(_));

        // A line that is already there, and enabled, does what the state asks whatever else does.
        if (line_changes || !self.enabled)
            && let Some((stanza_file, has_all)) = self.find_stanza(context.machine)?
        {
            let asks_no_more =
                self.source.options.is_empty() && self.key.is_none() && self.named_keys.is_none();
            if self.enabled && has_all && asks_no_more {
                return Ok(unchanged(&stanza_file.display()));
            }
            return Err(cannot_edit_stanza(&stanza_file));
        }

        let mut plan = PlanBuilder::default();
        let mut remember = None;
        if let Some(key) = &self.key {
            remember = key.plan(context, &self.source, line_changes, &mut plan)?;
        }
        if let Some(keys) = &self.named_keys {
            keys.plan(context, &self.source, &mut plan)?;
        }
        plan.include(file.display(), line);
        make_each_directory_once(&mut plan.actions);

        // Noting where the key came from is no change to the machine.
        if let Some(remember) = remember {
            if !plan.actions.is_empty() {
                plan.actions.push(remember);
            } else if !context.dry_run && context.prepared.is_empty() {
                return Ok(ResourcePlan::Prepare(vec![remember]));
            }
        }

        // Commands that follow may count on it, and so may `pkg` states with `refresh: False`.
        if self.refresh && context.machine.is_live() && !plan.actions.is_empty() {
            plan.actions
                .push(Action::Tool(PackageManager::Apt.refresh()));
        }
        Ok(finish(&self.tree, plan, &file.to_string_lossy()))
    }

    fn plan_absent(&self, context: &PlanContext<'_>) -> PlanResult {
        if let Some((file, _)) = self.find_stanza(context.machine)? {
            return Err(cannot_edit_stanza(&file));
        }

        let edit = |text: &str| -> String {
            let lines = text.split_inclusive('\n');
            lines
                .filter_map(|line| self.source.taken_from(line))
                .collect()
        };

        let mut plan = PlanBuilder::default();
        for file in self.files_with_suite(context.machine)? {
            let removal = persist(context, &file, &edit)?;
            let left = edit(&context.machine.read_text(&file)?.unwrap_or_default());
            if left.trim().is_empty() && file.starts_with(SOURCES_DIRECTORY) {
                remove_file(&mut plan, file);
            } else {
                plan.include(file.display(), removal);
            }
        }
        Ok(finish(&self.tree, plan, &self.source.suite))
    }

    /// A `.sources` file that has any of the source's components, and whether it has them all.
    fn find_stanza(&self, machine: &dyn Machine) -> RunResult<Option<(PathBuf, bool)>> {
        let wanted = &self.source.components;
        for file in files_in(machine, SOURCES_DIRECTORY, ".sources")? {
            let text = machine.read_text(&file)?.unwrap_or_default();
            let Some(found) = apt_stanza::components_of(&text, &self.source) else {
                continue;
            };

            let shared = wanted.iter().filter(|it| found.contains(it)).count();
            if shared > 0 || wanted.is_empty() {
                return Ok(Some((file, shared == wanted.len())));
            }
        }
        Ok(None)
    }

    fn files_with_suite(&self, machine: &dyn Machine) -> RunResult<Vec<PathBuf>> {
        let mut files = files_in(machine, SOURCES_DIRECTORY, ".list")?;
        files.push(SOURCES_LIST.into());

        let mut found = Vec::new();
        for file in files {
            if let Some(text) = machine.read_text(&file)?
                && text.lines().any(|line| self.source.shares_suite_with(line))
            {
                found.push(file);
            }
        }
        Ok(found)
    }

    fn edit(&self, text: &str) -> String {
        let kept = if self.clean_file { "" } else { text };
        with_line(
            kept,
            &self.line,
            &|line| self.source.replaces(line),
            &|line| self.is_as_declared(line),
        )
    }

    fn is_as_declared(&self, line: &str) -> bool {
        let is_enabled = !line.trim_start().starts_with('#');
        is_enabled == self.enabled && AptSource::parse(line).as_ref() == Some(&self.source)
    }
}
