//! Python's [arithmetic], membership, indexing and [slicing]. Integers have 64 bits here, and a
//! result that needs more is an error.
//!
//! [arithmetic]:
//! <https://docs.python.org/3/reference/expressions.html#binary-arithmetic-operations> [slicing]:
//! <https://docs.python.org/3/library/stdtypes.html#common-sequence-operations>

use super::{MAX_ITEMS, Value, format, within_text_limit, work};
use crate::error::{Result, bail};

/// The error for an integer that only Python could hold.
pub const TOO_LARGE: &str = "the result does not fit in 64 bits";

/// `+`, `-`, `*`, `/`, `//`, `%` or `**`, or Jinja's `~`.
pub fn arithmetic(operator: &str, left: &Value, right: &Value) -> Result<Value> {
    match (operator, left.defined()?, right.defined()?) {
        ("+", Value::Str(a), Value::Str(b)) => concat(a, b),
        ("~", ..) => concat(&left.to_string(), &right.to_string()),
        ("+", Value::List(_), Value::List(_)) | ("+", Value::Tuple(_), Value::Tuple(_)) => {
            checked_like(left, [left.items()?, right.items()?].concat())
        }
        ("%", Value::Str(template), _) => format::percent(template, right).map(Value::from),
        ("*", Value::Str(_) | Value::List(_) | Value::Tuple(_), Value::Int(_) | Value::Bool(_)) => {
            repeat(left, right.int()?)
        }
        ("*", Value::Int(_) | Value::Bool(_), Value::Str(_) | Value::List(_) | Value::Tuple(_)) => {
            repeat(right, left.int()?)
        }
        _ => numeric(operator, left, right),
    }
}

fn numeric(operator: &str, left: &Value, right: &Value) -> Result<Value> {
    let (Some(a), Some(b)) = (left.as_float(), right.as_float()) else {
        bail!(
            "`{operator}` cannot join {} and {}",
            left.kind(),
            right.kind()
        );
    };
    if b == 0.0 && matches!(operator, "/" | "//" | "%") {
        bail!("division by zero");
    }

    // Integers give an integer, except by `/` or a negative power.
    match (left.int(), right.int()) {
        (Ok(a), Ok(b)) if operator != "/" && (operator != "**" || b >= 0) => {
            Ok(Value::Int(int_arithmetic(operator, a, b).ok_or(TOO_LARGE)?))
        }
        _ => Ok(Value::Float(float_arithmetic(operator, a, b))),
    }
}

/// Python's `int` of a decimal number.
pub fn truncated(real: f64) -> Result<i64> {
    Ok((real.abs() < i64::MAX as f64)
        .then_some(real as i64)
        .ok_or(TOO_LARGE)?)
}

fn concat(left: &str, right: &str) -> Result<Value> {
    within_text_limit(left.len() + right.len())?;
    Ok([left, right].concat().into())
}

/// `None` on overflow. Python's division rounds down, where Rust's rounds towards zero.
fn int_arithmetic(operator: &str, a: i64, b: i64) -> Option<i64> {
    let rounds_up = || {
        a.checked_rem(b)
            .map(|rest| rest != 0 && (rest < 0) != (b < 0))
    };

    match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => Some(a.checked_div(b)? - i64::from(rounds_up()?)),
        "%" => Some(a.checked_rem(b)? + if rounds_up()? { b } else { 0 }),
        _ => a.checked_pow(u32::try_from(b).ok()?),
    }
}

fn float_arithmetic(operator: &str, a: f64, b: f64) -> f64 {
    match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" => (a / b).floor(),
        "%" if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
        "%" => a % b,
        _ => a.powf(b),
    }
}

fn repeat(value: &Value, times: i64) -> Result<Value> {
    let times = usize::try_from(times).unwrap_or(0);
    if let Value::Str(text) = value {
        within_text_limit(text.len().saturating_mul(times))?;
        return Ok(text.repeat(times).into());
    }

    let items = value.items()?;
    let count = items.len().saturating_mul(times).min(MAX_ITEMS);
    checked_like(value, items.iter().cycle().take(count).cloned().collect())
}

fn checked_like(model: &Value, items: Vec<Value>) -> Result<Value> {
    let made = like(model, items);
    made.size().map(|_| made)
}

/// A tuple if `model` is one, and otherwise a list.
fn like(model: &Value, items: Vec<Value>) -> Value {
    match model {
        Value::Tuple(_) => Value::tuple(items),
        _ => items.into(),
    }
}

