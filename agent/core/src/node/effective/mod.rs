//! The configuration that each program would start with now: its unit, environment files, flags and
//! files, merged in the program's own order. Every value knows where it came from.

pub(super) mod containerd;
pub(super) mod docker;
pub(super) mod kubelet;
mod program;
mod settings;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(super) use program::{Flag, Program};
pub use settings::{Origin, Source};

use super::{Component, Finding, Key, Version, Versions};
use crate::machine::Files;
use crate::{Failure, Reason};

pub struct Node {
    programs: [Program; 4],
    pub(super) versions: Versions,
}

impl Node {
    /// A file that does not parse is no failure here: `check` reports it.
    pub fn read(files: &dyn Files, versions: Versions) -> Result<Self, Failure> {
        let programs = [
            containerd::read(files, versions.containerd)?,
            docker::read(files)?,
            Program::read(files, Component::CriDockerd)?,
            kubelet::read(files)?,
        ];
        Ok(Self { programs, versions })
    }

    pub(super) fn program(&self, component: Component) -> &Program {
        &self.programs[component as usize]
    }

    /// The program that serves the kubelet's CRI endpoint; `None` for one that plimsoll does not know, such as CRI-O.
    pub(super) fn cri(&self) -> Option<Component> {
        let has = |component| self.program(component).is_present();
        let Some(socket) = self.cri_socket() else {
            let dockershim = self
                .versions
                .kubelet
                .is_some_and(|version| version < Version(1, 24));
            let only_docker = has(Component::Docker) && (dockershim || !has(Component::Containerd));
            return Some(if only_docker {
                Component::Docker
            } else {
                Component::Containerd
            });
        };
        self.server_of(&socket)
    }

    pub(super) fn server_of(&self, socket: &Path) -> Option<Component> {
        let name = socket.to_string_lossy();
        if socket == containerd::socket(self.program(Component::Containerd))
            || name.ends_with("containerd.sock")
        {
            Some(Component::Containerd)
        } else if name.contains("cri-docker") {
            Some(Component::CriDockerd)
        } else {
            name.contains("dockershim").then_some(Component::Docker)
        }
    }

    /// As the kubelet's configuration names it, if it does.
    pub(super) fn cri_socket(&self) -> Option<PathBuf> {
        self.program(Component::Kubelet)
            .settings
            .text(&["containerRuntimeEndpoint"])
            .map(socket_path)
    }

    /// Every assignment, weakest first, of the keys that end in `wanted`, or that lie under such a key.
    pub fn explain(&self, wanted: &str) -> Vec<(Component, Source)> {
        let wanted = wanted
            .replace('"', "")
            .trim_start_matches('-')
            .to_lowercase();
        let mut found = Vec::new();
        for program in &self.programs {
            for source in program.explained() {
                let whole =
                    format!(".{}.{}.", program.component, source.key.0.join(".")).to_lowercase();
                if whole.contains(&format!(".{wanted}."))
                    || source.origin.flag.as_ref() == Some(&wanted)
                {
                    found.push((
                        program.component,
                        Source {
                            value: source.key.shown(&source.value),
                            ..source
                        },
                    ));
                }
            }
        }
        found
    }

    /// The files whose settings [`Self::explain`] cannot show.
    pub fn unread(&self) -> impl Iterator<Item = (Component, &Finding)> {
        let all = self.programs.iter().flat_map(|program| {
            program
                .unreadable
                .iter()
                .map(|why| (program.component, why))
        });
        all.filter(|(_, why)| why.code == Reason::MalformedFile)
    }

    /// The kubelet's own default for a key that nothing sets.
    pub fn kubelet_default(key: &str) -> Option<Value> {
        kubelet::default_of(&Key(key.split('.').map(str::to_owned).collect()))
    }
}

/// What measuring a node needs to know of its kubelet. Reading it runs no program.
#[derive(Default)]
pub struct KubeletSetup {
    /// The KubeletConfiguration in force, without the kubelet's defaults.
    pub config: Value,
    pub root_directory: Option<PathBuf>,
    pub image_directory: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub hostname_override: Option<String>,
}

impl KubeletSetup {
    pub fn read(files: &dyn Files) -> Result<Self, Failure> {
        let node = Node::read(files, Versions::default())?;
        let [containerd, docker, _, kubelet] = &node.programs;
        if let Some((_, malformed)) = node
            .unread()
            .find(|(component, _)| *component == Component::Kubelet)
        {
            return Err(malformed.clone().into());
        }
        Ok(Self {
            config: kubelet.settings.value.clone(),
            root_directory: kubelet.flag_value("root-dir").map(Into::into),
            image_directory: match node.cri() {
                Some(Component::Docker | Component::CriDockerd) => Some(docker::data_root(docker)),
                _ => containerd.settings.text(&["root"]).map(Into::into),
            },
            kubeconfig: kubelet.flag_value("kubeconfig").map(Into::into),
            hostname_override: kubelet.flag_value("hostname-override").map(Into::into),
        })
    }
}

/// `/var/run` is a link to `/run` on every machine that has systemd.
pub(super) fn socket_path(endpoint: &str) -> PathBuf {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
    path.strip_prefix("/var/run")
        .map_or_else(|_| path.to_owned(), |rest| Path::new("/run").join(rest))
}
