//! Gives `[registries]` to whichever runtime pulls: mirrors, a CA and a login.
//!
//! Both runtimes read a registry's directory at each pull, so a change to it restarts nothing. See
//! <https://github.com/containerd/containerd/blob/v2.1.4/docs/hosts.md> and
//! <https://docs.docker.com/engine/security/certificates/>.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::containerd::ContainerdContext;
use super::desired::DesiredProgram;
use super::edit::{DiffStyle, FileEdit};
use super::network::{ANY_REGISTRY, MirrorUrl, Registries, RegistrySpec};
use super::units::HEADER;
use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::effective::containerd::{self, HOSTS_DIRECTORY, Layout};
use crate::node::effective::{Program, kubelet};
use crate::node::{Component, Finding, Key, Version};
use crate::systemd::variable;
use crate::{Failure, Reason};

/// The registry of an image whose name has no host, and the only one that dockerd mirrors.
const DOCKER_HUB: &str = "docker.io";
/// Where that registry really is.
const DOCKER_HUB_SERVER: &str = "registry-1.docker.io";
const DOCKER_CERTIFICATES: &str = "/etc/docker/certs.d";
const CA_FILE: &str = "ca.crt";
const HOSTS_FILE: &str = "hosts.toml";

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
        let key = layout.cri_key(&["registry", "config_path"]);
        let found = containerd::cri_text(config, &["registry", "config_path"]);
        if found != Some(root) && desired.desired_value(&key).is_none() {
            if let Some(list) = found {
                let finding = narrowed_path(desired, &key, list, context)?;
                desired.findings.push(finding);
            }
            desired.set(key, root);
        }

        let first = Path::new(root.split(':').next().unwrap_or(root));
        let directory = host_directory(context.files, first, host.as_str())?;
        let own = NodesCertificates::read(context.files, &directory)?;
        add_host_files(desired, &directory, own, spec, registries);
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

/// Refuses the change that would take files out of force, and otherwise warns.
fn narrowed_path(
    desired: &DesiredProgram<'_>,
    key: &Key,
    list: &str,
    context: &ContainerdContext<'_>,
) -> Result<Finding, Failure> {
    let mut has_files = false;
    for dropped in list.split(':').skip(1).map(Path::new) {
        for host in context.files.list(dropped)? {
            has_files |= context.files.list(&dropped.join(host)) != Ok(Vec::new());
        }
    }
    let mut owned = context.owned.whole_files.keys();
    let is_narrowed_already = owned.any(|path| path.starts_with(HOSTS_DIRECTORY));

    let at = desired.baseline.place(key);
    let message = format!(
        "[registries] cuts `config_path` down from {list} to its first directory, \
         since containerd 2.1 and later may find nothing through a list"
    );
    let fix = "move the files of the others into the first, \
               or declare `config_path` in [runtime.containerd.config]";
    let finding = Finding::error(Reason::Overridden, &at, message, fix);
    Ok(finding.error_if(has_files && !is_narrowed_already))
}

/// The files that containerd takes from a directory only as long as that has no `hosts.toml`: see
/// `loadCertFiles` in
/// <https://github.com/containerd/containerd/blob/v2.1.4/core/remotes/docker/config/hosts.go>.
#[derive(Default)]
struct NodesCertificates {
    authorities: Vec<PathBuf>,
    /// Each certificate, and its key. That is empty if it is in the same file.
    clients: Vec<[PathBuf; 2]>,
}

impl NodesCertificates {
    fn read(files: &dyn Files, directory: &Path) -> Result<Self, Failure> {
        let mut found = Self::default();
        let hosts = files.read(&directory.join(HOSTS_FILE))?;
        if hosts.is_some_and(|bytes| !bytes.is_empty() && !bytes.starts_with(HEADER.as_bytes())) {
            return Ok(found);
        }

        for name in files.list(directory)? {
            let path = directory.join(&name);
            if name.ends_with(".crt") {
                found.authorities.push(path);
            } else if name.ends_with(".cert") {
                let key = path.with_extension("key");
                let key = files.exists(&key)?.then_some(key);
                found.clients.push([path, key.unwrap_or_default()]);
            }
        }
        Ok(found)
    }

