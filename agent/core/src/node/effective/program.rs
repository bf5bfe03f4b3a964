//! What is read of every program alike: its unit, its flags and its files.

use std::path::{Path, PathBuf};

use super::flags::{CommandLine, Flag};
use super::go::parse_bool;
use super::kubelet_flags::KubeletFlag;
use super::settings::{SettingSource, Settings};
use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::{Component, Finding, Key, Origin, Version};
use crate::systemd::{Argument, EnvironmentFileFault, Invocation, Unit, has_host_specifier};
use crate::{Failure, Reason};

/// One program, as systemd would start it now.
pub(in crate::node) struct Program {
    pub component: Component,
    pub unit: Option<Unit>,
    /// The unit's `ExecStart=`, with its variables expanded.
    pub invocation: Option<Invocation>,
    /// Its executable, if that exists.
    pub binary: Option<PathBuf>,
    pub flags: Vec<Flag>,
    /// Words that belong to no flag.
    pub stray_words: Vec<Argument>,
    /// Its main file, which need not exist. `None` for a kubelet that is given only flags.
    pub config_path: Option<PathBuf>,
    /// The main file first, if there is one.
    pub documents: Vec<Document>,
    /// Its files and flags, merged.
    pub settings: Settings,
    /// Files that are malformed, or named and missing.
    pub unreadable: Vec<Finding>,
}

impl Program {
    /// Reads the unit and the flags. Each program's own module goes on to load its files.
    pub fn read(files: &dyn Files, component: Component) -> Result<Self, Failure> {
        let unit = Unit::load(files, &component.unit())?;
        let invocation = match &unit {
            Some(unit) => Invocation::of(files, unit, component.program())?,
            None => None,
        };

        let started = invocation.as_ref().and_then(|it| it.program.as_deref());
        let is_in_image = invocation.as_ref().is_some_and(|it| it.image_tag.is_some());
        let binary = match started.map(Path::new) {
            // A program of that name on the host is not the one that runs.
            _ if is_in_image => None,
            Some(path) if path.is_absolute() => files.exists(path)?.then(|| path.to_owned()),
            _ => component.find_program(files)?,
        };
        let command_line = match &invocation {
            Some(invocation) => CommandLine::parse(component, &invocation.arguments),
            None => CommandLine::default(),
        };

        Ok(Self {
            component,
            unit,
            invocation,
            binary,
            flags: command_line.flags,
            stray_words: command_line.stray_words,
            config_path: None,
            documents: Vec::new(),
            settings: Settings::default(),
            unreadable: Vec::new(),
        })
    }

    /// Whether it is installed, or at least has a file, as in an image that is being built.
    pub fn is_present(&self) -> bool {
        self.is_installed() || !self.documents.is_empty() || !self.unreadable.is_empty()
    }

    /// A masked unit is an administrator's way to say that the program is not in use.
    pub fn is_installed(&self) -> bool {
        match &self.unit {
            Some(unit) => !unit.masked,
            None => self.binary.is_some(),
        }
    }

    /// Whether its unit starts it through a shell, a script or a container.
    pub fn is_wrapped(&self) -> bool {
        let invocation = self.invocation.as_ref();
        invocation.is_some_and(|it| it.program.is_none())
    }

    /// Whether `flags` is known to be all of them.
    pub fn flags_are_known(&self) -> bool {
        self.invocation.as_ref().is_some_and(|it| it.complete)
    }

    /// The last of this name, which is the one that wins.
    pub fn flag(&self, name: &str) -> Option<&Flag> {
        self.flags.iter().rfind(|flag| flag.name == name)
    }

    /// All of this name, in their order.
    pub fn flags_named(&self, name: &str) -> impl Iterator<Item = &Flag> {
        self.flags.iter().filter(move |flag| flag.name == name)
    }

    /// Whether a flag that is a switch is on.
    pub fn switch_flag(&self, name: &str) -> bool {
        let value = self.flag(name).map(|flag| flag.value.as_deref());
        value.is_some_and(|value| value.is_none_or(|text| parse_bool(text) == Some(true)))
    }

    /// Whether the program gets the value as it stands here. It may not if the value is a flag's,
    /// and is completed only at the start: by a shell, by `%H`, or by a file that is not there yet.
    pub fn is_literal(&self, at: &Origin) -> bool {
        let mut faults = self
            .invocation
            .iter()
            .flat_map(|it| &it.environment_file_faults);
        let lacks_variables = faults.any(|it| matches!(it, EnvironmentFileFault::Missing(_)));

        let is_completed_later = |flag: &Flag| {
            let text = flag.value.as_deref().unwrap_or_default();
            let is_for_shell = self.is_wrapped() && text.contains(['$', '`']);
            let is_in_unit = flag.written.variable.is_none();
            is_in_unit && (lacks_variables || is_for_shell || has_host_specifier(text))
        };
        let mut flags = self.flags.iter().filter(|flag| flag.origin() == *at);
        !flags.any(is_completed_later)
    }

    /// Whether its unit runs something first, which may prepare what the program needs.
    pub fn has_step_before_start(&self) -> bool {
        let unit = self.unit.as_ref();
        unit.is_some_and(|unit| !unit.values("Service", "ExecStartPre").is_empty())
    }

    /// The version in the tag of the container image that it runs from, if it does.
    pub fn image_version(&self) -> Option<Version> {
        self.invocation.as_ref()?.image_tag.as_ref()?.parse().ok()
    }

