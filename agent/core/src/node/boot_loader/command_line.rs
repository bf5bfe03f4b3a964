//! The kernel's command line, and plimsoll's part of it.
//!
//! plimsoll appends its arguments after a word that counts them: `plimsoll.added=1 hugepages=64`.
//! So every copy of the line says which words are plimsoll's, even one that a package has made. The
//! kernel passes over a word with a dot that no module claims: see
//! <https://docs.kernel.org/admin-guide/kernel-parameters.html>.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::machine::Files;
use crate::{Failure, Reason};

pub(super) const RUNNING: &str = "/proc/cmdline";
/// Half of the 2,048 bytes at which the kernel silently cuts its command line off.
const MAX_BYTES: usize = 1024;
/// The kernel takes the first of each of these, and the last of most others.
const FIRST_ONE_COUNTS: [&str; 4] = ["default_hugepagesz", "hugepages", "isolcpus", "nohz_full"];

/// Words that can stand in a boot loader's file. An entry that holds spaces is several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(in crate::node) struct KernelArguments(Vec<String>);

impl KernelArguments {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order in which they were declared.
    pub fn words(&self) -> &[String] {
        &self.0
    }
}

impl TryFrom<Vec<String>> for KernelArguments {
    type Error = Failure;

    fn try_from(entries: Vec<String>) -> Result<Self, Failure> {
        let line = entries.join(" ");
        if line.len() > MAX_BYTES {
            let message = format!("the kernel's arguments are past the limit of {MAX_BYTES} bytes");
            return Err(Failure::new(Reason::InvalidConfig, message));
        }

        let mut words = Vec::new();
        for word in line.split_whitespace() {
            let repeat = is_shadowed_by(word, &words).then_some("the kernel takes only the first");
            if let Some(why) = objection(word).or(repeat) {
                let message = format!("{word:?} cannot be a kernel argument: {why}");
                return Err(Failure::new(Reason::InvalidConfig, message));
            }
            words.push(word.to_owned());
        }
        Ok(Self(words))
    }
}

/// `hugepages` may be given once for each `hugepagesz`.
fn is_shadowed_by(word: &str, earlier: &[String]) -> bool {
    let is_in_scope = |it: &&String| name(word) != "hugepages" || name(it) != "hugepagesz";
    let mut earlier = earlier.iter().rev().take_while(is_in_scope);
    FIRST_ONE_COUNTS.contains(&name(word)) && earlier.any(|it| name(it) == name(word) && it != word)
}

