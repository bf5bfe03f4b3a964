//! Gives `[registries]` to whichever runtime pulls: mirrors, a CA and a login.
//!
//! Both runtimes read a registry's directory at each pull, so a change to it restarts nothing. See
//! <https://github.com/containerd/containerd/blob/v2.1.4/docs/hosts.md> and
//! <https://docs.docker.com/engine/security/certificates/>.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::containerd::ContainerdContext;
use super::desired::DesiredProgram;
use super::edit::{DiffStyle, FileEdit};
use super::network::{MirrorUrl, Registries, RegistrySpec};
use super::units::HEADER;
use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::effective::containerd::{self, HOSTS_DIRECTORY, Layout};
use crate::node::effective::kubelet;
use crate::node::{Component, Finding, Key, Version};
use crate::{Failure, Reason};

/// The registry of an image whose name has no host, and the only one that dockerd mirrors.
const DOCKER_HUB: &str = "docker.io";
/// Where that registry really is.
const DOCKER_HUB_SERVER: &str = "registry-1.docker.io";
/// Stands for every registry that has no directory of its own.
const ANY_REGISTRY: &str = "_default";
const DOCKER_CERTIFICATES: &str = "/etc/docker/certs.d";
const CA_FILE: &str = "ca.crt";

/// `config` is containerd's merged configuration, as it will be.
pub(super) fn configure_containerd(
    desired: &mut DesiredProgram<'_>,
    registries: &Registries,
    config: &Value,
    context: &ContainerdContext<'_>,
) -> Result<(), Failure> {
    let layout = Layout::of(config);

    // `hosts.toml` has no place for a login that must be traded for a token.
    for (host, (username, password)) in logins(registries) {
        let auth = layout.cri_key(&["registry", "configs", server_of(host), "auth"]);
        desired.set(auth.join(&["username"]), username);
        desired.set(auth.join(&["password"]), password);
    }

    let root = hosts_directory(config, context.version);
    for (host, spec) in registries {
        if spec.mirrors.is_empty() && spec.ca_cert.is_none() {
            continue;
        }
        if containerd::cri_text(config, &["registry", "config_path"]) != Some(root) {
            desired.set(layout.cri_key(&["registry", "config_path"]), root);
        }

        let first = Path::new(root.split(':').next().unwrap_or(root));
        let directory = host_directory(context.files, first, host.as_str())?;
        add_host_files(desired, &directory, spec, registries);
    }
    Ok(())
}

/// From 2.1 the transfer service takes the whole of `config_path` for one directory, so the list
/// that 2.2 has by default finds no mirror: <https://github.com/containerd/containerd/issues/12636>.
fn hosts_directory(config: &Value, version: Option<Version>) -> &str {
    let may_transfer = version.is_none_or(|version| version >= Version(2, 1));
    match containerd::cri_text(config, &["registry", "config_path"]) {
        Some(list) if may_transfer && list.starts_with(&format!("{HOSTS_DIRECTORY}:")) => {
            HOSTS_DIRECTORY
        }
        Some(path) => path,
        None => HOSTS_DIRECTORY,
    }
}

/// containerd prefers `HOST_PORT_` to `HOST:PORT`, if that exists.
fn host_directory(files: &dyn Files, root: &Path, host: &str) -> Result<PathBuf, Failure> {
    if let Some((name, port)) = host.rsplit_once(':') {
        let preferred = root.join(format!("{name}_{port}_"));
        if files.exists(&preferred)? {
            return Ok(preferred);
        }
    }
    Ok(root.join(host))
}

/// With no `server` in it, the file leaves the registry itself as the last to be tried.
fn add_host_files(
    desired: &mut DesiredProgram<'_>,
    directory: &Path,
    spec: &RegistrySpec,
    registries: &Registries,
) {
    let mut hosts = HEADER.to_owned();
    if let Some(ca) = &spec.ca_cert {
        let path = directory.join(CA_FILE);
        hosts += &format!("ca = {}\n", quoted(&path));
        desired.whole_files.push(certificate_file(path, ca));
    }

    // containerd 1.x ignores a file that has no `host` table.
    if spec.mirrors.is_empty() {
        hosts += "\n[host]\n";
    }
    for (number, mirror) in (1..).zip(distinct(&spec.mirrors)) {
        hosts += &format!(
            "\n[host.\"{}\"]\ncapabilities = [\"pull\", \"resolve\"]\n",
            mirror.0
        );

        // Otherwise containerd adds `/v2` to the path.
        if mirror.0.trim_end_matches('/').contains("/v2/") {
            hosts += "override_path = true\n";
        }
        match (
            own_table(registries, mirror).and_then(|it| it.ca_cert.as_ref()),
            &spec.ca_cert,
        ) {
            _ if !mirror.0.starts_with("https://") => {}
            (Some(ca), _) => {
                let path = directory.join(format!("mirror-{number}.crt"));
                hosts += &format!("ca = {}\n", quoted(&path));
                desired.whole_files.push(certificate_file(path, ca));
            }
            (None, Some(_)) => hosts += &format!("ca = {}\n", quoted(&directory.join(CA_FILE))),
            (None, None) => {}
        }
    }

    desired.whole_files.push(FileEdit::new(
        directory.join("hosts.toml"),
        Some(hosts),
        None,
    ));
}

/// TOML allows a table only once.
fn distinct(mirrors: &[MirrorUrl]) -> Vec<&MirrorUrl> {
    let mut found = Vec::new();
    for mirror in mirrors {
        if !found.contains(&mirror) {
            found.push(mirror);
        }
    }
    found
}

