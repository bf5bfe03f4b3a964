//! `archive.extracted`. As in Salt, an archive counts as extracted when each of its paths exists.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Archive, Attributes, Contents, Entry, Kind, Machine, Member};
use plimsoll_core::resource::{Context, Plan, missing_parents};
use plimsoll_core::{Failure, Reason};

use super::file::{FileOwner, set_attributes, walk};
use super::file_source::{FileSource, SourceContents};
use super::{
    BuildResult, DeclaredState, PlanBuilder, PlanResult, closure_resource, without_dry_run_changes,
};
use crate::error::{Error, Result, bail};
use crate::functions::{inspect_target, is_directory};

type Outcome<T> = std::result::Result<T, Failure>;

/// The sum of what was last extracted into each directory, for `source_hash_update`.
const RECORD: &str = "archives";
const SUFFIXES: [&str; 8] = [
    ".tar", ".gz", ".tgz", ".bz2", ".tbz2", ".tbz", ".xz", ".txz",
];

struct Extraction {
    path: PathBuf,
    file_source: FileSource,
    strip: usize,
    keep_owners: bool,
    keep_zip_modes: bool,
    owner: FileOwner,
    owned_path: Option<PathBuf>,
    if_missing: Option<PathBuf>,
    needs_one_top: bool,
    overwrite: bool,
    force: bool,
    clean: bool,
    clean_parent: bool,
    follows_hash: bool,
    trusts_hash: bool,
    keeps_download: bool,
}

pub(super) fn extracted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("trim_output use_cmd_unzip sig_backend");
    let source = params.take("source");
    let file_source = FileSource::read(
        state,
        source.given().ok_or("the argument `source` is missing")?,
    )?
    .checking_the_tree();
    match (
        params
            .nonempty("archive_format")
            .map(|format| format.to_lowercase())
            .as_deref(),
        file_source.extension().as_str(),
    ) {
        (Some("rar"), _) | (_, ".rar" | ".zst") => {
            return Err(Error::unsupported(
                "only zip, and tar with gzip, bzip2 or xz, are supported",
            ));
        }
        (Some("tar" | "zip"), _) | (None, ".zip") => {}
        (None, suffix) if SUFFIXES.contains(&suffix) => {}
        _ => bail!("set `archive_format` to tar or zip"),
    }
    let (strip, keep_owners) = tar_options(&params.text("options").unwrap_or_default())?;
    let extraction = Extraction {
        path: state.path()?,
        file_source,
        strip,
        keep_owners,
        keep_zip_modes: params.flag("extract_perms", true),
        owner: FileOwner::read(state),
        owned_path: params.nonempty("enforce_ownership_on").map(PathBuf::from),
        if_missing: params.nonempty("if_missing").map(PathBuf::from),
        needs_one_top: params.flag("enforce_toplevel", true),
        overwrite: params.flag("overwrite", false),
        force: params.flag("force", false),
        clean: params.flag("clean", false),
        clean_parent: params.flag("clean_parent", false),
        follows_hash: params.flag("source_hash_update", false),
        trusts_hash: params.flag("skip_files_list_verify", false),
        keeps_download: params.flag("keep_source", params.flag("keep", true)),
    };
    if extraction.clean && extraction.clean_parent {
        bail!("give `clean` or `clean_parent`, not both");
    }
    if extraction
        .if_missing
        .as_ref()
        .is_some_and(|path| !path.is_absolute())
    {
        bail!("`if_missing` must be an absolute path");
    }
    if extraction
        .owned_path
        .as_ref()
        .is_some_and(|path| !path.starts_with(&extraction.path))
    {
        bail!("`enforce_ownership_on` must be inside the destination");
    }
    state.always_changes = extraction.overwrite && extraction.if_missing.is_none();
    closure_resource(move |context| extraction.plan(context))
}

