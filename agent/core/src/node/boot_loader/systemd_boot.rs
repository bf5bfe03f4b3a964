//! systemd-boot, with a text file for each entry: see
//! <https://uapi-group.org/specifications/specs/boot_loader_specification/>.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::command_line::own_part;
use super::{BootChange, BootFile, Section, edit_lines, first_word, unsupported};
use crate::machine::{Command, Files, Machine};
use crate::{Failure, Reason};

const LOADER_INFO: &str =
    "/sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f";
const ENTRY_DIRECTORIES: [&str; 3] = [
    "/efi/loader/entries",
    "/boot/loader/entries",
    "/boot/efi/loader/entries",
];
/// The entry with the highest name is the default, and this one sorts below any usual name.
const TRIAL_ENTRY: &str = "a-plimsoll-trial.conf";
/// kernel-install takes a new entry's options from the first of these that exists.
const COMMAND_LINES: [&str; 2] = ["/etc/kernel/cmdline", "/usr/lib/kernel/cmdline"];

/// The entry that the machine boots unless it is told otherwise.
pub(in crate::node) struct SystemdBoot {
    path: PathBuf,
    text: String,
}

impl SystemdBoot {
    /// GRUB sets this variable too. Its text is UTF-16.
    pub(super) fn has_booted(files: &dyn Files) -> Result<bool, Failure> {
        let mut info = files.read(Path::new(LOADER_INFO))?.unwrap_or_default();
        info.retain(|byte| *byte != 0);
        Ok(String::from_utf8_lossy(&info).contains("systemd-boot"))
    }

    pub(super) fn read(machine: &dyn Machine) -> Result<Self, Failure> {
        let path = default_entry(machine)?;
        let text = machine.read_text(&path)?.unwrap_or_default();

        let is_known = ENTRY_DIRECTORIES.iter().any(|it| path.starts_with(it));
        if !is_known || options(&text).is_none() {
            let why = format!("{} has no line of `options`", path.display());
            return Err(unsupported(&why));
        }
        Ok(Self { path, text })
    }

    pub(super) fn trial(&self, added: &[String], safety: &[String]) -> BootChange {
        let text = set_options(&self.text, Section::Added, added);
        let text = set_options(&text, Section::Trial, safety);

        // Entries with a sort key come before all that have none.
        let mut entry = "title plimsoll's trial of kernel arguments\n".to_owned();
        for line in text.lines() {
            if !matches!(first_word(line), "title" | "sort-key") {
                entry += &format!("{line}\n");
            }
        }

        BootChange {
            files: vec![BootFile::new(self.path.with_file_name(TRIAL_ENTRY), entry)],
            commands: vec![Command::new("bootctl", ["set-oneshot", TRIAL_ENTRY])],
        }
    }

    pub(super) fn confirm_default(&self, machine: &dyn Machine) -> Result<(), Failure> {
        if default_entry(machine)? == self.path {
            return Ok(());
        }
        Err(unsupported(
            "systemd-boot would take the trial's entry for its default",
        ))
    }

    pub(super) fn as_default(
        &self,
        files: &dyn Files,
        added: &[String],
    ) -> Result<Vec<BootFile>, Failure> {
        let entry = set_options(&self.text, Section::Added, added);

        // With neither file kernel-install would copy /proc/cmdline, and the trial's words with it.
        let own = own_part(&options(&self.text).unwrap_or_default()) + "\n";
        let for_new_kernels = command_line(files, added, Some(&own))?;

        let mut edits = vec![BootFile::new(&self.path, entry)];
        edits.extend(for_new_kernels);
        Ok(edits)
    }
}

pub(super) fn end_trial(files: &dyn Files, change: &mut BootChange) -> Result<(), Failure> {
    for directory in ENTRY_DIRECTORIES {
        let path = Path::new(directory).join(TRIAL_ENTRY);
        if files.exists(&path)? {
            change.files.push(BootFile::absent(path));
            change
                .commands
                .push(Command::new("bootctl", ["set-oneshot", ""]));
        }
    }
    Ok(())
}

