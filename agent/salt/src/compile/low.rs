//! Salt's low state: one chunk for each function and name.

use std::rc::Rc;

use plimsoll_core::engine::Label;
use serde_json::{Value as Json, json};

use super::Findings;
use super::high::{Arg, Block, Declaration, High, single};
use crate::error::{Origin, Result, bail};
use crate::python::{self, Value, ops};

const MAX_STATES: usize = 100_000;

#[derive(Clone)]
pub struct Chunk {
    pub module: Rc<str>,
    pub function: Rc<str>,
    pub id: Rc<str>,
    pub name: Rc<str>,
    pub sls: Rc<str>,
    pub included_from: Vec<Rc<str>>,
    /// One for each key.
    pub args: Vec<Arg>,
    /// Its place under `names`, from 1; otherwise 0.
    pub position: usize,
    pub origin: Origin,
}

impl Chunk {
    pub fn arg(&self, key: &str) -> Option<&Arg> {
        self.args.iter().find(|arg| *arg.key == *key)
    }

    pub fn state(&self) -> String {
        [&*self.module, &self.function].join(".")
    }

    pub fn label(&self) -> Label {
        Label::new(&self.sls, &self.id, &self.state(), &self.name)
    }

    /// Whether `watch` is more to it than `require`.
    pub fn reacts(&self) -> bool {
        matches!(
            &*self.module,
            "cmd" | "module" | "mount" | "pkg" | "service" | "test"
        )
    }

    fn set(&mut self, arg: Arg) -> Option<Arg> {
        if *arg.key == *"name" {
            self.name = if let Value::Str(name) = arg.value {
                name
            } else {
                self.id.clone()
            };
            return None;
        }
        match self.args.iter_mut().find(|ours| ours.key == arg.key) {
            Some(ours) => Some(std::mem::replace(ours, arg)),
            None => {
                self.args.push(arg);
                None
            }
        }
    }

    pub fn to_json(&self, order: f64) -> Json {
        let mut low = json!({"state": *self.module, "fun": *self.function, "name": *self.name, "__id__": *self.id, "__sls__": *self.sls, "__env__": "base"});
        if !self.included_from.is_empty() {
            low["__sls_included_from__"] = self.included_from.iter().map(|sls| &**sls).collect();
        }
        self.args
            .iter()
            .for_each(|arg| low[&*arg.key] = python::json::to_json(&arg.value));
        low["order"] = if order.fract() == 0.0 {
            json!(order as i64)
        } else {
            json!(order)
        };
        low
    }
}

pub fn flatten(high: High, findings: &mut Findings) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    for declaration in high.declarations.into_values() {
        for block in &declaration.blocks {
            let made =
                chunks_of(&declaration, block, findings).map_err(|error| error.at(&block.origin));
            chunks.extend(findings.keep(made).unwrap_or_default());
            if chunks.len() > MAX_STATES {
                findings.error(block.origin.error(format!(
                    "the tree has more than the limit of {MAX_STATES} states"
                )));
                return Vec::new();
            }
        }
    }
    chunks
}

fn chunks_of(
    declaration: &Declaration,
    block: &Block,
    findings: &mut Findings,
) -> Result<Vec<Chunk>> {
    let Declaration {
        id,
        sls,
        included_from,
        ..
    } = declaration;
    let Some(function) = block.function.clone() else {
        bail!("`{id}` names no function of `{}`", block.module)
    };
    let (module, origin, included_from) = (
        block.module.clone(),
        block.origin.clone(),
        included_from.clone(),
    );
    let mut chunk = Chunk {
        module,
        function,
        id: id.clone(),
        name: id.clone(),
        sls: sls.clone(),
        included_from,
        args: Vec::new(),
        position: 0,
        origin,
    };
    let mut names = Vec::new();
    for arg in &block.args {
        if *arg.key == *"names" {
            names.extend(
                arg.value
                    .as_sequence()
                    .ok_or_else(|| arg.origin.error("`names` must be a list"))?,
            );
        } else if *arg.key == *"name" && arg.value.as_str().is_none() {
            findings.warn(arg.origin.error(format!(
                "`name` is {}, so Salt uses the ID instead; put it in quotes",
                arg.value.kind()
            )));
        } else if let Some(lost) = chunk.set(arg.clone()) {
            findings.warn(lost.origin.error(format!(
                "`{}` is given again at {}, so Salt ignores this one",
                lost.key, arg.origin
            )));
        }
    }
    if names.is_empty() {
        return Ok(vec![watch_as_require(chunk)]);
    }
    let named = |(index, entry): (usize, Value)| {
        let (name, overrides) = match single(&entry) {
            (Some(name), overrides) => (name, overrides.one_or_many()),
            (None, name) => (name.to_string(), Vec::new()),
        };
        let mut chunk = Chunk {
            name: name.into(),
            position: index + 1,
            ..chunk.clone()
        };
        for overrides in &overrides {
            for (key, value) in overrides.dict()?.entries() {
                chunk.set(Arg {
                    key: key.to_string().into(),
                    value,
                    origin: block.origin.clone(),
                });
            }
        }
        Ok(watch_as_require(chunk))
    };
    ops::unique(names)
        .into_iter()
        .take(MAX_STATES + 1)
        .enumerate()
        .map(named)
        .collect()
}

fn watch_as_require(mut chunk: Chunk) -> Chunk {
    for (watch, require) in [("watch", "require"), ("watch_any", "require_any")] {
        if let Some(at) = chunk
            .args
            .iter()
            .position(|arg| *arg.key == *watch && arg.value.as_sequence().is_some())
            .filter(|_| !chunk.reacts())
        {
            let watched = chunk.args.remove(at);
            let required = chunk
                .arg(require)
                .map(|arg| arg.value.one_or_many())
                .unwrap_or_default();
            chunk.set(Arg {
                key: require.into(),
                value: [required, watched.value.one_or_many()].concat().into(),
                ..watched
            });
        }
    }
    chunk
}
