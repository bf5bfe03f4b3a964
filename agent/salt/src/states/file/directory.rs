//! `file.directory`, and the cleaning that it shares with `file.recurse`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::Failure;
use plimsoll_core::machine::{Action, Attributes, Entry, Kind, Machine};
use plimsoll_core::resource::{Context, Resource};

use super::{Outcome, Owner, parents, recurse, set_attributes, wrong_kind};
use crate::error::{Result, bail};
use crate::python::glob;
use crate::python::regex::{Flags, Regex};
use crate::states::{Built, Declared, Params, Planned, Work, followed, is_directory, texts};

/// Globs, or regular expressions after `E@`.
pub(super) struct Patterns(Vec<std::result::Result<Regex, String>>);

impl Patterns {
    pub fn read(params: &Params, key: &'static str) -> Result<Self> {
        let compile = |pattern: String| {
            Ok(pattern.strip_prefix("E@").map(|regex| Regex::new(regex, Flags::NONE)).transpose()?.ok_or(pattern))
        };
        texts(&params.take(key))
            .into_iter()
            .filter(|pattern| !pattern.is_empty())
            .map(compile)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &str) -> Result<bool> {
        self.0.iter().try_fold(false, |any, pattern| {
            Ok(any || pattern.as_ref().map_or_else(|glob| Ok(glob::matches(glob, path)), |regex| regex.is_in(path))?)
        })
    }
}

/// Everything below a directory, parents first, without following links.
pub fn walk(machine: &dyn Machine, top: &Path, levels: usize) -> Outcome<Vec<(PathBuf, Entry)>> {
    let (mut found, mut ahead) = (Vec::new(), vec![(top.to_owned(), levels)]);
    while let Some((folder, levels)) = ahead.pop() {
        for name in if levels == 0 { Vec::new() } else { machine.list(&folder)? } {
            let path = folder.join(name);
            let Some(entry) = machine.inspect(&path)? else { continue };
            ahead.extend((entry.kind == Kind::Directory).then(|| (path.clone(), levels - 1)));
            found.push((path, entry));
        }
    }
    Ok(found)
}

pub(super) struct Cleaning {
    excluded: Patterns,
    /// Each of these stays, and the directories above it.
    pub kept: Vec<PathBuf>,
    /// As `kept`, with all that is below it.
    kept_whole: Vec<PathBuf>,
}

impl Cleaning {
    /// What the `file` states that this one requires have made is kept.
    pub fn read(state: &Declared<'_, '_>) -> Result<Option<Self>> {
        let mut cleaning =
            Self { excluded: Patterns::read(state.params, "exclude_pat")?, kept: Vec::new(), kept_whole: Vec::new() };
        if !state.params.flag("clean", false) {
            return Ok(None);
        }
        let required = state.params.take("require").one_or_many();
        let required: Vec<String> =
            required.iter().filter_map(|item| Some(item.dict().ok()?.get("file")?.to_string())).collect();
        let is_required = |name: &str| required.iter().any(|wanted| wanted == name);
        let top = state.path()?;
        for chunk in state.builder.chunks.iter().filter(|chunk| is_required(&chunk.id) || is_required(&chunk.name)) {
            let path = PathBuf::from(&*chunk.name);
            if *chunk.function == *"recurse" {
                let listing = recurse::list(&state.tree, &Params::new(chunk.args.clone()))?;
                cleaning.kept.extend(listing.entries.iter().map(|(relative, _)| path.join(relative)));
            } else if path.starts_with(&top) {
                cleaning.kept_whole.push(path);
            }
        }
        Ok(Some(cleaning))
    }

    pub fn strays(&self, machine: &dyn Machine, top: &Path) -> Outcome<Vec<PathBuf>> {
        let mut strays: Vec<PathBuf> = Vec::new();
        for (path, _) in walk(machine, top, usize::MAX)? {
            let is_kept = self.kept.iter().chain(&self.kept_whole).any(|kept| kept.starts_with(&path))
                || self.kept_whole.iter().any(|kept| path.starts_with(kept));
            let relative = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
            if !is_kept && !self.excluded.matches(&relative)? && !strays.iter().any(|stray| path.starts_with(stray)) {
                strays.push(path);
            }
        }
        Ok(strays)
    }
}

pub(super) fn remove_all(work: &mut Work, strays: Vec<PathBuf>) {
    if !strays.is_empty() {
        let names: Vec<String> = strays.iter().map(|path| path.display().to_string()).collect();
        work.add("removed", names, strays.into_iter().map(|path| Action::Remove { path }));
    }
}

struct Directory {
    path: PathBuf,
    owner: Owner,
    mode: Option<u32>,
    file_mode: Option<u32>,
    /// Of `user`, `group`, `mode`, `ignore_files` and `ignore_dirs`.
    recursion: Vec<String>,
    levels: usize,
    cleaning: Option<Cleaning>,
    backup: Option<PathBuf>,
    make_parents: bool,
    force: bool,
    allow_link: bool,
    follow_links: bool,
    children_only: bool,
}

