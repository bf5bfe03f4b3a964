//! A machine in memory, which can lose power at a chosen step.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::{
    Action, Attributes, Command, CommandOutput, Entry, FileKind, Files, Machine, UnitName,
    UnitState, Verb, find_unit_file,
};
use crate::{Failure, Reason};

/// A [`Machine`] for tests. Its clock moves only while it sleeps.
#[derive(Clone, Default)]
pub struct FakeMachine {
    pub files: BTreeMap<PathBuf, (Entry, Vec<u8>)>,
    pub units: BTreeMap<UnitName, UnitState>,
    /// The files as each running unit saw them when it last started or reloaded.
    pub seen_by: BTreeMap<UnitName, BTreeMap<PathBuf, Vec<u8>>>,
    pub packages: BTreeMap<String, String>,
    pub records: BTreeMap<String, Value>,
    /// A line for each action performed.
    pub log: Vec<String>,
    /// Writes that succeed before all others fail, as after a power cut.
    pub power_left: Option<usize>,
    pub offline: bool,
    clock: Cell<Duration>,
    last_pid: u32,
}

impl FakeMachine {
    /// A live machine with these files, each a path and its text.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let mut machine = Self::default();
        for (path, text) in files {
            machine.put(path, text);
        }
        machine
    }

    /// Writes a file and makes its parents, without a line in the log.
    pub fn put(&mut self, path: &str, text: &str) {
        for parent in Path::new(path).ancestors().skip(1) {
            self.files
                .entry(parent.into())
                .or_insert((entry(FileKind::Directory, 0o755), Vec::new()));
        }
        self.files
            .insert(path.into(), (entry(FileKind::File, 0o644), text.into()));
    }

    /// The file's text. It must exist.
    pub fn text(&self, path: &str) -> String {
        self.read_text(Path::new(path))
            .unwrap()
            .unwrap_or_else(|| panic!("no {path}"))
    }

    /// Enables and starts a unit, without a line in the log.
    pub fn start(&mut self, unit: &str) {
        for verb in [Verb::Enable, Verb::Start] {
            self.control(verb, &UnitName::try_from(unit).unwrap());
        }
    }

    /// The actions on systemd since the last call.
    pub fn take_systemctl(&mut self) -> Vec<String> {
        let log = std::mem::take(&mut self.log);
        log.iter()
            .filter_map(|line| line.strip_prefix("systemctl "))
            .map(str::to_owned)
            .collect()
    }

    fn control(&mut self, verb: Verb, unit: &UnitName) {
        let state = self.units.entry(unit.clone()).or_default();
        match verb {
            Verb::Enable | Verb::Disable => state.enabled = Some(verb == Verb::Enable),
            Verb::Stop => {
                state.active = false;
                state.main_pid = 0;
            }
            Verb::Start if state.active => {}
            Verb::Start | Verb::Restart => {
                self.last_pid += 1;
                state.active = true;
                state.main_pid = self.last_pid;
                self.show_files_to(unit);
            }
            Verb::Reload => self.show_files_to(unit),
        }
    }

    fn show_files_to(&mut self, unit: &UnitName) {
        let mut seen = BTreeMap::new();
        for (path, (_, contents)) in &self.files {
            seen.insert(path.clone(), contents.clone());
        }
        self.seen_by.insert(unit.clone(), seen);
    }

    fn create(
        &mut self,
        path: &Path,
        kind: FileKind,
        contents: &[u8],
        wanted: Attributes,
    ) -> Result<(), Failure> {
        if let Some(parent) = path.parent()
            && self.inspect(parent)?.is_none()
        {
            return Err(Failure::cannot(
                Reason::WriteFailed,
                "write",
                path.display(),
                "no such directory",
            ));
        }

        let kept = self.files.get(path).map(|(found, _)| found.mode);
        let usual = if kind == FileKind::File { 0o644 } else { 0o755 };
        let mode = wanted.mode.or(kept).unwrap_or(usual);

        self.files
            .insert(path.into(), (entry(kind, mode), contents.to_vec()));
        Ok(())
    }

    /// Spends one of the writes that are left.
    fn draw_power(&mut self) -> Result<(), Failure> {
        match &mut self.power_left {
            Some(0) => return Err(Failure::new(Reason::from("PowerCut"), "the power is off")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }
}

fn log_line(action: &Action) -> String {
    match (action, action.path()) {
        (Action::ReloadUnits, _) => "systemctl daemon-reload".into(),
        (Action::Control { verb, unit }, _) => format!("systemctl {verb} {unit}"),
        (Action::Remove { path }, _) => format!("remove {}", path.display()),
        (_, Some(path)) => format!("write {}", path.display()),
        (_, None) => format!("{action:?}"),
    }
}

fn entry(kind: FileKind, mode: u32) -> Entry {
    Entry {
        kind,
        mode,
        uid: 0,
        gid: 0,
    }
}

impl Files for FakeMachine {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        match self.files.get(path) {
            Some((entry, _)) => Ok(Some(entry.clone())),
            None if path == Path::new("/") => Ok(Some(entry(FileKind::Directory, 0o755))),
            None => Ok(None),
        }
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let file = self.files.get(&self.resolve(path)?);
        Ok(file.map(|(_, contents)| contents.clone()))
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let mut names = Vec::new();
        for path in self.files.keys() {
            if path.parent() == Some(directory) {
                names.push(path.file_name().unwrap().to_str().unwrap().to_owned());
            }
        }
        Ok(names)
    }
}