/// The six comparisons, `in` and `not in`.
pub fn relation(operator: &str, left: &Value, right: &Value) -> Result<bool> {
    let left = left.defined()?;
    let right = right.defined()?;

    Ok(match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => left.compare(right)?.is_lt(),
        "<=" => left.compare(right)?.is_le(),
        ">" => left.compare(right)?.is_gt(),
        ">=" => left.compare(right)?.is_ge(),
        _ => contains(right, left)? == (operator == "in"),
    })
}

fn contains(container: &Value, item: &Value) -> Result<bool> {
    match container {
        Value::Str(text) => {
            work::spend(text.len() / 64)?;
            Ok(text.contains(item.str()?))
        }
        Value::Dict(dict) => Ok(dict.lookup(item.hashable()?).is_some()),
        _ => {
            work::spend(work::length(container) / 8)?;
            Ok(container.items()?.contains(item))
        }
    }
}

/// Counts a negative index from the end.
pub fn position(index: i64, len: usize) -> Option<usize> {
    let index = if index < 0 {
        index.checked_add_unsigned(len as u64)?
    } else {
        index
    };
    usize::try_from(index).ok().filter(|index| *index < len)
}

/// `container[key]`, or `None` where Python would raise an error.
pub fn index(container: &Value, key: &Value) -> Option<Value> {
    match container {
        Value::Dict(dict) => dict.lookup(key),
        Value::List(items) => item_at(&items.borrow(), key),
        Value::Tuple(items) => item_at(items, key),
        Value::Str(text) => {
            let at = position(key.int().ok()?, text.chars().count())?;
            Some(text.chars().nth(at)?.to_string().into())
        }
        _ => None,
    }
}

fn item_at(items: &[Value], key: &Value) -> Option<Value> {
    items.get(position(key.int().ok()?, items.len())?).cloned()
}

/// `container[start:stop:step]`. A bound that is out of range is moved to the nearest end.
pub fn slice(container: &Value, [start, stop, step]: [Value; 3]) -> Result<Value> {
    if matches!(container, Value::Dict(_)) {
        bail!("a mapping cannot be sliced");
    }

    let len = container.len()? as i64;
    let step = step.given().map_or(Ok(1), Value::int)?;
    let (low, high) = if step < 0 { (-1, len - 1) } else { (0, len) };
    let bound = |value: &Value, default| match value.given() {
        Some(value) => value
            .int()
            .map(|at| if at < 0 { at + len } else { at }.clamp(low, high)),
        None => Ok(default),
    };
    let (first, last) = if step < 0 { (high, low) } else { (low, high) };
    let picked = steps(bound(&start, first)?, bound(&stop, last)?, step)?;

    if let Value::Str(text) = container {
        let chars: Vec<char> = text.chars().collect();
        return Ok(picked
            .filter_map(|at| chars.get(at as usize))
            .collect::<String>()
            .into());
    }
    let items = container.items()?;
    let picked = picked.filter_map(|at| items.get(at as usize).cloned());
    Ok(like(container, picked.collect()))
}

/// Python's `range`.
pub fn steps(start: i64, stop: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    if step == 0 {
        bail!("the step cannot be zero");
    }
    let all = std::iter::successors(Some(start), move |at| at.checked_add(step));
    Ok(all.take_while(move |at| if step < 0 { *at > stop } else { *at < stop }))
}

/// A stable sort by a key, which is an error if two keys cannot be compared.
pub fn sorted(
    items: Vec<Value>,
    reverse: bool,
    key: &dyn Fn(&Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    work::spend(items.len() * (4 + items.len().max(1).ilog2() as usize / 4))?;

    let mut keyed = items
        .into_iter()
        .map(|item| Ok((key(&item)?, item)))
        .collect::<Result<Vec<_>>>()?;

    keyed.sort_by(|a, b| {
        if reverse {
            b.0.total_order(&a.0)
        } else {
            a.0.total_order(&b.0)
        }
    });

    // The total order takes any two keys, so ask now whether Python would have.
    for pair in keyed.windows(2) {
        pair[0].0.compare(&pair[1].0)?;
    }
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

/// The first of each group of equal items, in order.
pub fn unique(items: impl IntoIterator<Item = Value>) -> Vec<Value> {
    items
        .into_iter()
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}
