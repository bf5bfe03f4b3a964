//! `plimsoll.toml`. Each section's type lives beside the code that uses it.

mod args;

pub use args::GlobalArgs;

use std::path::Path;

use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;
use schemars::JsonSchema;
use serde::Deserialize;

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
    /// A Salt tree, to apply in place of the three sections above.
    pub salt: crate::pass::tree::Settings,
    /// How long a change to the kubelet or the runtime is watched before it is kept.
    pub verify: plimsoll_core::node::Timing,
    /// What this machine should have, and what is published on its Node.
    pub capacity: plimsoll_core::capacity::Policy,
    /// Who decides when a new bundle is applied: "local" (the default) or "controller".
    #[schemars(example = &"controller")]
    pub rollout: crate::daemon::settings::Rollout,
    /// Where new desired state comes from.
    pub bundle: crate::commands::bundle::Settings,
    /// The pace of the agent, and its metrics.
    pub agent: crate::daemon::settings::AgentSettings,
    /// The join and leave handshakes.
    pub heat: crate::daemon::settings::HeatSettings,
    /// For `plimsoll group`; a worker ignores it.
    pub group: plimsoll_core::group::Policy,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        parse_toml(path, &text::read(path)?)
    }

    pub fn read_if_present(path: &Path) -> Result<Self, Failure> {
        parse_toml(path, &text::read_if_present(path)?.unwrap_or_default())
    }
}

pub fn parse_toml<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T, Failure> {
    // The parser's own rendering quotes the line, which may hold a token.
    toml_edit::de::from_str(text).map_err(|error| {
        let line = plimsoll_core::text::line_at(text, error.span().map_or(0, |span| span.start));
        let problem =
            plimsoll_core::text::with_hidden_cause(error.message().trim_end(), text, line);
        Failure::new(
            Reason::InvalidConfig,
            format!("{}:{line}: {problem}", path.display()),
        )
    })
}
