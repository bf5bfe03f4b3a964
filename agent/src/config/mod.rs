//! `plimsoll.toml`, the shared flags and the bundle, resolved once into a [`DesiredState`] that is
//! passed down.

mod agent;
mod args;
mod bundle;
mod desired;
mod installed;
mod parse;
mod salt;

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::agent::AgentPolicy;
use plimsoll_core::node::Profile;
use plimsoll_host::text;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::agent::{AgentSettings, HeatSettings, RolloutMode};
pub use self::args::{ConsentArgs, GlobalArgs, TargetArgs};
pub use self::bundle::{BundleSettings, BundledProfile};
pub use self::desired::DesiredState;
pub use self::installed::InstalledNodeArgs;
pub use self::parse::parse_toml;
pub use self::salt::{SaltSettings, SaltTree, TreeArgs};

// The comments on the keys become the schema and the example file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Lets the agent make changes. Without it the agent only measures, checks and reports.
    #[schemars(example = true)]
    pub manage: bool,
    /// The kubelet. Keys that are not given stay as the node has them.
    pub kubelet: plimsoll_core::node::KubeletSpec,
    /// The container runtime.
    pub runtime: plimsoll_core::node::RuntimeSpec,
    /// Set now, and at every boot.
    pub kernel: plimsoll_core::node::KernelSpec,
    /// A table for each registry, by the host that images' names begin with.
    pub registries: plimsoll_core::node::Registries,
    /// The proxy that the runtime and the kubelet go through.
    pub proxy: plimsoll_core::node::ProxySpec,
    /// The releases to run, each with its file for this machine's architecture.
    pub programs: plimsoll_core::node::Programs,
    /// A Salt tree, to apply in place of the sections above, or after them.
    pub salt: SaltSettings,
    /// How long a change to the kubelet or the runtime is watched before it is kept.
    pub verify: plimsoll_core::node::VerifyTiming,
    /// What this machine should have, and what is published on its Node.
    pub capacity: plimsoll_core::capacity::CapacityPolicy,
    /// Who decides when a new bundle is applied: "local" (the default) or "controller".
    #[schemars(example = &"controller")]
    pub rollout: RolloutMode,
    /// Where new desired state comes from.
    pub bundle: BundleSettings,
    /// The pace of the agent, and its metrics.
    pub agent: AgentSettings,
    /// The join and leave handshakes.
    pub heat: HeatSettings,
    /// For `plimsoll group`; a worker ignores it.
    pub group: plimsoll_core::group::ControllerPolicy,
}

impl Config {
    fn read(path: &Path) -> Result<Self, Failure> {
        parse_toml(path, &text::read(path)?)
    }

    /// With no file, every key has its default.
    fn read_if_present(path: &Path) -> Result<Self, Failure> {
        parse_toml(path, &text::read_if_present(path)?.unwrap_or_default())
    }

    /// The sections that describe the kubelet, the runtime and the kernel.
    pub fn profile(&self) -> Profile {
        Profile {
            kubelet: self.kubelet.clone(),
            runtime: self.runtime.clone(),
            kernel: self.kernel.clone(),
            registries: self.registries.clone(),
            proxy: self.proxy.clone(),
            programs: self.programs.clone(),
        }
    }

    /// What the agent's decisions need of the configuration and its flags.
    pub fn agent_policy(&self, target: &TargetArgs) -> AgentPolicy {
        AgentPolicy {
            manage: self.manage,
            dry_run: target.dry_run,
            has_systemd: target.root.is_none(),
            controller_paces_rollouts: self.rollout == RolloutMode::Controller,
            pass_interval: self.agent.pass_interval(),
            patience: self.agent.patience(),
            heat_poll: self.heat.settled_poll(),
            bundle_poll: self.bundle.poll_interval(),
        }
    }
}

fn seconds(set: Option<NonZeroU32>, default: u32) -> Duration {
    Duration::from_secs(set.map_or(default, NonZeroU32::get).into())
}
