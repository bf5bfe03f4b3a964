//! A tree's files, grains and pillar, and the rendering of its templates.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{Entry, Files, Kind, Machine, Source};
use serde_json::{Map, Value as Json};

use crate::error::{Error, Origin, Result, bail};
use crate::grains::{self, Facts};
use crate::jinja::{self, Rendered, Site, Template};
use crate::python::{Args, Dict, Value, json};
use crate::roots::Roots;
use crate::states::Node;
use crate::{data, functions, paths, yaml};

pub struct Input {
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
    pub facts: Box<dyn Fn() -> Facts>,
    /// These override what is measured, and what the pillar files say.
    pub grains: Map<String, Json>,
    pub pillar: Map<String, Json>,
    pub dry_run: bool,
    /// Who plimsoll runs as.
    pub uid: u32,
    /// Whether this generation has been applied. If so, the states that change on every run are left out.
    pub has_held: fn(&str) -> bool,
    pub node: Box<dyn Node>,
    pub environment: BTreeMap<String, String>,
    /// Any text that differs once a file has changed, and is quick to make for a large one.
    pub version_of: fn(&Path) -> String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Root {
    States,
    Pillar,
}

pub struct Tree {
    pub input: Input,
    /// Empty but for the overrides until the pillar files are merged in.
    pub pillar: Dict,
    /// In this run, and since a repository last changed.
    pub package_lists_are_fresh: Cell<bool>,
    pub has_held: Cell<bool>,
    /// A template has looked at the pillar.
    pub pillar_was_read: Cell<bool>,
    /// What SLS files know as `pillar`. As in Salt, their changes to it reach neither functions nor states.
    pub sls_pillar: Dict,
    roots: [Roots; 2],
    site_grains: Dict,
    grains: OnceCell<Dict>,
    imported: RefCell<HashMap<(Root, String), Rc<Template>>>,
}

impl Tree {
    pub fn new(input: Input) -> Result<Self> {
        const SITE_GRAINS: &str = "/etc/salt/grains";
        let written = input.inside.read_text(Path::new(SITE_GRAINS))?.unwrap_or_default();
        let written = yaml::load(&written)
            .and_then(|grains| grains.given().map_or(Ok(Dict::default()), |grains| grains.dict().cloned()));
        let site_grains = written.map_err(|error| error.about(SITE_GRAINS))?;
        site_grains.update(&json::from_object(&input.grains));
        let pillar = json::from_object(&input.pillar);
        let roots =
            [&input.file_roots, &input.pillar_roots].map(|tops| Roots::new(input.outside.clone(), tops.clone()));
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
            imported: RefCell::default(),
        })
    }

    pub fn grains(&self) -> &Dict {
        self.grains.get_or_init(|| {
            let Input { inside, outside, sysroot, facts, uid, .. } = &self.input;
            let grains = grains::measure(&**inside, &**outside, sysroot, &facts());
            grains.set("uid", *uid);
            grains.set("shell", self.shell());
            grains.update(&self.site_grains);
            grains
        })
    }

    pub fn read_pillar(&self) -> &Dict {
        self.pillar_was_read.set(true);
        &self.pillar
    }

    pub fn shell(&self) -> &str {
        self.input.environment.get("SHELL").filter(|shell| shell.starts_with('/')).map_or("/bin/sh", String::as_str)
    }

    pub fn id(&self) -> String {
        self.grains().get("id").unwrap_or_default().to_string()
    }

    /// The few of a minion's options that mean something here.
    pub fn options(&self) -> Dict {
        let options = Dict::from_iter([("id", self.id().as_str()), ("file_client", "local"), ("__cli", "salt-call")]);
        options.update(&[("saltenv", Value::None), ("pillarenv", Value::None)].into_iter().collect());
        options.set("test", self.input.dry_run);
        for (option, root) in [("file_roots", Root::States), ("pillar_roots", Root::Pillar)] {
            let tops = self.files(root).tops.iter().map(|top| top.display().to_string());
            options.set(option, Dict::from_iter([("base", tops.collect::<Value>())]));
        }
        options
    }

    pub fn files(&self, root: Root) -> &Roots {
        &self.roots[root as usize]
    }

    pub fn inspect(&self, place: &Path) -> Result<Option<Entry>> {
        Ok(self.input.outside.inspect(place)?)
    }

    pub fn locate(&self, root: Root, path: &str, kind: &Kind) -> Result<Option<PathBuf>> {
        self.files(root).locate(path, kind)
    }

    /// With any byte order mark kept, as Salt keeps it.
    pub fn read(&self, place: &Path) -> Result<String> {
        utf8(place, self.input.outside.sources()?.load(&Source::Outside(place.to_owned()))?)
    }

    /// Everything below a folder in any root, sorted: the path from that folder, and whether it is a folder itself.
    pub fn walk(&self, root: Root, folder: &str) -> Result<Vec<(String, bool)>> {
        let found = self.files(root).walk(folder, false)?;
        Ok(found.into_iter().map(|(path, kind)| (path, kind == Kind::Directory)).collect())
    }

    pub fn set_pillar(&self, from_files: &Dict) -> Result<()> {
        self.pillar.clear();
        self.pillar.update(from_files);
        data::merge(&self.pillar, &json::from_object(&self.input.pillar), false)?;
        self.sls_pillar.clear();
        self.sls_pillar.update(&self.pillar.deep_copy());
        Ok(())
    }
}

