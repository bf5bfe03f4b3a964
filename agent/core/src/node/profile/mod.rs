//! Turns a [`Profile`] into the files that a node should have. It owns keys, not files: it starts
//! from the node as it would be with nothing of plimsoll's, and adds what is desired now.
//!
//! Nothing here writes. The way through is:
//!
//! 1. `spec`, `join` and `network` hold what the user declares.
//! 2. `runtime`, `containerd`, `kubelet`, `registries`, `proxy` and `releases` fill in a
//!    `DesiredProgram` for each program.
//! 3. `plan` turns those into file edits, with `config_file`, `units` and `kernel`.
//! 4. `preflight` holds the plan against the checks and the running pods.
//! 5. `graph` gives it to the engine as steps.
//!
//! `present` goes the other way, from a node's files to a profile. `awaited` judges the settings
//! that wait for a join, and `advice` relates what `check` finds to the profile.

mod advice;
mod agent;
mod awaited;
mod baseline;
mod config_file;
mod containerd;
mod containerd_spelling;
mod desired;
mod directories;
mod drain;
mod edit;
mod graph;
mod join;
mod join_gate;
mod kernel;
mod kubelet;
mod network;
mod overrides;
mod owned;
mod packages;
mod pinned_image;
mod plan;
mod preflight;
mod present;
mod proxy;
mod registries;
mod releases;
mod runtime;
mod spec;
mod stale;
mod units;
mod wrapped;

pub use self::advice::check_with_profile;
pub(super) use self::agent::{AgentUnit, FAILED_TRIAL, TRIAL, TRIAL_SECONDS};
pub use self::awaited::judge_awaited_settings;
pub(super) use self::baseline::{as_last_written, has_set_up_kubelet, without_plimsoll};
pub(super) use self::directories::remove_emptied_directories;
pub(super) use self::drain::{has_pods, needs_drain};
pub(super) use self::graph::label;
pub use self::join_gate::{gate_join, has_joined};
pub use self::network::{ProxySpec, Registries};
pub(super) use self::owned::OwnedSettings;
pub(super) use self::packages::{held_package_graph, package_graph};
pub(super) use self::plan::{PlanInputs, ProfilePlan, Standing};
pub use self::present::LeftOut;
pub(super) use self::present::PresentSettings;
pub use self::spec::{KernelSpec, KubeletSpec, Profile, ProfileScope, RuntimeSpec};
pub use self::stale::stale_kubelet;