fn objection(word: &str) -> Option<&'static str> {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"'`\\".contains(c);

    if !word.chars().all(is_plain) {
        Some("write it in ASCII, without quotes or backslashes")
    } else if !word.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        Some("write it as NAME or NAME=VALUE, with no space around the `=`")
    } else if word.starts_with("plimsoll.") || matches!(name(word), "initrd" | "BOOT_IMAGE") {
        Some("only plimsoll or the boot loader sets it")
    } else if matches!(name(word), "init" | "rdinit") {
        Some("without systemd, nothing would end a trial that has failed")
    } else {
        None
    }
}

/// A run of plimsoll's words in a command line.
#[derive(Clone, Copy)]
pub(super) enum Section {
    /// What the profile declares.
    Added,
    /// What only a trial boot has.
    Trial,
}

impl Section {
    fn marker(self) -> &'static str {
        match self {
            Self::Added => "plimsoll.added=",
            Self::Trial => "plimsoll.trial=",
        }
    }

    /// The line without this section, and the section's words without GRUB's quotes.
    pub fn split(self, line: &str) -> (String, Vec<String>) {
        let Some((before, section)) = line.split_once(self.marker()) else {
            return (line.into(), Vec::new());
        };

        let (count, mut rest) = next_word(section);
        let mut words = Vec::new();
        while words.len() < count.parse().unwrap_or(0) && !rest.trim().is_empty() {
            let (word, after) = next_word(rest);
            words.push(word.trim_matches('\'').to_owned());
            rest = after;
        }
        (format!("{}{rest}", before.trim_end()), words)
    }

    /// The line with these words as this section. One that has them already stays as it is.
    pub fn set(self, line: &str, words: &[String]) -> String {
        let (own, found) = self.split(line);
        if found
            .iter()
            .eq(words.iter().map(|it| it.trim_matches('\'')))
        {
            return line.into();
        }
        if words.is_empty() {
            return own;
        }

        // What follows `--` is for init.
        let (for_kernel, for_init) = own.split_at(own.find(" -- ").unwrap_or(own.len()));
        let (marker, count, words) = (self.marker(), words.len(), words.join(" "));
        format!(
            "{} {marker}{count} {words}{for_init}",
            for_kernel.trim_end()
        )
    }
}

/// The line as it would be without plimsoll.
pub(super) fn own_part(line: &str) -> String {
    Section::Trial.split(&Section::Added.split(line).0).0
}

fn next_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

fn name(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

/// What the machine was booted with.
pub(in crate::node) struct RunningKernel {
    /// Those that are not plimsoll's.
    own: Vec<String>,
    pub added: Vec<String>,
    pub is_on_trial: bool,
}

impl RunningKernel {
    /// Where there is no `/proc/cmdline`, as in a chroot, there are no arguments.
    pub fn read(files: &dyn Files) -> Result<Self, Failure> {
        let bytes = files.read(Path::new(RUNNING))?.unwrap_or_default();
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    pub(super) fn parse(line: &str) -> Self {
        let own = own_part(line);
        let for_kernel = own.split_whitespace().take_while(|word| *word != "--");

        Self {
            own: for_kernel.map(String::from).collect(),
            added: Section::Added.split(line).1,
            is_on_trial: line.contains(Section::Trial.marker()),
        }
    }

    /// The kernel's file, which only GRUB names.
    pub(super) fn image(&self) -> Option<&str> {
        self.own.first()?.strip_prefix("BOOT_IMAGE=")
    }

    /// What plimsoll must add for `declared` to hold: nothing, if the node's own arguments do.
    pub fn additions_for(&self, declared: &KernelArguments) -> Result<Vec<String>, Failure> {
        let declared = declared.words();
        let holds = |word: &String| {
            let last = self.own.iter().rfind(|own| name(own) == name(word));
            self.own.contains(word) && last.is_some_and(|last| declared.contains(last))
        };
        if declared.iter().all(holds) {
            return Ok(Vec::new());
        }

        let mut has_own_page_size = false;
        for word in declared.iter().filter(|word| !self.own.contains(word)) {
            has_own_page_size |= name(word) == "hugepagesz";
            let is_shadowed = FIRST_ONE_COUNTS.contains(&name(word))
                && !(name(word) == "hugepages" && has_own_page_size);

            let earlier = self.own.iter().find(|own| name(own) == name(word));
            if let Some(earlier) = earlier.filter(|_| is_shadowed) {
                let message = format!(
                    "{word} would have no effect, because the node's own command line has \
                     {earlier}; take that out of the boot loader's settings first"
                );
                return Err(Failure::new(Reason::Overridden, message));
            }
        }
        Ok(declared.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(line: &str) -> Result<KernelArguments, Failure> {
        vec![line.to_owned()].try_into()
    }

    #[test]
    fn a_section_comes_and_goes_and_leaves_the_rest_as_it_was() {
        let words = ["a=1".to_owned(), "b".to_owned()];
        for own in [
            "root=/dev/a ro",
            "x=\"a  b\" ro -- single",
            "\tlinux\t/k ro",
        ] {
            let line = Section::Added.set(own, &words);
            assert!(line.contains("ro plimsoll.added=2 a=1 b"), "{line}");
            assert_eq!(Section::Added.split(&line), (own.into(), words.to_vec()));
            assert_eq!(Section::Added.set(&line, &[]), own);
        }

        // kernel-install appends to the line that it copies.
        let copied = "ro plimsoll.added=2 a=1 b systemd.machine_id=1";
        assert_eq!(Section::Added.set(copied, &words), copied);
        assert_eq!(own_part(copied), "ro systemd.machine_id=1");
        assert_eq!(own_part("ro plimsoll.added=99999999999 a"), "ro");
    }

    #[test]
    fn only_what_the_kernel_would_not_take_from_its_own_line_is_added() {
        for (running, wanted, added) in [
            ("ro hugepages=64", "hugepages=64", Some("")),
            ("ro plimsoll.added=1 a=1", "a=1", Some("a=1")),
            ("ro plimsoll.trial=1 panic=10", "panic=10", Some("panic=10")),
            ("iommu=pt iommu=off", "iommu=pt", Some("iommu=pt")),
            ("ro -- single", "single", Some("single")),
            ("hugepages=32", "hugepages=64", None),
            (
                "hugepages=32",
                "hugepagesz=1G hugepages=4",
                Some("hugepagesz=1G hugepages=4"),
            ),
            ("isolcpus=1", "quiet isolcpus=2", None),
        ] {
            let found = RunningKernel::parse(running).additions_for(&declared(wanted).unwrap());
            assert_eq!(
                found.ok().map(|it| it.join(" ")).as_deref(),
                added,
                "{running}"
            );
        }
    }

    #[test]
    fn what_a_boot_loader_would_read_otherwise_is_refused() {
        for line in [
            "a=\"b c\"",
            "a='b'",
            "a=`b`",
            "a = 1",
            "--",
            "é",
            "initrd=x",
            "plimsoll.x",
            "init=/bin/sh",
            "hugepages=1 hugepages=2",
        ] {
            assert!(declared(line).is_err(), "{line}");
        }
        assert!(declared("hugepages=8 hugepagesz=1G hugepages=2").is_ok());
        assert!(declared(&"a ".repeat(600)).is_err());
        assert_eq!(declared(" a=1\n b ").unwrap().words(), ["a=1", "b"]);
    }
}
