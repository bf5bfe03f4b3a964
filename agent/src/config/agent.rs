//! The key `rollout`, and the `[agent]` and `[heat]` sections of the configuration.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::seconds;

const PASS_INTERVAL_SECONDS: u32 = 1800;
const PATIENCE_SECONDS: u32 = 600;
const STEP_LIMIT_SECONDS: u32 = 7200;
/// With its jitter and the time to stop the node, this still answers a leave in two minutes.
const POLL_SECONDS: u32 = 45;

/// Who decides when a new bundle is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RolloutMode {
    #[default]
    Local,
    Controller,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// Between routine passes, give or take 20%.
    #[schemars(example = PASS_INTERVAL_SECONDS)]
    pass_interval_seconds: Option<NonZeroU32>,
    /// How long waiting counts as progress.
    #[schemars(example = PATIENCE_SECONDS)]
    patience_seconds: Option<NonZeroU32>,
    /// How long one step may take before its pass is killed.
    #[schemars(example = STEP_LIMIT_SECONDS)]
    step_limit_seconds: Option<NonZeroU32>,
    /// Serves /metrics here, over plain HTTP. Off by default.
    #[schemars(example = &"127.0.0.1:9465")]
    pub metrics_listen: Option<SocketAddr>,
}

impl AgentSettings {
    pub(super) fn pass_interval(&self) -> Duration {
        seconds(self.pass_interval_seconds, PASS_INTERVAL_SECONDS)
    }

    pub(super) fn patience(&self) -> Duration {
        seconds(self.patience_seconds, PATIENCE_SECONDS)
    }

    /// How long one step of a pass may take.
    pub fn step_limit(&self) -> Duration {
        seconds(self.step_limit_seconds, STEP_LIMIT_SECONDS)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeatSettings {
    /// False ignores the settings that Heat left on the node.
    #[schemars(example = true)]
    enabled: Option<bool>,
    /// The longest wait between polls.
    #[schemars(example = POLL_SECONDS)]
    poll_seconds: Option<NonZeroU32>,
    /// Which of the catalog's orchestration endpoints to use.
    #[schemars(example = &"public")]
    interface: Option<String>,
    /// A CA to trust beside the system's.
    #[schemars(example = &"/etc/plimsoll/openstack-ca.crt")]
    pub ca_file: Option<PathBuf>,
}

impl HeatSettings {
    /// Whether to look for Heat at all.
    pub fn enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    pub(super) fn settled_poll(&self) -> Duration {
        seconds(self.poll_seconds, POLL_SECONDS)
    }

    /// Which of the catalog's endpoints to use.
    pub fn interface(&self) -> &str {
        self.interface.as_deref().unwrap_or("public")
    }
}
