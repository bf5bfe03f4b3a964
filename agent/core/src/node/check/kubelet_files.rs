//! The files that the kubelet's settings name, and the name servers that it gives to pods.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::facts::HostFacts;
use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::effective::Program;
use crate::node::effective::go::parse_ip;
use crate::node::{Finding, Key, Origin};
use crate::{Failure, Reason};

/// An image lacks these, and gets them when it boots or joins a cluster.
const MADE_LATER: [&str; 7] = [
    "/run",
    "/var/run",
    "/etc/resolv.conf",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/bootstrap-kubelet.conf",
    "/etc/kubernetes/pki/ca.crt",
    "/var/lib/kubelet/pki",
];

const PROVIDER_CONFIG: &str = "image-credential-provider-config";
const PROVIDER_DIRECTORY: &str = "image-credential-provider-bin-dir";

/// A path, and the setting that names it.
struct NamedFile {
    setting: String,
    path: PathBuf,
    at: Origin,
}

impl NamedFile {
    /// The main file's paths are relative to its own directory.
    fn by_key(kubelet: &Program, name: &str) -> Option<Self> {
        let key = Key::dotted(name);
        let named = key.find(&kubelet.settings.value)?.as_str();
        let named = named.filter(|named| !named.is_empty())?;

        let at = kubelet.place(&key);
        let is_in_main_file = kubelet.config_path.as_ref() == Some(&at.file);
        let directory = at.file.parent().filter(|_| is_in_main_file);
        Some(Self {
            setting: name.into(),
            path: directory.unwrap_or(Path::new("/")).join(named),
            at,
        })
    }

    fn by_flag(kubelet: &Program, name: &str) -> Option<Self> {
        Some(Self {
            setting: format!("--{name}"),
            path: Path::new("/").join(kubelet.flag_value(name)?),
            at: kubelet.flag(name)?.origin(),
        })
    }
}

/// Looks for a kubelet's files on the node.
struct FileSearch<'a> {
    files: &'a dyn Files,
    kubelet: &'a Program,
    live: bool,
}

pub(super) fn findings(
    files: &dyn Files,
    kubelet: &Program,
    facts: HostFacts<'_>,
) -> Result<Vec<Finding>, Failure> {
    let search = FileSearch {
        files,
        kubelet,
        live: facts.live,
    };

    let mut findings = Vec::new();
    for file in search.needed_to_start()? {
        if search.is_missing(&file)? {
            findings.push(search.missing(&file));
        }
    }
    findings.extend(half_of_a_pair(kubelet));

    findings.extend(search.missing_resolv_conf()?);
    findings.extend(bad_cluster_dns(kubelet));
    Ok(findings)
}

