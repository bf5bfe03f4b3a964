//! One call of a state function, and its place in the run order.

use std::rc::Rc;

use plimsoll_core::engine::Requisite;
use plimsoll_core::machine::StepLabel;
use serde_json::{Value as Json, json};

use crate::error::SourceLocation;
use crate::python::{self, Dict, Value};

/// One `- key: value` of a state, and the line that it came from.
#[derive(Clone)]
pub struct StateArg {
    pub key: Rc<str>,
    pub value: Value,
    pub origin: SourceLocation,
}

/// One state function with one name: an item of `state.show_lowstate`.
#[derive(Clone)]
pub struct LowChunk {
    pub module: Rc<str>,
    pub function: Rc<str>,
    pub id: Rc<str>,
    pub name: Rc<str>,
    pub sls: Rc<str>,
    pub included_from: Vec<Rc<str>>,
    /// One for each key.
    pub args: Vec<StateArg>,
    /// Its place under `names`, from 1; otherwise 0.
    pub position: usize,
    pub origin: SourceLocation,
}

impl LowChunk {
    /// The argument with this key. `name` is not among them.
    pub fn arg(&self, key: &str) -> Option<&StateArg> {
        self.args.iter().find(|arg| *arg.key == *key)
    }

    /// Such as `file.managed`.
    pub fn full_function(&self) -> String {
        [&*self.module, &self.function].join(".")
    }

    /// How reports name it.
    pub fn label(&self) -> StepLabel {
        StepLabel::new(&self.sls, &self.id, &self.full_function(), &self.name)
    }

    /// Whether `watch` is more to it than `require`.
    pub fn has_mod_watch(&self) -> bool {
        matches!(
            &*self.module,
            "cmd" | "module" | "mount" | "pkg" | "service" | "test"
        )
    }

    /// Gives back the argument that it replaces. A `name` that is not text stands for the ID.
    pub fn set(&mut self, arg: StateArg) -> Option<StateArg> {
        if *arg.key == *"name" {
            self.name = match arg.value {
                Value::Str(name) => name,
                _ => self.id.clone(),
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

    /// As `state.show_lowstate` prints it.
    pub fn to_json(&self, order: f64) -> Json {
        let mut low = json!({
            "state": *self.module,
            "fun": *self.function,
            "name": *self.name,
            "__id__": *self.id,
            "__sls__": *self.sls,
            "__env__": "base",
        });
        if !self.included_from.is_empty() {
            low["__sls_included_from__"] = self.included_from.iter().map(|sls| &**sls).collect();
        }

        for arg in &self.args {
            low[&*arg.key] = python::json::to_json(&arg.value);
        }
        low["order"] = if order.fract() == 0.0 {
            json!(order as i64)
        } else {
            json!(order)
        };
        low
    }
}

/// One turn in the run order.
pub struct ScheduledChunk {
    /// Its place among the chunks.
    pub chunk: usize,
    /// It is the dry run by which a `prereq` learns whether the chunk would change anything.
    pub is_trial: bool,
    pub order: f64,
    /// Places among the earlier turns.
    pub requisites: Vec<(Requisite, usize)>,
}

/// `kind: value` as its two halves, or a bare value with no kind.
pub fn split_single_key(item: &Value) -> (Option<String>, Value) {
    match item.dict().map(Dict::entries).as_deref() {
        Ok([(kind, value)]) => (Some(kind.to_string()), value.clone()),
        _ => (None, item.clone()),
    }
}
