//! The configuration that each program would start with now: its unit, environment files, flags and
//! files, merged in the program's own order. Every value knows where it came from.
//!
//! It is read from files alone. A program that is running may have been started with older ones.

pub(super) mod containerd;
pub(super) mod containerd_merge;
pub(super) mod credentials;
pub(super) mod docker;
mod endpoint;
mod flags;
pub(super) mod go;
pub(super) mod kubelet;
pub(super) mod kubelet_fields;
pub(super) mod kubelet_flags;
mod program;
mod settings;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(super) use self::endpoint::{CRIO_SOCKET, socket_path};
pub(super) use self::flags::{Flag, split_flag};
pub(super) use self::program::{Program, exec_start_origin};
pub use self::settings::SettingSource;
use super::{Component, Finding, Key, Version, Versions};
use crate::Failure;
use crate::capacity::{Labels, parse_labels};
use crate::machine::Files;

/// The effective configuration of all of a node's programs, installed or not.
pub struct NodeConfig {
    /// In the order of [`Component::ALL`].
    programs: [Program; 4],
    pub(super) versions: Versions,
    /// CRI-O is installed. Nothing of its configuration is read.
    pub(super) has_crio: bool,
}

impl NodeConfig {
    /// A file that does not parse is no failure here: `check` reports it.
    pub fn read(files: &dyn Files, mut versions: Versions) -> Result<Self, Failure> {
        let programs = [
            containerd::read(files, versions.containerd)?,
            docker::read(files)?,
            Program::read(files, Component::CriDockerd)?,
            kubelet::read(files)?,
        ];

        let kubelet = &programs[Component::Kubelet as usize];
        versions.kubelet = versions.kubelet.or(kubelet.image_version());
        Ok(Self {
            programs,
            versions,
            has_crio: endpoint::has_crio(files)?,
        })
    }

    /// One that is not installed has no unit, flags or settings.
    pub(super) fn program(&self, component: Component) -> &Program {
        &self.programs[component as usize]
    }

    /// Whether the program is installed, or at least has a file.
    pub(super) fn has(&self, component: Component) -> bool {
        self.program(component).is_present()
    }

    /// Whether the kubelet is known to be from before 1.24, and so can talk to dockerd by itself.
    pub(super) fn has_dockershim(&self) -> bool {
        self.versions.kubelet.is_some_and(|it| it < Version(1, 24))
    }

    /// Whether CRI-O is the one runtime that is installed.
    pub(super) fn has_only_crio(&self) -> bool {
        self.has_crio
            && !self.program(Component::Containerd).is_installed()
            && !self.program(Component::Docker).is_installed()
    }

    /// The program that serves the kubelet's CRI endpoint; `None` for one that plimsoll does not
    /// know, such as CRI-O.
    pub(super) fn cri(&self) -> Option<Component> {
        if let Some(socket) = self.cri_socket() {
            return self.server_of(&socket);
        }

        let prefers_docker = self.has_dockershim() || !self.has(Component::Containerd);
        if self.has(Component::Docker) && prefers_docker {
            Some(Component::Docker)
        } else {
            Some(Component::Containerd)
        }
    }

    /// The program that a CRI socket belongs to, going by its name.
    pub(super) fn server_of(&self, socket: &Path) -> Option<Component> {
        let name = socket.to_string_lossy();
        let containerds = containerd::socket(self.program(Component::Containerd));

        if socket == containerds || name.ends_with("containerd.sock") {
            Some(Component::Containerd)
        } else if name.contains("cri-docker") {
            Some(Component::CriDockerd)
        } else if name.contains("dockershim") {
            Some(Component::Docker)
        } else {
            None
        }
    }

    /// As the kubelet's configuration names it, if it does.
    pub(super) fn cri_socket(&self) -> Option<PathBuf> {
        let kubelet = self.program(Component::Kubelet);
        let endpoint = kubelet.settings.text(&["containerRuntimeEndpoint"])?;
        Some(socket_path(endpoint))
    }

    /// Every assignment, weakest first, of the keys that end in `wanted`, or that lie under such a
    /// key. Secrets are hidden.
    pub fn explain(&self, wanted: &str) -> Vec<(Component, SettingSource)> {
        let wanted = wanted.replace('"', "");
        let wanted = wanted.trim_start_matches('-').to_lowercase();
        let between_dots = format!(".{wanted}.");

        let mut found = Vec::new();
        for program in &self.programs {
            for mut source in program.all_sources() {
                let path = format!(".{}.{}.", program.component, source.key.0.join("."));
                let is_wanted = path.to_lowercase().contains(&between_dots)
                    || source.origin.flag.as_ref() == Some(&wanted);

                if is_wanted {
                    source.value = source.key.redacted(&source.value);
                    found.push((program.component, source));
                }
            }
        }
        found
    }

    /// The files whose settings [`Self::explain`] cannot show, because they do not parse.
    pub fn unread(&self) -> impl Iterator<Item = (Component, &Finding)> {
        self.programs.iter().flat_map(|program| {
            let files = program.malformed_files();
            files.map(|finding| (program.component, finding))
        })
    }

    /// The kubelet's own default for a key that nothing sets.
    pub fn kubelet_default(key: &str) -> Option<Value> {
        kubelet_fields::default_of(&Key::dotted(key))
    }
}

/// What measuring a node needs to know of its kubelet. Reading it runs no program.
#[derive(Clone, Default)]
pub struct KubeletSetup {
    /// The KubeletConfiguration in force, as `capacity::allocate` takes it.
    pub config: Value,
    /// `--root-dir`.
    pub root_directory: Option<PathBuf>,
    /// Where the runtime keeps its images; `None` for containerd's default.
    pub image_directory: Option<PathBuf>,
    /// `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    /// `--hostname-override`.
    pub hostname_override: Option<String>,
    /// `--node-labels`.
    pub labels: Labels,
}

impl KubeletSetup {
    /// Fails if one of the kubelet's files does not parse.
    pub fn read(files: &dyn Files) -> Result<Self, Failure> {
        let node = NodeConfig::read(files, Versions::default())?;
        let [containerd, docker, _, kubelet] = &node.programs;
        if let Some(malformed) = kubelet.malformed_files().next() {
            return Err(malformed.clone().into());
        }

        let image_directory = match node.cri() {
            Some(Component::Docker | Component::CriDockerd) => Some(docker::data_root(docker)),
            _ => containerd.settings.text(&["root"]).map(Into::into),
        };
        let label_flags = kubelet.flags_named("node-labels");
        Ok(Self {
            labels: parse_labels(&mut label_flags.filter_map(|flag| flag.value.as_deref())),
            config: kubelet::config_for_sizing(kubelet, node.versions.kubelet),
            root_directory: kubelet.flag_value("root-dir").map(Into::into),
            image_directory,
            kubeconfig: kubelet.flag_value("kubeconfig").map(Into::into),
            hostname_override: kubelet.flag_value("hostname-override").map(Into::into),
        })
    }
}