impl FileSearch<'_> {
    /// False where that cannot be told from here.
    fn is_missing(&self, file: &NamedFile) -> Result<bool, Failure> {
        let is_made_later = MADE_LATER.iter().any(|it| file.path.starts_with(it));
        let may_yet_come = !self.live && (is_made_later || self.kubelet.is_wrapped());
        if may_yet_come || !self.kubelet.is_literal(&file.at) {
            return Ok(false);
        }

        // A directory that only a planned file implies has entries, but does not exist yet.
        Ok(!self.files.exists(&file.path)? && self.files.list(&file.path)?.is_empty())
    }

    fn missing(&self, file: &NamedFile) -> Finding {
        let message = format!(
            "the kubelet exits without {}, which `{}` names",
            file.path.display(),
            file.setting
        );
        let fix = "create it, or correct the path";

        // A container may have files of its own, and a step before the start may make them.
        let certain = !self.kubelet.is_wrapped() && !self.kubelet.has_step_before_start();
        Finding::error(Reason::MissingFile, &file.at, message, fix).error_if(certain)
    }

    fn needed_to_start(&self) -> Result<Vec<NamedFile>, Failure> {
        let kubelet = self.kubelet;
        let mut needed = Vec::new();
        needed.extend(NamedFile::by_key(
            kubelet,
            "authentication.x509.clientCAFile",
        ));
        needed.extend(self.first_kubeconfig()?);

        if serves_with_own_certificate(kubelet) {
            needed.extend(NamedFile::by_key(kubelet, "tlsCertFile"));
            needed.extend(NamedFile::by_key(kubelet, "tlsPrivateKeyFile"));
        }

        needed.extend(NamedFile::by_flag(kubelet, PROVIDER_CONFIG));
        needed.extend(NamedFile::by_flag(kubelet, PROVIDER_DIRECTORY));
        needed.extend(self.credential_providers()?);
        Ok(needed)
    }

    /// A kubelet with no kubeconfig yet makes one from its bootstrap kubeconfig.
    fn first_kubeconfig(&self) -> Result<Option<NamedFile>, Failure> {
        let Some(kubeconfig) = NamedFile::by_flag(self.kubelet, "kubeconfig") else {
            return Ok(None);
        };
        if !self.is_missing(&kubeconfig)? {
            return Ok(None);
        }

        let bootstrap = NamedFile::by_flag(self.kubelet, "bootstrap-kubeconfig");
        Ok(Some(bootstrap.unwrap_or(kubeconfig)))
    }

    /// The program of each provider of registry credentials. From 1.34 their configuration may be a
    /// directory, which is not looked into.
    fn credential_providers(&self) -> Result<Vec<NamedFile>, Failure> {
        let config = NamedFile::by_flag(self.kubelet, PROVIDER_CONFIG);
        let directory = NamedFile::by_flag(self.kubelet, PROVIDER_DIRECTORY);
        let mut programs = Vec::new();
        let (Some(config), Some(directory)) = (config, directory) else {
            return Ok(programs);
        };
        let Ok(document) = Document::read_or_empty(self.files, &config.path, Format::Yaml) else {
            return Ok(programs);
        };

        for provider in document.value["providers"].as_array().into_iter().flatten() {
            if let Some(name) = provider["name"].as_str() {
                programs.push(NamedFile {
                    setting: "providers".into(),
                    path: directory.path.join(name),
                    at: document.origin_of(&["providers"]),
                });
            }
        }
        Ok(programs)
    }

    /// The kubelet starts without it, but reads it for every new pod.
    fn missing_resolv_conf(&self) -> Result<Option<Finding>, Failure> {
        let Some(file) = NamedFile::by_key(self.kubelet, "resolvConf") else {
            return Ok(None);
        };
        if !self.is_missing(&file)? {
            return Ok(None);
        }

        let path = file.path.display();
        let message = format!("no new pod starts without {path}, which `resolvConf` names");
        let fix = "create it, or correct the path";
        let finding = Finding::warning(Reason::PodDnsBroken, &file.at, message, fix);
        Ok(Some(finding))
    }
}

fn serves_with_own_certificate(kubelet: &Program) -> bool {
    let settings = &kubelet.settings;
    settings.switch(&["enableServer"]) != Some(false)
        && settings.switch(&["serverTLSBootstrap"]) != Some(true)
}

fn half_of_a_pair(kubelet: &Program) -> Option<Finding> {
    let config = NamedFile::by_flag(kubelet, PROVIDER_CONFIG);
    let directory = NamedFile::by_flag(kubelet, PROVIDER_DIRECTORY);
    let (given, lacking) = match (config, directory) {
        (Some(config), None) => (config, PROVIDER_DIRECTORY),
        (None, Some(directory)) => (directory, PROVIDER_CONFIG),
        _ => return None,
    };

    let message = format!("the kubelet exits on {} without --{lacking}", given.setting);
    let finding = Finding::error(
        Reason::InvalidValue,
        &given.at,
        message,
        "pass both, or neither",
    );
    Some(finding.error_if(kubelet.is_literal(&given.at)))
}

/// The kubelet drops such an address with a line in its log, and starts.
fn bad_cluster_dns(kubelet: &Program) -> Option<Finding> {
    let servers = kubelet.settings.get(&["clusterDNS"])?.as_array()?;
    let mut servers = servers.iter().filter_map(Value::as_str);
    let wrong = servers.find(|server| parse_ip(server).is_none())?;

    let at = kubelet.place_of(&["clusterDNS"]);
    let message = format!("`{wrong}` in clusterDNS is not an IP address, so pods will not get it");
    let fix = "write the address of the cluster's DNS service, such as 10.96.0.10";
    let finding = Finding::warning(Reason::PodDnsBroken, &at, message, fix);
    kubelet.is_literal(&at).then_some(finding)
}
