//! A Kubernetes node: its kubelet and its container runtime.
//!
//! [`Node`] is the configuration that they would start with, [`check`] says whether they will, and
//! [`converge`] brings them to a [`Profile`], undoing a change that breaks them.

mod change;
mod check;
mod component;
mod document;
mod effective;
mod finding;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod key;
mod profile;

pub use change::{
    Converged, DockerStatus, Generation, History, Options, Prober, Timing, Verdict, converge,
    roll_back,
};
pub use check::{Facts, ask_versions, check, check_one, validate};
pub use component::{Component, Version, Versions};
pub use effective::{KubeletSetup, Node, Origin, Source};
pub use finding::{Finding, Severity};
pub use key::Key;
pub use profile::{KernelSpec, KubeletSpec, Profile, RuntimeSpec, Scope};
