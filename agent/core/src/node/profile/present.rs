//! The other way round: from a node's files to the profile that spells them out.
//!
//! A setting that a profile leaves out stays as the node has it. So whatever cannot be printed
//! exactly, or safely, is left out and named.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::baseline::without_plimsoll;
use super::desired::has_value;
use super::kernel;
use super::owned::OwnedSettings;
use super::spec::{FlagName, Profile, ProfileScope, Scalar};
use crate::Failure;
use crate::machine::Machine;
use crate::node::document::{Document, Format};
use crate::node::effective::kubelet_flags::KubeletFlag;
use crate::node::effective::{Flag, NodeConfig, Program};
use crate::node::key::leaves;
use crate::node::{Component, Key};

/// These say how to read a file, and set nothing.
const HEADER_KEYS: [&str; 3] = ["apiVersion", "kind", "version"];
/// The kubelet's keys and flags whose values differ on every machine.
const MACHINE_SETTINGS: &str = "hostname-override node-ip provider-id providerID podCIDR pod-cidr";

const SECRET: &str = "it may hold a secret, which --with-secrets prints";

/// A setting that the node has, and the profile does not.
#[derive(Clone, Serialize)]
pub struct LeftOut {
    /// Its place in a profile, such as `kubelet.flags.node-ip`.
    pub setting: String,
    pub why: &'static str,
}

/// A node's settings, in the shape of the configuration.
#[derive(Clone)]
pub(in crate::node) struct PresentSettings {
    sections: Value,
    pub left_out: Vec<LeftOut>,
    with_secrets: bool,
}

impl PresentSettings {
    /// Of the kubelet and the runtimes that are in use. Without `is_adopted`, plimsoll set the node
    /// up itself.
    pub fn read(
        machine: &dyn Machine,
        node: &NodeConfig,
        owned: &OwnedSettings,
        is_adopted: bool,
        with_secrets: bool,
    ) -> Result<Self, Failure> {
        let mut present = Self {
            sections: json!({}),
            left_out: Vec::new(),
            with_secrets,
        };

        let kubelet = node.program(Component::Kubelet);
        let lacks_file = kubelet.config_path.is_some() && kubelet.main_document().is_none();
        let (name, value) = match (is_adopted, lacks_file) {
            (true, true) => ("wait_for_join", true.into()),
            (true, false) => ("adopt", true.into()),
            // Those that were measured are among its keys by now.
            (false, _) => ("reservations", "none".into()),
        };
        present.add(Key::of(&["kubelet", name]), value);

        let baseline = without_plimsoll(machine, ProfileScope::Node, owned)?;
        let original = NodeConfig::read(&baseline, node.versions)?;
        for (component, section) in [
            (Component::Kubelet, Key::of(&["kubelet"])),
            (Component::Containerd, Key::of(&["runtime", "containerd"])),
            (Component::Docker, Key::of(&["runtime", "docker"])),
        ] {
            if !is_in_use(machine, node, component)? {
                continue;
            }
            let program = node.program(component);
            if let Some(malformed) = program.malformed_files().next() {
                return Err(malformed.clone().into());
            }

            present.add_keys(&section, program);
            present.add_flags(&section, program, original.program(component));
            present.add_removed_flags(&section, program, original.program(component));
        }

        for (key, value) in kernel::settings_in_boot_files(machine)? {
            present.add(key, value);
        }
        Ok(present)
    }

    /// Adds the sections from which plimsoll writes whole files, since those are not read back.
    pub fn with_network_of(mut self, profile: &Profile) -> Self {
        let declared = json!(profile);
        for (key, value) in leaves(&declared) {
            let is_unset = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
            if !matches!(key.first(), "registries" | "proxy") {
                continue;
            }

            // A registry's table counts even if it is empty.
            if key.first() == "registries" && key.prefix(2).find(&self.sections).is_none() {
                self.add(key.prefix(2), json!({}));
            }
            if !is_unset {
                self.add(key, value.clone());
            }
        }
        self
    }

    /// With no section for this runtime.
    pub fn without(&self, runtime: Component) -> Self {
        let key = Key::of(&["runtime", &runtime.to_string()]);
        let mut rest = self.clone();
        key.remove(&mut rest.sections);
        rest.leave_out(&key, "[registries] and [proxy] would then change it");
        rest
    }

    /// What a pass would make of [`Self::text`]. `None` if it would not take it.
    pub fn profile(&self) -> Option<Profile> {
        let mut sections = self.sections.clone();
        for name in ["runtime", "kernel"] {
            if sections[name].is_null() {
                sections[name] = json!({});
            }
        }
        serde_json::from_value(sections).ok()
    }

    /// As a configuration file, with notes at its top.
    pub fn text(&self) -> Result<String, Failure> {
        let mut notes =
            "# This node's settings. A key that you delete here stays as the node has it.\n"
                .to_owned();

        for (key, _) in leaves(&self.sections) {
            if MACHINE_SETTINGS.split(' ').any(|name| name == key.last()) {
                notes += &format!("# {key} is for this machine alone.\n");
            }
        }
        for LeftOut { setting, why } in &self.left_out {
            let setting = setting.replace(char::is_control, " ");
            notes += &format!("# {setting} is left out: {why}.\n");
        }

        let empty = Document::parse(Path::new("the profile"), Format::Toml, &notes);
        let empty = empty.map_err(|finding| Failure::from(*finding))?;
        empty.rewritten(&self.sections)
    }

