//! Fetches a release, checks it, and lays it beside the others. Nothing that runs is touched, and a
//! release that fails a check leaves nothing in the store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::executable::FileType;
use super::spec::ProgramName;
use super::store::{Build, Slot, executables_in};
use crate::digest::Algorithm;
use crate::machine::{
    Action, Archive, Attributes, Command, ContentSource, Machine, Url, draft_of, missing_parents,
};
use crate::node::Version;
use crate::{Failure, Reason};

/// Lists the sum of each file in `bin`, as `sha256sum --check` takes it.
const SUMS: &str = "SHA256SUMS";
const VERSION_TIME_LIMIT: Duration = Duration::from_secs(120);
const MAX_QUOTED_CHARS: usize = 200;

/// Whether the release is in the store, and none of its files has changed since it was checked.
pub(in crate::node) fn is_staged(machine: &dyn Machine, build: &Build) -> Result<bool, Failure> {
    let directory = build.directory();
    let noted = machine.read(&directory.join(SUMS))?;
    Ok(noted.is_some() && noted == Some(sums_of(machine, &directory)?.into_bytes()))
}

/// Puts the release in the store. Under an offline root it is not run.
pub(in crate::node) fn stage(machine: &mut dyn Machine, build: &Build) -> Result<(), Failure> {
    let url = Url {
        address: build.url.clone(),
        verify_certificate: true,
    };
    download(machine, build, &url)?;

    let draft = draft_of(&build.directory());
    let parents = missing_parents(machine, &draft, Attributes::mode(0o755))?;
    let placed = perform(machine, &parents).and_then(|()| place(machine, build, &url, &draft));
    if placed.is_err() {
        machine.perform(&Action::Remove { path: draft }).ok();
        remove_if_empty(machine, &parents).ok();
    }

    // A file that is wrong would be as wrong at the next pass, which need not fetch it again.
    let is_wrong = placed.as_ref().is_err_and(|failure| {
        matches!(
            failure.reason,
            Reason::WrongArchitecture | Reason::WrongVersion | Reason::NotAProgram
        )
    });
    if !is_wrong {
        machine.perform(&Action::DiscardDownload(url)).ok();
    }
    placed
}

/// What an earlier pass kept may be of a file that the server has replaced since. So a wrong sum
/// counts only the second time.
fn download(machine: &mut dyn Machine, build: &Build, url: &Url) -> Result<(), Failure> {
    let source = ContentSource::Download(url.clone());

    let mut found = String::new();
    for _ in 0..2 {
        if machine.sources()?.size(&source)?.is_none() {
            let fetched = machine.perform(&Action::ResumeDownload(url.clone()));
            fetched.map_err(|failure| unusable(build, failure.reason, &failure.message))?;
        }

        let sources = machine.sources()?;
        let sum = sources.digest(&source, Algorithm::Sha256)?;
        if sum == build.sha256 {
            return Ok(());
        }

        let bytes = sources.size(&source)?.unwrap_or_default();
        found = format!("its {bytes} bytes have the SHA-256 {sum}");
        machine.perform(&Action::DiscardDownload(url.clone()))?;
    }

    let cause = format!(
        "{found}, and not {}; correct `sha256`, or the file if it was cut short",
        build.sha256
    );
    Err(unusable(build, Reason::HashMismatch, &cause))
}

fn place(machine: &mut dyn Machine, build: &Build, url: &Url, draft: &Path) -> Result<(), Failure> {
    // A kill may have left one, of any release.
    let home = build.name.home();
    for name in machine.list(&home)? {
        if name.starts_with('.') {
            let path = home.join(name);
            machine.perform(&Action::Remove { path })?;
        }
    }

    let source = ContentSource::Download(url.clone());
    let is_archive = FileType::of(machine, &source)? == FileType::Other;
    let (actions, main) = if is_archive {
        unpack(machine, build, source, draft)?
    } else {
        copy(build, source, draft)?
    };
    perform(machine, &actions)?;

    check_architecture(machine, build, &main)?;
    if machine.is_live() {
        check_version(machine, build, &main)?;
    }

    let sums = Action::Write {
        path: draft.join(SUMS),
        contents: sums_of(machine, draft)?.into_bytes(),
        attributes: Attributes::mode(0o644),
    };
    let link = Action::Link {
        path: Slot::Staged.path(build.name),
        target: build.id(),
    };
    let path = build.directory();
    let remove_damaged = Action::Remove { path: path.clone() };
    let from = draft.to_owned();
    perform(
        machine,
        &[sums, link, remove_damaged, Action::Rename { from, path }],
    )
}

