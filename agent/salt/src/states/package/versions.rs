//! Which version of a package is the one wanted.

use plimsoll_core::machine::Machine;
use plimsoll_core::machine::packages::{Manager, Options};

use super::Outcome;
use crate::functions::package_version;
use crate::python::glob;

/// Whether a version meets `1.2-3`, `1.2*`, or `>=1.2,<2`. An epoch counts only if the demand has one.
pub fn meets(manager: Manager, found: &str, demand: &str) -> bool {
    demand.split(',').map(str::trim).all(|demand| {
        let wanted = demand.trim_start_matches(['<', '>', '=', '!']);
        let (operator, wanted) = (&demand[..demand.len() - wanted.len()], wanted.trim());
        let found = if wanted.contains(':') {
            found
        } else {
            package_version::without_epoch(found)
        };
        let found = found
            .rsplit_once('-')
            .filter(|_| manager == Manager::Dnf && !wanted.contains('-'))
            .map_or(found, |(upstream, _)| upstream);
        let order = if glob::matches(wanted, found) {
            std::cmp::Ordering::Equal
        } else {
            package_version::compare(found, wanted)
        };
        match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "!=" => order.is_ne(),
            _ => order.is_eq(),
        }
    })
}

/// The newest first.
pub fn offered(
    machine: &dyn Machine,
    manager: Manager,
    options: &Options,
    name: &str,
) -> Outcome<Vec<String>> {
    let mut versions = manager.offered(machine, options, name)?;
    versions.sort_by(|a, b| package_version::compare(b, a));
    Ok(versions)
}

/// The version that an upgrade would bring.
pub fn candidate(
    machine: &dyn Machine,
    manager: Manager,
    options: &Options,
    name: &str,
) -> Outcome<Option<String>> {
    match manager {
        Manager::Apt => Manager::apt_candidate(machine, options, name),
        Manager::Dnf => Ok(offered(machine, manager, options, name)?.into_iter().next()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_meets_globs_ranges_and_demands_without_an_epoch() {
        for demand in ["5:24.0.7-1", "24.0.7-1", "24.0.*", ">=24,<25", "!=23.0.1-1"] {
            assert!(meets(Manager::Apt, "5:24.0.7-1", demand), "{demand}");
        }
        for demand in ["24.0.7", "4:24.0.7-1", "24.1*", ">=24,<24.0.7"] {
            assert!(!meets(Manager::Apt, "5:24.0.7-1", demand), "{demand}");
        }
        assert!(meets(Manager::Dnf, "3:24.0.7-1.el9", "24.0.7"));
    }
}
