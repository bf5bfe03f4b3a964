//! Finds an SLS file by its dotted name and renders it to YAML nodes that know their source lines.

use std::rc::Rc;

use plimsoll_core::machine::{Kind, Machine};
use plimsoll_core::yaml::{self as nodes, Node};

use super::Findings;
use crate::error::{Error, Origin, Result, near_miss};
use crate::jinja::{self, Rendered};
use crate::python::{Dict, Value, glob};
use crate::session::Session;
use crate::tree::{Root, Tree};
use crate::{paths, yaml};

pub struct Loader<'a> {
    pub tree: &'a Tree,
    pub root: Root,
    machine: &'a dyn Machine,
    pub findings: &'a mut Findings,
    available: Option<Vec<String>>,
}

pub struct Document {
    pub is_init: bool,
    pub is_pillar: bool,
    /// `None` if it renders to nothing.
    pub node: Option<Node>,
    file: Rc<str>,
    rendered: Rendered,
}

impl Document {
    pub fn origin(&self, line: usize) -> Origin {
        Origin {
            file: self.file.clone(),
            line: self.rendered.source_line(line),
        }
    }

    /// What reading it costs, in the steps of a template.
    pub fn weight(&self) -> usize {
        self.rendered.text.len() / 64
    }

    fn located(&self, error: nodes::Error) -> Error {
        self.origin(error.line).error(error.problem)
    }

    pub fn value(&self, node: &Node) -> Result<Value> {
        yaml::to_value(node).map_err(|error| self.located(error))
    }

    /// An error unless the node is a mapping, or empty.
    pub fn entries<'n>(&self, node: Option<&'n Node>, what: &str) -> Result<Vec<yaml::Entry<'n>>> {
        let Some(node) = node else {
            return Ok(Vec::new());
        };
        if !matches!(node.kind, nodes::Kind::Mapping { .. }) && self.value(node)?.is_true() {
            return Err(self
                .origin(node.line)
                .error(format!("{what} must be a mapping")));
        }
        yaml::entries(node).map_err(|error| self.located(error))
    }

    pub fn items<'n>(&self, node: &'n Node, line: usize, what: &str) -> Result<&'n [Node]> {
        match &node.kind {
            nodes::Kind::Sequence { items, .. } => Ok(items),
            _ => Err(self.origin(line).error(format!(
                "{what} must be a list; start each of its lines with `- `"
            ))),
        }
    }
}

impl<'a> Loader<'a> {
    pub fn new(
        tree: &'a Tree,
        root: Root,
        machine: &'a dyn Machine,
        findings: &'a mut Findings,
    ) -> Self {
        Self {
            tree,
            root,
            machine,
            findings,
            available: None,
        }
    }

    fn available(&mut self) -> &[String] {
        self.available.get_or_insert_with(|| {
            let files = self
                .findings
                .keep(self.tree.walk(self.root, ""))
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
            self.findings
                .keep(self.tree.locate(self.root, path, &Kind::File))
                .flatten()
                .is_some()
        })
    }

    /// `None` if it is missing or does not render, which is then among the findings.
    pub fn load(
        &mut self,
        name: &str,
        asked_at: Option<&Origin>,
        variables: Dict,
    ) -> Option<Document> {
        let Some(path) = self.find(name) else {
            let roots = self
                .tree
                .files(self.root)
                .tops
                .iter()
                .map(|root| root.display().to_string())
                .collect::<Vec<_>>()
                .join(" or ");
            let hint = near_miss(name, self.available().iter().map(String::as_str));
            let error = Error::from(format!("there is no SLS `{name}` in {roots}{hint}"));
            self.findings
                .error(asked_at.map_or(error.clone(), |origin| error.at(origin)));
            return None;
        };
        let mut session = Session::new(self.tree, self.root, Some(self.machine));
        let document = read(&mut session, name, &path, variables);
        session
            .refusals
            .into_iter()
            .for_each(|refusal| self.findings.error(refusal));
        self.findings.keep(document)
    }
}

fn read(session: &mut Session<'_>, name: &str, path: &str, extra: Dict) -> Result<Document> {
    let place = session
        .tree
        .locate(session.root, path, &Kind::File)?
        .unwrap_or_default();
    let (file, text): (Rc<str>, _) = (place.to_string_lossy().into(), session.tree.read(&place)?);
    let folder = paths::dirname(path);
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
    if session.root == Root::States {
        variables.set("pillar", session.tree.sls_pillar.clone());
    }
    variables.update(&extra);
    let (rendered, _) = expand(session, &file, text, "jinja|yaml", variables)?;
    let mut document = Document {
        is_init: paths::basename(path) == "init.sls",
        is_pillar: session.root == Root::Pillar,
        node: None,
        file,
        rendered,
    };
    document.node =
        yaml::document(&document.rendered.text).map_err(|error| document.located(error))?;
    Ok(document)
}

/// Runs Jinja if the `#!` line or the default asks for it, and says whether data is to be read from the result.
fn expand(
    session: &mut Session<'_>,
    file: &Rc<str>,
    text: String,
    default: &str,
    variables: Dict,
) -> Result<(Rendered, bool)> {
    let first_line = text.lines().next().unwrap_or_default();
    let pipeline = first_line
        .strip_prefix("#!")
        .filter(|rest| !rest.starts_with('/'))
        .unwrap_or(default)
        .trim();
    let stages: Vec<&str> = pipeline.split(['|', '_']).map(str::trim).collect();
    if !stages
        .iter()
        .all(|stage| matches!(*stage, "jinja" | "yaml" | "json"))
    {
        let refusal = Error::unsupported(format!(
            "the renderer `{pipeline}` is not supported; use jinja, yaml or json"
        ));
        return Err(refusal.at(&Origin {
            file: file.clone(),
            line: 1,
        }));
    }
    let is_data = stages != ["jinja"];
    if !stages.contains(&"jinja") {
        return Ok((Rendered::verbatim(text), is_data));
    }
    Ok((
        session.render(&jinja::parse(file.clone(), &text)?, variables)?,
        is_data,
    ))
}

/// For `slsutil.renderer`.
pub fn render_text(
    session: &mut Session<'_>,
    text: &str,
    default: &str,
    variables: Dict,
) -> Result<Value> {
    match expand(
        session,
        &"<rendered text>".into(),
        text.to_owned(),
        default,
        variables,
    )? {
        (rendered, true) => yaml::load(&rendered.text),
        (rendered, false) => Ok(rendered.text.into()),
    }
}