    /// Whether it is started with this flag and value. A bare flag counts as `true`.
    pub fn passes(&self, name: &str, value: &str) -> bool {
        self.flag(name)
            .is_some_and(|flag| flag.value.as_deref().unwrap_or("true") == value)
    }

    /// An empty value is the same as none.
    pub fn flag_value(&self, name: &str) -> Option<&str> {
        let value = self.flag(name)?.value.as_deref();
        value.filter(|value| !value.is_empty())
    }

    /// The file at `config_path`, if it exists and parses.
    pub fn main_document(&self) -> Option<&Document> {
        let first = self.documents.first();
        first.filter(|first| Some(&first.path) == self.config_path.as_ref())
    }

    /// Those of `unreadable` that exist.
    pub fn malformed_files(&self) -> impl Iterator<Item = &Finding> {
        let unreadable = self.unreadable.iter();
        unreadable.filter(|finding| finding.code == Reason::MalformedFile)
    }

    /// Where the key is set, or else where it would be.
    pub fn place(&self, key: &Key) -> Origin {
        if let Some(origin) = self.settings.origin(key) {
            return origin.clone();
        }
        match (&self.config_path, &self.unit) {
            (Some(path), _) => Origin::file(path),
            (None, Some(unit)) => Origin::file(&unit.path),
            (None, None) => Origin::file(self.component.unit().as_str()),
        }
    }

    /// [`Self::place`], for a key that is spelt out.
    pub fn place_of(&self, key: &[&str]) -> Origin {
        self.place(&Key::of(key))
    }

    /// "from FILE:LINE", or "the default".
    pub fn describe_origin(&self, key: &Key) -> String {
        match self.settings.origin(key) {
            Some(origin) => format!("from {origin}"),
            None => "the default".into(),
        }
    }

    /// The syntax of its files.
    pub fn format(&self) -> Format {
        match self.component {
            Component::Containerd => Format::Toml,
            Component::Docker | Component::CriDockerd => Format::Json,
            Component::Kubelet => Format::Yaml,
        }
    }

    /// Adds a file to `documents`, or to `unreadable`. It is not merged into the settings.
    ///
    /// A file may be missing unless it is `named_by` a flag or an import.
    pub(super) fn load(
        &mut self,
        files: &dyn Files,
        path: &Path,
        named_by: Option<Origin>,
    ) -> Result<Option<Document>, Failure> {
        let text = match files.read_text(path) {
            Ok(Some(text)) => text,
            Ok(None) => {
                if let Some(named_by) = named_by {
                    self.unreadable.push(self.missing_file(path, &named_by));
                }
                return Ok(None);
            }
            Err(failure) if failure.reason == Reason::NotUtf8 => {
                self.unreadable.push(not_utf8(path));
                return Ok(None);
            }
            Err(failure) => return Err(failure),
        };

        match Document::parse(path, self.format(), &text) {
            Ok(document) => {
                self.documents.push(document.clone());
                Ok(Some(document))
            }
            Err(finding) => {
                self.unreadable.push(*finding);
                Ok(None)
            }
        }
    }

    fn missing_file(&self, path: &Path, named_by: &Origin) -> Finding {
        let message = format!(
            "{} is told to read {}, which does not exist",
            self.component,
            path.display()
        );
        let fix = "create the file, or correct the path";
        Finding::error(Reason::MissingFile, named_by, message, fix)
            .error_if(self.is_literal(named_by))
    }

    /// The sources of the settings, and then the flags that have no key of their own.
    pub(super) fn all_sources(&self) -> Vec<SettingSource> {
        let mut sources = self.settings.sources.clone();

        for (index, flag) in self.flags.iter().enumerate() {
            let origin = flag.origin();
            if self.settings.sources.iter().any(|it| it.origin == origin) {
                continue;
            }

            let later = self.overriding(flag, &self.flags[index + 1..]);
            sources.push(SettingSource {
                key: Key::of(&[&flag.name]),
                value: flag.value.as_deref().map_or(true.into(), Into::into),
                origin,
                overridden_by: later.map(Flag::origin),
            });
        }
        sources
    }

    /// The one of the `later` flags that leaves `flag` no effect.
    fn overriding<'a>(&self, flag: &Flag, later: &'a [Flag]) -> Option<&'a Flag> {
        let mut repeats = later.iter().filter(|other| other.name == flag.name);
        let known = KubeletFlag::named(&flag.name).filter(|_| self.component == Component::Kubelet);
        if !known.is_some_and(KubeletFlag::accumulates) {
            return repeats.next_back();
        }

        // Such a flag is a list of NAME=VALUE, and stays in force until each name is set again.
        let mut in_force = names_set_by(flag);
        repeats.find(|other| {
            let set_again = names_set_by(other);
            in_force.retain(|name| !set_again.contains(name));
            in_force.is_empty()
        })
    }
}

fn names_set_by(flag: &Flag) -> Vec<&str> {
    let pairs = flag.value.iter().flat_map(|list| list.split(','));
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, _)| name.trim()).collect()
}

fn not_utf8(path: &Path) -> Finding {
    let at = Origin::file(path);
    let fix = "save the file as UTF-8";
    Finding::error(Reason::MalformedFile, &at, "not UTF-8 text", fix)
}

/// The `ExecStart=` line that is in force.
pub(in crate::node) fn exec_start_origin(invocation: &Invocation) -> Origin {
    Origin::line(&invocation.start.file, invocation.start.line)
}
