//! The programs that make a node, and their versions.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::machine::Files;
use crate::systemd::UnitName;
use crate::{Failure, Reason};

/// Where a program is looked for if no unit gives its path.
const PROGRAM_DIRECTORIES: [&str; 5] = [
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/opt/bin",
];

/// One of a node's programs. They sort in starting order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    Containerd,
    Docker,
    CriDockerd,
    Kubelet,
}

impl Component {
    /// In starting order.
    pub const ALL: [Self; 4] = [
        Self::Containerd,
        Self::Docker,
        Self::CriDockerd,
        Self::Kubelet,
    ];

    /// The name of its executable.
    pub fn program(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Docker => "dockerd",
            Self::CriDockerd => "cri-dockerd",
            Self::Kubelet => "kubelet",
        }
    }

    /// The service that its makers' packages install.
    pub fn unit(self) -> UnitName {
        UnitName::known(match self {
            Self::Containerd => "containerd.service",
            Self::Docker => "docker.service",
            Self::CriDockerd => "cri-docker.service",
            Self::Kubelet => "kubelet.service",
        })
    }

    /// Its executable, if that is in one of the usual directories.
    pub(super) fn find_program(self, files: &dyn Files) -> Result<Option<PathBuf>, Failure> {
        for directory in PROGRAM_DIRECTORIES {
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
        out.write_str(match self {
            Self::Docker => "docker",
            _ => self.program(),
        })
    }
}

/// Major and minor: no rule depends on a patch release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    fn from_word(word: &str) -> Option<Self> {
        let (major, rest) = word.trim_start_matches('v').split_once('.')?;
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

/// Takes `1.34`, `v1.34.3` and whole `--version` lines.
impl FromStr for Version {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let found = text.split([' ', '\n', ':']).find_map(Self::from_word);
        found.ok_or_else(|| {
            let message = format!("{text:?} is not a version; write one like 1.34.3");
            Failure::new(Reason::InvalidVersion, message)
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

/// `None` where the version is unknown; rules that need it are then skipped, and say so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub kubelet: Option<Version>,
    pub containerd: Option<Version>,
    pub docker: Option<Version>,
}

impl Versions {
    pub(super) fn of(self, component: Component) -> Option<Version> {
        match component {
            Component::Containerd => self.containerd,
            Component::Docker => self.docker,
            Component::CriDockerd => None,
            Component::Kubelet => self.kubelet,
        }
    }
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
