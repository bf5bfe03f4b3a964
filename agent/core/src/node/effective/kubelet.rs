//! The kubelet's order, weakest first: the `--config` file, the `--config-dir` drop-ins, the flags.

use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use serde_json::Value;

use super::{Flag, Origin, Program};
use crate::capacity::Quantity;
use crate::machine::{Files, Kind};
use crate::node::{Component, Finding, Key};
use crate::{Failure, Reason};

pub(in crate::node) const USUAL_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub(in crate::node) const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
pub(in crate::node) const DEFAULT_EVICTION: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];
/// A kubelet with no `--config` keeps the open defaults that it had before there was a file.
pub(in crate::node) const FLAGS_ONLY_DEFAULTS: [(&[&str], &str); 4] = [
    (&["authentication", "anonymous", "enabled"], "true"),
    (&["authentication", "webhook", "enabled"], "false"),
    (&["authorization", "mode"], "\"AlwaysAllow\""),
    (&["readOnlyPort"], "10255"),
];

/// A row of `kubelet-keys.txt`.
#[derive(Clone, Copy)]
pub(in crate::node) struct Field {
    pub name: &'static str,
    pub kind: &'static str,
    pub since_minor: u32,
    default: &'static str,
    pub flag: &'static str,
}

pub(in crate::node) fn fields() -> impl Iterator<Item = Field> {
    include_str!("kubelet-keys.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| {
            let mut columns = line.split(' ');
            let mut next = || columns.next();
            Some(Field {
                name: next()?,
                kind: next()?,
                since_minor: next()?.parse().ok()?,
                default: next()?,
                flag: next()?,
            })
        })
}

impl Field {
    pub fn key(self) -> Key {
        Key(self.name.split('.').map(str::to_owned).collect())
    }

    /// The field that holds this key.
    pub fn of(key: &Key) -> Option<Self> {
        fields().find(|field| field.name.starts_with(key.first()) && key.is_under(&field.key()))
    }

    /// A value that does not parse stays text, for `check` to find.
    fn parse_flag(self, text: Option<&str>) -> Value {
        let text = text.unwrap_or(if self.kind == "switch" { "true" } else { "" });
        let items = || {
            text.split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
        };
        let pairs = || {
            items()
                .map(|pair| pair.split_once(['=', '<']).unwrap_or((pair, "")))
                .map(|(name, value)| (name.trim(), value.trim()))
        };
        match self.kind {
            "switch" => parse_switch(text),
            "whole" => text
                .parse::<i64>()
                .map_or_else(|_| text.into(), Value::from),
            "list" | "items" => items().collect(),
            "map" | "table" => pairs().collect(),
            "gates" => pairs()
                .map(|(name, value)| (name, parse_switch(value)))
                .collect(),
            _ => text.into(),
        }
    }
}

pub(super) fn parse_switch(text: &str) -> Value {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => true.into(),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => false.into(),
        _ => text.into(),
    }
}

/// Go's spelling: `1h30m`, `1.5s`, `0`.
pub(in crate::node) fn parse_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.trim_start_matches(['+', '-']);
    let mut seconds = 0.0;
    while rest != "0" {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (unit, after) = after.split_at(
            after
                .find(|c: char| c.is_ascii_digit() || c == '.')
                .unwrap_or(after.len()),
        );
        let units = [
            ("ns", 1e-9),
            ("us", 1e-6),
            ("µs", 1e-6),
            ("ms", 1e-3),
            ("s", 1.0),
            ("m", 60.0),
            ("h", 3600.0),
        ];
        seconds += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    SignedDuration::try_from_secs_f64(if text.starts_with('-') {
        -seconds
    } else {
        seconds
    })
    .ok()
}

pub(in crate::node) fn default_of(key: &Key) -> Option<Value> {
    serde_json::from_str(Field::of(key).filter(|field| field.key() == *key)?.default).ok()
}

/// The value in force, defaults included.
pub(in crate::node) fn value_of(program: &Program, key: &Key) -> Option<Value> {
    // kubeadm writes `0s` for every duration that it leaves to the kubelet.
    let is_unset = |value: &&Value| {
        *value == "0s" && Field::of(key).is_some_and(|field| field.kind == "duration")
    };
    let set = key
        .find(&program.settings.value)
        .filter(|value| !is_unset(value))
        .cloned();
    let open = FLAGS_ONLY_DEFAULTS
        .iter()
        .find(|(open, _)| program.config_path.is_none() && Key::of(open) == *key);
    set.or_else(|| serde_json::from_str(open?.1).ok())
        .or_else(|| default_of(key))
}