fn quoted(path: &Path) -> toml_edit::Value {
    path.to_string_lossy().as_ref().into()
}

fn certificate_file(path: PathBuf, pem: &str) -> FileEdit {
    FileEdit::new(path, Some(format!("{}\n", pem.trim())), None)
}

fn own_table<'a>(registries: &'a Registries, mirror: &MirrorUrl) -> Option<&'a RegistrySpec> {
    let mut tables = registries.iter();
    let (_, spec) = tables.find(|(host, _)| host.as_str() == mirror.host())?;
    Some(spec)
}

/// The registry, and those of its mirrors that share its CA and its login.
fn sharing_hosts<'a>(
    host: &'a str,
    spec: &'a RegistrySpec,
    registries: &Registries,
) -> Vec<&'a str> {
    let mut hosts = Vec::from_iter((host != ANY_REGISTRY).then_some(host));
    for mirror in &spec.mirrors {
        if mirror.0.starts_with("https://") && own_table(registries, mirror).is_none() {
            hosts.push(mirror.host());
        }
    }
    hosts
}

/// Each host, with the user's name and password for it.
fn logins(registries: &Registries) -> Vec<(&str, (&str, &str))> {
    let mut logins = Vec::new();
    for (host, spec) in registries {
        if let Some(login) = spec.login() {
            let hosts = sharing_hosts(host.as_str(), spec, registries);
            logins.extend(hosts.into_iter().map(|host| (host, login)));
        }
    }
    logins
}

fn server_of(host: &str) -> &str {
    if host == DOCKER_HUB {
        DOCKER_HUB_SERVER
    } else {
        host
    }
}

/// `pulls_pods` is false where dockerd only runs beside the kubelet's containerd. Then what it
/// cannot do is a warning, and otherwise a refusal.
pub(super) fn configure_docker(
    desired: &mut DesiredProgram<'_>,
    registries: &Registries,
    pulls_pods: bool,
) {
    for (host, spec) in registries {
        let host = host.as_str();
        if host == DOCKER_HUB && !spec.mirrors.is_empty() {
            use_docker_mirrors(desired, spec);
        } else if !spec.mirrors.is_empty() {
            let problem = format!("dockerd has mirrors only for {DOCKER_HUB}, and none for {host}");
            let fix = "name the mirror in the images' names, or let the kubelet use containerd";
            desired
                .findings
                .push(not_for_docker(desired, problem, fix).error_if(pulls_pods));
        }

        if spec.login().is_some() && !pulls_pods {
            let problem = format!("dockerd keeps no login, so that for {host} serves only pods");
            let fix = "run `docker login` if `docker pull` needs it too";
            desired
                .findings
                .push(not_for_docker(desired, problem, fix).error_if(false));
        }

        let Some(ca) = &spec.ca_cert else {
            continue;
        };
        for host in sharing_hosts(host, spec, registries) {
            let path = Path::new(DOCKER_CERTIFICATES)
                .join(server_of(host))
                .join(CA_FILE);
            if desired.whole_files.iter().all(|file| file.path != path) {
                desired.whole_files.push(certificate_file(path, ca));
            }
        }
    }
}

fn use_docker_mirrors(desired: &mut DesiredProgram<'_>, spec: &RegistrySpec) {
    let key = Key::of(&["registry-mirrors"]);
    let mirrors: Value = spec.mirrors.iter().map(|it| it.0.as_str()).collect();

    if desired
        .desired_value(&key)
        .is_some_and(|given| *given != mirrors)
    {
        let at = desired.baseline.place(&key);
        let message = format!(
            "the mirrors of [registries.\"{DOCKER_HUB}\"] would not reach dockerd, \
             because `registry-mirrors` in [runtime.docker.config] wins"
        );
        let fix = "name them only in [registries]";
        desired
            .findings
            .push(Finding::error(Reason::Overridden, &at, message, fix));
    }
    desired.set(key, mirrors);
}

fn not_for_docker(desired: &DesiredProgram<'_>, problem: String, fix: &str) -> Finding {
    let at = desired.baseline.place_of(&[""]);
    Finding::error(Reason::NotForThisRuntime, &at, problem, fix)
}

/// dockerd takes a login with each pull, and the kubelet finds one in a file of its own: see
/// <https://kubernetes.io/docs/concepts/containers/images/#config-json>. It reads that again only
/// after five minutes, so it is restarted.
pub(super) fn give_logins_to_kubelet(
    desired: &mut DesiredProgram<'_>,
    registries: &Registries,
    files: &dyn Files,
) -> Result<(), Failure> {
    let logins = logins(registries);
    if logins.is_empty() {
        return Ok(());
    }

    let root = match desired.desired_flag("root-dir") {
        Some(root) => root.into(),
        None => kubelet::root_directory(desired.baseline),
    };
    let original = Document::read_or_empty(files, &root.join("config.json"), Format::Json)?;

    let mut config = original.value.clone();
    for (host, (username, password)) in logins {
        let name = if host == DOCKER_HUB {
            "https://index.docker.io/v1/"
        } else {
            host
        };
        let auth = STANDARD.encode(format!("{username}:{password}"));
        Key::of(&["auths", name, "auth"]).set(&mut config, auth.into());
    }

    let text = original.rewritten(&config)?;
    desired.whole_files.push(FileEdit {
        mode: Some(0o600),
        diff: DiffStyle::Hidden,
        ..FileEdit::new(original.path, Some(text), Some(Component::Kubelet))
    });
    Ok(())
}
