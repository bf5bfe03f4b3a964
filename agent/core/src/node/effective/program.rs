//! What is read of every program alike: its unit, its flags and its files.

use std::path::{Path, PathBuf};

use super::kubelet;
use super::settings::{Origin, Settings, Source};
use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::{Component, Finding, Key};
use crate::systemd::{Argument, Invocation, Unit};
use crate::{Failure, Reason};

#[derive(Clone, Debug)]
pub(in crate::node) struct Flag {
    /// The long name, without dashes.
    pub name: String,
    pub value: Option<String>,
    /// Its first word.
    pub written: Argument,
}

impl Flag {
    pub fn origin(&self) -> Origin {
        Origin {
            file: self.written.file.clone(),
            line: Some(self.written.line),
            flag: Some(self.name.clone()),
        }
    }
}

pub(in crate::node) struct Program {
    pub component: Component,
    pub unit: Option<Unit>,
    pub invocation: Option<Invocation>,
    pub binary: Option<PathBuf>,
    pub flags: Vec<Flag>,
    /// Words that belong to no flag.
    pub strays: Vec<Argument>,
    /// Its main file, which need not exist. `None` for a kubelet that is given only flags.
    pub config_path: Option<PathBuf>,
    /// The main file first, if there is one.
    pub documents: Vec<Document>,
    pub settings: Settings,
    /// Files that are malformed, or named and missing.
    pub unreadable: Vec<Finding>,
}

impl Program {
    pub fn read(files: &dyn Files, component: Component) -> Result<Self, Failure> {
        let unit = Unit::load(files, &component.unit())?;
        let invocation = unit
            .as_ref()
            .map(|unit| Invocation::of(files, unit, component.program()))
            .transpose()?
            .flatten();
        let binary = match invocation
            .as_ref()
            .and_then(|found| found.program.as_deref())
            .map(Path::new)
        {
            Some(named) if named.is_absolute() => files.exists(named)?.then(|| named.to_owned()),
            _ => component.find_program(files)?,
        };
        let (flags, strays) = invocation
            .as_ref()
            .map(|found| parse_flags(component, &found.arguments))
            .unwrap_or_default();
        let (documents, unreadable) = (Vec::new(), Vec::new());
        Ok(Self {
            component,
            unit,
            invocation,
            binary,
            flags,
            strays,
            config_path: None,
            documents,
            settings: Settings::default(),
            unreadable,
        })
    }

    pub fn is_present(&self) -> bool {
        self.is_installed() || !self.documents.is_empty() || !self.unreadable.is_empty()
    }

    /// A masked unit is an administrator's way to say that the program is not in use.
    pub fn is_installed(&self) -> bool {
        self.unit
            .as_ref()
            .map_or(self.binary.is_some(), |unit| !unit.masked)
    }

    /// Whether `flags` is known to be all of them.
    pub fn flags_are_known(&self) -> bool {
        self.invocation.as_ref().is_some_and(|found| found.complete)
    }

    pub fn flag(&self, name: &str) -> Option<&Flag> {
        self.flags.iter().rfind(|flag| flag.name == name)
    }

    pub fn passes(&self, name: &str, value: &str) -> bool {
        self.flag(name)
            .is_some_and(|flag| flag.value.as_deref().unwrap_or("true") == value)
    }

    pub fn flag_value(&self, name: &str) -> Option<&str> {
        self.flag(name)?
            .value
            .as_deref()
            .filter(|value| !value.is_empty())
    }

    pub fn main_document(&self) -> Option<&Document> {
        self.documents
            .first()
            .filter(|first| Some(&first.path) == self.config_path.as_ref())
    }

    /// Where the key is set, or else where it would be.
    pub fn place(&self, key: &Key) -> Origin {
        self.settings.origin(key).cloned().unwrap_or_else(|| {
            match (&self.config_path, &self.unit) {
                (Some(path), _) => Origin::file(path),
                (None, Some(unit)) => Origin::file(&unit.path),
                (None, None) => Origin::file(self.component.unit().as_str()),
            }
        })
    }

    /// "set in FILE:LINE", or "the default".
    pub fn whence(&self, key: &Key) -> String {
        self.settings
            .origin(key)
            .map_or_else(|| "the default".into(), |origin| format!("from {origin}"))
    }

    pub fn format(&self) -> Format {
        match self.component {
            Component::Containerd => Format::Toml,
            Component::Docker | Component::CriDockerd => Format::Json,
            Component::Kubelet => Format::Yaml,
        }
    }

