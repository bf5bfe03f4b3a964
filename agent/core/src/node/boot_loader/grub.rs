//! GRUB, as Debian and Ubuntu set it up: see
//! <https://www.gnu.org/software/grub/manual/grub/html_node/next_005fentry.html>.
//!
//! The menu is edited, and not generated again. Generating it could bring other changes that no
//! boot has tried, and grub-mkconfig does not replace the file atomically.

use std::path::Path;

use super::command_line::own_part;
use super::{BootChange, BootFile, Section, edit_lines, first_word, unsupported};
use crate::machine::{Command, Files, Machine};
use crate::{Failure, Reason};

const MENU: &str = "/boot/grub/grub.cfg";
/// The menu reads it last, and grub-mkconfig leaves it alone.
const CUSTOM_MENU: &str = "/boot/grub/custom.cfg";
const ENVIRONMENT: &str = "/boot/grub/grubenv";
const SETTINGS: &str = "/etc/default/grub";
/// It sorts after cloud images' files, which replace the variable.
const DROP_IN: &str = "/etc/default/grub.d/zz-plimsoll.cfg";

const NEXT_ENTRY: &str = "next_entry=plimsoll-trial";
const TRIAL_BEGINS: &str = "### BEGIN plimsoll ###\n";
const TRIAL_ENDS: &str = "### END plimsoll ###\n";
/// Ubuntu's cloud images first boot without an initrd, and then once more with it. This names both
/// the variable that chooses and the function that has the entry booted again.
const INITRD_FAILED: &str = "initrdfail";
/// As grub-probe names those in which GRUB can write its environment. ext2 stands for ext4 too.
const WRITABLE_FILESYSTEMS: [&str; 3] = ["ext2", "xfs", "fat"];

/// The menu, and the entry in it that a trial copies.
pub(in crate::node) struct Grub {
    menu: String,
    entry: String,
}

impl Grub {
    /// `image` is the file of the running kernel.
    pub(super) fn read(files: &dyn Files, image: &str) -> Result<Self, Failure> {
        let menu = files.read_text(Path::new(MENU))?.unwrap_or_default();

        // Any other default may be a name, a number or a variable. What runs has booted, at least.
        let boots_first = menu.contains("set default=\"0\"");
        let mut entries = entries(&menu).into_iter();
        let entry = entries.find(|it| boots_first || it.split_whitespace().any(|it| it == image));

        match entry.filter(|it| it.lines().any(is_kernel_line)) {
            Some(entry) => Ok(Self { menu, entry }),
            None => Err(unsupported(&format!(
                "{MENU} has no entry for this machine's kernel"
            ))),
        }
    }

    pub(super) fn trial(
        &self,
        machine: &dyn Machine,
        added: &[String],
        safety: &[String],
    ) -> Result<BootChange, Failure> {
        self.require_once_only(machine)?;

        let mut lines = self.entry.lines();
        let is_open = lines.next().is_some_and(|it| it.contains("--unrestricted"));
        let access = if is_open { " --unrestricted" } else { "" };

        let mut text = own_custom_menu(machine)?;
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += TRIAL_BEGINS;
        text += &format!("menuentry 'Trial of kernel arguments' --id plimsoll-trial{access} {{\n");
        if self.entry.contains(INITRD_FAILED) {
            text += &format!("\tset {INITRD_FAILED}=1\n");
        }
        for line in lines {
            if is_kernel_line(line) {
                let line = Section::Added.set(line, &quoted(added));
                text += &(Section::Trial.set(&line, safety) + "\n");
            } else if !matches!(
                first_word(line),
                "savedefault" | "recordfail" | INITRD_FAILED
            ) {
                // They would make it the default, stop the next boot at the menu, or boot it again.
                text += &format!("{line}\n");
            }
        }
        text += TRIAL_ENDS;

        Ok(BootChange {
            files: vec![BootFile::new(CUSTOM_MENU, text)],
            commands: vec![Command::new(
                "grub-editenv",
                [ENVIRONMENT, "set", NEXT_ENTRY],
            )],
        })
    }

    /// GRUB forgets `next_entry` by writing its environment, before it boots the entry. See
    /// <https://www.gnu.org/software/grub/manual/grub/html_node/Environment-block.html>.
    fn require_once_only(&self, machine: &dyn Machine) -> Result<(), Failure> {
        if !self.menu.contains("save_env next_entry") || !self.menu.contains("custom.cfg") {
            let why = format!("{MENU} does not read `next_entry` and custom.cfg");
            return Err(unsupported(&why));
        }

        let layers = probe(machine, "--target=abstraction")?;
        let filesystem = probe(machine, "--target=fs")?;
        let obstacle = match layers.split_whitespace().last() {
            Some(layer) => layer,
            None if !WRITABLE_FILESYSTEMS.contains(&filesystem.trim()) => filesystem.trim(),
            None => return Ok(()),
        };
        Err(unsupported(&format!(
            "GRUB cannot write {ENVIRONMENT} on {obstacle}, so it would boot a bad entry for ever"
        )))
    }
}