/// Nothing says which entry an image will boot, so each gets the arguments.
pub(super) fn in_image(files: &dyn Files, added: &[String]) -> Result<Vec<BootFile>, Failure> {
    let mut edits = Vec::new();
    for (path, text) in entries(files)? {
        edits.push(BootFile::new(
            path,
            set_options(&text, Section::Added, added),
        ));
    }

    edits.extend(command_line(files, added, None)?);
    Ok(edits)
}

/// The command line of each entry.
pub(super) fn command_lines(files: &dyn Files) -> Result<Vec<String>, Failure> {
    Ok(entries(files)?
        .iter()
        .filter_map(|(_, text)| options(text))
        .collect())
}

/// Those that have options, each with its text.
fn entries(files: &dyn Files) -> Result<Vec<(PathBuf, String)>, Failure> {
    let mut entries = Vec::new();
    for directory in ENTRY_DIRECTORIES.map(Path::new) {
        for name in files.list(directory)? {
            let path = directory.join(&name);
            if name.ends_with(".conf")
                && let Some(text) = files.read_text(&path)?
                && options(&text).is_some()
            {
                entries.push((path, text));
            }
        }
    }
    Ok(entries)
}

/// bootctl knows the loader's rules for choosing it, and what the firmware has stored.
fn default_entry(machine: &dyn Machine) -> Result<PathBuf, Failure> {
    let listed = machine.query(&Command::new("bootctl", ["list", "--json=short"]))?;
    let listed = listed.or_failure(Reason::CannotTryBoot, "list", "systemd-boot's entries")?;
    let entries: Value = serde_json::from_str(&listed).unwrap_or_default();

    let mut entries = entries.as_array().into_iter().flatten();
    let Some(default) = entries.find(|it| it["isDefault"] == true) else {
        return Err(unsupported("`bootctl list --json` names no default entry"));
    };
    match default["path"].as_str() {
        Some(path) if default["type"] == "type1" => Ok(path.into()),
        _ => Err(unsupported(
            "systemd-boot's default entry is no text file, and so has its arguments built in",
        )),
    }
}

/// `fallback` is the line to start from if kernel-install has none.
fn command_line(
    files: &dyn Files,
    added: &[String],
    fallback: Option<&str>,
) -> Result<Option<BootFile>, Failure> {
    let [own, shipped] = COMMAND_LINES.map(|path| files.read_text(Path::new(path)));
    let stored = own?.or(shipped?).filter(|text| !text.trim().is_empty());
    let Some(text) = stored.as_deref().or(fallback) else {
        return Ok(None);
    };

    let mut lines = text.lines();
    let last = lines.rfind(|line| !line.trim().is_empty() && !first_word(line).starts_with('#'));
    let edited = edit_lines(text, &|line| {
        (Some(line) == last).then(|| Section::Added.set(line, added))
    });

    // A needless copy would hide the distribution's later changes to its own file.
    let is_changed = stored.as_ref() != Some(&edited);
    Ok(is_changed.then(|| BootFile::new(COMMAND_LINES[0], edited)))
}

/// The loader joins an entry's lines of them.
fn options(entry: &str) -> Option<String> {
    let lines = entry.lines().filter(|line| first_word(line) == "options");
    let values: Vec<_> = lines
        .map(|line| line.trim()["options".len()..].trim())
        .collect();
    (!values.is_empty()).then(|| values.join(" "))
}

/// On the last line of them, so that plimsoll's come last on the command line.
fn set_options(entry: &str, section: Section, words: &[String]) -> String {
    let last = entry.lines().rfind(|line| first_word(line) == "options");
    edit_lines(entry, &|line| {
        (Some(line) == last).then(|| section.set(line, words))
    })
}