pub fn utf8(place: &Path, bytes: Vec<u8>) -> Result<String> {
    plimsoll_core::text::decode(place, &bytes)?;
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

/// One rendering, and what it met on the way.
pub struct Session<'a> {
    pub tree: &'a Tree,
    pub root: Root,
    machine: Option<&'a dyn Machine>,
    /// The template asked about the machine, and there was none to ask.
    pub wanted_machine: bool,
    pub refusals: Vec<Error>,
    depth: usize,
}

impl<'a> Session<'a> {
    pub fn new(tree: &'a Tree, root: Root, machine: Option<&'a dyn Machine>) -> Self {
        Self { tree, root, machine, wanted_machine: false, refusals: Vec::new(), depth: 0 }
    }

    pub fn machine(&mut self) -> Result<&'a dyn Machine> {
        self.wanted_machine |= self.machine.is_none();
        Ok(self.machine.ok_or("the machine cannot be asked yet")?)
    }

    /// After a refusal the rest ran on a placeholder, so the first refusal is the error.
    pub fn render(&mut self, template: &Template, variables: Dict) -> Result<Rendered> {
        self.depth += 1;
        if self.depth > 8 {
            bail!("templates render one another past the limit; look for one that renders itself");
        }
        let rendered = jinja::render(template, variables, self);
        self.depth -= 1;
        self.refusals.first().map_or(rendered, |refusal| Err(refusal.clone()))
    }

    /// Refuses what a template spells out and plimsoll lacks, on every branch.
    pub fn scan(&mut self, template: &Template, seen: &mut Vec<Rc<str>>) {
        let at = |line: &usize| Origin { file: template.file.clone(), line: *line };
        let functions = template.functions.iter().filter(|(name, _)| !functions::exists(name));
        self.refusals.extend(functions.map(|(name, line)| functions::refusal(name).at(&at(line))));
        for (name, line) in template.filters.iter().filter(|(name, _)| jinja::is_unsupported_filter(name)) {
            self.refusals.push(Error::unsupported(format!("filter `{name}`: not supported")).at(&at(line)));
        }
        for name in &template.imports {
            if let (false, Ok(Some(imported))) = (seen.contains(name), self.template(name)) {
                seen.push(name.clone());
                self.scan(&imported, seen);
            }
        }
    }
}

impl Site for Session<'_> {
    fn template(&mut self, path: &str) -> Result<Option<Rc<Template>>> {
        let key = (self.root, paths::normalize(path));
        if let Some(template) = self.tree.imported.borrow().get(&key) {
            return Ok(Some(template.clone()));
        }
        let Some(place) = self.tree.locate(self.root, path, &Kind::File)? else { return Ok(None) };
        let template = Rc::new(jinja::parse(place.to_string_lossy().into(), &self.tree.read(&place)?)?);
        self.tree.imported.borrow_mut().insert(key, template.clone());
        Ok(Some(template))
    }

    fn variable(&mut self, name: &str) -> Option<Value> {
        match name {
            "grains" => Some(self.tree.grains().clone().into()),
            "pillar" => Some(self.tree.read_pillar().clone().into()),
            "opts" => Some(self.tree.options().into()),
            "saltenv" => Some("base".into()),
            _ => None,
        }
    }

    fn has_function(&self, name: &str) -> bool {
        functions::exists(name)
    }

    fn call(&mut self, name: &str, args: Args) -> Result<Value> {
        functions::call(self, name, &args)
    }

    fn refuse(&mut self, refusal: Error) {
        self.refusals.push(refusal);
    }
}
