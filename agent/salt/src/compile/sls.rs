//! Finds an SLS file by its dotted name and renders it to YAML nodes that know their source lines.

use std::rc::Rc;

use plimsoll_core::machine::{FileKind, Machine};
use plimsoll_core::yaml::{YamlError, YamlKind, YamlNode};

use crate::error::{Error, Result, SourceLocation, bail, did_you_mean};
use crate::functions::{RenderSession, run_renderers};
use crate::jinja::RenderedText;
use crate::lowstate::Diagnostics;
use crate::python::{Dict, Value, glob, os_path, yaml};
use crate::tree::{MemoryLimit, RootKind, Tree, TreeNotes};

/// For states and for the pillar alike.
pub const MAX_INCLUDE_DEPTH: usize = 200;

/// Loads the SLS files of one kind of root.
pub struct SlsLoader<'a> {
    pub tree: &'a Tree,
    pub root: RootKind,
    machine: &'a dyn Machine,
    pub diagnostics: &'a mut Diagnostics,
    /// Every SLS name, listed when a glob or a hint first needs it.
    available: Option<Vec<String>>,
}

/// A rendered SLS file.
pub struct SlsDocument {
    /// It is an `init.sls`, which changes what a relative include means.
    pub is_init: bool,
    pub is_pillar: bool,
    /// `None` if it renders to nothing.
    pub node: Option<YamlNode>,
    pub notes: Rc<TreeNotes>,
    memory: Rc<MemoryLimit>,
    file: Rc<str>,
    rendered: RenderedText,
}

impl SlsDocument {
    /// The line as it was written that gave this line of the rendered text.
    pub fn origin(&self, line: usize) -> SourceLocation {
        SourceLocation {
            file: self.file.clone(),
            line: self.rendered.source_line(line),
        }
    }

    /// What reading it costs, in the steps of a template.
    pub fn weight(&self) -> usize {
        self.rendered.text.len() / 64
    }

    fn located(&self, error: YamlError) -> Error {
        self.origin(error.line).error(error.problem)
    }

    /// A node as the Python value that Salt would load.
    pub fn value(&self, node: &YamlNode) -> Result<Value> {
        yaml::to_value(node, &|_| self.memory.count_node()).map_err(|error| self.located(error))
    }

    /// An error unless the node is a mapping, or empty.
    pub fn entries<'n>(
        &self,
        node: Option<&'n YamlNode>,
        what: &str,
    ) -> Result<Vec<yaml::MappingEntry<'n>>> {
        let Some(node) = node else {
            return Ok(Vec::new());
        };
        if !matches!(node.kind, YamlKind::Mapping { .. }) && self.value(node)?.is_true() {
            return Err(self
                .origin(node.line)
                .error(format!("{what} must be a mapping")));
        }
        yaml::entries(node).map_err(|error| self.located(error))
    }

    /// An error at `line` unless the node is a list.
    pub fn items<'n>(&self, node: &'n YamlNode, line: usize, what: &str) -> Result<&'n [YamlNode]> {
        match &node.kind {
            YamlKind::Sequence { items, .. } => Ok(items),
            _ => Err(self.origin(line).error(format!(
                "{what} must be a list; start each of its lines with `- `"
            ))),
        }
    }
}

