//! What may follow `is`: [Jinja's
//! tests](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/tests.py>), and Salt's `match`.

use super::objects::{Object, object};
use crate::error::{Result, bail};
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{CallArgs, Value, methods, ops, work};

/// `value is name(args)`.
pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<bool> {
    work::spend(work::CALL)?;
    if name == "match" {
        let [pattern, ignore_case, multiline] = args.bind(["rgx", "ignorecase", "multiline"])?;
        let flags = RegexFlags::new(ignore_case.is_true(), multiline.is_true());
        let regex = Regex::new(pattern.str()?, flags)?;
        return Ok(regex.match_start(value.str()?)?.is_some());
    }

    let [other] = args.bind(["other"])?;
    let remainder = |divisor: &Value| ops::arithmetic("%", value, divisor);
    let is_collection = matches!(
        value,
        Value::Str(_) | Value::List(_) | Value::Tuple(_) | Value::Dict(_)
    );

    Ok(match name {
        "defined" => !value.is_undefined(),
        "undefined" => value.is_undefined(),
        "none" => matches!(value, Value::None),
        "boolean" => matches!(value, Value::Bool(_)),
        "true" | "false" => value.is(&Value::Bool(name == "true")),
        "integer" => matches!(value, Value::Int(_)),
        "float" => matches!(value, Value::Float(_)),
        "number" => value.as_float().is_some(),
        "string" => value.as_str().is_some(),
        "mapping" => matches!(value, Value::Dict(_)),
        "list" => matches!(value, Value::List(_)),
        "sequence" => is_collection,
        "iterable" => value.defined().map(|_| is_collection)?,
        "callable" => object(value)
            .is_some_and(|object| !matches!(object, Object::Module { .. } | Object::Namespace(_))),

        "lower" | "upper" => {
            let method = format!("is{name}");
            methods::call(&value.text()?.into(), &method, &CallArgs::default())?.is_true()
        }
        "odd" => remainder(&Value::Int(2))? == Value::Int(1),
        "even" => remainder(&Value::Int(2))? == Value::Int(0),
        "divisibleby" => remainder(&other)? == Value::Int(0),

        "sameas" => value.is(&other),
        "eq" | "equalto" => ops::relation("==", value, &other)?,
        "ne" => ops::relation("!=", value, &other)?,
        "lt" | "lessthan" => ops::relation("<", value, &other)?,
        "le" => ops::relation("<=", value, &other)?,
        "gt" | "greaterthan" => ops::relation(">", value, &other)?,
        "ge" => ops::relation(">=", value, &other)?,
        "==" | "!=" | "<" | "<=" | ">" | ">=" | "in" => ops::relation(name, value, &other)?,
        _ => bail!("there is no test `{name}`"),
    })
}
