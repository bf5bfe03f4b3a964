//! `core`'s [`Machine`], for the running system and for an offline root.

mod archive;
mod extract;
mod process;
mod sources;
mod stamps;
mod systemd;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use plimsoll_core::engine::Label;
use plimsoll_core::machine::packages::{Manager, Options};
use plimsoll_core::machine::{
    Action, Command, Contents, Entry, Files, Finished, Machine, Sources, Verb,
};
use plimsoll_core::resource::PackageName;
use plimsoll_core::systemd::{Unit, UnitName, UnitState};
use plimsoll_core::{Failure, Reason};
use serde_json::Value;

pub use self::sources::Fetch;
use self::stamps::Stamps;
use crate::root::Root;
use crate::state::StateDir;

/// Given the steps done, their total and the next one; false stops the pass.
pub type BeforeStep = Box<dyn FnMut(usize, usize, &Label) -> bool>;

pub struct Host {
    root: Root,
    live: bool,
    state: StateDir,
    began: Instant,
    stamps: Stamps,
    /// The answers of systemd and the package database, kept until something may have changed them.
    units: RefCell<BTreeMap<UnitName, UnitState>>,
    packages: RefCell<Option<BTreeMap<String, String>>>,
    expected_units: Vec<UnitName>,
    pub fetch: Fetch,
    pub before_step: Option<BeforeStep>,
}

impl Host {
    /// With a root, the machine is offline, even if that root is `/`.
    pub fn new(root: Option<&Path>, state: StateDir) -> Self {
        let path = root.map_or_else(|| PathBuf::from("/"), Path::to_owned);
        Self {
            root: Root::new(path),
            live: root.is_none(),
            stamps: Stamps::new(state.clone()),
            state,
            began: Instant::now(),
            units: RefCell::default(),
            packages: RefCell::default(),
            expected_units: Vec::new(),
            fetch: |_, _, _| {
                Err(Failure::new(
                    Reason::Internal,
                    "this command cannot download files",
                ))
            },
            before_step: None,
        }
    }

    fn run(&self, command: &Command) -> Result<Finished, Failure> {
        let Some(attachment) = &command.attachment else {
            return process::run(command);
        };
        match &attachment.contents {
            Contents::Bytes(bytes) => process::run_with(command, attachment, &mut bytes.as_slice()),
            Contents::Of(source) => {
                process::run_with(command, attachment, &mut self.open(source)?.file)
            }
        }
    }

    fn install(&self, packages: &[PackageName]) -> Result<(), Failure> {
        let (manager, names) = (
            Manager::of(self)?,
            packages.iter().map(ToString::to_string).collect::<Vec<_>>(),
        );
        // Stale lists may still hold the packages, so only the install's own result counts.
        self.run(&manager.refresh())?;
        let install = manager.install(
            &Options {
                removes_nothing: true,
                ..Options::default()
            },
            names.clone(),
        );
        self.run(&install)?
            .or_failure(Reason::PackageFailed, "install", &names.join(", "))
            .map(drop)
    }

    fn perform_offline(&mut self, action: &Action) -> Result<(), Failure> {
        let Action::Control {
            verb: verb @ (Verb::Enable | Verb::Disable),
            unit,
        } = action
        else {
            return Err(offline());
        };
        let found = Unit::load(self, unit)?;
        let found = found.ok_or_else(|| {
            Failure::cannot(
                Reason::UnitNotFound,
                "enable",
                unit,
                "there is no such unit",
            )
        })?;
        found
            .install_actions(self, *verb == Verb::Enable)?
            .iter()
            .try_for_each(|link| self.perform(link).map(drop))
    }
}

/// Where a path of an offline root is on this machine, once its links are followed inside that root.
pub fn place_under(root: &Path, path: &Path) -> PathBuf {
    let root = Root::new(root.to_owned());
    root.shown(root.resolve(path).as_deref().unwrap_or(path))
}

fn offline() -> Failure {
    Failure::new(
        Reason::OfflineRoot,
        "nothing is started, loaded or run under --root",
    )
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
        if !self.live {
            return Unit::offline_state(self, name);
        }
        let mut units = self.units.borrow_mut();
        if units.is_empty() && self.expected_units.contains(name) {
            *units = systemd::show_all(&self.expected_units).unwrap_or_default();
        }
        units
            .get(name)
            .cloned()
            .map_or_else(|| systemd::show(name), Ok)
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        let known = self
            .packages
            .take()
            .map_or_else(|| Manager::of(self)?.installed(self), Ok)?;
        Ok(self.packages.borrow_mut().insert(known).clone())
    }

    fn query(&self, command: &Command) -> Result<Finished, Failure> {
        if self.live {
            self.run(command)
        } else {
            Err(offline())
        }
    }

    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure> {
        self.units.take();
        if matches!(
            action,
            Action::Install { .. } | Action::Run(_) | Action::Tool(_)
        ) {
            self.packages.take();
        }
        match action {
            Action::Copy {
                source,
                path,
                attributes,
            } => self.copy(source, path, *attributes)?,
            Action::Extract { archive, path } => {
                extract::extract(&self.root, &self.open(&archive.source)?.file, archive, path)?
            }
            Action::Download(url) => self.download(url)?,
            Action::DiscardDownload(url) => self.discard(url)?,
            Action::BackUp(path) => self.back_up(path)?,
            Action::SetTimes {
                path,
                accessed,
                modified,
            } => self.root.set_times(path, *accessed, *modified)?,
            Action::Rename { from, path } => self.root.rename(from, path)?,
            Action::Remember { name, record } => self.state.save(name, record)?,
            Action::Wait(time) => self.sleep(*time),
            Action::Write {
                path,
                contents,
                attributes,
            } => self.root.write(path, contents, *attributes)?,
            Action::MakeDirectory { path, attributes } => {
                self.root.make_directory(path, *attributes)?
            }
            Action::SetAttributes { path, attributes } => {
                self.root.set_attributes(path, *attributes)?
            }
            Action::Link { path, target } => self.root.link(path, target)?,
            Action::Remove { path } => self.root.remove(path)?,
            _ if !self.live => self.perform_offline(action)?,
            Action::ReloadUnits => systemd::reload_units()?,
            Action::Control { verb, unit } => systemd::control(*verb, unit)?,
            Action::SetSysctl { name, value } => std::fs::write(name.path(), format!("{value}\n"))
                .map_err(|error| {
                    Failure::cannot(
                        Reason::SysctlFailed,
                        "set",
                        format!("{name} to {value}"),
                        error,
                    )
                })?,
            Action::LoadModule { name } => {
                process::run(&Command::new("modprobe", [name.as_str()]))?.or_failure(
                    Reason::ModuleFailed,
                    "load",
                    name.as_str(),
                )?;
            }
            Action::Install { packages } => self.install(packages)?,
            Action::Run(command) => return self.run(command).map(Some),
            Action::Tool(command) => drop(self.run(command)?.or_failure(
                Reason::ToolFailed,
                "run",
                &command.program,
            )?),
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
        self.units.take();
        std::thread::sleep(time);
    }

    fn sources(&self) -> Result<&dyn Sources, Failure> {
        Ok(self)
    }

    fn expect_units(&mut self, mut units: Vec<UnitName>) {
        units.sort();
        units.dedup();
        self.expected_units = units;
        self.units.take();
    }

    fn step_begins(&mut self, done: usize, total: usize, label: &Label) -> bool {
        self.before_step
            .as_mut()
            .is_none_or(|ask| ask(done, total, label))
    }

    fn pass_ends(&mut self) {
        self.expect_units(Vec::new());
        self.stamps.save();
    }
}