/// Whether the kubelet would treat two spellings alike: `1Gi` and `1024Mi`, `1m` and `60s`.
pub(in crate::node) fn means_the_same(key: &Key, one: &Value, other: &Value) -> bool {
    let (Some(one), Some(other), Some(field)) = (one.as_str(), other.as_str(), Field::of(key))
    else {
        return one == other;
    };
    let quantity = |text: &str| text.parse::<Quantity>().ok();
    one == other
        || match field.kind {
            "duration" => {
                parse_duration(one).is_some() && parse_duration(one) == parse_duration(other)
            }
            "map" => quantity(one).is_some() && quantity(one) == quantity(other),
            _ => {
                field.name.ends_with("Endpoint")
                    && super::socket_path(one) == super::socket_path(other)
            }
        }
}

pub(in crate::node) fn root_directory(program: &Program) -> PathBuf {
    program
        .flag_value("root-dir")
        .unwrap_or("/var/lib/kubelet")
        .into()
}

pub(super) fn read(files: &dyn Files) -> Result<Program, Failure> {
    let mut program = Program::read(files, Component::Kubelet)?;
    let usual = (!program.flags_are_known()).then_some(USUAL_CONFIG);
    program.config_path = program
        .flag_value("config")
        .or(usual)
        .map(|path| Path::new("/").join(path));
    if let Some(path) = program.config_path.clone()
        && let Some(main) = program.load(files, &path, program.flag("config").map(Flag::origin))?
    {
        program.settings.merge(&main, Key::clone);
    }
    if let Some(directory) = program.flag_value("config-dir").map(PathBuf::from) {
        if !files.exists(&directory)? && files.list(&directory)?.is_empty() {
            let message = format!(
                "the kubelet is told to read the directory {}, which does not exist",
                directory.display()
            );
            let missing = |by: &Flag| {
                Finding::error(
                    Reason::MissingFile,
                    &by.origin(),
                    message,
                    "create it, or correct the path",
                )
            };
            program
                .unreadable
                .extend(program.flag("config-dir").map(missing));
        }
        for path in drop_ins(files, &directory)? {
            read_drop_in(files, &mut program, &path)?;
        }
    }
    let mut given = Vec::new();
    for flag in program.flags.clone() {
        let Some(field) = fields().find(|field| field.flag == flag.name) else {
            continue;
        };
        let (key, value) = (field.key(), field.parse_flag(flag.value.as_deref()));
        // A flag replaces a file's whole map, but a repeated flag adds to the first.
        match value
            .as_object()
            .filter(|_| field.kind == "gates" || given.contains(&field.flag))
        {
            Some(entries) => entries.iter().for_each(|(name, value)| {
                program
                    .settings
                    .set(key.join(&[name]), value.clone(), flag.origin())
            }),
            None => program.settings.set(key, value, flag.origin()),
        }
        given.push(field.flag);
    }
    Ok(program)
}

fn read_drop_in(files: &dyn Files, program: &mut Program, path: &Path) -> Result<(), Failure> {
    let Some(drop_in) = program.load(files, path, None)? else {
        return Ok(());
    };
    // The main file gets its defaults first, so one threshold in a drop-in does not drop the others.
    if drop_in.value["evictionHard"].is_object()
        && program.settings.get(&["evictionHard"]).is_none()
    {
        program.settings.set(
            Key::of(&["evictionHard"]),
            DEFAULT_EVICTION.into_iter().collect(),
            Origin::file(path),
        );
    }
    program.settings.merge(&drop_in, Key::clone);
    Ok(())
}

fn drop_ins(files: &dyn Files, directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    let mut found = Vec::new();
    for path in files
        .list(directory)?
        .into_iter()
        .map(|name| directory.join(name))
    {
        if files
            .inspect(&path)?
            .is_some_and(|entry| entry.kind == Kind::Directory)
        {
            found.extend(drop_ins(files, &path)?);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "conf")
        {
            found.push(path);
        }
    }
    Ok(found)
}
