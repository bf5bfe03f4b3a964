//! A tree's files, grains and pillar.

mod grains;
mod input;
mod memory;
mod node;
mod roots;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{ContentSource, Entry, FileKind};

pub use self::grains::{InterfaceAddress, SystemFacts};
pub use self::input::TreeInput;
use self::memory::MemoryLimit;
pub use self::node::NodeConfigurator;
use self::roots::RootFiles;
use crate::error::{Error, Result};
use crate::jinja::Template;
use crate::python::{Dict, Value, json, nested, yaml};

/// Salt's `file_roots` or its `pillar_roots`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RootKind {
    States,
    Pillar,
}

/// What the templates and states of one run share.
pub struct Tree {
    pub input: TreeInput,
    /// Empty but for the overrides until the pillar files are merged in.
    pub pillar: Dict,
    /// In this run, and since a repository last changed.
    pub package_lists_are_fresh: Cell<bool>,
    /// The tree's generation is one of [`TreeInput::held_generations`].
    pub is_generation_held: Cell<bool>,
    /// A template has looked at the pillar.
    pub pillar_was_read: Cell<bool>,
    /// What SLS files know as `pillar`. As in Salt, their changes to it reach neither functions nor
    /// states.
    pub sls_pillar: Dict,
    roots: [RootFiles; 2],
    site_grains: Dict,
    grains: OnceCell<Dict>,
    memory: MemoryLimit,
    /// Each template that was imported, so that it is parsed once.
    pub imported: RefCell<HashMap<(RootKind, String), Rc<Template>>>,
}

impl Tree {
    /// Reads `/etc/salt/grains`, and nothing else yet.
    pub fn new(input: TreeInput) -> Result<Self> {
        let site_grains = read_site_grains(&input)?;
        let pillar = json::from_object(&input.pillar);
        let roots = [&input.file_roots, &input.pillar_roots]
            .map(|directories| RootFiles::new(input.outside.clone(), directories.clone()));

        Ok(Self {
            roots,
            input,
            pillar,
            package_lists_are_fresh: Cell::new(false),
            is_generation_held: Cell::new(false),
            pillar_was_read: Cell::new(false),
            sls_pillar: Dict::default(),
            site_grains,
            grains: OnceCell::new(),
            memory: MemoryLimit::default(),
            imported: RefCell::default(),
        })
    }

    /// Measured when they are first asked for.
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

    /// Counts steps of a template, and fails once the tree takes too much memory.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.memory.spend(steps, &*self.input.outside)
    }

    /// The pillar, noting that a template has looked at it.
    pub fn read_pillar(&self) -> &Dict {
        self.pillar_was_read.set(true);
        &self.pillar
    }

    /// The shell that runs a command which names none.
    pub fn shell(&self) -> &str {
        self.input
            .environment
            .get("SHELL")
            .filter(|shell| shell.starts_with('/'))
            .map_or("/bin/sh", String::as_str)
    }

    /// The minion's ID.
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
        options.set("saltenv", Value::None);
        options.set("pillarenv", Value::None);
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

    /// The files of the roots of one kind.
    pub fn files(&self, root: RootKind) -> &RootFiles {
        &self.roots[root as usize]
    }

    /// What is at a place that [`Self::locate`] gave.
    pub fn inspect(&self, place: &Path) -> Result<Option<Entry>> {
        Ok(self.input.outside.inspect(place)?)
    }

    /// Where a path of this kind is, in the first root that has it.
    pub fn locate(&self, root: RootKind, path: &str, kind: &FileKind) -> Result<Option<PathBuf>> {
        self.files(root).locate(path, kind)
    }

    /// With any byte order mark kept, as Salt keeps it.
    pub fn read(&self, place: &Path) -> Result<String> {
        decode_utf8(place, self.load(place)?)
    }

    /// The bytes at a place that [`Self::locate`] gave.
    pub fn load(&self, place: &Path) -> Result<Vec<u8>> {
        Ok(self
            .input
            .outside
            .sources()?
            .load(&ContentSource::Outside(place.to_owned()))?)
    }

    /// Everything below a folder in any root, sorted: the path from that folder, and whether it is
    /// a folder itself.
    pub fn walk(&self, root: RootKind, folder: &str) -> Result<Vec<(String, bool)>> {
        let found = self.files(root).walk(folder, false)?;
        Ok(found
            .into_iter()
            .map(|(path, kind)| (path, kind == FileKind::Directory))
            .collect())
    }

    /// Makes the pillar of what its files gave, with the overrides on top.
    pub fn set_pillar(&self, from_files: &Dict) -> Result<()> {
        self.pillar.clear();
        self.pillar.update(from_files);
        nested::merge(&self.pillar, &json::from_object(&self.input.pillar), false)?;

        self.sls_pillar.clear();
        self.sls_pillar.update(&self.pillar.deep_copy());
        Ok(())
    }
}

/// The grains that are written down, with the overrides on top. The file need not exist.
fn read_site_grains(input: &TreeInput) -> Result<Dict> {
    const SITE_GRAINS: &str = "/etc/salt/grains";

    let text = input.inside.read_text(Path::new(SITE_GRAINS))?;
    let grains =
        parse_grains(&text.unwrap_or_default()).map_err(|error| error.context(SITE_GRAINS))?;
    grains.update(&json::from_object(&input.grains));
    Ok(grains)
}

fn parse_grains(text: &str) -> Result<Dict> {
    match yaml::load(text)?.given() {
        Some(grains) => grains.dict().cloned(),
        None => Ok(Dict::default()),
    }
}

/// Keeps a byte order mark. The error names the file.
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
