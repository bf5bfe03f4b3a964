//! `plimsoll.toml`. Each section's type lives beside the code that uses it.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_host::text;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Without it the daemon measures and reports, but changes nothing.
    pub manage: bool,
    pub kubelet: plimsoll_core::node::KubeletSpec,
    pub runtime: plimsoll_core::node::RuntimeSpec,
    pub kernel: plimsoll_core::node::KernelSpec,
    pub salt: crate::tree::Settings,
    pub verify: plimsoll_core::node::Timing,
    pub capacity: plimsoll_core::capacity::Policy,
    pub rollout: crate::daemon::settings::Rollout,
    pub bundle: crate::bundle::Settings,
    pub agent: crate::daemon::settings::AgentSettings,
    pub heat: crate::daemon::settings::HeatSettings,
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
        Failure::new("InvalidConfig", format!("{}:{line}: {}", path.display(), error.message().trim_end()))
    })
}
