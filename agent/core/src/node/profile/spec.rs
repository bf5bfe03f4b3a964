//! What the user declares: the sections `[kubelet]`, `[runtime]` and `[kernel]` of the
//! configuration.
//!
//! A profile's JSON is stored in the node's record and hashed into a generation's name, so the
//! names and the order of these fields are fixed. Doc comments on the types that derive
//! `JsonSchema` are the configuration's manual; notes for the reader of this file are plain
//! comments.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::join::JoinSpec;
use super::network::{ProxySpec, Registries};
use super::packages::PackageSpec;
use crate::capacity::{Labels, parse_labels};
use crate::machine::{ModuleName, SysctlName};
use crate::name::checked_name;
use crate::node::Component;
use crate::node::boot_loader::KernelArguments;
use crate::node::key::leaves;
use crate::node::programs::{ProgramName, Programs};
use crate::{Failure, Reason};

checked_name!(FlagName, "flag name without its dashes", "-");

/// The desired state of a node's kubelet, runtime and kernel. The default is a standalone kubelet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub kubelet: KubeletSpec,
    pub runtime: RuntimeSpec,
    pub kernel: KernelSpec,
    #[serde(default, skip_serializing_if = "Registries::is_empty")]
    pub registries: Registries,
    #[serde(default, skip_serializing_if = "ProxySpec::is_empty")]
    pub proxy: ProxySpec,
    #[serde(default, skip_serializing_if = "Programs::is_empty")]
    pub programs: Programs,
}

/// How much of the node a profile speaks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileScope {
    /// The kubelet, its runtime and the kernel, with defaults for what is not given.
    Node,
    /// One program, with only the keys that are given: a Salt tree's `*.configured` state.
    Only(Component),
}

// `[kubelet]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubeletSpec {
    /// Keys of the KubeletConfiguration, spelt as there.
    #[schemars(example = json!({"maxPods": 200}))]
    pub(super) config: Map<String, Value>,
    /// Flags to pass, without their dashes.
    #[schemars(example = json!({"node-labels": "rack=r12"}))]
    pub(super) flags: Flags,
    /// Flags to take out of the unit and its environment files.
    #[schemars(example = json!(["network-plugin"]))]
    pub(super) remove_flags: Vec<FlagName>,
    /// "measured" sizes them by the machine; "none" does not, and is the default on an adopted node.
    #[schemars(example = &"measured")]
    pub(super) reservations: Option<Reservations>,
    /// The inputs of a Heat deployment with the same names win over these.
    pub(super) join: JoinSpec,
    /// Leaves the kubelet alone until another program, such as kubeadm, has joined it; then adopts it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(example = false)]
    pub(in crate::node) wait_for_join: bool,
    /// Takes the node as it is, and adds no default, even if its kubelet has never run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(example = false)]
    pub(super) adopt: bool,
}

impl KubeletSpec {
    /// How a node joins is its own business, unless this says otherwise.
    pub fn or_join_of(mut self, own: &Self) -> Self {
        if self.join == JoinSpec::default() && !self.wait_for_join {
            self.join = own.join.clone();
            self.wait_for_join = own.wait_for_join;
        }
        self.adopt |= own.adopt;
        self
    }
}

// Whether `kubeReserved` and `systemReserved` are filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Reservations {
    Measured,
    None,
}

// `[runtime]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeSpec {
    /// "containerd" or "docker". By default what the kubelet points at, else what is installed.
    #[schemars(example = &"containerd")]
    pub(super) name: Option<RuntimeName>,
    /// The pause image.
    #[schemars(example = &"images.example/pause:3.10")]
    pub(super) sandbox_image: Option<String>,
    /// To install first, with apt or dnf. One that is written NAME=VERSION is held at that version.
    #[schemars(example = json!(["containerd"]))]
    pub(super) packages: Vec<PackageSpec>,
    /// `config` holds keys of config.toml. `flags` and `remove_flags` are as for the kubelet.
    #[schemars(example = json!({"config": {"oom_score": -999}}))]
    pub(super) containerd: ProgramSpec,
    /// The same, for daemon.json and dockerd.
    #[schemars(example = json!({"config": {"log-driver": "journald"}}))]
    pub(super) docker: ProgramSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum RuntimeName {
    Containerd,
    Docker,
}

// What the user gives for any one program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProgramSpec {
    pub config: Map<String, Value>,
    pub flags: Flags,
    pub remove_flags: Vec<FlagName>,
}

/// Names without their dashes, and values.
pub(super) type Flags = BTreeMap<FlagName, Scalar>;

/// Text, a number or a switch, kept as the text that a flag or a sysctl takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "number", "boolean"]))]
pub(super) struct Scalar(pub String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) if text.contains(|c: char| c.is_control() && c != '\t') => {
                Err("a value must be one line of text")
            }
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("a value must be text, a number, true or false; join a list with commas"),
        }
    }
}

// `[kernel]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KernelSpec {
    /// Beside those that every fresh node gets.
    #[schemars(example = json!(["nf_conntrack"]))]
    pub(super) modules: Vec<ModuleName>,
    /// A name that is dropped from here goes back to what it was.
    #[schemars(with = "Map<String, Value>", example = json!({"fs.inotify.max_user_instances": 8192}))]
    pub(super) sysctl: Sysctls,
    /// Added to the kernel's command line. A change needs a reboot, in which it is tried once.
    #[serde(skip_serializing_if = "KernelArguments::is_empty")]
    #[schemars(with = "Vec<String>", example = json!(["hugepages=64"]))]
    arguments: KernelArguments,
    /// Each module's parameters. They go on the command line too.
    #[serde(skip_serializing_if = "ModuleOptions::is_empty")]
    #[schemars(with = "Map<String, Value>", example = json!({"kvm_intel": {"nested": 1}}))]
    module_options: ModuleOptions,
    /// Asks for a reboot when a package has made /run/reboot-required.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(example = false)]
    pub(in crate::node) reboot_when_required: bool,
}

