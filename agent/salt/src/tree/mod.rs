//! A tree's files, grains and pillar.

mod grains;
mod node;
mod roots;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{ContentSource, Entry, FileKind, Files, Machine};
use serde_json::{Map, Value as Json};

pub use self::grains::{InterfaceAddress, SystemFacts};
pub use self::node::NodeConfigurator;
use self::roots::RootFiles;
use crate::error::{Error, Result, bail};
use crate::jinja::Template;
use crate::python::{Dict, Value, json, nested, yaml};

const MAX_MEMORY_MIB: usize = 512;
const STEPS_BETWEEN_LOOKS: usize = 16 << 10;

pub struct TreeInput {
    /// The files where plimsoll runs. The roots are paths among them, absolute and without links.
    pub outside: Rc<dyn Machine>,
    /// The files of the machine that is managed.
    pub inside: Box<dyn Files>,
    /// Of two files with one name, that in the earlier root is used.
    pub file_roots: Vec<PathBuf>,
    pub pillar_roots: Vec<PathBuf>,
    /// Holds `proc/` and `sys/`.
    pub sysroot: PathBuf,
    /// Called only if the tree uses grains.
    pub facts: Box<dyn Fn() -> SystemFacts>,
    /// These override what is measured, and what the pillar files say.
    pub grains: Map<String, Json>,
    pub pillar: Map<String, Json>,
    pub dry_run: bool,
    /// Who plimsoll runs as.
    pub uid: u32,
    /// If the tree has one of these generations, the states that change on every run are left out.
    pub held_generations: Vec<String>,
    pub node: Box<dyn NodeConfigurator>,
    pub environment: BTreeMap<String, String>,
    /// Any text that differs once a file has changed, and is quick to make for a large one.
    pub version_of: fn(&Path) -> String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RootKind {
    States,
    Pillar,
}

pub struct Tree {
    pub input: TreeInput,
    /// Empty but for the overrides until the pillar files are merged in.
    pub pillar: Dict,
    /// In this run, and since a repository last changed.
    pub package_lists_are_fresh: Cell<bool>,
    pub has_held: Cell<bool>,
    /// A template has looked at the pillar.
    pub pillar_was_read: Cell<bool>,
    /// What SLS files know as `pillar`. As in Salt, their changes to it reach neither functions nor states.
    pub sls_pillar: Dict,
    roots: [RootFiles; 2],
    site_grains: Dict,
    grains: OnceCell<Dict>,
    /// The steps of all templates since memory was last looked at.
    steps: Cell<usize>,
    pub imported: RefCell<HashMap<(RootKind, String), Rc<Template>>>,
}

impl Tree {
    pub fn new(input: TreeInput) -> Result<Self> {
        const SITE_GRAINS: &str = "/etc/salt/grains";
        let written = input
            .inside
            .read_text(Path::new(SITE_GRAINS))?
            .unwrap_or_default();
        let written = yaml::load(&written).and_then(|grains| {
            grains
                .given()
                .map_or(Ok(Dict::default()), |grains| grains.dict().cloned())
        });
        let site_grains = written.map_err(|error| error.context(SITE_GRAINS))?;
        site_grains.update(&json::from_object(&input.grains));
        let pillar = json::from_object(&input.pillar);
        let roots = [&input.file_roots, &input.pillar_roots]
            .map(|directories| RootFiles::new(input.outside.clone(), directories.clone()));
        Ok(Self {
            roots,
            input,
            pillar,
            package_lists_are_fresh: Cell::new(false),
            has_held: Cell::new(false),
            pillar_was_read: Cell::new(false),
            sls_pillar: Dict::default(),
            site_grains,
            grains: OnceCell::new(),
            steps: Cell::new(0),
            imported: RefCell::default(),
        })
    }

    pub fn grains(&self) -> &Dict {
        self.grains.get_or_init(|| {
            let TreeInput {
                inside,
                outside,
                sysroot,
                facts,
                uid,
                ..
            } = &self.input;
            let grains = grains::measure(&**inside, &**outside, sysroot, &facts());
            grains.set("uid", *uid);
            grains.set("shell", self.shell());
            grains.update(&self.site_grains);
            grains
        })
    }

