//! The `[bundle]` section, and what a bundle may say about a node.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::node::{KernelSpec, KubeletSpec, Programs, ProxySpec, Registries, RuntimeSpec};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::{BundleStore, PROFILE, PublicKey, TREE};
use plimsoll_host::state::StateDir;
use plimsoll_host::text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{parse_toml, seconds};

const POLL_SECONDS: u32 = 300;

/// Where new desired state comes from.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BundleSettings {
    /// An unpacked bundle, trusted as the configuration is. It wins over any other.
    #[schemars(example = &"/srv/bundle")]
    pub directory: Option<PathBuf>,
    /// HTTPS, or HTTP to a loopback address and port.
    #[schemars(with = "Option<String>", example = &"https://files.example/workers.bundle")]
    pub url: Option<BundleUrl>,
    /// By default the URL with `.minisig` added.
    #[schemars(with = "Option<String>", example = &"https://files.example/workers.sig")]
    pub signature_url: Option<BundleUrl>,
    /// minisign keys, of which any one may have signed.
    #[schemars(with = "Vec<String>", example = ["RWQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"])]
    pub public_keys: Vec<PublicKey>,
    /// A CA to trust beside the system's.
    #[schemars(example = &"/etc/plimsoll/bundle-ca.crt")]
    pub ca_file: Option<PathBuf>,
    /// Between polls of the signature.
    #[schemars(example = POLL_SECONDS)]
    poll_seconds: Option<NonZeroU32>,
}

impl BundleSettings {
    /// The URL to poll, unless a directory wins over it.
    pub fn fetched_url(&self) -> Option<&str> {
        match (&self.directory, &self.url) {
            (None, Some(url)) => Some(&url.0),
            _ => None,
        }
    }

    /// `None` if there is nothing to poll.
    pub fn poll_interval(&self) -> Option<Duration> {
        self.fetched_url()
            .map(|_| seconds(self.poll_seconds, POLL_SECONDS))
    }

    /// The directory of the bundle to work from, if the node has one. `on_trial` replaces the one in use.
    pub(super) fn locate(
        &self,
        state: &StateDir,
        on_trial: Option<u64>,
    ) -> Result<Option<PathBuf>, Failure> {
        if let Some(directory) = &self.directory {
            // Falling back to the default profile would undo the node.
            if !directory.join(PROFILE).exists() && !directory.join(TREE).exists() {
                let cause = format!("it has neither {PROFILE} nor {TREE}/");
                return Err(Failure::cannot(
                    Reason::BundleMissing,
                    "use the bundle in",
                    directory.display(),
                    cause,
                ));
            }
            return Ok(Some(directory.clone()));
        }
        if self.public_keys.is_empty() && self.url.is_none() {
            return Ok(None);
        }

        let store = BundleStore::new(state.clone());
        let active = store.load()?.active.map(|active| active.serial);
        let chosen = on_trial.or(active);
        if let Some(serial) = chosen {
            store.verify(serial)?;
        }

        match chosen {
            Some(serial) if store.directory(serial).is_dir() => Ok(Some(store.directory(serial))),
            None if self.url.is_none() => Ok(None),
            _ => {
                let message = "the node has no bundle to work from; the agent fetches `bundle.url`";
                Err(Failure::new(Reason::BundleMissing, message))
            }
        }
    }
}

/// The signature protects a bundle from change, but only TLS keeps its pillar private.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct BundleUrl(pub String);

impl TryFrom<String> for BundleUrl {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        if url.starts_with("https://") || is_http_to_loopback(&url) {
            Ok(Self(url))
        } else {
            Err("the URL must start with https://")
        }
    }
}

fn is_http_to_loopback(url: &str) -> bool {
    let Some(rest) = url.strip_prefix("http://") else {
        return false;
    };

    let authority = rest.split('/').next().unwrap_or(rest);
    authority
        .parse::<SocketAddr>()
        .is_ok_and(|address| address.ip().is_loopback())
}

/// Only what describes the node: a bundle cannot turn `manage` on, or change whom the node trusts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundledProfile {
    pub(super) kubelet: Option<KubeletSpec>,
    pub(super) runtime: Option<RuntimeSpec>,
    pub(super) kernel: Option<KernelSpec>,
    pub(super) registries: Option<Registries>,
    pub(super) proxy: Option<ProxySpec>,
    pub(super) programs: Option<Programs>,
}

impl BundledProfile {
    /// `None` if the bundle in this directory has no profile.
    pub fn read(directory: &Path) -> Result<Option<Self>, Failure> {
        let path = directory.join(PROFILE);
        match text::read_if_present(&path)? {
            Some(text) => parse_toml(&path, &text).map(Some),
            None => Ok(None),
        }
    }
}
