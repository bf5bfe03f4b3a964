//! What the user declares in `[programs]`.
//!
//! Doc comments on the types that derive `JsonSchema` are the configuration's manual. No error here
//! quotes a URL, since it may hold a login or a signature.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::store::Build;
use crate::digest::Algorithm;
use crate::node::{Component, Version};
use crate::{Failure, Reason, name};

// `[programs]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Programs {
    /// The executable, or Kubernetes' archive for nodes.
    #[schemars(example = example("1.34.3"))]
    kubelet: Option<Release>,
    /// Its archive, with the shims and ctr.
    #[schemars(example = example("2.3.4"))]
    containerd: Option<Release>,
    /// The executable.
    #[schemars(example = example("1.4.1"))]
    runc: Option<Release>,
    /// Their archive. Each plugin gets a link in containerd's CNI directory.
    #[schemars(example = example("1.8.0"))]
    cni_plugins: Option<Release>,
    /// The agent itself. The one that runs comes back if the new one does not work.
    #[schemars(example = example("0.1.0"))]
    plimsoll: Option<Release>,
}

fn example(version: &str) -> serde_json::Value {
    let file = json!({"url": "https://files.example/program", "sha256": "0".repeat(64)});
    json!({"version": version, "x86_64": file})
}

impl Programs {
    /// Whether nothing is declared.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(in crate::node) fn has(&self, name: ProgramName) -> bool {
        self.release(name).is_some()
    }

    /// For a kubelet that must be left alone.
    pub(in crate::node) fn forget_kubelet(&mut self) {
        self.kubelet = None;
    }

    /// The file of each release for this architecture, as `uname -m` spells it.
    pub(in crate::node) fn builds(&self, architecture: &str) -> Result<Vec<Build>, Failure> {
        let mut builds = Vec::new();
        for name in ProgramName::ALL {
            let Some(release) = self.release(name) else {
                continue;
            };
            let Some(file) = release.file_for(architecture) else {
                let message = format!(
                    "[programs.{name}] has no file for this {architecture} machine; \
                     add `{architecture} = {{ url = \"…\", sha256 = \"…\" }}`"
                );
                return Err(Failure::new(Reason::WrongArchitecture, message));
            };

            builds.push(Build {
                name,
                version: release.version.0.clone(),
                architecture: architecture.to_owned(),
                url: file.url.0.clone(),
                sha256: file.sha256.0.clone(),
            });
        }
        Ok(builds)
    }

    fn release(&self, name: ProgramName) -> Option<&Release> {
        match name {
            ProgramName::Kubelet => self.kubelet.as_ref(),
            ProgramName::Containerd => self.containerd.as_ref(),
            ProgramName::Runc => self.runc.as_ref(),
            ProgramName::CniPlugins => self.cni_plugins.as_ref(),
            ProgramName::Plimsoll => self.plimsoll.as_ref(),
        }
    }
}

/// One of the tables of `[programs]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::node) enum ProgramName {
    CniPlugins,
    Runc,
    Containerd,
    Kubelet,
    Plimsoll,
}

impl ProgramName {
    /// Each comes before those that use it.
    pub const ALL: [Self; 5] = [
        Self::CniPlugins,
        Self::Runc,
        Self::Containerd,
        Self::Kubelet,
        Self::Plimsoll,
    ];

    /// Also the name of its executable, but for the CNI plugins, which are many.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CniPlugins => "cni-plugins",
            Self::Runc => "runc",
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
            Self::Plimsoll => "plimsoll",
        }
    }

    /// The daemon that it is. runc and the CNI plugins are run anew for each use.
    pub fn daemon(self) -> Option<Component> {
        match self {
            Self::Containerd => Some(Component::Containerd),
            Self::Kubelet => Some(Component::Kubelet),
            Self::CniPlugins | Self::Runc | Self::Plimsoll => None,
        }
    }

    /// The daemon that it is, or that runs it.
    pub fn user(self) -> Option<Component> {
        match self {
            Self::CniPlugins | Self::Runc => Some(Component::Containerd),
            _ => self.daemon(),
        }
    }
}

impl fmt::Display for ProgramName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    /// As the program itself reports it.
    version: FullVersion,
    x86_64: Option<ReleaseFile>,
    aarch64: Option<ReleaseFile>,
}

impl Release {
    fn file_for(&self, architecture: &str) -> Option<&ReleaseFile> {
        match architecture {
            "x86_64" => self.x86_64.as_ref(),
            "aarch64" => self.aarch64.as_ref(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReleaseFile {
    /// https://, file://, or http:// to loopback.
    url: FileUrl,
    /// Of the file as it is downloaded.
    sha256: Sha256,
}

// Without a leading `v`. It becomes part of a directory's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct FullVersion(String);

impl TryFrom<String> for FullVersion {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bare = text.trim().trim_start_matches('v');
        let is_full = bare.parse::<Version>().is_ok() && bare.matches('.').count() >= 2;

        if !is_full || bare.len() > 64 || name::check(bare, "version", ".-+~").is_err() {
            return Err("a version must be written in full, as in \"1.34.3\"");
        }
        Ok(Self(bare.to_owned()))
    }
}

// In lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Sha256(String);

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    /// Takes a line of `sha256sum` too, and a digest as a release page shows it.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let word = text.split_whitespace().next().unwrap_or_default();
        let hex = word.trim_start_matches("sha256:").to_ascii_lowercase();

        if Algorithm::from_hex_length(&hex) != Some(Algorithm::Sha256) {
            return Err("`sha256` must be the 64 hexadecimal digits that `sha256sum` prints");
        }
        Ok(Self(hex))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct FileUrl(String);

impl TryFrom<String> for FileUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = text.trim();
        let is_allowed = url.starts_with("https://")
            || url.starts_with("file:///")
            || url.strip_prefix("http://").is_some_and(starts_at_loopback);

        if !is_allowed {
            return Err(
                "a program's URL must start with https:// or file:///, or be http:// to loopback",
            );
        }
        Ok(Self(url.to_owned()))
    }
}

impl fmt::Debug for FileUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<url>")
    }
}

/// `rest` is a URL without its scheme.
fn starts_at_loopback(rest: &str) -> bool {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let with_port = authority.rsplit('@').next().unwrap_or_default();
    let host = match with_port.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => with_port.split(':').next(),
    };

    host.is_some_and(|host| {
        host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_loopback() {
        let is_allowed = |url: &str| FileUrl::try_from(url.to_owned()).is_ok();

        for url in [
            "http://127.0.0.1:80/a",
            "http://[::1]/a",
            "http://localhost",
        ] {
            assert!(is_allowed(url), "{url}");
        }
        for url in [
            "http://files.example/127.0.0.1",
            "http://127.0.0.1.example/a",
            "http://127.0.0.1:1@files.example/a",
            "http://files.example?@127.0.0.1",
            "file://relative",
            "/srv/kubelet",
        ] {
            assert!(!is_allowed(url), "{url}");
        }
    }

    #[test]
    fn a_version_is_whole_and_fit_for_a_path() {
        let parse = |text: &str| FullVersion::try_from(text.to_owned()).map(|it| it.0);

        assert_eq!(parse("v1.34.3").unwrap(), "1.34.3");
        assert_eq!(parse("2.4.0-beta.0").unwrap(), "2.4.0-beta.0");
        for text in ["", "latest", "1.34", "1.34.3/..", "1.34.3 x"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
