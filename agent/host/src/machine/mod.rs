//! `core`'s [`Machine`], for the running system and for an offline root.

mod files;
mod packages;
mod process;
mod systemd;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::machine::{Action, Command, Entry, Files, Finished, Machine, Verb};
use plimsoll_core::systemd::{Unit, UnitName, UnitState};
use serde_json::Value;

use self::files::Root;
use crate::state::StateDir;

pub struct Host {
    root: Root,
    live: bool,
    state: StateDir,
    began: Instant,
}

impl Host {
    /// With a root, the machine is offline, even if that root is `/`.
    pub fn new(root: Option<&Path>, state: StateDir) -> Self {
        let path = root.map_or_else(|| PathBuf::from("/"), Path::to_owned);
        Self { root: Root::new(path), live: root.is_none(), state, began: Instant::now() }
    }

    fn perform_offline(&mut self, action: &Action) -> Result<(), Failure> {
        let Action::Control { verb: verb @ (Verb::Enable | Verb::Disable), unit } = action else {
            return Err(offline());
        };
        let found = Unit::load(self, unit)?;
        let found = found.ok_or_else(|| Failure::cannot("UnitNotFound", "enable", unit, "there is no such unit"))?;
        found.install_actions(self, *verb == Verb::Enable)?.iter().try_for_each(|link| self.perform(link).map(drop))
    }
}

fn offline() -> Failure {
    Failure::new("OfflineRoot", "nothing is started, loaded or run under --root")
}

impl Files for Host {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        self.root.inspect(path)
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.root.read(path)
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        self.root.list(directory)
    }

    fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        self.root.resolve(path)
    }
}

impl Machine for Host {
    fn is_live(&self) -> bool {
        self.live
    }

    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        if self.live { systemd::show(name) } else { Unit::offline_state(self, name) }
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        if self.live { packages::installed() } else { Err(offline()) }
    }

    fn query(&self, command: &Command) -> Result<Finished, Failure> {
        if self.live { process::run(command) } else { Err(offline()) }
    }

    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure> {
        match action {
            Action::Write { path, contents, attributes } => self.root.write(path, contents, *attributes)?,
            Action::MakeDirectory { path, attributes } => self.root.make_directory(path, *attributes)?,
            Action::SetAttributes { path, attributes } => self.root.set_attributes(path, *attributes)?,
            Action::Link { path, target } => self.root.link(path, target)?,
            Action::Remove { path } => self.root.remove(path)?,
            _ if !self.live => self.perform_offline(action)?,
            Action::ReloadUnits => systemd::reload_units()?,
            Action::Control { verb, unit } => systemd::control(*verb, unit)?,
            Action::SetSysctl { name, value } => std::fs::write(name.path(), format!("{value}\n"))
                .map_err(|error| Failure::cannot("SysctlFailed", "set", format!("{name} to {value}"), error))?,
            Action::LoadModule { name } => {
                process::run(&Command::new("modprobe", [name.as_str()]))?.or_failure(
                    "ModuleFailed",
                    "load",
                    name.as_str(),
                )?;
            }
            Action::Install { packages } => packages::install(packages)?,
            Action::Run(command) => return process::run(command).map(Some),
        }
        Ok(None)
    }

    fn record(&self, name: &str) -> Result<Option<Value>, Failure> {
        self.state.load(name)
    }

    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure> {
        self.state.save(name, record)
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
