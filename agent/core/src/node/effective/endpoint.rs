//! The sockets that a kubelet may be pointed at, in one spelling so that they can be compared.

use std::path::{Path, PathBuf};

use crate::Failure;
use crate::machine::Files;
use crate::systemd::{Unit, UnitName};

/// Where CRI-O listens unless it is told otherwise.
pub(in crate::node) const CRIO_SOCKET: &str = "/run/crio/crio.sock";

/// Whether CRI-O has a unit that is not masked, or at least its program.
pub(super) fn has_crio(files: &dyn Files) -> Result<bool, Failure> {
    match Unit::load(files, &UnitName::known("crio.service"))? {
        Some(unit) => Ok(!unit.masked),
        None => files.exists(Path::new("/usr/bin/crio")),
    }
}

/// The path of an endpoint such as `unix:///var/run/docker.sock`.
pub(in crate::node) fn socket_path(endpoint: &str) -> PathBuf {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));

    // `/var/run` is a link to `/run` on every machine that has systemd.
    match path.strip_prefix("/var/run") {
        Ok(rest) => Path::new("/run").join(rest),
        Err(_) => path.to_owned(),
    }
}
