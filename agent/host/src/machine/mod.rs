//! `core`'s [`Machine`], for the running system and for an offline root.

mod archive;
mod downloads;
mod extract;
mod leftovers;
mod resume;
mod sources;
mod stat_cache;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use plimsoll_core::machine::packages::{InstallOptions, PackageManager};
use plimsoll_core::machine::{
    Action, Command, CommandOutput, Contents, Entry, Files, Machine, ModuleName, PackageName,
    SourceReader, StepLabel, SysctlName, UnitName, UnitState, Verb, draft_of,
};
use plimsoll_core::systemd::Unit;
use plimsoll_core::{Failure, Reason};
use serde_json::Value;

pub use self::downloads::Fetch;
use self::leftovers::{InHand, Leftovers};
use self::stat_cache::StatCache;
use crate::root::Root;
use crate::state::StateDir;
use crate::{process, systemctl};

/// Given the steps done, their total and the next one; false stops the pass.
pub type BeforeStep = Box<dyn FnMut(usize, usize, &StepLabel) -> bool>;

/// This machine, or an offline root on it.
pub struct Host {
    root: Root,
    live: bool,
    state: StateDir,
    began: Instant,
    stat_cache: StatCache,
    leftovers: Rc<Leftovers>,
    /// The answers of systemd and the package database, kept until something may have changed them.
    units: RefCell<BTreeMap<UnitName, UnitState>>,
    packages: RefCell<Option<BTreeMap<String, String>>>,
    expected_units: Vec<UnitName>,
    /// This crate has no network client. Until it is given one, every download fails.
    pub fetch: Fetch,
    pub before_step: Option<BeforeStep>,
}

impl Host {
    /// With a root, the machine is offline, even if that root is `/`.
    pub fn new(root: Option<&Path>, state: StateDir) -> Self {
        Self {
            root: Root::new(root.unwrap_or(Path::new("/")).to_owned()),
            live: root.is_none(),
            stat_cache: StatCache::new(state.clone()),
            leftovers: Rc::default(),
            state,
            began: Instant::now(),
            units: RefCell::default(),
            packages: RefCell::default(),
            expected_units: Vec::new(),
            fetch: Box::new(downloads::refuse_to_fetch),
            before_step: None,
        }
    }

    /// Clears away the temporary files of a pass that was killed, and from now on notes its own.
    /// Only for a pass that holds the machine's lock.
    pub fn collect_leftovers(&mut self) {
        self.leftovers = Rc::new(Leftovers::collect(&self.root, &self.state));
    }

    fn run(&self, command: &Command) -> Result<CommandOutput, Failure> {
        let Some(attachment) = &command.attachment else {
            return process::run(command);
        };

        let contents: &mut dyn Read = match &attachment.contents {
            Contents::Bytes(bytes) => &mut bytes.as_slice(),
            Contents::Of(source) => &mut self.open(source)?.file,
        };

        let mut noted = None;
        process::run_with_attachment(command, attachment, contents, &mut |path| {
            // A name that is taken is followed by another.
            drop(noted.take());
            noted = self.leftovers.note(InHand::Attachment, path);
        })
    }

    fn assemble(&mut self, path: &Path, steps: &[Action]) -> Result<(), Failure> {
        let draft = draft_of(path);
        self.root.remove(&draft)?;

        let built = steps
            .iter()
            .try_for_each(|step| self.perform(step).map(drop));
        let placed = built.and_then(|()| self.root.rename(&draft, path));
        if placed.is_err() {
            let _ = self.root.remove(&draft);
        }
        placed
    }

    fn run_tool(&self, command: &Command) -> Result<(), Failure> {
        let output = self.run(command)?;
        output.or_failure(Reason::ToolFailed, "run", &command.program)?;
        Ok(())
    }

    fn install(&self, packages: &[PackageName]) -> Result<(), Failure> {
        let manager = PackageManager::of(self)?;
        let names: Vec<String> = packages.iter().map(ToString::to_string).collect();

        // Stale lists may still hold the packages, so only the install's own result counts.
        self.run(&manager.refresh())?;

        let options = InstallOptions {
            removes_nothing: true,
            ..InstallOptions::default()
        };
        let output = self.run(&manager.install(&options, names.clone()))?;
        output.or_failure(Reason::PackageFailed, "install", &names.join(", "))?;
        Ok(())
    }

    /// Of the actions that need a running machine, only enabling and disabling a unit can do
    /// without.
    fn perform_offline(&mut self, action: &Action) -> Result<(), Failure> {
        let Action::Control {
            verb: verb @ (Verb::Enable | Verb::Disable),
            unit,
        } = action
        else {
            return Err(needs_live_machine());
        };
        let Some(found) = Unit::load(self, unit)? else {
            let cause = "there is no such unit";
            return Err(Failure::cannot(Reason::UnitNotFound, "enable", unit, cause));
        };

        for action in found.install_actions(self, *verb == Verb::Enable)? {
            self.perform(&action)?;
        }
        Ok(())
    }

