//! The programs that make a node, and their versions.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::machine::Files;
use crate::systemd::UnitName;
use crate::{Failure, Reason};

/// In starting order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    Containerd,
    Docker,
    CriDockerd,
    Kubelet,
}

impl Component {
    pub const ALL: [Self; 4] = [
        Self::Containerd,
        Self::Docker,
        Self::CriDockerd,
        Self::Kubelet,
    ];

    pub fn program(self) -> &'static str {
        ["containerd", "dockerd", "cri-dockerd", "kubelet"][self as usize]
    }

    pub fn unit(self) -> UnitName {
        UnitName::known(
            [
                "containerd.service",
                "docker.service",
                "cri-docker.service",
                "kubelet.service",
            ][self as usize],
        )
    }

    pub(super) fn find_program(self, files: &dyn Files) -> Result<Option<PathBuf>, Failure> {
        for directory in [
            "/usr/local/bin",
            "/usr/local/sbin",
            "/usr/bin",
            "/usr/sbin",
            "/opt/bin",
        ] {
            let path = Path::new(directory).join(self.program());
            if files.exists(&path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["containerd", "docker", "cri-dockerd", "kubelet"][*self as usize])
    }
}

/// Major and minor: no rule depends on a patch release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

/// Takes `1.34`, `v1.34.3` and whole `--version` lines.
impl FromStr for Version {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let read = |word: &str| {
            let (major, rest) = word.trim_start_matches('v').split_once('.')?;
            Some(Self(
                major.parse().ok()?,
                rest.split(|c: char| !c.is_ascii_digit())
                    .next()?
                    .parse()
                    .ok()?,
            ))
        };
        let found = text.split([' ', '\n', ':']).find_map(read);
        found.ok_or_else(|| {
            Failure::new(
                Reason::InvalidVersion,
                format!("{text:?} is not a version; write one like 1.34.3"),
            )
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

/// `None` where the version is unknown; rules that need it are then skipped, and say so.
#[derive(Clone, Copy, Debug, Default)]
pub struct Versions {
    pub kubelet: Option<Version>,
    pub containerd: Option<Version>,
    pub docker: Option<Version>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_what_the_programs_print() {
        for (line, version) in [
            ("Kubernetes v1.34.3\n", Version(1, 34)),
            (
                "containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+b1",
                Version(1, 6),
            ),
            ("containerd containerd.io v2.1.4 75cb2b7", Version(2, 1)),
            (
                "Docker version 20.10.24+dfsg1, build 5d6db84",
                Version(20, 10),
            ),
            ("5:27.3.1-1", Version(27, 3)),
        ] {
            assert_eq!(line.parse(), Ok(version));
        }
        assert!("latest".parse::<Version>().is_err());
    }
}
