//! The `pkg` states, for apt and dnf. Adjacent `installed` states share a transaction, and each
//! still reports its own packages.

mod held;
mod installed;
mod removed;
mod request;
mod transaction;
mod versions;

use std::collections::BTreeMap;

pub use self::held::held;
pub use self::installed::installed;
pub use self::removed::removed;
pub use self::transaction::PackageTransaction;
use super::DeclaredState;
use super::file_source::key_and_value;
use crate::python::Value;

/// Each installed package's version, by its name.
type InstalledVersions = BTreeMap<String, String>;

/// The names under `key`, or else the state's own. Each has its version, or under `sources` its
/// address.
fn listed_packages(state: &DeclaredState<'_, '_>, key: &'static str) -> Vec<(String, Value)> {
    let version = state.params.take("version");
    let list = state.params.take(key);
    if list.given().is_none() {
        return vec![(state.name.clone(), version)];
    }

    list.one_or_many()
        .into_iter()
        .map(key_and_value)
        .map(|(name, version)| (name.to_string(), version))
        .collect()
}