    /// Many values that are each within their limit could still fill the machine.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() < STEPS_BETWEEN_LOOKS {
            return Ok(());
        }
        self.steps.set(0);
        let status = self
            .input
            .outside
            .read_text(Path::new("/proc/self/status"))
            .ok()
            .flatten()
            .unwrap_or_default();
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?
                .trim_end_matches("kB")
                .trim()
                .parse()
                .ok()
        });
        if resident.is_some_and(|kibibytes: usize| kibibytes >> 10 > MAX_MEMORY_MIB) {
            bail!("the tree takes more than the limit of {MAX_MEMORY_MIB} MiB of memory");
        }
        Ok(())
    }

    pub fn read_pillar(&self) -> &Dict {
        self.pillar_was_read.set(true);
        &self.pillar
    }

    pub fn shell(&self) -> &str {
        self.input
            .environment
            .get("SHELL")
            .filter(|shell| shell.starts_with('/'))
            .map_or("/bin/sh", String::as_str)
    }

    pub fn id(&self) -> String {
        self.grains().get("id").unwrap_or_default().to_string()
    }

    /// The few of a minion's options that mean something here.
    pub fn options(&self) -> Dict {
        let options = Dict::from_iter([
            ("id", self.id().as_str()),
            ("file_client", "local"),
            ("__cli", "salt-call"),
        ]);
        options.update(
            &[("saltenv", Value::None), ("pillarenv", Value::None)]
                .into_iter()
                .collect(),
        );
        options.set("test", self.input.dry_run);
        for (option, root) in [
            ("file_roots", RootKind::States),
            ("pillar_roots", RootKind::Pillar),
        ] {
            let directories = self
                .files(root)
                .directories
                .iter()
                .map(|top| top.display().to_string());
            options.set(
                option,
                Dict::from_iter([("base", directories.collect::<Value>())]),
            );
        }
        options
    }

    pub fn files(&self, root: RootKind) -> &RootFiles {
        &self.roots[root as usize]
    }

    pub fn inspect(&self, place: &Path) -> Result<Option<Entry>> {
        Ok(self.input.outside.inspect(place)?)
    }

    pub fn locate(&self, root: RootKind, path: &str, kind: &FileKind) -> Result<Option<PathBuf>> {
        self.files(root).locate(path, kind)
    }

    /// With any byte order mark kept, as Salt keeps it.
    pub fn read(&self, place: &Path) -> Result<String> {
        decode_utf8(place, self.load(place)?)
    }

    pub fn load(&self, place: &Path) -> Result<Vec<u8>> {
        Ok(self
            .input
            .outside
            .sources()?
            .load(&ContentSource::Outside(place.to_owned()))?)
    }

    /// Everything below a folder in any root, sorted: the path from that folder, and whether it is a folder itself.
    pub fn walk(&self, root: RootKind, folder: &str) -> Result<Vec<(String, bool)>> {
        let found = self.files(root).walk(folder, false)?;
        Ok(found
            .into_iter()
            .map(|(path, kind)| (path, kind == FileKind::Directory))
            .collect())
    }

    pub fn set_pillar(&self, from_files: &Dict) -> Result<()> {
        self.pillar.clear();
        self.pillar.update(from_files);
        nested::merge(&self.pillar, &json::from_object(&self.input.pillar), false)?;
        self.sls_pillar.clear();
        self.sls_pillar.update(&self.pillar.deep_copy());
        Ok(())
    }
}

pub fn decode_utf8(place: &Path, bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes)
        .or_else(|wrong| Ok(plimsoll_core::text::decode(place, wrong.as_bytes())?.to_owned()))
}

/// The path within the tree of a `salt://` address.
pub fn salt_url_path(address: &str) -> Result<Option<&str>> {
    let Some(path) = address.strip_prefix("salt://") else {
        return Ok(None);
    };
    match path.split_once("?saltenv=") {
        Some((_, other)) if other != "base" => Err(Error::unsupported(format!(
            "the environment `{other}` is not supported; only `base` is"
        ))),
        split => Ok(Some(split.map_or(path, |(path, _)| path))),
    }
}
