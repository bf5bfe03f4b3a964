//! The `file` states, and what they share: owners, parents and the placing of contents.

mod block;
mod directory;
pub mod edit;
mod entries;
mod lines;
mod managed;
mod recurse;
mod serialize;

use std::path::{Path, PathBuf};

use plimsoll_core::Failure;
use plimsoll_core::machine::{Action, Attachment, Attributes, Command, Contents, Entry, Kind, Machine};
use plimsoll_core::resource::{Change, Changes, Context, Plan, describe, diff, missing_parents};

pub(super) use block::blockreplace;
pub(super) use directory::{directory, walk};
pub(super) use entries::{absent, copy, presence, rename, symlink, touch};
pub(super) use lines::{keyvalue, line};
pub(super) use managed::managed;
pub(super) use recurse::recurse;
pub use serialize::Format;
pub(super) use serialize::serialize;

use super::{Declared, Planned, followed, is_directory};
use crate::accounts;
use crate::error::Result;
use crate::python::Value;

type Outcome<T> = std::result::Result<T, Failure>;

const MAX_DIFFED_BYTES: u64 = 512 << 10;
const HIDDEN: &str = "<contents hidden>";

#[derive(Clone, Default)]
pub struct Owner {
    user: Value,
    group: Value,
    is_privileged: bool,
}

impl Owner {
    pub(super) fn read(state: &Declared<'_, '_>) -> Self {
        let user = state.params.take("user");
        let user = if user.given().is_some() { user } else { state.params.take("owner") };
        Self { user, group: state.params.take("group"), is_privileged: state.tree.input.uid == 0 }
    }

    /// Only root can give files away, and an offline root is to need no privileges.
    pub fn resolve(&self, context: &Context<'_>, mode: Option<u32>) -> Outcome<Attributes> {
        let machine = context.machine;
        let id = |kind: &str, name: &Value| {
            let Some(name) = name
                .given()
                .filter(|name| name.as_str() != Some(""))
                .filter(|_| self.is_privileged || machine.is_live())
            else {
                return Ok(None);
            };
            let key = name.to_string();
            let known = match (key.parse().ok(), kind) {
                (Some(id), _) => Some(id),
                (_, "user") => accounts::user(machine, &key)?.map(|user| user.uid),
                _ => accounts::group(machine, &key)?.map(|group| group.gid),
            };
            // In a dry run an earlier state may have been about to make it.
            known.or(context.dry_run.then_some(u32::MAX)).map(Some).ok_or_else(|| accounts::unknown(kind, &key))
        };
        Ok(Attributes { mode, uid: id("user", &self.user)?, gid: id("group", &self.group)? })
    }
}

/// The directories to make above a path. Only a real run fails for want of them.
pub fn parents(context: &Context<'_>, path: &Path, make_with: Option<Attributes>) -> Outcome<Vec<Action>> {
    let parent = path.parent().unwrap_or(path);
    match make_with {
        _ if is_directory(context.machine, parent)? => Ok(Vec::new()),
        Some(attributes) => missing_parents(context.machine, path, attributes),
        None if context.dry_run => Ok(Vec::new()),
        None => Err(Failure::cannot(
            "ParentMissing",
            "create",
            path.display(),
            format!("there is no directory {}; set `makedirs: True`", parent.display()),
        )),
    }
}

/// Whoever may do anything with a file may enter the directories made for it.
fn directory_mode_for(file_mode: u32) -> u32 {
    [0, 3, 6]
        .into_iter()
        .filter(|shift| (file_mode >> shift) & 7 != 0)
        .fold(file_mode & 0o777, |mode, shift| mode | 1 << shift)
}

pub fn set_attributes(path: &Path, wanted: Attributes, found: &Entry) -> Plan {
    let wanted = Attributes { mode: wanted.mode.filter(|_| !matches!(found.kind, Kind::Link(_))), ..wanted };
    let lacking = wanted.lacking_in(found);
    if lacking == Attributes::default() {
        return Plan::Holds(format!("{} is as declared", path.display()));
    }
    // The mode is set again too, because a change of owner clears its set-id bits.
    let actions =
        vec![Action::SetAttributes { path: path.to_owned(), attributes: Attributes { mode: wanted.mode, ..lacking } }];
    Plan::Change(Change {
        summary: format!("set the mode and owner of {}", path.display()),
        changes: describe(lacking),
        actions,
    })
}

fn wrong_kind(path: &Path, wanted: &str) -> Failure {
    Failure::cannot("WrongFileType", "manage", path.display(), format!("it is not {wanted}; move it aside"))
}

/// The diff of a file that others may not read is kept out of reports.
fn shown_diff(visible: bool, mode: u32, old: &[u8], new: &[u8]) -> String {
    if visible && mode & 0o004 != 0 { diff(old, new) } else { HIDDEN.to_owned() }
}

/// How a regular file is to be put in place.
#[derive(Clone, Default)]
pub struct Placement {
    owner: Owner,
    pub mode: Option<u32>,
    directory_mode: Option<u32>,
    pub make_parents: bool,
    /// The caller makes the parents, earlier in the same plan.
    parents_are_planned: bool,
    replaces_links: bool,
    pub shows_changes: bool,
    check: Option<(Command, Option<PathBuf>, String)>,
}

