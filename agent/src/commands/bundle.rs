//! `plimsoll bundle`, the `[bundle]` section, and laying a bundle over the node's own configuration.

use std::io::Write;
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll_core::node::{KernelSpec, KubeletSpec, RuntimeSpec};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::{self, PILLAR, PROFILE, PublicKey, Store, TREE};
use plimsoll_host::state::StateDir;
use plimsoll_host::{durable, text};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::config::GlobalArgs;
use crate::config::{self, Config};
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    /// Holds any of profile.toml, salt/ and pillar/
    directory: PathBuf,
    /// The file to write
    file: PathBuf,
    /// Nodes accept only a serial above their last [default: the time, in seconds since 1970]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// An unpacked bundle, trusted as the configuration is. It wins over any other.
    #[schemars(example = &"/srv/bundle")]
    pub directory: Option<PathBuf>,
    /// HTTPS, or HTTP to a loopback address and port.
    #[schemars(with = "Option<String>", example = &"https://files.example/workers.bundle")]
    pub url: Option<Url>,
    /// By default the URL with `.minisig` added.
    #[schemars(with = "Option<String>", example = &"https://files.example/workers.sig")]
    pub signature_url: Option<Url>,
    /// minisign keys, of which any one may have signed.
    #[schemars(with = "Vec<String>", example = ["RWQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"])]
    pub public_keys: Vec<PublicKey>,
    /// A CA to trust beside the system's.
    #[schemars(example = &"/etc/plimsoll/bundle-ca.crt")]
    pub ca_file: Option<PathBuf>,
    /// Between polls of the signature.
    #[schemars(example = 300)]
    poll_seconds: Option<NonZeroU32>,
    /// Set by [`laid_over`].
    #[serde(skip)]
    pub brought_profile: bool,
}

impl Settings {
    pub fn fetched_url(&self) -> Option<&str> {
        self.url
            .as_ref()
            .filter(|_| self.directory.is_none())
            .map(|url| url.0.as_str())
    }

    pub fn poll_interval(&self) -> Duration {
        Duration::from_secs(self.poll_seconds.map_or(300, NonZeroU32::get).into())
    }
}

/// The signature protects a bundle from change, but only TLS keeps its pillar private.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(pub String);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let host = url
            .strip_prefix("http://")
            .and_then(|rest| rest.split('/').next());
        let is_loopback = host
            .and_then(|it| it.parse::<std::net::SocketAddr>().ok())
            .is_some_and(|it| it.ip().is_loopback());
        if url.starts_with("https://") || is_loopback {
            Ok(Self(url))
        } else {
            Err("the URL must start with https://")
        }
    }
}

/// Only what describes the node: a bundle cannot turn `manage` on, or change whom the node trusts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Profile {
    kubelet: Option<KubeletSpec>,
    runtime: Option<RuntimeSpec>,
    kernel: Option<KernelSpec>,
}

pub fn run(
    Arguments {
        directory,
        file,
        serial,
    }: &Arguments,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    if read_profile(directory)
        .map_err(CommandError::bad_input)?
        .is_none()
        && !directory.join(TREE).is_dir()
    {
        let cause = format!("it has neither {PROFILE} nor {TREE}/");
        return Err(CommandError::bad_input(Failure::cannot(
            Reason::BundleInvalid,
            "bundle",
            directory.display(),
            cause,
        )));
    }
    let serial = serial.unwrap_or(jiff::Timestamp::now().as_second().unsigned_abs());
    let packed = bundle::pack(directory, serial).map_err(|error| {
        CommandError::bad_input(Failure::cannot(
            Reason::BundleInvalid,
            "bundle",
            directory.display(),
            error,
        ))
    })?;
    // Pillar is where secrets go.
    let mode = std::fs::Permissions::from_mode(if directory.join(PILLAR).exists() {
        0o600
    } else {
        0o644
    });
    durable::replace(file, |draft| {
        draft
            .write_all(&packed)
            .and_then(|()| draft.set_permissions(mode))
    })
    .map_err(|error| {
        CommandError::failed(Failure::cannot(
            Reason::WriteFailed,
            "write",
            file.display(),
            error,
        ))
    })?;
    let file = file.display().to_string();
    global.output.print(
        &json!({"file": file, "serial": serial, "bytes": packed.len()}),
        |_| format!("Wrote bundle {serial}. Sign it with: minisign -Sm {file}"),
    );
    Ok(Exit::Holds)
}

/// Each section of the bundle's profile replaces the configuration's, and so do its tree and pillar.
pub fn laid_over(mut config: Config, state: &StateDir) -> Result<Config, CommandError> {
    let Some(directory) = locate(&config.bundle, state).map_err(CommandError::bad_input)? else {
        return Ok(config);
    };
    if let Some(Profile {
        kubelet,
        runtime,
        kernel,
    }) = read_profile(&directory).map_err(CommandError::bad_input)?
    {
        config.kubelet = kubelet.map_or(config.kubelet.clone(), |kubelet| {
            kubelet.or_join_of(&config.kubelet)
        });
        config.runtime = runtime.unwrap_or(config.runtime);
        config.kernel = kernel.unwrap_or(config.kernel);
        config.bundle.brought_profile = true;
    }
    for (name, roots) in [
        (TREE, &mut config.salt.file_roots),
        (PILLAR, &mut config.salt.pillar_roots),
    ] {
        if directory.join(name).is_dir() {
            *roots = vec![directory.join(name)];
        }
    }
    Ok(config)
}

fn locate(settings: &Settings, state: &StateDir) -> Result<Option<PathBuf>, Failure> {
    if let Some(directory) = &settings.directory {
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
    if settings.public_keys.is_empty() && settings.url.is_none() {
        return Ok(None);
    }
    let store = Store::new(state.clone());
    match crate::daemon::child::bundle_on_trial()
        .or(store.load()?.active.map(|active| active.serial))
    {
        Some(serial) if store.directory(serial).is_dir() => Ok(Some(store.directory(serial))),
        None if settings.url.is_none() => Ok(None),
        _ => Err(Failure::new(
            Reason::BundleMissing,
            "the node has no bundle to work from; the agent fetches `bundle.url`",
        )),
    }
}

fn read_profile(directory: &Path) -> Result<Option<Profile>, Failure> {
    let path = directory.join(PROFILE);
    text::read_if_present(&path)?
        .map(|text| config::parse_toml(&path, &text))
        .transpose()
}
