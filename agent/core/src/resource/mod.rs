//! The things that both a profile and a Salt tree can declare about a machine: files, directories,
//! packages, services, sysctls and kernel modules. Each is an
//! [`engine::Resource`](crate::engine::Resource).

mod file;
mod kernel;
mod package;
mod service;
#[cfg(test)]
mod tests;

pub use file::{Absent, Directory, File, attribute_changes, diff};
pub use kernel::{Module, Sysctl};
pub use package::Packages;
pub use service::Service;

pub use crate::engine::NestedRun as Nested; // OLD-NAME
pub use crate::engine::PlanContext as Context; // OLD-NAME
pub use crate::engine::PlannedChange as Change; // OLD-NAME
pub use crate::engine::ResourcePlan as Plan; // OLD-NAME
pub use crate::engine::StepResult as Verdict; // OLD-NAME
pub use crate::engine::{Changes, Resource}; // OLD-NAME
pub use crate::machine::{ModuleName, PackageName, SysctlName, missing_parents}; // OLD-NAME
pub use file::attribute_changes as describe; // OLD-NAME