impl Placement {
    /// The mode is left to the caller.
    fn read(state: &Declared<'_, '_>) -> Result<Self> {
        let params = state.params;
        params.only_utf8()?;
        let (directory, suffix) =
            (params.nonempty("tmp_dir").map(PathBuf::from), params.text("tmp_ext").unwrap_or_default());
        let check =
            |line| Command::new(state.tree.shell(), ["-c".to_owned(), format!("{line} \"${}\"", Attachment::VARIABLE)]);
        Ok(Self {
            owner: Owner::read(state),
            mode: None,
            directory_mode: params.mode("dir_mode")?,
            make_parents: params.flag("makedirs", false),
            parents_are_planned: false,
            replaces_links: !params.flag("follow_symlinks", true),
            shows_changes: params.flag("show_changes", true) && params.flag("show_diff", true),
            check: params.nonempty("check_cmd").map(|line| (check(line.trim_end().to_owned()), directory, suffix)),
        })
    }

    /// The path to write, and what is there.
    fn target(&self, machine: &dyn Machine, path: &Path) -> Outcome<(PathBuf, Option<Entry>)> {
        let found = machine.inspect(path)?;
        let (path, found) = match found {
            Some(Entry { kind: Kind::Link(_), .. }) if !self.replaces_links => {
                (machine.resolve(path)?, followed(machine, path)?)
            }
            _ => (path.to_owned(), found),
        };
        if found.as_ref().is_some_and(|found| matches!(found.kind, Kind::Directory | Kind::Special)) {
            return Err(wrong_kind(&path, "a regular file"));
        }
        Ok((path, found))
    }

    /// With no contents, a file that exists keeps its own and a new one is empty.
    pub fn plan(&self, context: &Context<'_>, path: &Path, contents: Option<Contents>) -> Planned {
        let machine = context.machine;
        let mut attributes = self.owner.resolve(context, self.mode)?;
        let (path, found) = self.target(machine, path)?;
        if let Some(found) = &found
            && contents.as_ref().map_or(Ok(true), |contents| holds(machine, &path, found, contents))?
        {
            return Ok(set_attributes(&path, attributes, found));
        }
        if found.as_ref().is_some_and(|found| found.kind != Kind::File) {
            // A file that replaces a link is no more readable than what the link led to.
            attributes.mode = attributes.mode.or(followed(machine, &path)?.map(|target| target.mode));
        }
        let contents = contents.unwrap_or(Contents::Bytes(Vec::new()));
        let for_parents = Attributes { mode: self.directory_mode.or(self.mode.map(directory_mode_for)), ..attributes };
        let mut actions = if self.parents_are_planned {
            Vec::new()
        } else {
            parents(context, &path, self.make_parents.then_some(for_parents))?
        };
        if let Some((command, directory, suffix)) = self.check.clone().filter(|_| !context.dry_run) {
            if !machine.is_live() {
                return Ok(Plan::Deferred("its `check_cmd` needs the running machine".into()));
            }
            let attachment = Some(Attachment { contents: contents.clone(), directory, suffix, owner: None });
            machine.query(&Command { attachment, ..command })?.or_failure(
                "CheckFailed",
                "accept the new",
                &path.to_string_lossy(),
            )?;
        }
        let mut changes: Changes =
            found.as_ref().map(|found| describe(attributes.lacking_in(found))).unwrap_or_default();
        changes.insert("diff".into(), self.difference(context, &path, found.as_ref(), &contents)?.into());
        let summary = format!("{} {}", if found.is_some() { "update" } else { "create" }, path.display());
        actions.push(match contents {
            Contents::Bytes(contents) => Action::Write { path, contents, attributes },
            Contents::Of(source) => Action::Copy { source, path, attributes },
        });
        Ok(Plan::Change(Change { summary, changes, actions }))
    }

    fn difference(
        &self,
        context: &Context<'_>,
        path: &Path,
        found: Option<&Entry>,
        contents: &Contents,
    ) -> Outcome<String> {
        let Some(found) = found.filter(|found| found.kind == Kind::File) else { return Ok("New file".into()) };
        let sources = context.machine.sources()?;
        let small = |contents: &Contents| match contents {
            Contents::Bytes(bytes) => Ok(Some(bytes.clone())),
            Contents::Of(source) => {
                sources.size(source)?.filter(|size| *size <= MAX_DIFFED_BYTES).map(|_| sources.load(source)).transpose()
            }
        };
        Ok(match (small(&inside(path))?, small(contents)?) {
            (Some(old), Some(new)) => {
                shown_diff(self.shows_changes, found.mode & self.mode.unwrap_or(found.mode), &old, &new)
            }
            _ => "<a large file is replaced>".into(),
        })
    }
}

fn inside(path: &Path) -> Contents {
    Contents::Of(plimsoll_core::machine::Source::Inside(path.to_owned()))
}

fn holds(machine: &dyn Machine, path: &Path, found: &Entry, contents: &Contents) -> Outcome<bool> {
    match contents {
        _ if found.kind != Kind::File => Ok(false),
        Contents::Of(source) => machine.sources()?.same_contents(source, path),
        // A file too large to read cannot be the same as a template's output.
        Contents::Bytes(bytes) => Ok(machine.read(path).is_ok_and(|old| old.as_ref() == Some(bytes))),
    }
}
