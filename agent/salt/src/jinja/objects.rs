//! Scopes, and the values that exist only inside templates.

use std::cell::Cell;
use std::rc::Rc;

use super::syntax::{For, Macro, Name};
use crate::error::{Error, Result, bail};
use crate::python::{CallArgs, Dict, Value, methods, ops};

/// The sandbox's own limit.
const MAX_RANGE: usize = 100_000;

pub struct Scope {
    pub variables: Dict,
    parent: Option<Rc<Scope>>,
}

impl Scope {
    pub fn root(variables: Dict) -> Rc<Self> {
        Rc::new(Self {
            variables,
            parent: None,
        })
    }

    pub fn child(self: &Rc<Self>) -> Rc<Self> {
        Rc::new(Self {
            variables: Dict::default(),
            parent: Some(self.clone()),
        })
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
            .find_map(|scope| scope.variables.get(name))
    }
}

pub enum Object {
    Macro(Rc<Macro>, Rc<Scope>),
    Module {
        file: Rc<str>,
        exports: Dict,
        text: String,
    },
    Namespace(Dict),
    Loop(Loop),
    Method(Value, Name),
    Global(Name),
    /// `salt`, `salt.pillar` or `salt['pillar.get']`.
    Salt(String),
    Cycler(Vec<Value>, Cell<usize>),
    Joiner(Value, Cell<bool>),
}

pub struct Loop {
    pub items: Rc<[Value]>,
    pub index: usize,
    pub depth: usize,
    /// What a recursive call runs again.
    pub statement: Rc<For>,
    pub scope: Rc<Scope>,
    /// The last arguments of `loop.changed`.
    pub watched: Rc<Cell<Option<Vec<Value>>>>,
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        Self::Object(Rc::new(object))
    }
}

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
    let found = found.or_else(|| {
        if let Value::Str(name) = key {
            member(value, name)
        } else {
            None
        }
    });
    Ok(found.unwrap_or_else(|| absent(value, &key.to_string())))
}

/// Follows a path such as `address.0`, as filters do for their `attribute`.
pub fn follow(value: &Value, path: &Value) -> Result<Value> {
    match path.given() {
        None => Ok(value.clone()),
        Some(Value::Str(path)) => path.split('.').try_fold(value.clone(), |value, part| {
            item(
                &value,
                &part.parse().map_or_else(|_| part.into(), Value::Int),
            )
        }),
        Some(key) => item(value, key),
    }
}

fn absent(value: &Value, name: &str) -> Value {
    Value::missing(match object(value) {
        Some(Object::Module { file, .. }) => format!("{file} does not define `{name}`"),
        _ => format!("{} has no key or attribute `{name}`", value.kind()),
    })
}

fn member(value: &Value, name: &Name) -> Option<Value> {
    let method = || Some(Object::Method(value.clone(), name.clone()).into());
    match (object(value), &**name) {
        (None, _) if methods::exists(value, name) => method(),
        // The pairs of `groupby`.
        (None, "grouper" | "list") if matches!(value, Value::Tuple(_)) => {
            ops::index(value, &usize::from(**name == *"list").into())
        }
        (
            Some(
                Object::Module {
                    exports: variables, ..
                }
                | Object::Namespace(variables),
            ),
            _,
        ) => variables.get(name),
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
        let (index, length) = (self.index, self.items.len());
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

pub fn call_method(receiver: &Value, name: &str, args: CallArgs) -> Result<Value> {
    let nth = |items: &[Value], at: usize| {
        Ok(items
            .get(at % items.len().max(1))
            .cloned()
            .ok_or("nothing to cycle")?)
    };
    match (object(receiver), name) {
        (Some(Object::Loop(state)), "cycle") => nth(&args.positional, state.index),
        (Some(Object::Loop(state)), _) => Ok((state
            .watched
            .replace(Some(args.positional.clone()))
            != Some(args.positional))
        .into()),
        (Some(Object::Cycler(items, at)), "next") => {
            nth(items, at.replace((at.get() + 1) % items.len().max(1)))
        }
        (Some(Object::Cycler(_, at)), _) => {
            at.set(0);
            Ok(Value::None)
        }
        _ => methods::call(receiver, name, &args),
    }
}

pub fn global(name: &Name) -> Option<Value> {
    match &**name {
        "salt" => Some(Object::Salt(String::new()).into()),
        "range" | "dict" | "odict" | "namespace" | "cycler" | "joiner" | "raise" | "ifelse"
        | "show_full_context" => Some(Object::Global(name.clone()).into()),
        _ => None,
    }
}

pub fn call_global(name: &str, args: CallArgs) -> Result<Value> {
    Ok(match name {
        "range" => {
            let [first, second, step] = args.bind(["start", "stop", "step"])?;
            let (start, stop) = if second.given().is_some() {
                (first.int()?, second.int()?)
            } else {
                (0, first.int()?)
            };
            let numbers: Value = ops::steps(start, stop, step.or(1_i64).int()?)?
                .take(MAX_RANGE + 1)
                .collect();
            if numbers.len()? > MAX_RANGE {
                bail!("the range is longer than the limit of {MAX_RANGE}");
            }
            numbers
        }
        "namespace" => Object::Namespace(methods::make_dict(&args)?).into(),
        "cycler" => Object::Cycler(args.positional, Cell::new(0)).into(),
        "joiner" => {
            Object::Joiner(args.bind(["sep"])?[0].clone().or(", "), Cell::new(false)).into()
        }
        "raise" => bail!("{}", args.bind(["msg"])?[0]),
        "ifelse" | "show_full_context" => {
            return Err(Error::unsupported(format!("`{name}` is not supported")));
        }
        _ => methods::make_dict(&args)?.into(),
    })
}
