//! The values that exist only inside templates, and how `.` and `[]` look into any value.
//!
//! The look-ups follow `getattr` and `getitem` in [Jinja's
//! environment](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/environment.py>).

use std::cell::Cell;
use std::rc::Rc;

use super::scope::Scope;
use super::syntax::{For, Macro, Name};
use crate::error::Result;
use crate::python::{CallArgs, Dict, Value, methods, ops};

/// What a [`Value::Object`] holds.
pub enum Object {
    /// With the scope that it was defined in.
    Macro(Rc<Macro>, Rc<Scope>),
    /// An imported template: its variables, and what it printed.
    Module {
        file: Rc<str>,
        exports: Dict,
        text: String,
    },
    Namespace(Dict),
    Loop(Loop),
    /// A method that is bound to its receiver, and not yet called.
    Method(Value, Name),
    Global(Name),
    /// `salt`, `salt.pillar` or `salt['pillar.get']`.
    Salt(String),
    /// The items, and the index of the next.
    Cycler(Vec<Value>, Cell<usize>),
    /// The separator, and whether the first call has been made.
    Joiner(Value, Cell<bool>),
}

/// The variable `loop`: [Jinja's
/// `LoopContext`](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/runtime.py>).
pub struct Loop {
    pub items: Rc<[Value]>,
    pub index: usize,
    pub depth: usize,
    /// What a recursive call runs again.
    pub statement: Rc<For>,
    pub scope: Rc<Scope>,
    /// The last arguments of `loop.changed`.
    pub last_changed: Rc<Cell<Option<Vec<Value>>>>,
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        Self::Object(Rc::new(object))
    }
}

/// `None` for plain data.
pub fn object(value: &Value) -> Option<&Object> {
    if let Value::Object(object) = value {
        object.downcast_ref()
    } else {
        None
    }
}

/// `value.name`, which prefers a method to a key.
pub fn attribute(value: &Value, name: &Name) -> Result<Value> {
    let found = member(value.defined()?, name).or_else(|| ops::index(value, &name.clone().into()));
    Ok(found.unwrap_or_else(|| absent(value, name)))
}

/// `value[key]`, which prefers a key to a method.
pub fn item(value: &Value, key: &Value) -> Result<Value> {
    let found = ops::index(value.defined()?, key.defined()?);
    let found = found.or_else(|| match key {
        Value::Str(name) => member(value, name),
        _ => None,
    });
    Ok(found.unwrap_or_else(|| absent(value, &key.to_string())))
}

/// Follows a path such as `address.0`, as filters do for their `attribute`.
pub fn follow_path(value: &Value, path: &Value) -> Result<Value> {
    match path.given() {
        None => Ok(value.clone()),
        Some(Value::Str(path)) => {
            let mut here = value.clone();
            for part in path.split('.') {
                let key = part.parse().map_or_else(|_| part.into(), Value::Int);
                here = item(&here, &key)?;
            }
            Ok(here)
        }
        Some(key) => item(value, key),
    }
}

fn absent(value: &Value, name: &str) -> Value {
    Value::missing(match object(value) {
        Some(Object::Module { file, .. }) => format!("{file} does not define `{name}`"),
        _ => format!("{} has no key or attribute `{name}`", value.kind()),
    })
}

/// A method or a field, as against a key.
fn member(value: &Value, name: &Name) -> Option<Value> {
    let method = || Some(Object::Method(value.clone(), name.clone()).into());
    match (object(value), &**name) {
        (None, _) if methods::exists(value, name) => method(),
        // The pairs of `groupby`.
        (None, "grouper" | "list") if matches!(value, Value::Tuple(_)) => {
            ops::index(value, &usize::from(**name == *"list").into())
        }
        (Some(Object::Module { exports, .. }), _) => exports.get(name),
        (Some(Object::Namespace(fields)), _) => fields.get(name),
        (Some(Object::Salt(module)), "get") if module.is_empty() => method(),
        (Some(Object::Salt(module)), _) if module.is_empty() => {
            Some(Object::Salt(name.to_string()).into())
        }
        (Some(Object::Salt(module)), _) => Some(Object::Salt(format!("{module}.{name}")).into()),
        (Some(Object::Loop(_)), "cycle" | "changed")
        | (Some(Object::Cycler(..)), "next" | "reset") => method(),
        (Some(Object::Loop(state)), _) => state.field(name),
        (Some(Object::Cycler(items, at)), "current") => items.get(at.get()).cloned(),
        _ => None,
    }
}

impl Loop {
    fn field(&self, name: &str) -> Option<Value> {
        let index = self.index;
        let length = self.items.len();

        Some(match name {
            "index" => (index + 1).into(),
            "index0" => index.into(),
            "revindex" => (length - index).into(),
            "revindex0" => (length - index - 1).into(),
            "first" => (index == 0).into(),
            "last" => (index + 1 == length).into(),
            "length" => length.into(),
            "depth" => (self.depth + 1).into(),
            "depth0" => self.depth.into(),
            "previtem" => self.items.get(index.checked_sub(1)?)?.clone(),
            "nextitem" => self.items.get(index + 1)?.clone(),
            _ => return None,
        })
    }
}

/// Calls an [`Object::Method`].
pub fn call_method(receiver: &Value, name: &str, args: CallArgs) -> Result<Value> {
    match (object(receiver), name) {
        (Some(Object::Loop(state)), "cycle") => cycle(&args.positional, state.index),
        // `changed`.
        (Some(Object::Loop(state)), _) => {
            let previous = state.last_changed.replace(Some(args.positional.clone()));
            Ok((previous != Some(args.positional)).into())
        }
        (Some(Object::Cycler(items, at)), "next") => {
            let current = at.replace((at.get() + 1) % items.len().max(1));
            cycle(items, current)
        }
        // `reset`.
        (Some(Object::Cycler(_, at)), _) => {
            at.set(0);
            Ok(Value::None)
        }
        _ => methods::call(receiver, name, &args),
    }
}

fn cycle(items: &[Value], turn: usize) -> Result<Value> {
    let item = items.get(turn % items.len().max(1));
    Ok(item.cloned().ok_or("nothing to cycle")?)
}