pub(super) fn end_trial(files: &dyn Files, change: &mut BootChange) -> Result<(), Failure> {
    let environment = files.read(Path::new(ENVIRONMENT))?.unwrap_or_default();
    if String::from_utf8_lossy(&environment).contains(NEXT_ENTRY) {
        let forget = Command::new("grub-editenv", [ENVIRONMENT, "unset", "next_entry"]);
        change.commands.push(forget);
    }

    let custom = files.read_text(Path::new(CUSTOM_MENU))?;
    if custom.is_some_and(|text| text.contains(TRIAL_BEGINS)) {
        change.files.push(BootFile {
            path: CUSTOM_MENU.into(),
            text: Some(own_custom_menu(files)?).filter(|text| !text.is_empty()),
        });
    }
    Ok(())
}

/// Empty where there is no GRUB. Entries for recovery, which have other arguments, stay as they are.
pub(super) fn as_default(files: &dyn Files, added: &[String]) -> Result<Vec<BootFile>, Failure> {
    let added = quoted(added);
    let mut edits = Vec::new();

    if let Some(menu) = files.read_text(Path::new(MENU))? {
        let usual = menu
            .lines()
            .find(|it| is_kernel_line(it))
            .map(own_arguments);
        let edited = edit_lines(&menu, &|line| {
            let is_usual = is_kernel_line(line) && Some(own_arguments(line)) == usual;
            is_usual.then(|| Section::Added.set(line, &added))
        });
        edits.push(BootFile::new(MENU, edited));
    } else if !files.exists(Path::new(SETTINGS))? {
        return Ok(edits);
    }

    // A shell reads this file.
    let words = Section::Added.set("", &added).replace('$', "\\$");
    let text = format!(
        "# Written by plimsoll, from [kernel].\n\
         GRUB_CMDLINE_LINUX_DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT{words}\"\n"
    );
    edits.push(BootFile {
        path: DROP_IN.into(),
        text: (!added.is_empty()).then_some(text),
    });
    Ok(edits)
}

/// That of the menu's first entry.
pub(super) fn command_line(files: &dyn Files) -> Result<Option<String>, Failure> {
    let menu = files.read_text(Path::new(MENU))?.unwrap_or_default();
    Ok(menu.lines().find(|it| is_kernel_line(it)).map(String::from))
}

fn probe(machine: &dyn Machine, target: &str) -> Result<String, Failure> {
    let output = machine.query(&Command::new("grub-probe", [target, "/boot/grub"]))?;
    output.or_failure(Reason::CannotTryBoot, "probe", "/boot/grub")
}

/// Each from its `menuentry` to its closing brace.
fn entries(menu: &str) -> Vec<String> {
    let mut entries = Vec::new();
    let mut open: Option<String> = None;

    for line in menu.lines() {
        if first_word(line) == "menuentry" {
            open = Some(String::new());
        }
        if let Some(entry) = &mut open {
            *entry += &format!("{line}\n");
        }
        if line.trim() == "}" {
            entries.extend(open.take());
        }
    }
    entries
}

fn is_kernel_line(line: &str) -> bool {
    matches!(first_word(line), "linux" | "linuxefi" | "linux16")
}

/// Those that follow the command and the kernel's file, but for the one that Ubuntu adds to its
/// boot without an initrd.
fn own_arguments(line: &str) -> Vec<String> {
    let own = own_part(line);
    let words = own.split_whitespace().skip(2);
    words
        .filter(|it| *it != "panic=-1")
        .map(String::from)
        .collect()
}

/// The operator's part of it.
fn own_custom_menu(files: &dyn Files) -> Result<String, Failure> {
    let text = files.read_text(Path::new(CUSTOM_MENU))?.unwrap_or_default();
    let Some((before, trial)) = text.split_once(TRIAL_BEGINS) else {
        return Ok(text);
    };
    let after = trial.split_once(TRIAL_ENDS).map_or("", |(_, after)| after);
    Ok(format!("{before}{after}"))
}

/// The menu is a script, in which `$`, `;` and their like have a meaning.
fn quoted(words: &[String]) -> Vec<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "=,.:/_-+@".contains(c);
    let quote = |word: &String| {
        if word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("'{word}'")
        }
    };
    words.iter().map(quote).collect()
}
