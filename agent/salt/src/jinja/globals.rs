//! The functions that every template can name:
//! [Jinja's](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/defaults.py>) and Salt's.

use std::cell::Cell;

use super::objects::Object;
use super::syntax::Name;
use crate::error::{Error, Result, bail};
use crate::python::{CallArgs, Value, methods, ops};

/// The sandbox's own limit.
const MAX_RANGE: usize = 100_000;

/// The global of this name, for a template that has no such variable.
pub fn lookup(name: &Name) -> Option<Value> {
    match &**name {
        "salt" => Some(Object::Salt(String::new()).into()),
        "range" | "dict" | "odict" | "namespace" | "cycler" | "joiner" | "raise" | "ifelse"
        | "show_full_context" => Some(Object::Global(name.clone()).into()),
        _ => None,
    }
}

/// Calls a function that [`lookup`] gave.
pub fn call(name: &str, args: CallArgs) -> Result<Value> {
    Ok(match name {
        "range" => range(&args)?,
        "namespace" => Object::Namespace(methods::make_dict(&args)?).into(),
        "cycler" => Object::Cycler(args.positional, Cell::new(0)).into(),
        "joiner" => {
            Object::Joiner(args.bind(["sep"])?[0].clone().or(", "), Cell::new(false)).into()
        }
        "raise" => bail!("{}", args.bind(["msg"])?[0]),
        "ifelse" | "show_full_context" => {
            return Err(Error::unsupported(format!("`{name}` is not supported")));
        }
        // `dict` and `odict`.
        _ => methods::make_dict(&args)?.into(),
    })
}

fn range(args: &CallArgs) -> Result<Value> {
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
    Ok(numbers)
}
