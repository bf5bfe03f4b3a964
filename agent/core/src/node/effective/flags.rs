//! A program's command line, as flags with their long names.

use super::kubelet_fields::FieldType;
use super::kubelet_flags::KubeletFlag;
use crate::node::{Component, Origin};
use crate::systemd::Argument;

/// One flag of a command line.
#[derive(Clone, Debug)]
pub(in crate::node) struct Flag {
    /// The long name, without dashes.
    pub name: String,
    pub value: Option<String>,
    /// Its first word.
    pub written: Argument,
}

impl Flag {
    /// The unit or the environment file that supplies it.
    pub fn origin(&self) -> Origin {
        Origin {
            flag: Some(self.name.clone()),
            ..Origin::line(&self.written.file, self.written.line)
        }
    }
}

/// The arguments of a program, sorted into flags and the rest.
#[derive(Default)]
pub(super) struct CommandLine {
    pub flags: Vec<Flag>,
    pub stray_words: Vec<Argument>,
}

impl CommandLine {
    /// A bare word is the value of the flag before it, if that can still take one. A flag that is
    /// known to need a value takes the next word, whatever that is.
    pub fn parse(component: Component, arguments: &[Argument]) -> Self {
        let mut line = Self::default();
        for argument in arguments {
            let open = line.flags.last_mut().filter(|last| last.value.is_none());
            if let Some(last) = open
                && needs_value(component, &last.name) == Some(true)
            {
                last.value = Some(argument.text.clone());
            } else if let Some((name, value)) = split_flag(component, &argument.text) {
                line.flags.push(Flag {
                    name,
                    value: value.map(str::to_owned),
                    written: argument.clone(),
                });
            } else if let Some(last) = line.flags.last_mut()
                && last.value.is_none()
                && needs_value(component, &last.name).is_none()
            {
                last.value = Some(argument.text.clone());
            } else {
                line.stray_words.push(argument.clone());
            }
        }
        line
    }
}

/// If not, it takes a value only after `=`. That is known only for the kubelet's flags.
fn needs_value(component: Component, flag: &str) -> Option<bool> {
    let known = KubeletFlag::named(flag).filter(|_| component == Component::Kubelet)?;
    Some(known.kind != FieldType::Bool)
}

/// The long name and the attached value of one word, if it is a flag.
pub(in crate::node) fn split_flag(
    component: Component,
    word: &str,
) -> Option<(String, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = match long.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (long, None),
        };
        // The kubelet takes `_` for `-`.
        let name = match component {
            Component::Kubelet => name.replace('_', "-"),
            _ => name.to_owned(),
        };
        return Some((name, value));
    }

    let (letter, rest) = word.strip_prefix('-')?.split_at_checked(1)?;
    let is_negative_number = letter.parse::<u8>().is_ok();
    if is_negative_number {
        return None;
    }

    let value = Some(rest.trim_start_matches('=')).filter(|value| !value.is_empty());
    Some((long_name(component, letter).to_owned(), value))
}

fn long_name(component: Component, letter: &str) -> &str {
    match (component, letter) {
        (Component::Docker, "H") => "host",
        (Component::Docker, "D") => "debug",
        (Component::Docker, "G") => "group",
        (Component::Docker, "b") => "bridge",
        (Component::Docker, "g") => "graph",
        (Component::Docker, "p") => "pidfile",
        (Component::Docker, "s") => "storage-driver",
        (Component::Docker | Component::Containerd, "l") => "log-level",
        (Component::Containerd, "a") => "address",
        (Component::Containerd, "c") => "config",
        _ => letter,
    }
}