/// The actions that make a release of one executable, and where that then is.
fn copy(
    build: &Build,
    source: ContentSource,
    draft: &Path,
) -> Result<(Vec<Action>, PathBuf), Failure> {
    if build.name == ProgramName::CniPlugins {
        let cause = "the file is one executable; give the archive of all the plugins";
        return Err(unusable(build, Reason::NotAProgram, cause));
    }

    let main = draft.join("bin").join(build.name.as_str());
    let actions = vec![
        make_directory(draft),
        make_directory(&draft.join("bin")),
        Action::Copy {
            source,
            path: main.clone(),
            attributes: Attributes::mode(0o755),
        },
    ];
    Ok((actions, main))
}

/// The same for an archive. Its directory that holds the program becomes `bin`, and the rest goes.
fn unpack(
    machine: &dyn Machine,
    build: &Build,
    source: ContentSource,
    draft: &Path,
) -> Result<(Vec<Action>, PathBuf), Failure> {
    let archive = Archive {
        source,
        strip: 0,
        keep_owners: false,
        owner: Attributes::default(),
        owned: PathBuf::new(),
        keep_zip_modes: true,
    };
    let member = main_member(machine, build, &archive)?;

    let unpacked = draft.join("unpacked");
    let bin = draft.join("bin");
    let main = bin.join(member.file_name().unwrap_or_default());
    let mut from = unpacked.join(member);
    from.pop();

    let mut actions = vec![
        make_directory(draft),
        make_directory(&unpacked),
        Action::Extract {
            archive,
            path: unpacked.clone(),
        },
        Action::Rename {
            from,
            path: bin.clone(),
        },
        Action::Remove { path: unpacked },
    ];
    for path in [bin, main.clone()] {
        let attributes = Attributes::mode(0o755);
        actions.push(Action::SetAttributes { path, attributes });
    }
    Ok((actions, main))
}

/// The path in the archive of the program itself, or of one of the CNI plugins.
fn main_member(
    machine: &dyn Machine,
    build: &Build,
    archive: &Archive,
) -> Result<PathBuf, Failure> {
    let members = machine.sources()?.members(archive).map_err(|failure| {
        let cause = format!("the file is neither an executable nor a whole archive: {failure}");
        unusable(build, Reason::NotAProgram, &cause)
    })?;

    // Beside the plugins lie only `LICENSE` and `README.md`.
    let is_main = |name: &str| match build.name {
        ProgramName::CniPlugins => name.starts_with(|c: char| c.is_ascii_lowercase()),
        program => name == program.as_str(),
    };
    let files = members
        .into_iter()
        .filter(|it| !it.is_directory && !it.is_link);
    let found = files
        .map(|member| member.path)
        .filter(|path| {
            path.file_name()
                .and_then(|it| it.to_str())
                .is_some_and(is_main)
        })
        .min_by_key(|path| !path.parent().is_some_and(|it| it.ends_with("bin")));

    found.ok_or_else(|| {
        let cause = format!("the archive holds no {}; check its URL", build.name);
        unusable(build, Reason::NotAProgram, &cause)
    })
}

