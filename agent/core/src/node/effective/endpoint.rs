//! One spelling for a Unix socket, so that two programs' settings can be compared.

use std::path::{Path, PathBuf};

/// The path of an endpoint such as `unix:///var/run/docker.sock`.
pub(in crate::node) fn socket_path(endpoint: &str) -> PathBuf {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));

    // `/var/run` is a link to `/run` on every machine that has systemd.
    match path.strip_prefix("/var/run") {
        Ok(rest) => Path::new("/run").join(rest),
        Err(_) => path.to_owned(),
    }
}
