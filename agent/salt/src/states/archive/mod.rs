//! `archive.extracted`. As in Salt, an archive counts as extracted when each of its paths exists,
//! unless its extraction was cut short.
//!
//! Copies `extracted` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/archive.py>

mod destination;
mod format;

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Archive, ContentSource, Contents, FileKind, Machine};
use plimsoll_core::{Failure, Reason};
use serde_json::Value as Json;

use self::destination::{Destination, EXTRACTED_FILES};
use self::format::{TarOptions, check_format};
use super::file::FileOwner;
use super::file_source::{FileSource, SourceContents};
use super::plan::without_dry_run_changes;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Result, bail};
use crate::functions::inspect_target;

/// The stored record: for each directory, the checksum of what was last extracted into it.
const RECORD: &str = "archives";

struct ArchiveState {
    source: FileSource,
    destination: Destination,
    tar: TarOptions,
    /// A zip's members keep their modes.
    extract_perms: bool,
    owner: FileOwner,
    /// Nothing is done if this path exists.
    if_missing: Option<PathBuf>,
    /// A new checksum is a reason to extract.
    source_hash_update: bool,
    /// The same checksum is a reason not to look at the files.
    skip_files_list_verify: bool,
    keep_source: bool,
}

/// Builds `archive.extracted`.
pub fn extracted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("trim_output use_cmd_unzip sig_backend");

    let written = params.take("source");
    let written = written.given().ok_or("the argument `source` is missing")?;
    let source = FileSource::read(state, written)?.verifying_tree_files();
    check_format(
        params.nonempty("archive_format").as_deref(),
        &source.extension(),
    )?;

    let archive = ArchiveState {
        source,
        tar: TarOptions::parse(&params.text("options").unwrap_or_default())?,
        extract_perms: params.flag("extract_perms", true),
        owner: FileOwner::read(state),
        if_missing: params.nonempty("if_missing").map(PathBuf::from),
        destination: Destination {
            path: state.path()?,
            enforce_ownership_on: params.nonempty("enforce_ownership_on").map(PathBuf::from),
            enforce_toplevel: params.flag("enforce_toplevel", true),
            overwrite: params.flag("overwrite", false),
            force: params.flag("force", false),
            clean: params.flag("clean", false),
            clean_parent: params.flag("clean_parent", false),
        },
        source_hash_update: params.flag("source_hash_update", false),
        skip_files_list_verify: params.flag("skip_files_list_verify", false),
        keep_source: params.flag("keep_source", params.flag("keep", true)),
    };
    archive.check_arguments()?;

    state.always_changes = archive.destination.overwrite && archive.if_missing.is_none();
    state.is_resumable = true;
    closure_resource(move |context| archive.plan(context))
}

impl ArchiveState {
    fn check_arguments(&self) -> Result<()> {
        let destination = &self.destination;
        if destination.clean && destination.clean_parent {
            bail!("give `clean` or `clean_parent`, not both");
        }
        if let Some(path) = &self.if_missing
            && !path.is_absolute()
        {
            bail!("`if_missing` must be an absolute path");
        }
        if let Some(path) = &destination.enforce_ownership_on
            && !path.starts_with(&destination.path)
        {
            bail!("`enforce_ownership_on` must be inside the destination");
        }
        Ok(())
    }

    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let path = &self.destination.path;
        if inspect_target(machine, path)?.is_some_and(|found| found.kind != FileKind::Directory) {
            return Err(Failure::cannot(
                Reason::WrongFileType,
                "extract into",
                path.display(),
                "it is not a directory",
            ));
        }
        if let Some(marker) = &self.if_missing
            && !context.is_unfinished
            && inspect_target(machine, marker)?.is_some()
        {
            return Ok(ResourcePlan::Holds(format!("{} exists", marker.display())));
        }

        // Salt's dry run fetches nothing, not even from the tree.
        if context.dry_run && !self.source.is_on_machine() {
            let summary = format!("extract into {} if need be", path.display());
            return Ok(ResourcePlan::change(summary, [], Vec::new()));
        }
        self.plan_from_source(context)
    }

    fn plan_from_source(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let name = self.destination.path.display().to_string();

        let checksum = self.tracked_checksum(machine)?;
        let record = machine.record(RECORD)?.unwrap_or(Json::Null);
        let last = record.get(&name).and_then(Json::as_str);
        let is_as_last = checksum.as_deref() == last;
        let is_known = self.skip_files_list_verify && checksum.is_some() && is_as_last;
        if is_known && !context.is_unfinished {
            return Ok(ResourcePlan::Holds(format!(
                "this archive was the last extracted into {name}"
            )));
        }
        let has_new_hash = self.source_hash_update && last.is_some() && !is_as_last;
        let is_outdated = has_new_hash || context.is_unfinished;

        // A dry run comes here only for a file on the machine, and Salt verifies that one.
        let as_real_run = PlanContext {
            dry_run: false,
            ..*context
        };
        let source = match self.source.obtain(&as_real_run, None)? {
            SourceContents::Ready(Contents::Of(source)) => source,
            SourceContents::NotYet(plan) => return Ok(plan),
            _ => return Err(Failure::new(Reason::Internal, "an archive is not a file")),
        };
        let archive = self.archive(context, source)?;
        let mut plan = self.destination.plan(machine, archive, is_outdated)?;

        if let Some(checksum) = checksum
            && !is_as_last
            && !context.dry_run
        {
            plan.actions.extend(remember(record, &name, checksum));
        }
        if !self.keep_source {
            plan.actions.extend(self.source.discard(machine)?);
        }

        let extracts = plan.changes.contains_key(EXTRACTED_FILES);
        let plan = plan.into_plan("extract into", name);
        if extracts {
            return Ok(without_dry_run_changes(context, plan));
        }
        Ok(plan)
    }

    /// The source's checksum, if the state compares it from one run to the next.
    fn tracked_checksum(&self, machine: &dyn Machine) -> RunResult<Option<String>> {
        if !self.source_hash_update && !self.skip_files_list_verify {
            return Ok(None);
        }
        let checksum = self.source.checksum(machine, None)?;
        Ok(checksum.map(|checksum| checksum.hex))
    }

    fn archive(&self, context: &PlanContext<'_>, source: ContentSource) -> RunResult<Archive> {
        let owned = self
            .destination
            .enforce_ownership_on
            .as_ref()
            .and_then(|path| path.strip_prefix(&self.destination.path).ok());

        Ok(Archive {
            source,
            strip: self.tar.strip_components,
            keep_owners: self.tar.same_owner,
            owner: self.owner.resolve(context, None)?,
            owned: owned.unwrap_or(Path::new("")).to_owned(),
            keep_zip_modes: self.extract_perms,
        })
    }
}

/// `None` if the stored record has another shape, which is then not overwritten.
fn remember(mut record: Json, directory: &str, checksum: String) -> Option<Action> {
    if !record.is_null() && !record.is_object() {
        return None;
    }
    record[directory] = checksum.into();
    Some(Action::Remember {
        name: RECORD,
        record,
    })
}