fn check_architecture(machine: &dyn Machine, build: &Build, main: &Path) -> Result<(), Failure> {
    let wanted = &build.architecture;
    match FileType::of(machine, &ContentSource::Inside(main.to_owned()))? {
        FileType::Elf { architecture, .. } if architecture != wanted => {
            let cause = format!(
                "it is built for {architecture}, and this machine is {wanted}; \
                 correct the URL under `{wanted}`"
            );
            Err(unusable(build, Reason::WrongArchitecture, &cause))
        }
        FileType::Elf { is_cut_short, .. } if is_cut_short => {
            let cause = "the executable was cut short before its SHA-256 was taken";
            Err(unusable(build, Reason::NotAProgram, cause))
        }
        FileType::Other => {
            let cause = "its file in the archive is no executable";
            Err(unusable(build, Reason::NotAProgram, cause))
        }
        FileType::Elf { .. } | FileType::Script => Ok(()),
    }
}

fn check_version(machine: &dyn Machine, build: &Build, main: &Path) -> Result<(), Failure> {
    let command = Command {
        time_limit: VERSION_TIME_LIMIT,
        ..Command::new(main.to_string_lossy(), ["--version"])
    };
    let does_not_run = |failure: Failure| unusable(build, Reason::NotAProgram, &failure.message);

    // A CNI plugin answers on its standard error.
    let output = machine.query(&command).map_err(does_not_run)?;
    let complaint = output.stderr.clone();
    let answer = output.or_failure(Reason::NotAProgram, "run", "it with --version");
    let answer = answer.map_err(does_not_run)? + &complaint;
    let line = answer.lines().next().unwrap_or_default();

    // A plugin that was built without its makers' script says "version unknown".
    let has_none = build.name == ProgramName::CniPlugins && line.parse::<Version>().is_err();
    if has_none || reports(line, &build.version) {
        return Ok(());
    }

    let quoted: String = line.chars().take(MAX_QUOTED_CHARS).collect();
    let cause = format!("the file says that it is {quoted:?}; correct `version`, or the URL");
    Err(unusable(build, Reason::WrongVersion, &cause))
}

/// A distribution's suffix, as in `1.7.24~ds1`, makes no other version.
fn reports(line: &str, version: &str) -> bool {
    let words = line.split_whitespace();
    let mut rests = words.filter_map(|word| word.trim_start_matches('v').strip_prefix(version));
    rests.any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// One that has lost its right to be run is left out, and so shows as a change.
fn sums_of(machine: &dyn Machine, release: &Path) -> Result<String, Failure> {
    let mut sums = String::new();
    for name in executables_in(machine, release)? {
        let source = ContentSource::Inside(release.join("bin").join(&name));
        let sum = machine.sources()?.digest(&source, Algorithm::Sha256)?;
        sums += &format!("{sum}  bin/{name}\n");
    }
    Ok(sums)
}

/// `made` are the actions that made them, from the top down.
fn remove_if_empty(machine: &mut dyn Machine, made: &[Action]) -> Result<(), Failure> {
    for directory in made.iter().rev().filter_map(Action::path) {
        if machine.list(directory)?.is_empty() {
            let path = directory.to_owned();
            machine.perform(&Action::Remove { path })?;
        }
    }
    Ok(())
}

fn make_directory(path: &Path) -> Action {
    Action::MakeDirectory {
        path: path.to_owned(),
        attributes: Attributes::mode(0o755),
    }
}

fn perform(machine: &mut dyn Machine, actions: &[Action]) -> Result<(), Failure> {
    for action in actions {
        machine.perform(action)?;
    }
    Ok(())
}

fn unusable(build: &Build, reason: Reason, cause: &str) -> Failure {
    let object = format!("[programs.{}] {}", build.name, build.version);
    Failure::cannot(reason, "install", object, cause)
}

#[cfg(test)]
mod tests {
    use super::reports;

    #[test]
    fn a_version_is_found_in_what_each_program_prints() {
        for (line, version) in [
            ("Kubernetes v1.34.3", "1.34.3"),
            ("runc version 1.4.1", "1.4.1"),
            ("CNI bridge plugin v1.8.0", "1.8.0"),
            (
                "containerd github.com/containerd/containerd 1.7.24~ds1",
                "1.7.24",
            ),
        ] {
            assert!(reports(line, version), "{line}");
        }

        assert!(!reports("Kubernetes v1.34.30", "1.34.3"));
        assert!(!reports("Kubernetes v11.34.3", "1.34.3"));
    }
}
