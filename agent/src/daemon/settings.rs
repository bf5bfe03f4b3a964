//! The key `rollout`, and the `[agent]` and `[heat]` sections of the configuration.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

/// Who decides when a new bundle is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rollout {
    #[default]
    Local,
    Controller,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    pass_interval_seconds: Option<NonZeroU32>,
    patience_seconds: Option<NonZeroU32>,
    step_limit_seconds: Option<NonZeroU32>,
    pub metrics_listen: Option<SocketAddr>,
}

impl AgentSettings {
    pub fn pass_interval(&self) -> Duration {
        seconds(self.pass_interval_seconds, 1800)
    }

    /// How long waiting counts as progress.
    pub fn patience(&self) -> Duration {
        seconds(self.patience_seconds, 600)
    }

    /// How long a pass may stay on one step before it is killed.
    pub fn step_limit(&self) -> Duration {
        seconds(self.step_limit_seconds, 7200)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeatSettings {
    enabled: Option<bool>,
    poll_seconds: Option<NonZeroU32>,
    interface: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl HeatSettings {
    pub fn enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    /// With its jitter and the time to stop the node, the default still answers a leave in two minutes.
    pub fn settled_poll(&self) -> Duration {
        seconds(self.poll_seconds, 45)
    }

    pub fn interface(&self) -> &str {
        self.interface.as_deref().unwrap_or("public")
    }
}

fn seconds(set: Option<NonZeroU32>, default: u32) -> Duration {
    Duration::from_secs(set.map_or(default, NonZeroU32::get).into())
}
