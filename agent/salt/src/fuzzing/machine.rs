//! A machine that is only some files in memory. It runs nothing, and takes no change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{GraphReport, Mode};
use plimsoll_core::machine::{
    Action, Archive, ArchiveMember, Command, CommandOutput, ContentSource, Entry, FileKind, Files,
    Machine, SourceReader,
};
use plimsoll_core::node::Component;
use plimsoll_core::systemd::{UnitName, UnitState};
use plimsoll_core::{Failure, Reason};
use serde_json::{Map, Value, json};

use crate::{NodeConfigurator, SystemFacts, TreeInput, TreeRules};

type MachineResult<T> = Result<T, Failure>;

fn unable<T>() -> MachineResult<T> {
    Err(Failure::new(Reason::Internal, "this machine is only files"))
}

/// Panics if it is asked to change anything, since only dry runs are made on it.
#[derive(Clone)]
pub struct MemoryMachine(Rc<BTreeMap<PathBuf, Vec<u8>>>);

impl MemoryMachine {
    /// From paths and their contents.
    pub fn of(files: &[(&str, &str)]) -> Self {
        Self(Rc::new(
            files
                .iter()
                .map(|(path, text)| (path.into(), text.as_bytes().into()))
                .collect(),
        ))
    }

    /// A dry run of the tree in `/salt` and `/pillar`, with a few grains and pillar keys.
    pub fn input(&self) -> TreeInput {
        let data =
            json!({"id": "node-1", "roles": ["a", {"b": [1]}], "a": {"b": {"c": null}, "d": 1.5}});
        let data = data.as_object().cloned().unwrap_or_default();

        TreeInput {
            outside: Rc::new(self.clone()),
            inside: Rc::new(self.clone()),
            file_roots: vec!["/salt".into()],
            pillar_roots: vec!["/pillar".into()],
            sysroot: "/".into(),
            facts: Box::new(SystemFacts::default),
            grains: data.clone(),
            pillar: data,
            rules: TreeRules::Current,
            dry_run: true,
            uid: 0,
            held_generations: Vec::new(),
            node: Box::new(self.clone()),
            environment: BTreeMap::new(),
            version_of: |_| String::new(),
        }
    }

    fn contents(&self, source: &ContentSource) -> Option<&Vec<u8>> {
        if let ContentSource::Inside(path) | ContentSource::Outside(path) = source {
            self.0.get(path)
        } else {
            None
        }
    }
}

impl Files for MemoryMachine {
    fn inspect(&self, path: &Path) -> MachineResult<Option<Entry>> {
        if !self.0.keys().any(|file| file.starts_with(path)) {
            return Ok(None);
        }

        let kind = if self.0.contains_key(path) {
            FileKind::File
        } else {
            FileKind::Directory
        };
        Ok(Some(Entry {
            kind,
            mode: 0o644,
            uid: 0,
            gid: 0,
        }))
    }

    fn read(&self, path: &Path) -> MachineResult<Option<Vec<u8>>> {
        Ok(self.0.get(path).cloned())
    }

    fn list(&self, directory: &Path) -> MachineResult<Vec<String>> {
        let inside = self
            .0
            .keys()
            .filter(|file| file.parent() == Some(directory));
        Ok(inside
            .filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()))
            .collect())
    }
}

impl SourceReader for MemoryMachine {
    fn size(&self, source: &ContentSource) -> MachineResult<Option<u64>> {
        Ok(self.contents(source).map(|bytes| bytes.len() as u64))
    }

    fn load(&self, source: &ContentSource) -> MachineResult<Vec<u8>> {
        self.contents(source).cloned().map_or_else(unable, Ok)
    }

    fn head(&self, _: &ContentSource, _: usize) -> MachineResult<Vec<u8>> {
        unable()
    }

    fn same_contents(&self, source: &ContentSource, path: &Path) -> MachineResult<bool> {
        Ok(self.contents(source) == self.0.get(path))
    }

    fn digest(&self, source: &ContentSource, algorithm: Algorithm) -> MachineResult<String> {
        self.load(source).map(|bytes| algorithm.hex(&bytes))
    }

    fn members(&self, _: &Archive) -> MachineResult<Vec<ArchiveMember>> {
        unable()
    }
}

impl Machine for MemoryMachine {
    fn is_live(&self) -> bool {
        true
    }

    fn unit(&self, _: &UnitName) -> MachineResult<UnitState> {
        Ok(UnitState::default())
    }

    fn packages(&self) -> MachineResult<BTreeMap<String, String>> {
        Ok(BTreeMap::from([("a".into(), "1:1.0-1".into())]))
    }

    fn query(&self, _: &Command) -> MachineResult<CommandOutput> {
        Ok(CommandOutput::default())
    }

    fn perform(&mut self, action: &Action) -> MachineResult<Option<CommandOutput>> {
        panic!("a dry run performed {action:?}")
    }

    fn record(&self, _: &str) -> MachineResult<Option<Value>> {
        Ok(None)
    }

    fn save_record(&mut self, name: &str, _: &Value) -> MachineResult<()> {
        panic!("a dry run saved {name}")
    }

    fn elapsed(&self) -> Duration {
        Duration::ZERO
    }

    fn sleep(&self, _: Duration) {}

    fn sources(&self) -> MachineResult<&dyn SourceReader> {
        Ok(self)
    }
}

impl NodeConfigurator for MemoryMachine {
    fn configure(
        &self,
        _: &mut dyn Machine,
        _: Component,
        _: Map<String, Value>,
        _: Mode,
    ) -> MachineResult<GraphReport> {
        unable()
    }

    fn check(&self, _: &dyn Machine, _: Component) -> MachineResult<()> {
        unable()
    }
}