    /// As the first lines of `hosts.toml`, which are for the registry itself.
    fn lines(&self) -> String {
        let mut lines = match self.authorities.as_slice() {
            [] => String::new(),
            [only] => format!("ca = {}\n", quoted(only)),
            all => format!("ca = {}\n", quoted_list(all)),
        };
        if !self.clients.is_empty() {
            let pairs: Vec<_> = self.clients.iter().map(|it| quoted_list(it)).collect();
            lines += &format!("client = [{}]\n", pairs.join(", "));
        }
        lines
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
    mut certificates: NodesCertificates,
    spec: &RegistrySpec,
    registries: &Registries,
) {
    if let Some(ca) = &spec.ca_cert {
        let path = directory.join(CA_FILE);
        certificates.authorities.retain(|it| *it != path);
        certificates.authorities.push(path.clone());
        desired.whole_files.push(certificate_file(path, ca));
    }
    let mut hosts = format!("{HEADER}{}", certificates.lines());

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
            _ if !mirror.is_https() => {}
            (Some(ca), _) => {
                let path = directory.join(format!("mirror-{number}.crt"));
                hosts += &format!("ca = {}\n", quoted(&path));
                desired.whole_files.push(certificate_file(path, ca));
            }
            (None, Some(_)) => hosts += &format!("ca = {}\n", quoted(&directory.join(CA_FILE))),
            (None, None) => {}
        }
    }

    let file = registry_file(directory.join(HOSTS_FILE), hosts);
    desired.whole_files.push(file);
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

fn quoted_list(paths: &[PathBuf]) -> String {
    let items: Vec<_> = paths.iter().map(|it| quoted(it).to_string()).collect();
    format!("[{}]", items.join(", "))
}

fn certificate_file(path: PathBuf, pem: &str) -> FileEdit {
    registry_file(path, format!("{}\n", pem.trim()))
}

fn registry_file(path: PathBuf, text: String) -> FileEdit {
    FileEdit {
        owns_directory: true,
        ..FileEdit::new(path, Some(text), None)
    }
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
        if mirror.is_https() && own_table(registries, mirror).is_none() {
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
        if host == ANY_REGISTRY && spec.mirrors.is_empty() {
            let problem = format!("dockerd has no CA for every registry, as {host} asks");
            let fix = "give it in a table for each registry's host";
            let finding = not_for_docker(desired, problem, fix);
            desired.findings.push(finding.error_if(pulls_pods));
        }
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

    let mut config = logins_in_use(files, desired.baseline, &root)?;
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

/// The kubelet reads only the first such file that it finds, so plimsoll's must hold what it hides.
/// See `ReadDockerConfigFile` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/credentialprovider/config.go>.
fn logins_in_use(files: &dyn Files, kubelet: &Program, root: &Path) -> Result<Value, Failure> {
    let home = home_directory(files, kubelet)?;
    let places = [
        root.join("config.json"),
        "/config.json".into(),
        home.join(".docker/config.json"),
        "/.docker/config.json".into(),
        root.join(".dockercfg"),
        home.join(".dockercfg"),
        "/.dockercfg".into(),
    ];

    for path in places {
        if files.exists(&path)? {
            let found = Document::read_or_empty(files, &path, Format::Json)?.value;
            let is_old_form = path.ends_with(".dockercfg");
            return Ok(if is_old_form {
                json!({"auths": found})
            } else {
                found
            });
        }
    }
    Ok(json!({}))
}

/// systemd gives a service `HOME` only if its unit names a user. Without it the kubelet never reads
/// root's own logins, and pods must not gain them.
fn home_directory(files: &dyn Files, kubelet: &Program) -> Result<PathBuf, Failure> {
    let Some(unit) = &kubelet.unit else {
        return Ok("/".into());
    };

    Ok(match variable(files, unit, "HOME")? {
        Some(home) => Path::new("/").join(home.text),
        None if unit.values("Service", "User").is_empty() => "/".into(),
        None => "/root".into(),
    })
}
