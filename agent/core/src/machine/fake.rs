//! A machine in memory, which can lose power at a chosen step.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::{Action, Attributes, Command, Entry, Files, Finished, Kind, Machine, Verb};
use crate::systemd::{Unit, UnitName, UnitState};
use crate::{Failure, Reason};

#[derive(Clone, Default)]
pub struct Fake {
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

impl Fake {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let mut machine = Self::default();
        files
            .iter()
            .for_each(|(path, text)| machine.put(path, text));
        machine
    }

    pub fn put(&mut self, path: &str, text: &str) {
        for parent in Path::new(path).ancestors().skip(1) {
            self.files
                .entry(parent.into())
                .or_insert((entry(Kind::Directory, 0o755), Vec::new()));
        }
        self.files
            .insert(path.into(), (entry(Kind::File, 0o644), text.into()));
    }

    pub fn text(&self, path: &str) -> String {
        self.read_text(Path::new(path))
            .unwrap()
            .unwrap_or_else(|| panic!("no {path}"))
    }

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
            Verb::Stop => (state.active, state.main_pid) = (false, 0),
            Verb::Start if state.active => return,
            Verb::Start | Verb::Restart => {
                self.last_pid += 1;
                (state.active, state.main_pid) = (true, self.last_pid);
            }
            Verb::Reload => {}
        }
        if verb >= Verb::Start {
            let seen = self
                .files
                .iter()
                .map(|(path, (_, contents))| (path.clone(), contents.clone()));
            self.seen_by.insert(unit.clone(), seen.collect());
        }
    }

    fn create(
        &mut self,
        path: &Path,
        kind: Kind,
        contents: &[u8],
        wanted: Attributes,
    ) -> Result<(), Failure> {
        if path
            .parent()
            .is_some_and(|parent| parent != Path::new("/") && !self.files.contains_key(parent))
        {
            return Err(Failure::cannot(
                Reason::WriteFailed,
                "write",
                path.display(),
                "no such directory",
            ));
        }
        let usual = if kind == Kind::File { 0o644 } else { 0o755 };
        let mode = wanted
            .mode
            .or(self.files.get(path).map(|(found, _)| found.mode))
            .unwrap_or(usual);
        self.files
            .insert(path.into(), (entry(kind, mode), contents.to_vec()));
        Ok(())
    }

    fn draw_power(&mut self) -> Result<(), Failure> {
        if let Some(left) = &mut self.power_left {
            *left = left
                .checked_sub(1)
                .ok_or_else(|| Failure::new(Reason::from("PowerCut"), "the power is off"))?;
        }
        Ok(())
    }
}

fn entry(kind: Kind, mode: u32) -> Entry {
    Entry {
        kind,
        mode,
        uid: 0,
        gid: 0,
    }
}

impl Files for Fake {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        let root = (path == Path::new("/")).then(|| entry(Kind::Directory, 0o755));
        Ok(self
            .files
            .get(path)
            .map(|(entry, _)| entry.clone())
            .or(root))
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self
            .files
            .get(&self.resolve(path)?)
            .map(|(_, contents)| contents.clone()))
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let children = self
            .files
            .keys()
            .filter(|path| path.parent() == Some(directory));
        Ok(children
            .map(|path| path.file_name().unwrap().to_str().unwrap().to_owned())
            .collect())
    }
}

impl Machine for Fake {
    fn is_live(&self) -> bool {
        !self.offline
    }

    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        let state = self.units.get(name).cloned().unwrap_or_default();
        let found = Unit::load(self, name)?.is_some();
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
    fn query(&self, command: &Command) -> Result<Finished, Failure> {
        Ok(Finished {
            code: i32::from(command.arguments.last().is_some_and(|line| line == "false")),
            ..Finished::default()
        })
    }

    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure> {
        self.draw_power()?;
        self.log.push(match action {
            Action::ReloadUnits => "systemctl daemon-reload".into(),
            Action::Control { verb, unit } => format!("systemctl {verb} {unit}"),
            Action::Remove { path } => format!("remove {}", path.display()),
            other => other.path().map_or_else(
                || format!("{other:?}"),
                |path| format!("write {}", path.display()),
            ),
        });
        match action {
            Action::Write {
                path,
                contents,
                attributes,
            } => self.create(path, Kind::File, contents, *attributes)?,
            Action::MakeDirectory { path, attributes } => {
                self.create(path, Kind::Directory, &[], *attributes)?
            }
            Action::Link { path, target } => {
                self.create(path, Kind::Link(target.clone()), &[], Attributes::default())?
            }
            Action::SetAttributes { path, attributes } => {
                let (entry, contents) = self.files[path].clone();
                self.create(path, entry.kind, &contents, *attributes)?;
            }
            Action::Remove { path } => self.files.retain(|found, _| !found.starts_with(path)),
            Action::Control { verb, unit } => self.control(*verb, unit),
            Action::SetSysctl { name, value } => self.put(name.path().to_str().unwrap(), value),
            Action::LoadModule { name } => {
                self.put(&format!("/sys/module/{name}/initstate"), "live")
            }
            Action::Install { packages } => self
                .packages
                .extend(packages.iter().map(|name| (name.to_string(), "1".into()))),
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