    fn forget_answers_outdated_by(&self, action: &Action) {
        self.units.take();
        if matches!(
            action,
            Action::Install { .. } | Action::Run(_) | Action::Tool(_)
        ) {
            self.packages.take();
        }
    }
}

/// The path at which a kill could leave a draft or an unfinished directory. An extraction notes
/// each of its members.
fn drafted_path(action: &Action) -> Option<&Path> {
    match action {
        Action::Extract { .. }
        | Action::Remove { .. }
        | Action::Rename { .. }
        | Action::SetAttributes { .. } => None,
        _ => action.path(),
    }
}

fn set_sysctl(name: &SysctlName, value: &str) -> Result<(), Failure> {
    std::fs::write(name.path(), format!("{value}\n")).map_err(|error| {
        let setting = format!("{name} to {value}");
        Failure::cannot(Reason::SysctlFailed, "set", setting, error)
    })
}

fn load_module(name: &ModuleName) -> Result<(), Failure> {
    let output = process::run(&Command::new("modprobe", [name.as_str()]))?;
    output.or_failure(Reason::ModuleFailed, "load", name.as_str())?;
    Ok(())
}

fn needs_live_machine() -> Failure {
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

        // One bad name fails the question about all. Each is then asked about alone, and fails
        // alone.
        let mut known = self.units.borrow_mut();
        if known.is_empty()
            && self.expected_units.contains(name)
            && let Ok(states) = systemctl::unit_states(&self.expected_units)
        {
            known.extend(self.expected_units.iter().cloned().zip(states));
        }

        match known.get(name) {
            Some(state) => Ok(state.clone()),
            None => systemctl::unit_state(name),
        }
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        let installed = match self.packages.take() {
            Some(known) => known,
            None => PackageManager::of(self)?.installed(self)?,
        };

        self.packages.replace(Some(installed.clone()));
        Ok(installed)
    }

    fn query(&self, command: &Command) -> Result<CommandOutput, Failure> {
        if !self.live {
            return Err(needs_live_machine());
        }
        self.run(command)
    }

    fn perform(&mut self, action: &Action) -> Result<Option<CommandOutput>, Failure> {
        self.forget_answers_outdated_by(action);

        let leftovers = self.leftovers.clone();
        let _noted = drafted_path(action).and_then(|path| leftovers.note(InHand::Managed, path));

        let root = &self.root;
        match action {
            Action::Write {
                path,
                contents,
                attributes,
            } => root.write(path, contents, *attributes)?,
            Action::Copy {
                source,
                path,
                attributes,
            } => self.copy(source, path, *attributes)?,
            Action::Duplicate { from, path } => root.duplicate(from, path)?,
            Action::Assemble { path, steps } => self.assemble(path, steps)?,
            Action::Extract { archive, path } => {
                let file = self.open(&archive.source)?.file;
                extract::extract(root, &leftovers, &file, archive, path)?
            }
            Action::SetTimes {
                path,
                accessed,
                modified,
            } => root.set_times(path, *accessed, *modified)?,
            Action::Rename { from, path } => root.rename(from, path)?,
            Action::MakeDirectory { path, attributes } => root.make_directory(path, *attributes)?,
            Action::SetAttributes { path, attributes } => root.set_attributes(path, *attributes)?,
            Action::Link { path, target } => root.link(path, target)?,
            Action::Remove { path } => root.remove(path)?,

            Action::Download(url) => self.download(url)?,
            Action::ResumeDownload(url) => self.resume_download(url)?,
            Action::DiscardDownload(url) => self.discard_download(url)?,
            Action::BackUp(path) => self.back_up(path)?,
            Action::Remember { name, record } => self.state.save(name, record)?,
            Action::Wait(time) => self.sleep(*time),

            // All that follow need a running machine.
            _ if !self.live => self.perform_offline(action)?,
            Action::ReloadUnits => systemctl::daemon_reload()?,
            Action::Control { verb, unit } => systemctl::control(*verb, unit)?,
            Action::SetSysctl { name, value } => set_sysctl(name, value)?,
            Action::LoadModule { name } => load_module(name)?,
            Action::RefreshPackageLists => drop(self.run(&PackageManager::of(self)?.refresh())?),
            Action::Install { packages } => self.install(packages)?,
            Action::Tool(command) => self.run_tool(command)?,
            Action::Run(command) => return self.run(command).map(Some),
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

    fn sources(&self) -> Result<&dyn SourceReader, Failure> {
        Ok(self)
    }

    fn expect_units(&mut self, mut units: Vec<UnitName>) {
        units.sort();
        units.dedup();
        self.expected_units = units;
        self.units.take();
    }

    fn step_begins(&mut self, done: usize, total: usize, label: &StepLabel) -> bool {
        match &mut self.before_step {
            Some(may_go_on) => may_go_on(done, total, label),
            None => true,
        }
    }

    fn pass_ends(&mut self) {
        self.expect_units(Vec::new());
        self.stat_cache.save();
    }
}