impl KernelSpec {
    /// `arguments`, and then the modules' options.
    pub(in crate::node) fn all_arguments(&self) -> Result<KernelArguments, Failure> {
        let mut words = self.arguments.words().to_vec();
        words.extend(self.module_options.arguments());
        words.try_into()
    }
}

/// Values by `module.parameter`, which is how both the kernel and modprobe read them from the
/// command line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct ModuleOptions(Sysctls);

impl ModuleOptions {
    fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    fn arguments(&self) -> Vec<String> {
        let options = self.0.0.iter();
        options
            .map(|(name, value)| format!("{name}={}", value.0))
            .collect()
    }
}

impl TryFrom<Map<String, Value>> for ModuleOptions {
    type Error = Failure;

    fn try_from(table: Map<String, Value>) -> Result<Self, Failure> {
        let options = Self(table.try_into()?);

        for (name, value) in &options.0.0 {
            if !name.as_str().contains('.') || value.0.contains(char::is_whitespace) {
                let cause = "write MODULE.PARAMETER = VALUE, with no space in the value";
                return Err(Failure::cannot(Reason::InvalidConfig, "set", name, cause));
            }
        }
        KernelArguments::try_from(options.arguments())?;
        Ok(options)
    }
}

/// Takes a dotted name with or without quotes; without them, TOML makes nested tables of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Sysctls(pub BTreeMap<SysctlName, Scalar>);

impl TryFrom<Map<String, Value>> for Sysctls {
    type Error = Failure;

    fn try_from(table: Map<String, Value>) -> Result<Self, Failure> {
        let mut sysctls = BTreeMap::new();
        for (key, value) in leaves(&Value::Object(table)) {
            let name = SysctlName::try_from(key.0.join("."))?;

            // The kernel takes 0 and 1 for a switch.
            let value = match value {
                Value::Bool(on) => u8::from(*on).into(),
                other => other.clone(),
            };
            let value = Scalar::try_from(value)
                .map_err(|why| Failure::cannot(Reason::InvalidConfig, "set", &name, why))?;

            sysctls.insert(name, value);
        }
        Ok(Self(sysctls))
    }
}

impl Profile {
    /// The profile of a `*.configured` state.
    pub fn only(component: Component, config: Map<String, Value>) -> Self {
        let mut profile = Self::default();
        match component {
            Component::Kubelet => profile.kubelet.config = config,
            Component::Containerd => profile.runtime.containerd.config = config,
            Component::Docker | Component::CriDockerd => profile.runtime.docker.config = config,
        }
        profile
    }

    /// Lays a deployment's inputs over `[kubelet.join]`, reads the CA files of that and of
    /// `[registries]`, and checks the result.
    pub fn with_join(
        mut self,
        inputs: &Map<String, Value>,
        read: impl Fn(&Path) -> Result<String, Failure>,
    ) -> Result<Self, Failure> {
        for (host, registry) in &mut self.registries {
            registry.complete(host, &read)?;
        }
        self.kubelet.join = self.kubelet.join.completed(inputs, read)?;

        if self.kubelet.wait_for_join && self.kubelet.join.api_server.is_some() {
            let message = "`wait_for_join` leaves the join to another program, and [kubelet.join] \
                           or the deployment's inputs give it to plimsoll; drop one of the two";
            return Err(Failure::new(Reason::InvalidJoin, message));
        }
        Ok(self)
    }

    /// Whether it says that another program sets the node up.
    pub(in crate::node) fn takes_node_as_found(&self) -> bool {
        self.kubelet.adopt || self.kubelet.wait_for_join
    }

    /// Whether `[programs]` has a release of this daemon.
    pub(super) fn declares_release_of(&self, component: Component) -> bool {
        let mut names = ProgramName::ALL.into_iter();
        names.any(|name| name.daemon() == Some(component) && self.programs.has(name))
    }

    pub(in crate::node) fn sets_huge_pages(&self) -> bool {
        let mut names = self.kernel.sysctl.0.keys();
        names.any(|name| name.as_str().contains("nr_hugepages"))
    }

    pub(in crate::node) fn without_kernel_arguments(&self) -> Self {
        let mut profile = self.clone();
        profile.kernel.arguments = KernelArguments::default();
        profile.kernel.module_options = ModuleOptions::default();
        profile
    }

    /// Those of `node-labels` in `[kubelet.flags]`.
    pub(in crate::node) fn labels(&self) -> Labels {
        let flags = self.kubelet.flags.iter();
        let named = flags.filter(|(name, _)| name.as_str() == "node-labels");
        parse_labels(&mut named.map(|(_, list)| list.0.as_str()))
    }

    /// Without the kubelet's settings, which wait for the join.
    pub(in crate::node) fn before_join(&self) -> Self {
        let mut profile = self.clone();
        profile.kubelet = KubeletSpec {
            wait_for_join: true,
            ..KubeletSpec::default()
        };
        profile.programs.forget_kubelet();
        profile
    }

    /// The keys and flags that the user gave for one program.
    pub(super) fn spec_of(&self, component: Component) -> ProgramSpec {
        match component {
            Component::Kubelet => ProgramSpec {
                config: self.kubelet.config.clone(),
                flags: self.kubelet.flags.clone(),
                remove_flags: self.kubelet.remove_flags.clone(),
            },
            Component::Containerd => self.runtime.containerd.clone(),
            Component::Docker => self.runtime.docker.clone(),
            Component::CriDockerd => ProgramSpec::default(),
        }
    }
}