impl Machine for FakeMachine {
    fn is_live(&self) -> bool {
        !self.offline
    }

    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        let state = self.units.get(name).cloned().unwrap_or_default();
        let found = find_unit_file(self, name)?.is_some();

        Ok(UnitState {
            found,
            enabled: state.enabled.or(Some(false)),
            ..state
        })
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        Ok(self.packages.clone())
    }

    /// `false` fails, and everything else succeeds in silence.
    fn query(&self, command: &Command) -> Result<CommandOutput, Failure> {
        let fails = command.arguments.last().is_some_and(|line| line == "false");
        Ok(CommandOutput {
            code: i32::from(fails),
            ..CommandOutput::default()
        })
    }

    fn perform(&mut self, action: &Action) -> Result<Option<CommandOutput>, Failure> {
        self.draw_power()?;
        self.log.push(log_line(action));

        match action {
            Action::Write {
                path,
                contents,
                attributes,
            } => self.create(path, FileKind::File, contents, *attributes)?,
            Action::MakeDirectory { path, attributes } => {
                self.create(path, FileKind::Directory, &[], *attributes)?
            }
            Action::Link { path, target } => self.create(
                path,
                FileKind::Link(target.clone()),
                &[],
                Attributes::default(),
            )?,
            Action::SetAttributes { path, attributes } => {
                let (entry, contents) = self.files[path].clone();
                self.create(path, entry.kind, &contents, *attributes)?;
            }
            Action::Remove { path } => self.files.retain(|found, _| !found.starts_with(path)),
            Action::Rename { from, path } => {
                for (old, file) in std::mem::take(&mut self.files) {
                    let moved = old.strip_prefix(from).map(|rest| path.join(rest));
                    self.files.insert(moved.unwrap_or(old), file);
                }
            }
            Action::Remember { name, record } => self.save_record(name, record)?,
            Action::Control { verb, unit } => self.control(*verb, unit),
            Action::SetSysctl { name, value } => self.put(name.path().to_str().unwrap(), value),
            Action::LoadModule { name } => {
                self.put(&format!("/sys/module/{name}/initstate"), "live")
            }
            Action::Install { packages } => {
                for name in packages {
                    self.packages.insert(name.to_string(), "1".into());
                }
            }
            Action::Run(command) => return self.query(command).map(Some),
            _ => {}
        }
        Ok(None)
    }

    fn record(&self, name: &str) -> Result<Option<Value>, Failure> {
        Ok(self.records.get(name).cloned())
    }

    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure> {
        if self.records.get(name) != Some(record) {
            self.draw_power()?;
            self.log.push(format!("save {name}"));
            self.records.insert(name.into(), record.clone());
        }
        Ok(())
    }

    fn elapsed(&self) -> Duration {
        self.clock.get()
    }

    fn sleep(&self, time: Duration) {
        self.clock.set(self.clock.get() + time);
    }
}
