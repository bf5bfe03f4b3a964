//! Finds an SLS file by its dotted name and renders it to YAML nodes that know their source lines.

use std::rc::Rc;

use plimsoll_core::machine::{FileKind, Machine};
use plimsoll_core::yaml::{self as nodes, YamlNode};

use crate::error::{Error, Result, SourceLocation, did_you_mean};
use crate::functions::{RenderSession, run_renderers};
use crate::jinja::RenderedText;
use crate::lowstate::Diagnostics;
use crate::python::{Dict, Value, glob, os_path, yaml};
use crate::tree::{RootKind, Tree};

pub struct Loader<'a> {
    pub tree: &'a Tree,
    pub root: RootKind,
    machine: &'a dyn Machine,
    pub diagnostics: &'a mut Diagnostics,
    available: Option<Vec<String>>,
}

pub struct Document {
    pub is_init: bool,
    pub is_pillar: bool,
    /// `None` if it renders to nothing.
    pub node: Option<YamlNode>,
    file: Rc<str>,
    rendered: RenderedText,
}

impl Document {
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

    fn located(&self, error: nodes::YamlError) -> Error {
        self.origin(error.line).error(error.problem)
    }

    pub fn value(&self, node: &YamlNode) -> Result<Value> {
        yaml::to_value(node).map_err(|error| self.located(error))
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
        if !matches!(node.kind, nodes::YamlKind::Mapping { .. }) && self.value(node)?.is_true() {
            return Err(self
                .origin(node.line)
                .error(format!("{what} must be a mapping")));
        }
        yaml::entries(node).map_err(|error| self.located(error))
    }

    pub fn items<'n>(&self, node: &'n YamlNode, line: usize, what: &str) -> Result<&'n [YamlNode]> {
        match &node.kind {
            nodes::YamlKind::Sequence { items, .. } => Ok(items),
            _ => Err(self.origin(line).error(format!(
                "{what} must be a list; start each of its lines with `- `"
            ))),
        }
    }
}

impl<'a> Loader<'a> {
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
            let files = self
                .diagnostics
                .ok_or_report(self.tree.walk(self.root, ""))
                .unwrap_or_default();
            let stems = files
                .iter()
                .filter_map(|(path, _)| path.strip_suffix(".sls"))
                .filter(|stem| !stem.contains('.'));
            let mut names: Vec<String> = stems
                .map(|stem| stem.trim_end_matches("/init").replace('/', "."))
                .collect();
            names.sort();
            names.dedup();
            names
        })
    }

    /// The names that a glob matches, or else the name itself.
    pub fn expand(&mut self, name: &str) -> Vec<String> {
        let known = if glob::is_pattern(name) {
            self.available()
        } else {
            &[]
        };
        let matched: Vec<String> = known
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
        let mut candidates = [format!("{stem}.sls"), format!("{stem}/init.sls")].into_iter();
        candidates.find(|path| {
            self.diagnostics
                .ok_or_report(self.tree.locate(self.root, path, &FileKind::File))
                .flatten()
                .is_some()
        })
    }

    /// `None` if it is missing or does not render, which is then among the findings.
    pub fn load(
        &mut self,
        name: &str,
        asked_at: Option<&SourceLocation>,
        variables: Dict,
    ) -> Option<Document> {
        let Some(path) = self.find(name) else {
            let roots = self
                .tree
                .files(self.root)
                .directories
                .iter()
                .map(|root| root.display().to_string())
                .collect::<Vec<_>>()
                .join(" or ");
            let hint = did_you_mean(name, self.available().iter().map(String::as_str));
            let error = Error::from(format!("there is no SLS `{name}` in {roots}{hint}"));
            self.diagnostics
                .error(asked_at.map_or(error.clone(), |origin| error.at(origin)));
            return None;
        };
        let mut session = RenderSession::new(self.tree, self.root, Some(self.machine));
        let document = read(&mut session, name, &path, variables);
        session
            .refusals
            .into_iter()
            .for_each(|refusal| self.diagnostics.error(refusal));
        self.diagnostics.ok_or_report(document)
    }
}

fn read(session: &mut RenderSession<'_>, name: &str, path: &str, extra: Dict) -> Result<Document> {
    let place = session
        .tree
        .locate(session.root, path, &FileKind::File)?
        .unwrap_or_default();
    let (file, text): (Rc<str>, _) = (place.to_string_lossy().into(), session.tree.read(&place)?);
    let folder = os_path::dirname(path);
    let variables = Dict::from_iter([
        ("sls", name),
        ("tplpath", &file),
        ("tplfile", path),
        ("tpldir", if folder.is_empty() { "." } else { folder }),
        ("tpldot", &folder.replace('/', ".")),
        ("slspath", folder),
        ("slsdotpath", &folder.replace('/', ".")),
        ("slscolonpath", &folder.replace('/', ":")),
        ("sls_path", &folder.replace('/', "_")),
    ]);
    if session.root == RootKind::States {
        variables.set("pillar", session.tree.sls_pillar.clone());
    }
    variables.update(&extra);
    let (rendered, _) = run_renderers(session, &file, text, "jinja|yaml", variables)?;
    let mut document = Document {
        is_init: os_path::basename(path) == "init.sls",
        is_pillar: session.root == RootKind::Pillar,
        node: None,
        file,
        rendered,
    };
    document.node =
        yaml::document(&document.rendered.text).map_err(|error| document.located(error))?;
    Ok(document)
}