    fn add(&mut self, key: Key, value: Value) {
        if !self.with_secrets && may_hold_secret(&key, &value) {
            self.leave_out(&key, SECRET);
        } else if !fits_toml(&value) {
            self.leave_out(&key, "TOML cannot hold its value");
        } else {
            key.set(&mut self.sections, value);
        }
    }

    fn leave_out(&mut self, key: &Key, why: &'static str) {
        let setting = key.to_string();
        self.left_out.push(LeftOut { setting, why });
    }

    /// The keys that its main file sets, and that are in force. A pass would write any other key
    /// into that file, once the import or the drop-in that has it is gone.
    fn add_keys(&mut self, section: &Key, program: &Program) {
        let main = program.main_document();

        for (key, value) in leaves(&program.settings.value) {
            // A `0s` is not in force: kubeadm writes it for each duration that it does not set.
            let is_setting = has_value(program, &key, value)
                && program.settings.flag_setting(&key).is_none()
                && !HEADER_KEYS.contains(&key.first());
            let is_merged_import =
                key.first() == "imports" && main.and_then(|it| key.find(&it.value)) != Some(value);

            if !is_setting || is_merged_import {
                continue;
            }

            let is_in_main = main.is_some_and(|it| it.path == program.place(&key).file);
            let mut place = section.join(&["config"]);
            place.0.extend(key.0);
            if is_in_main {
                self.add(place, value.clone());
            } else {
                self.leave_out(&place, "an import or a drop-in sets it");
            }
        }
    }

    /// A profile has one value for a flag, and agrees with a command line whose last one is that.
    /// `original` is the program without plimsoll's flags.
    fn add_flags(&mut self, section: &Key, program: &Program, original: &Program) {
        for (index, flag) in program.flags.iter().enumerate() {
            let key = section.join(&["flags", &flag.name]);
            let value = flag_value(flag);

            let later = &program.flags[index + 1..];
            let can_be_declared = FlagName::try_from(flag.name.as_str()).is_ok()
                && Scalar::try_from(value.clone()).is_ok();
            if let Some(why) = why_not_to_hold(flag, original) {
                self.leave_out(&key, why);
            } else if later.iter().any(|it| it.name == flag.name) {
                self.leave_out(&key, "the unit repeats it, and only the last is here");
            } else if !can_be_declared || !program.is_literal(&flag.origin()) {
                self.leave_out(&key, "its value is not plain text");
            } else {
                self.add(key, value);
            }
        }
    }

    /// Those that plimsoll's drop-in has taken off the unit's own command line.
    fn add_removed_flags(&mut self, section: &Key, program: &Program, original: &Program) {
        let mut names = Vec::new();
        for flag in &original.flags {
            let mut passed = program.flags_named(&flag.name);
            if !passed.any(|it| it.value == flag.value) && !names.contains(&flag.name) {
                names.push(flag.name.clone());
            }
        }

        if !names.is_empty() {
            self.add(section.join(&["remove_flags"]), names.into());
        }
    }
}

/// For a flag of the node's own that a profile would put back after others had taken it away.
fn why_not_to_hold(flag: &Flag, original: &Program) -> Option<&'static str> {
    let mut nodes_own = original.flags_named(&flag.name);
    let own = nodes_own.find(|it| it.value == flag.value)?;

    if original.component != Component::Kubelet {
        None
    } else if own.name == "node-labels" {
        Some("a profile's labels would undo `kubectl label`")
    } else if own.written.file.ends_with("kubeadm-flags.env") {
        Some("kubeadm manages it")
    } else if KubeletFlag::named(&own.name)?.removed_in.is_some() {
        Some("a later kubelet does not start with it")
    } else {
        None
    }
}

/// A program that a profile has keys for is kept running, so one that is stopped gets none.
fn is_in_use(
    machine: &dyn Machine,
    node: &NodeConfig,
    component: Component,
) -> Result<bool, Failure> {
    let program = node.program(component);
    if !program.is_present() || program.unit.as_ref().is_some_and(|unit| unit.masked) {
        return Ok(false);
    }

    let is_needed = component == Component::Kubelet || node.cri() == Some(component);
    Ok(is_needed || !machine.is_live() || machine.unit(&component.unit())?.active)
}

/// A number or a switch, if that gives the same text again.
fn flag_value(flag: &Flag) -> Value {
    let text = flag.value.as_deref().unwrap_or("true");
    match (text, text.parse::<i64>()) {
        ("true" | "false", _) => (text == "true").into(),
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

fn fits_toml(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(fits_toml),
        Value::Object(entries) => entries.values().all(fits_toml),
        Value::Bool(_) | Value::String(_) => true,
    }
}

/// Wider than what a diff hides, since this text is meant to be copied and committed.
fn may_hold_secret(key: &Key, value: &Value) -> bool {
    let text = value.to_string();
    let mut words = text.split(['"', ',', ' ', '&', '?']);

    key.is_secret(value)
        || (value.is_string() && names_credential(key.last()))
        || words.any(|word| is_login(word) || assigns_secret(word))
}

fn names_credential(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    let mut endings = "apikey accesskey privatekey passwd passphrase signature".split(' ');
    endings.any(|ending| name.ends_with(ending))
}

/// Such as `user:password@proxy.example`, and not an image with its digest.
fn is_login(word: &str) -> bool {
    let parts = word.rsplit_once('@');
    parts.is_some_and(|(login, host)| login.contains(':') && !host.starts_with("sha256:"))
}

/// Such as `API_TOKEN=abc`, and not a feature gate with `Token` in its name.
fn assigns_secret(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, value)| {
        let is_secret = Key::of(&[name]).is_secret(&value.into()) || names_credential(name);
        is_secret && !matches!(value, "true" | "false")
    })
}
