//! A tree's files, grains and pillar.

mod grains;
mod input;
mod memory;
mod minion_config;
mod node;
mod notes;
mod options;
mod own_python;
mod roots;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{ContentSource, Entry, FileKind};

use self::grains::GrainSource;
pub use self::grains::{InterfaceAddress, SystemFacts};
pub use self::input::TreeInput;
pub use self::memory::MemoryLimit;
use self::minion_config::{MinionConfig, read_grains_file};
pub use self::node::NodeConfigurator;
pub use self::notes::{TreeNotes, TreeRules};
use self::own_python::OwnPython;
use self::roots::RootFiles;
use crate::error::{Error, Result};
use crate::jinja::Template;
use crate::python::{Dict, Value, json, nested};

/// Salt's `file_roots` or its `pillar_roots`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RootKind {
    States,
    Pillar,
}

/// What the templates and states of one run share.
pub struct Tree {
    pub input: Rc<TreeInput>,
    /// Empty under [`TreeRules::Earlier`].
    pub config: Rc<MinionConfig>,
    pub python: Rc<OwnPython>,
    pub notes: Rc<TreeNotes>,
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
    grain_source: Rc<GrainSource>,
    grains: Dict,
    options: OnceCell<Dict>,
    /// [`TreeRules::Earlier`] has left out an option that a template might show.
    has_unread_config: bool,
    pub memory: Rc<MemoryLimit>,
    /// Some template has taken too many steps.
    pub has_runaway: Cell<bool>,
    /// Each template that was imported, so that it is parsed once.
    pub imported: RefCell<HashMap<(RootKind, String), Rc<Template>>>,
}

impl Tree {
    /// Reads the minion's configuration, and measures nothing yet.
    pub fn new(input: TreeInput) -> Result<Self> {
        let input = Rc::new(input);
        let notes = Rc::new(TreeNotes::new(input.rules));
        let roots = [&input.file_roots, &input.pillar_roots]
            .map(|directories| RootFiles::new(input.outside.clone(), directories.clone()));
        let python = Rc::new(OwnPython::find(&roots[0], &*input.outside)?);

        let found = MinionConfig::read(&*input.inside);
        let is_empty = found.as_ref().is_ok_and(|found| found.origins.is_empty());
        let is_unread = !is_empty && !notes.allows_newer_rule();
        let has_unread_config = is_unread && found.as_ref().is_ok_and(options::shapes_templates);
        let config = Rc::new(if is_unread {
            MinionConfig::default()
        } else {
            found?
        });
        options::warn_of_unfollowed(&config, &input, &notes);

        let written = read_grains_file(&*input.inside)?;
        if let Some(Value::Dict(configured)) = config.get("grains") {
            written.update(&configured);
        }
        written.update(&json::from_object(&input.grains));

        let source = GrainSource::new(input.clone(), config.clone(), python.clone(), notes.clone());
        let grain_source = Rc::new(source);
        Ok(Self {
            pillar: json::from_object(&input.pillar),
            memory: Rc::new(MemoryLimit::new(input.outside.clone())),
            grains: grain_source.clone().under(written),
            grain_source,
            roots,
            input,
            config,
            python,
            notes,
            package_lists_are_fresh: Cell::new(false),
            is_generation_held: Cell::new(false),
            pillar_was_read: Cell::new(false),
            sls_pillar: Dict::default(),
            options: OnceCell::new(),
            has_unread_config,
            has_runaway: Cell::new(false),
            imported: RefCell::default(),
        })
    }

    /// Each is measured when it is first read. After reading, see [`TreeNotes::check`].
    pub fn grains(&self) -> &Dict {
        &self.grains
    }

    /// Says that a template is rendered while the states run. The generation does not show what
    /// the minion's configuration would make of such a one.
    pub fn note_late_rendering(&self) {
        if self.has_unread_config {
            self.notes.allows_newer_rule();
        }
    }

    /// The pillar, noting that a template has looked at it.
    pub fn read_pillar(&self) -> &Dict {
        self.pillar_was_read.set(true);
        &self.pillar
    }

    /// The shell that runs a command which names none.
    pub fn shell(&self) -> &str {
        self.input.shell()
    }

    /// The minion's ID. As in Salt, a grain called `id` in the minion's files does not change it.
    pub fn id(&self) -> String {
        let measured = Dict::default();
        let shown = self.grains.get("id");
        if !self.input.grains.contains_key("id") {
            self.grain_source.supply(&measured, "id");
        }

        match measured.get("id") {
            Some(id) if Some(&id) != shown.as_ref() && self.notes.allows_newer_rule() => id,
            _ => shown.unwrap_or_default(),
        }
        .to_string()
    }

    /// What templates know as `opts`.
    pub fn options(&self) -> &Dict {
        self.options.get_or_init(|| {
            let id = self.id();
            options::build(&self.input, &id, &self.grains, &self.config, &self.notes)
        })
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

    /// Lays one part of the pillar over another, as the minion's options say.
    ///
    /// `merge` in <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/dictupdate.py>
    pub fn merge_pillar(&self, into: &Dict, from: &Dict) -> Result<()> {
        const STRATEGY: &str = "pillar_source_merging_strategy";

        let strategy = self.config.get(STRATEGY).unwrap_or_default();
        match strategy.as_str().unwrap_or("smart") {
            "smart" | "recurse" => {
                nested::merge(into, from, self.config.is_on("pillar_merge_lists"))
            }
            "none" => nested::merge(into, from, false),
            "overwrite" => {
                into.update(from);
                Ok(())
            }
            other => {
                let message = format!("the strategy `{other}` is not supported");
                Err(Error::unsupported(message).at(&self.config.origins[STRATEGY]))
            }
        }
    }

    /// Makes the pillar of what its files gave, with the overrides on top.
    pub fn set_pillar(&self, from_files: &Dict) -> Result<()> {
        self.pillar.clear();
        self.pillar.update(from_files);
        self.merge_pillar(&self.pillar, &json::from_object(&self.input.pillar))?;

        self.sls_pillar.clear();
        self.sls_pillar
            .update(&self.memory.deep_copy(&self.pillar)?);
        Ok(())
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
