//! A Kubernetes node: its kubelet and its container runtime.
//!
//! [`NodeConfig`] is the configuration that they would start with, [`check`] says whether they
//! will, and [`converge`] brings them to a [`Profile`], undoing a change that breaks them.
//!
//! Each submodule uses only those in the rows above it:
//!
//! | Submodule | Job |
//! |---|---|
//! | `component`, `key`, `origin`, `finding` | The vocabulary |
//! | `document` | Reads and edits one YAML, JSON or TOML file |
//! | `effective` | Merges units, flags and files as each program does |
//! | `check` | Finds what would keep a program from working |
//! | `programs` | Fetches and checks the releases that a profile declares |
//! | `boot_loader` | Gives the kernel other arguments, for one boot or for good |
//! | `profile` | Plans the edits that a profile calls for |
//! | `change` | Carries a plan out, verifies it, and keeps or undoes it |

mod boot_loader;
mod change;
mod check;
mod component;
mod document;
mod effective;
mod finding;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod key;
mod origin;
mod profile;
mod programs;

pub use self::change::{
    Adoption, BoundPod, BoundPods, ConvergeOptions, ConvergeReport, DockerStatus, Generation,
    GenerationHistory, GenerationVerdict, NodeIdentity, POD_FAILURE_RECORD, Prober, Proof,
    ProofOutcome, RebootConsent, Repair, Sandbox, VerifyTiming, adopt, boot_id, changed_settings,
    converge, counted_huge_pages, generation_name, has_sandbox_failed, roll_back,
};
pub use self::check::{HostFacts, ask_versions, check, check_one, expiring_certificates, validate};
pub use self::component::{Component, Version, Versions};
pub use self::effective::{KubeletSetup, NodeConfig, SettingSource};
pub use self::finding::{Finding, Severity};
pub use self::key::Key;
pub use self::origin::Origin;
pub use self::profile::{
    KernelSpec, KubeletSpec, LeftOut, Profile, ProfileScope, ProxySpec, Registries, RuntimeSpec,
    check_with_profile, gate_join, has_joined, judge_awaited_settings, stale_kubelet,
};
pub use self::programs::Programs;
