//! Wires a Salt tree to this machine: its flags and settings, the facts for its grains, downloads and the node.

use std::cell::OnceCell;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{self, Mode, Report};
use plimsoll_core::machine::{Machine, Url};
use plimsoll_core::node::{self, Component, Converged, Profile, Scope, Versions};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::{Host, place_under};
use plimsoll_remote::http::{Client, Request, Tls};
use plimsoll_salt::{Address, Compiled, Facts, Input};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::Config;
use crate::config::GlobalArgs;
use crate::daemon::child;
use crate::event_loop::block_on;
use crate::exit::CommandError;
use crate::pass::Target;
use crate::pass::profile::{Consent, Setup};

const DOWNLOAD_TIME_LIMIT: Duration = Duration::from_secs(3600);
const MAX_HASHED_BYTES: u64 = 64 << 10;

#[derive(Args, Clone, Debug, Default)]
pub struct TreeArgs {
    /// A Salt tree, to apply in place of the profile. Repeat it to search several, in order
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,
    /// The tree's pillar. Repeat it to search several, in order
    #[arg(long, value_name = "DIR")]
    pillar_root: Vec<PathBuf>,
    /// Pillar data to lay over the files'
    #[arg(long, value_name = "JSON")]
    pillar: Option<String>,
    /// Grains to lay over the measured ones
    #[arg(long, value_name = "JSON")]
    grains: Option<String>,
}

/// `[salt]`. The flags replace the roots, and add to the grains.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Of two files with one name, the earlier root's is used.
    #[schemars(example = ["/srv/salt"])]
    pub file_roots: Vec<PathBuf>,
    /// Searched in order, likewise.
    #[schemars(example = ["/srv/pillar"])]
    pub pillar_roots: Vec<PathBuf>,
    /// Laid over the measured ones.
    #[schemars(example = json!({"roles": ["worker"]}))]
    pub grains: Map<String, Value>,
}

fn bad_usage(message: String) -> CommandError {
    CommandError::bad_input(Failure::new(Reason::BadUsage, message))
}

/// Not a clap parser, whose errors would repeat the secrets in the text.
fn object(flag: &str, text: Option<&str>) -> Result<Map<String, Value>, CommandError> {
    match serde_json::from_str(text.unwrap_or("{}")) {
        Ok(Value::Object(entries)) => Ok(entries),
        Ok(_) => Err(bad_usage(format!("{flag} must be a JSON object"))),
        Err(error) => Err(bad_usage(format!("{flag} must be a JSON object: {error}"))),
    }
}

fn directories(flags: &[PathBuf], configured: &[PathBuf]) -> Result<Vec<PathBuf>, CommandError> {
    let checked = |root: &PathBuf| match root.canonicalize() {
        Ok(root) if root.is_dir() => Ok(root),
        _ => Err(CommandError::bad_input(Failure::cannot(
            Reason::FileNotFound,
            "read",
            root.display(),
            "there is no such directory",
        ))),
    };
    if flags.is_empty() { configured } else { flags }
        .iter()
        .map(checked)
        .collect()
}

impl TreeArgs {
    /// `None` if there is no tree, so that the profile applies.
    pub fn input(
        &self,
        target: &Target,
        global: &GlobalArgs,
        config: &Config,
        consent: Consent,
    ) -> Result<Option<Input>, CommandError> {
        let file_roots = directories(&self.file_root, &config.salt.file_roots)?;
        if file_roots.is_empty() {
            let stray =
                !self.pillar_root.is_empty() || self.pillar.is_some() || self.grains.is_some();
            return if stray {
                Err(bad_usage(
                    "--pillar-root, --pillar and --grains need --file-root".into(),
                ))
            } else {
                Ok(None)
            };
        }
        let mut grains = config.salt.grains.clone();
        grains.extend(object("--grains", self.grains.as_deref())?);
        let (state, root) = (global.state(target.root()), target.root.clone());
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Ok(Some(Input {
            outside: std::rc::Rc::new(Host::new(None, state.clone())),
            inside: Box::new(Host::new(target.root(), state)),
            file_roots,
            pillar_roots: directories(&self.pillar_root, &config.salt.pillar_roots)?,
            sysroot: target
                .sysroot
                .as_ref()
                .and_then(|sysroot| std::path::absolute(sysroot).ok())
                .unwrap_or("/".into()),
            facts: Box::new(move || facts(root.as_deref())),
            grains,
            pillar: object("--pillar", self.pillar.as_deref())?,
            dry_run: target.dry_run,
            uid: nix::unistd::geteuid().as_raw(),
            environment: variables.collect(),
            version_of,
            held_generations: child::held_generations(),
            node: Box::new(ThisNode {
                target: target.clone(),
                config: config.clone(),
                consent,
                setup: OnceCell::new(),
            }),
        }))
    }
}

