//! Which version of a package is the one wanted.
//!
//! Copies `_fulfills_version_string` and `_fulfills_version_spec` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkg.py>

use std::cmp::Ordering;

use plimsoll_core::machine::Machine;
use plimsoll_core::machine::packages::{InstallOptions, PackageManager};

use crate::functions::package_version;
use crate::python::glob;
use crate::states::RunResult;

/// What a constraint's operator is made of.
pub const OPERATOR_CHARACTERS: [char; 4] = ['<', '>', '=', '!'];

/// Whether a version meets `1.2-3`, `1.2*`, or `>=1.2,<2`.
pub fn satisfies(manager: PackageManager, version: &str, constraints: &str) -> bool {
    constraints
        .split(',')
        .all(|constraint| satisfies_one(manager, version, constraint.trim()))
}

fn satisfies_one(manager: PackageManager, mut version: &str, constraint: &str) -> bool {
    let operand = constraint.trim_start_matches(OPERATOR_CHARACTERS);
    let operator = &constraint[..constraint.len() - operand.len()];
    let operand = operand.trim();

    // An epoch counts only if the constraint has one, and so does an RPM's release.
    if !operand.contains(':') {
        version = package_version::without_epoch(version);
    }
    if manager == PackageManager::Dnf
        && !operand.contains('-')
        && let Some((upstream, _)) = version.rsplit_once('-')
    {
        version = upstream;
    }

    let order = if glob::matches(operand, version) {
        Ordering::Equal
    } else {
        package_version::compare(version, operand)
    };
    match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        "!=" => order.is_ne(),
        _ => order.is_eq(),
    }
}

/// The versions that the repositories offer, the newest first.
pub fn available(
    machine: &dyn Machine,
    manager: PackageManager,
    options: &InstallOptions,
    name: &str,
) -> RunResult<Vec<String>> {
    let mut versions = manager.offered(machine, options, name)?;
    versions.sort_by(|a, b| package_version::compare(b, a));
    Ok(versions)
}

/// The version that an upgrade would bring. With apt's pins, that need not be the newest.
pub fn candidate(
    machine: &dyn Machine,
    manager: PackageManager,
    options: &InstallOptions,
    name: &str,
) -> RunResult<Option<String>> {
    match manager {
        PackageManager::Apt => PackageManager::apt_candidate(machine, options, name),
        PackageManager::Dnf => Ok(available(machine, manager, options, name)?
            .into_iter()
            .next()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_satisfies_globs_ranges_and_constraints_without_an_epoch() {
        let version = "5:24.0.7-1";

        for constraint in ["5:24.0.7-1", "24.0.7-1", "24.0.*", ">=24,<25", "!=23.0.1-1"] {
            assert!(
                satisfies(PackageManager::Apt, version, constraint),
                "{constraint}"
            );
        }
        for constraint in ["24.0.7", "4:24.0.7-1", "24.1*", ">=24,<24.0.7"] {
            assert!(
                !satisfies(PackageManager::Apt, version, constraint),
                "{constraint}"
            );
        }
        assert!(satisfies(PackageManager::Dnf, "3:24.0.7-1.el9", "24.0.7"));
    }
}
