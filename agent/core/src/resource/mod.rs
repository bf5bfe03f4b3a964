//! The things that both a profile and a Salt tree can declare about a machine: files, directories,
//! packages, services, sysctls and kernel modules. Each is an
//! [`engine::Resource`](crate::engine::Resource).

mod diff;
mod file;
mod kernel;
mod package;
mod service;
#[cfg(test)]
mod tests;

pub use self::diff::diff;
pub use self::file::{Absent, Directory, File, attribute_changes};
pub use self::kernel::{Module, Sysctl};
pub use self::package::Packages;
pub use self::service::Service;