impl<'a> SlsLoader<'a> {
    /// Reads nothing yet.
    pub fn new(
        tree: &'a Tree,
        root: RootKind,
        machine: &'a dyn Machine,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        Self {
            tree,
            root,
            machine,
            diagnostics,
            available: None,
        }
    }

    fn available(&mut self) -> &[String] {
        self.available.get_or_insert_with(|| {
            let files = self.diagnostics.ok_or_report(self.tree.walk(self.root, ""));
            sls_names(&files.unwrap_or_default())
        })
    }

    /// The names that a glob matches, or else the name itself.
    pub fn expand(&mut self, name: &str) -> Vec<String> {
        if !glob::is_pattern(name) {
            return vec![name.to_owned()];
        }

        let matched: Vec<String> = self
            .available()
            .iter()
            .filter(|known| glob::matches(name, known))
            .cloned()
            .collect();
        if matched.is_empty() {
            vec![name.to_owned()]
        } else {
            matched
        }
    }

    /// The path under the root.
    pub fn find(&mut self, name: &str) -> Option<String> {
        let stem = name.replace('.', "/");
        for path in [format!("{stem}.sls"), format!("{stem}/init.sls")] {
            match self.tree.locate(self.root, &path, &FileKind::File) {
                Ok(Some(_)) => return Some(path),
                Ok(None) => {}
                Err(error) => self.diagnostics.error(error),
            }
        }
        None
    }

    /// `None` if it is missing or does not render, which is then among the diagnostics.
    pub fn load(
        &mut self,
        name: &str,
        asked_at: Option<&SourceLocation>,
        variables: Dict,
    ) -> Option<SlsDocument> {
        let Some(path) = self.find(name) else {
            self.report_missing(name, asked_at);
            return None;
        };

        let mut session = RenderSession::new(self.tree, self.root, Some(self.machine));
        let document = render(&mut session, name, &path, variables);
        for refusal in session.refusals {
            self.diagnostics.error(refusal);
        }
        self.diagnostics.ok_or_report(document)
    }

    fn report_missing(&mut self, name: &str, asked_at: Option<&SourceLocation>) {
        let directories = &self.tree.files(self.root).directories;
        let roots: Vec<String> = directories
            .iter()
            .map(|root| root.display().to_string())
            .collect();
        let roots = roots.join(" or ");
        let hint = did_you_mean(name, self.available().iter().map(String::as_str));

        let error = Error::from(format!("there is no SLS `{name}` in {roots}{hint}"));
        self.diagnostics.error(match asked_at {
            Some(origin) => error.at(origin),
            None => error,
        });
    }
}

/// The dotted names of the SLS files among these, sorted. No name can reach a path with a dot in
/// it.
fn sls_names(files: &[(String, bool)]) -> Vec<String> {
    let mut names: Vec<String> = files
        .iter()
        .filter_map(|(path, _)| path.strip_suffix(".sls"))
        .filter(|stem| !stem.contains('.'))
        .map(|stem| stem.trim_end_matches("/init").replace('/', "."))
        .collect();
    names.sort();
    names.dedup();
    names
}

fn render(
    session: &mut RenderSession<'_>,
    name: &str,
    path: &str,
    extra: Dict,
) -> Result<SlsDocument> {
    let Some(place) = session.tree.locate(session.root, path, &FileKind::File)? else {
        bail!("the SLS `{name}` was removed while the tree was being read");
    };
    let file: Rc<str> = place.to_string_lossy().into();
    let text = session.tree.read(&place)?;

    let variables = sls_context(name, path, &file);
    if session.root == RootKind::States {
        variables.set("pillar", session.tree.sls_pillar.clone());
    }
    variables.update(&extra);
    let (rendered, _) = run_renderers(session, &file, text, "jinja|yaml", variables)?;

    let mut document = SlsDocument {
        is_init: os_path::basename(path) == "init.sls",
        is_pillar: session.root == RootKind::Pillar,
        node: None,
        notes: session.tree.notes.clone(),
        memory: session.tree.memory.clone(),
        file,
        rendered,
    };
    let node = yaml::watched_document(&document.rendered.text, &|_| document.memory.count_node());
    document.node = node.map_err(|error| document.located(error))?;
    Ok(document)
}

/// The variables that tell a template where it is.
///
/// `generate_sls_context` in
/// <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/templates.py>
fn sls_context(name: &str, path: &str, file: &str) -> Dict {
    let folder = os_path::dirname(path);
    Dict::from_iter([
        ("sls", name),
        ("tplpath", file),
        ("tplfile", path),
        ("tpldir", if folder.is_empty() { "." } else { folder }),
        ("tpldot", &folder.replace('/', ".")),
        ("slspath", folder),
        ("slsdotpath", &folder.replace('/', ".")),
        ("slscolonpath", &folder.replace('/', ":")),
        ("sls_path", &folder.replace('/', "_")),
    ])
}
