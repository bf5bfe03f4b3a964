//! The part of the configuration and the flags that the agent's decisions depend on.

use std::time::Duration;

/// How the operator wants the agent to behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentPolicy {
    /// The key `manage`.
    pub manage: bool,
    /// The flag `--dry-run`.
    pub dry_run: bool,
    /// Whether there is a running systemd to ask. There is none under `--root`.
    pub has_systemd: bool,
    /// Whether `rollout` is `"controller"`.
    pub controller_paces_rollouts: bool,
    /// Between routine passes.
    pub pass_interval: Duration,
    /// How long waiting counts as progress.
    pub patience: Duration,
    /// The longest wait between polls of Heat.
    pub heat_poll: Duration,
    /// Between polls of the bundle server, if there is one.
    pub bundle_poll: Option<Duration>,
}

impl AgentPolicy {
    /// Whether the agent may change the node.
    pub fn manages(&self) -> bool {
        self.manage && !self.dry_run
    }

    /// A dry run writes nothing: no record, and no answer to a peer.
    pub fn talks_to_peers(&self) -> bool {
        !self.dry_run
    }

    /// Whether a new bundle has to wait for the controller.
    pub(super) fn asks_for_grants(&self) -> bool {
        self.controller_paces_rollouts && self.manages()
    }
}
