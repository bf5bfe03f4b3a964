//! What the targets in `fuzz/` call. Each takes any text, and panics only if a parser breaks a
//! promise.

use std::path::Path;

use crate::capacity::{CpuSet, Quantity};
use crate::heat::{self, Ledger, Transport};
use crate::machine::Overlay;
pub use crate::node::fuzzing::editors;
use crate::node::{NodeConfig, Versions};
use crate::systemd::{Unit, UnitName};
use crate::text::FUZZ_SEPARATOR;

/// A unit, its environment file, a drop-in and the configuration that their flags name.
pub fn units(text: &str) {
    let mut files = Overlay::empty();
    let paths = [
        "/etc/systemd/system/kubelet.service",
        "/env",
        "/etc/systemd/system/kubelet.service.d/a.conf",
        "/config",
    ];

    for (path, part) in paths.into_iter().zip(text.split(FUZZ_SEPARATOR)) {
        assert_eq!(files.put(Path::new(path), Some(part.as_bytes())), Ok(()));
    }

    if let Ok(Some(unit)) = Unit::load(&files, &UnitName::known("kubelet.service")) {
        let _ = unit.install_actions(&files, true);
    }
    let _ = NodeConfig::read(&files, Versions::default());
}

/// Quantities and CPU sets.
pub fn amounts(text: &str) {
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert!(quantity.value() <= quantity.millis());
        assert!(quantity.minus(quantity).is_zero());
    }

    let as_list = text.parse::<CpuSet>().ok();
    for set in as_list.into_iter().chain(CpuSet::from_mask(text)) {
        assert_eq!(set.to_string().parse::<CpuSet>().ok(), Some(set));
    }
}

/// `cloud.conf`, and what Heat leaves on a server and lists for it.
pub fn logins(text: &str) {
    if let Err((line, _)) = crate::cloud_conf::parse(text) {
        assert!((1..=text.lines().count()).contains(&line));
    }

    let _ = Transport::from_ini("file", text);
    let _ = Transport::from_json("file", text);

    if let Ok(metadata) = serde_json::from_str(text)
        && let Ok(metadata) = heat::ServerMetadata::from_json(metadata)
    {
        Ledger::default().plan(&metadata.deployments());
    }
}

/// Any YAML. An error must name a line that is in the text, or just past it.
pub fn yaml(text: &str) {
    if let Err(error) = crate::yaml::to_json(text) {
        let line_breaks = text.matches(['\n', '\r']).count();
        assert!(error.line <= line_breaks + 2, "{error}");
    }
}

#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod mutations;

#[cfg(test)]
mutations::seeded_tests!(units, amounts, logins, yaml, editors);