pub(in crate::states) fn directory(state: &mut Declared<'_, '_>) -> Built {
    let params = state.params;
    let mode = params.mode("dir_mode")?.or(params.mode("mode")?);
    let recursion = params.take("recurse");
    let known =
        |word: &String| ["user", "group", "mode", "ignore_files", "ignore_dirs", "silent"].contains(&word.as_str());
    if recursion.is_true() && (recursion.as_sequence().is_none() || !texts(&recursion).iter().all(known)) {
        bail!("`recurse` must be a list of user, group, mode, ignore_files, ignore_dirs and silent");
    }
    let (depth, cleaning) = (params.int("max_depth")?, Cleaning::read(state)?);
    if depth.is_some() && cleaning.is_some() {
        bail!("give `max_depth` or `clean`, not both");
    }
    Ok(Rc::new(Directory {
        path: state.path()?,
        owner: Owner::read(state),
        mode,
        file_mode: params.mode("file_mode")?.or(mode),
        recursion: if recursion.is_true() { texts(&recursion) } else { Vec::new() },
        levels: depth.map_or(usize::MAX, |depth| depth.max(0) as usize),
        cleaning,
        backup: params.nonempty("backupname").map(PathBuf::from),
        make_parents: params.flag("makedirs", false),
        force: params.flag("force", false),
        allow_link: params.flag("allow_symlink", true),
        follow_links: params.flag("follow_symlinks", false),
        children_only: params.flag("children_only", false),
    }))
}

/// Moves what is at the path to its backup name, or removes it.
pub(super) fn clear_away(
    machine: &dyn Machine,
    path: &Path,
    backup: Option<&Path>,
    force: bool,
) -> Outcome<Vec<Action>> {
    let Some(backup) = backup.map(|backup| path.parent().unwrap_or(path).join(backup)) else {
        return Ok(vec![Action::Remove { path: path.to_owned() }]);
    };
    if !force && machine.inspect(&backup)?.is_some() {
        return Err(Failure::cannot(
            "WrongFileType",
            "back up",
            path.display(),
            format!("{} exists; set `force: True`", backup.display()),
        ));
    }
    Ok(vec![Action::Remove { path: backup.clone() }, Action::Rename { from: path.to_owned(), path: backup }])
}

impl Directory {
    fn recurse(&self, machine: &dyn Machine, own: Attributes, work: &mut Work) -> Outcome<()> {
        let wants = |word: &str| self.recursion.iter().any(|given| given == word);
        for (path, found) in walk(machine, &self.path, self.levels)? {
            let is_folder = is_directory(machine, &path)?;
            let mode = if is_folder { self.mode } else { self.file_mode };
            let wanted = Attributes {
                mode: mode.filter(|_| wants("mode")),
                uid: own.uid.filter(|_| wants("user")),
                gid: own.gid.filter(|_| wants("group")),
            };
            let (path, found) = if self.follow_links {
                (machine.resolve(&path)?, followed(machine, &path)?)
            } else {
                (path, Some(found))
            };
            if let Some(found) = found.filter(|_| !wants(if is_folder { "ignore_dirs" } else { "ignore_files" })) {
                work.include(path.display(), set_attributes(&path, wanted, &found));
            }
        }
        Ok(())
    }
}

impl Resource for Directory {
    fn plan(&self, context: &Context<'_>) -> Planned {
        let (machine, path, mut work) = (context.machine, &self.path, Work::default());
        let attributes = self.owner.resolve(context, self.mode)?;
        let (real, found) = match machine.inspect(path)? {
            Some(Entry { kind: Kind::Link(_), .. }) if self.allow_link && !self.force => {
                (machine.resolve(path)?, followed(machine, path)?)
            }
            found => (path.clone(), found),
        };
        let Some(found) = found.clone().filter(|found| found.kind == Kind::Directory) else {
            let mut actions = match found {
                Some(_) if self.force || self.backup.is_some() => {
                    clear_away(machine, path, self.backup.as_deref(), self.force)?
                }
                Some(_) => return Err(wrong_kind(path, "a directory")),
                None => parents(context, path, self.make_parents.then_some(attributes))?,
            };
            actions.push(Action::MakeDirectory { path: path.clone(), attributes });
            work.add(path.display(), serde_json::json!({"directory": "new"}), actions);
            return Ok(work.into_plan("create", path.display()));
        };
        if !self.children_only {
            work.include(path.display(), set_attributes(&real, attributes, &found));
        }
        if !self.recursion.is_empty() {
            self.recurse(machine, attributes, &mut work)?;
        }
        if let Some(cleaning) = &self.cleaning {
            remove_all(&mut work, cleaning.strays(machine, path)?);
        }
        Ok(work.into_plan("update", path.display()))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