/// How many directories to strip, and whether to keep the archive's owners.
fn tar_options(options: &str) -> Result<(usize, bool)> {
    let (mut strip, mut keep_owners) = (0, true);
    let mut words = options
        .split(|c: char| c.is_whitespace() || "=\"'".contains(c))
        .filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        match word {
            "--strip" | "--strip-components" => {
                strip = words
                    .next()
                    .and_then(|count| count.parse().ok())
                    .ok_or("`--strip-components` needs a number")?
            }
            "--no-same-owner" => keep_owners = false,
            "--gzip"
            | "--bzip2"
            | "--xz"
            | "--verbose"
            | "--overwrite"
            | "--same-owner"
            | "--preserve-permissions" => {}
            letters
                if letters
                    .strip_prefix('-')
                    .unwrap_or(letters)
                    .chars()
                    .all(|letter| "xvfzjJap".contains(letter)) => {}
            other => {
                return Err(Error::unsupported(format!(
                    "the archive option `{other}` is not supported"
                )));
            }
        }
    }
    Ok((strip, keep_owners))
}

impl Extraction {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        let (machine, shown) = (context.machine, self.path.display());
        if inspect_target(machine, &self.path)?.is_some_and(|found| found.kind != Kind::Directory) {
            return Err(Failure::cannot(
                Reason::WrongFileType,
                "extract into",
                shown,
                "it is not a directory",
            ));
        }
        if let Some(marker) = &self.if_missing
            && inspect_target(machine, marker)?.is_some()
        {
            return Ok(Plan::Holds(format!("{} exists", marker.display())));
        }
        let pending = || {
            Ok(without_dry_run_changes(
                context,
                Plan::change(format!("extract into {shown} if need be"), [], Vec::new()),
            ))
        };
        if context.dry_run && !self.file_source.is_on_machine() {
            return pending();
        }
        let sum = if self.follows_hash || self.trusts_hash {
            self.file_source
                .promised(machine, None)?
                .map(|(_, hex)| hex)
        } else {
            None
        };
        let mut record = machine.record(RECORD)?.unwrap_or_default();
        let last = record[shown.to_string()].as_str().map(str::to_owned);
        if self.trusts_hash && sum.is_some() && sum == last {
            return Ok(Plan::Holds(format!(
                "this archive was the last extracted into {shown}"
            )));
        }
        let source = match self.file_source.obtain(context, None)? {
            SourceContents::Ready(Contents::Of(source)) => source,
            SourceContents::NotYet(plan) => return Ok(plan),
            _ => return pending(),
        };
        if context.dry_run {
            self.file_source.obtain(
                &Context {
                    dry_run: false,
                    ..*context
                },
                None,
            )?;
        }
        let is_outdated = self.follows_hash && last.is_some() && sum != last;
        let owned = self
            .owned_path
            .as_ref()
            .and_then(|path| path.strip_prefix(&self.path).ok());
        let archive = Archive {
            source,
            strip: self.strip,
            keep_owners: self.keep_owners,
            owner: self.owner.resolve(context, None)?,
            owned: owned.unwrap_or(Path::new("")).to_owned(),
            keep_zip_modes: self.keep_zip_modes,
        };
        let mut work = self.unpack(machine, archive, is_outdated)?;
        if sum.is_some()
            && sum != last
            && !context.dry_run
            && (record.is_null() || record.is_object())
        {
            record[shown.to_string()] = sum.into();
            work.actions.push(Action::Remember {
                name: RECORD,
                record,
            });
        }
        if !self.keeps_download {
            work.actions.extend(self.file_source.discard(machine)?);
        }
        let extracts = work.changes.contains_key("extracted_files");
        let plan = work.into_plan("extract into", shown);
        Ok(if extracts {
            without_dry_run_changes(context, plan)
        } else {
            plan
        })
    }

    fn unpack(
        &self,
        machine: &dyn Machine,
        archive: Archive,
        is_outdated: bool,
    ) -> Outcome<PlanBuilder> {
        let (owner, mut work) = (archive.owner, PlanBuilder::default());
        let members = machine.sources()?.members(&archive)?;
        let directories: BTreeSet<PathBuf> = members
            .iter()
            .filter_map(|member| member.path.iter().next())
            .map(|top| self.path.join(top))
            .collect();
        let uppermost = || {
            members.iter().filter(|member| {
                !member.is_dotted && !member.is_link && member.path.iter().count() == 1
            })
        };
        if members.is_empty()
            || (self.needs_one_top
                && (uppermost().count() > 1 || uppermost().any(|member| !member.is_directory)))
        {
            let cause = "the archive has no single top directory; set `enforce_toplevel: False`";
            return Err(Failure::cannot(
                Reason::ArchiveHasNoTop,
                "extract into",
                self.path.display(),
                cause,
            ));
        }
        let (lacks_some, in_the_way) = self.survey(machine, &members)?;
        if !(lacks_some || self.overwrite || is_outdated || !in_the_way.is_empty()) {
            self.mend_owners(machine, &directories, owner, &mut work)?;
            return Ok(work);
        }
        let doomed = if self.clean_parent {
            vec![self.path.clone()]
        } else if self.clean {
            directories.into_iter().collect()
        } else {
            in_the_way
        };
        work.actions
            .extend(doomed.into_iter().map(|path| Action::Remove { path }));
        if self.clean_parent || !is_directory(machine, &self.path)? {
            let attributes = Attributes { gid: None, ..owner };
            work.actions
                .extend(missing_parents(machine, &self.path, attributes)?);
            work.actions.push(Action::MakeDirectory {
                path: self.path.clone(),
                attributes,
            });
        }
        work.add(
            "extracted_files",
            members.len(),
            [Action::Extract {
                archive,
                path: self.path.clone(),
            }],
        );
        if owner != Attributes::default() && self.owned_path.as_ref() == Some(&self.path) {
            work.actions.push(Action::SetAttributes {
                path: self.path.clone(),
                attributes: owner,
            });
        }
        Ok(work)
    }

    /// Whether a member is missing, and the paths that hold something of the wrong kind.
    fn survey(&self, machine: &dyn Machine, members: &[Member]) -> Outcome<(bool, Vec<PathBuf>)> {
        let (mut lacks_some, mut in_the_way) = (false, Vec::new());
        for member in members {
            let path = self.path.join(&member.path);
            let fits = |found: Entry| {
                (
                    found.kind == Kind::Directory,
                    matches!(found.kind, Kind::Link(_)),
                ) == (member.is_directory, member.is_link)
            };
            match machine.inspect(&path)?.map(fits) {
                None => lacks_some = true,
                Some(true) => {}
                Some(false)
                    if !machine
                        .resolve(path.parent().unwrap_or(&path))?
                        .starts_with(machine.resolve(&self.path)?) =>
                {
                    let cause = "a link leads it out of the destination";
                    return Err(Failure::cannot(
                        Reason::UnsafeArchive,
                        "extract",
                        path.display(),
                        cause,
                    ));
                }
                Some(false) if self.force || self.clean => in_the_way.push(path),
                Some(false) => {
                    return Err(Failure::cannot(
                        Reason::WrongFileType,
                        "extract",
                        path.display(),
                        "something of another kind is there; set `force: True`",
                    ));
                }
            }
        }
        Ok((lacks_some, in_the_way))
    }

    fn mend_owners(
        &self,
        machine: &dyn Machine,
        directories: &BTreeSet<PathBuf>,
        owner: Attributes,
        work: &mut PlanBuilder,
    ) -> Outcome<()> {
        let directories: Vec<&PathBuf> = self
            .owned_path
            .as_ref()
            .map_or_else(|| directories.iter().collect(), |only| vec![only]);
        for top in directories
            .into_iter()
            .filter(|_| owner != Attributes::default())
        {
            let Some(found) = machine.inspect(top)? else {
                continue;
            };
            let below = if found.kind == Kind::Directory {
                walk(machine, top, usize::MAX)?
            } else {
                Vec::new()
            };
            for (path, found) in [(top.clone(), found)].into_iter().chain(below) {
                work.include("updated ownership", set_attributes(&path, owner, &found));
            }
        }
        Ok(())
    }
}