/// For the templates that look at the machine while the tree compiles.
pub fn onlooker(target: &Target, global: &GlobalArgs) -> Host {
    Host::new(target.root(), global.state(target.root()))
}

pub fn converge(
    compiled: &Compiled,
    target: &Target,
    global: &GlobalArgs,
) -> Result<Converged, CommandError> {
    // The agent would repeat them on every pass.
    for warning in compiled
        .warnings
        .iter()
        .filter(|_| !child::has_held(&compiled.generation))
    {
        tracing::warn!("{}", plimsoll_core::text::printable(warning));
    }
    let mut pass = target.begin(global)?;
    pass.host.fetch = fetch;
    pass.report_progress(&compiled.generation);
    let mut done = Converged::default();
    done.report = engine::converge(&compiled.graph, &mut pass.host, pass.mode)
        .map_err(CommandError::failed)?;
    done.manages(&compiled.graph);
    Ok(done)
}

fn facts(root: Option<&Path>) -> Facts {
    let system = nix::sys::utsname::uname().ok();
    let field = |pick: fn(&nix::sys::utsname::UtsName) -> &std::ffi::OsStr| {
        system
            .as_ref()
            .map(|system| pick(system).to_string_lossy().into_owned())
            .unwrap_or_default()
    };
    let named = root
        .and_then(|root| std::fs::read_to_string(place_under(root, Path::new("etc/hostname"))).ok())
        .map(|name| name.trim().to_owned());
    let address = |interface: nix::ifaddrs::InterfaceAddress| {
        let socket = interface.address?;
        let ip = socket
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        Some(Address {
            interface: interface.interface_name,
            ip,
        })
    };
    Facts {
        hostname: named
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| field(|system| system.nodename())),
        kernel_release: field(|system| system.release()),
        kernel_version: field(|system| system.version()),
        architecture: field(|system| system.machine()),
        addresses: nix::ifaddrs::getifaddrs()
            .into_iter()
            .flatten()
            .filter_map(address)
            .collect(),
    }
}

/// Only the agent needs this, to tell one generation of a tree from the next.
fn version_of(path: &Path) -> String {
    match child::is_supervised().then(|| path.metadata()) {
        Some(Ok(found)) if found.len() > MAX_HASHED_BYTES => {
            format!("{} {}", found.len(), found.mtime())
        }
        Some(Ok(_)) => Algorithm::Sha256.hex(&std::fs::read(path).unwrap_or_default()),
        _ => String::new(),
    }
}

fn fetch(url: &Url, max_bytes: u64, body: &mut (dyn Write + Send)) -> Result<(), Failure> {
    let request = Request::get(&url.address)
        .timeout(DOWNLOAD_TIME_LIMIT)
        .max_bytes(max_bytes.try_into().unwrap_or(usize::MAX));
    let download = async {
        let client = Client::new(&Tls {
            insecure: !url.verify_certificate,
            ..Tls::default()
        })?;
        client
            .download(&request, body)
            .await
            .map_err(|error| error.cannot("download", "the source"))
    };
    block_on(download).map_err(|stop| stop.failure)?
}

struct ThisNode {
    target: Target,
    config: Config,
    consent: Consent,
    /// It measures the machine, which most trees never need.
    setup: OnceCell<Result<Setup, Failure>>,
}

impl ThisNode {
    fn setup(&self) -> Result<&Setup, Failure> {
        let Self {
            target,
            config,
            consent,
            setup,
        } = self;
        let measure = || {
            Setup::new(target.root(), target.sysroot.as_deref(), config, *consent)
                .map_err(|stop| stop.failure)
        };
        setup.get_or_init(measure).as_ref().map_err(Failure::clone)
    }
}

impl plimsoll_salt::Node for ThisNode {
    fn configure(
        &self,
        machine: &mut dyn Machine,
        component: Component,
        keys: Map<String, Value>,
        mode: Mode,
    ) -> Result<Report, Failure> {
        let options = self.setup()?.options(Scope::Only(component), mode);
        node::converge(machine, &Profile::only(component, keys), options).map(|done| done.report)
    }

    fn check(&self, machine: &dyn Machine, component: Component) -> Result<(), Failure> {
        let found = node::Node::read(machine, node::ask_versions(machine, Versions::default())?)?;
        let findings = node::check_one(machine, &found, self.setup()?.facts(), component)?;
        let errors: Vec<Failure> = findings
            .into_iter()
            .filter(node::Finding::is_error)
            .map(Failure::from)
            .collect();
        let causes = errors
            .iter()
            .map(|error| error.message.as_str())
            .collect::<Vec<_>>()
            .join("\n");
        let refusal = |first: &Failure| Failure {
            message: format!(
                "{component} was left running, since it would not start again: {causes}"
            ),
            ..first.clone()
        };
        errors.first().map(refusal).map_or(Ok(()), Err)
    }
}