    /// `named_by` makes it a finding for the file to be missing.
    pub(super) fn load(
        &mut self,
        files: &dyn Files,
        path: &Path,
        named_by: Option<Origin>,
    ) -> Result<Option<Document>, Failure> {
        let parsed = match files.read_text(path) {
            Ok(Some(text)) => {
                Document::parse(path, self.format(), &text).map_err(|finding| *finding)
            }
            Ok(None) => {
                let message = format!(
                    "{} is told to read {}, which does not exist",
                    self.component,
                    path.display()
                );
                let missing = |by| {
                    Finding::error(
                        Reason::MissingFile,
                        &by,
                        message,
                        "create the file, or correct the path",
                    )
                };
                self.unreadable.extend(named_by.map(missing));
                return Ok(None);
            }
            Err(failure) if failure.reason == Reason::NotUtf8 => Err(Finding::error(
                Reason::MalformedFile,
                &Origin::file(path),
                "not UTF-8 text",
                "save the file as UTF-8",
            )),
            Err(failure) => return Err(failure),
        };
        let document = parsed.map_err(|finding| self.unreadable.push(finding)).ok();
        self.documents.extend(document.clone());
        Ok(document)
    }

    /// The settings, and the flags that have no key of their own.
    pub(super) fn explained(&self) -> Vec<Source> {
        let has_key = |flag: &&Flag| {
            self.settings
                .sources
                .iter()
                .any(|source| source.origin == flag.origin())
        };
        let plain = self
            .flags
            .iter()
            .filter(|flag| !has_key(flag))
            .map(|flag| Source {
                key: Key::of(&[&flag.name]),
                value: flag.value.as_deref().map_or(true.into(), Into::into),
                origin: flag.origin(),
                overridden_by: self
                    .flag(&flag.name)
                    .filter(|last| !std::ptr::eq(*last, flag))
                    .map(Flag::origin),
            });
        self.settings.sources.iter().cloned().chain(plain).collect()
    }
}

impl Component {
    /// The long name and the attached value of one word, if it is a flag.
    pub(in crate::node) fn split_flag(self, word: &str) -> Option<(String, Option<&str>)> {
        if let Some(long) = word.strip_prefix("--") {
            let (name, value) = long
                .split_once('=')
                .map_or((long, None), |(name, value)| (name, Some(value)));
            // The kubelet takes `_` for `-`.
            return Some((
                if self == Self::Kubelet {
                    name.replace('_', "-")
                } else {
                    name.to_owned()
                },
                value,
            ));
        }
        let (letter, rest) = word
            .strip_prefix('-')?
            .split_at_checked(1)
            .filter(|(letter, _)| letter.parse::<u8>().is_err())?;
        let name = match (self, letter) {
            (Self::Docker, "H") => "host",
            (Self::Docker, "D") => "debug",
            (Self::Docker, "G") => "group",
            (Self::Docker, "b") => "bridge",
            (Self::Docker, "g") => "graph",
            (Self::Docker, "p") => "pidfile",
            (Self::Docker, "s") => "storage-driver",
            (Self::Docker | Self::Containerd, "l") => "log-level",
            (Self::Containerd, "a") => "address",
            (Self::Containerd, "c") => "config",
            _ => letter,
        };
        Some((
            name.to_owned(),
            Some(rest.trim_start_matches('=')).filter(|value| !value.is_empty()),
        ))
    }
}

/// A bare word is the value of the flag before it. Those that cannot be are given apart.
fn parse_flags(component: Component, arguments: &[Argument]) -> (Vec<Flag>, Vec<Argument>) {
    let (mut flags, mut strays) = (Vec::<Flag>::new(), Vec::new());
    let is_switch = |name: &str| {
        component == Component::Kubelet
            && kubelet::fields().any(|field| field.flag == name && field.kind == "switch")
    };
    for argument in arguments {
        match (component.split_flag(&argument.text), flags.last_mut()) {
            (Some((name, value)), _) => flags.push(Flag {
                name,
                value: value.map(str::to_owned),
                written: argument.clone(),
            }),
            (
                None,
                Some(Flag {
                    name,
                    value: value @ None,
                    ..
                }),
            ) if !is_switch(name) => *value = Some(argument.text.clone()),
            (None, _) => strays.push(argument.clone()),
        }
    }
    (flags, strays)
}
