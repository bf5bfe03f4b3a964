//! Filters for lists and mappings, Jinja's and Salt's.

use super::objects::follow;
use super::{filters, predicates};
use crate::error::{Result, bail};
use crate::python::{CallArgs, Dict, MAX_ITEMS, Value, ValueSize, methods, ops, within_item_limit};

/// `None` for a filter that is not one of these.
pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Option<Value>> {
    let empty = || Value::missing("the list is empty".to_owned());
    Ok(Some(match name {
        "length" | "count" => value.len()?.into(),
        "list" => value.items()?.into(),
        "first" => value.items()?.into_iter().next().unwrap_or_else(empty),
        "last" => value.items()?.pop().unwrap_or_else(empty),
        "reverse" => value
            .as_str()
            .map_or(value.items()?.into_iter().rev().collect(), |text| {
                text.chars().rev().collect::<String>().into()
            }),
        "items" => methods::pairs(value.dict()?.entries()).into(),
        "join" => {
            let [separator, path] = args.bind(["d", "attribute"])?;
            let parts = value
                .items()?
                .iter()
                .map(|item| follow(item, &path)?.text())
                .collect::<Result<Value>>()?;
            methods::call(
                &separator.or("").text()?.into(),
                "join",
                &CallArgs::of(vec![parts]),
            )?
        }
        "sum" => {
            let [path, start] = args.bind(["attribute", "start"])?;
            value
                .items()?
                .iter()
                .try_fold(start.or(0_i64), |sum, item| {
                    ops::arithmetic("+", &sum, &follow(item, &path)?)
                })?
        }
        "avg" => ops::arithmetic(
            "/",
            &filters::apply("sum", value, args)?,
            &value.len()?.into(),
        )?,
        "min" | "max" => {
            args.bind([])?;
            ops::sorted(value.items()?, name == "max", &|item| Ok(item.clone()))?
                .into_iter()
                .next()
                .ok_or("the list is empty")?
        }
        "sort" | "sorted_ignorecase" => {
            let [reverse, exact, paths] = args.bind(["reverse", "case_sensitive", "attribute"])?;
            let paths = paths.as_str().map_or_else(
                || vec![paths.clone()],
                |paths| paths.split(',').map(Value::from).collect(),
            );
            let key = |item: &Value| {
                paths
                    .iter()
                    .map(|path| Ok(folded(follow(item, path)?, &exact)))
                    .collect()
            };
            ops::sorted(value.items()?, reverse.is_true(), &key)?.into()
        }
        "dictsort" => {
            let [exact, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
            let side = Value::Int((by.as_str() == Some("value")).into());
            let key = |pair: &Value| Ok(folded(follow(pair, &side)?, &exact));
            ops::sorted(
                methods::pairs(value.dict()?.entries()),
                reverse.is_true(),
                &key,
            )?
            .into()
        }
        "groupby" => group_by(value, args)?,
        "map" => map(value, args)?,
        "select" | "reject" | "selectattr" | "rejectattr" => select(name, value, args)?,
        "batch" | "slice" => cut(name == "batch", value.items()?, args)?,
        "unique" => args.bind([]).and(value.items()).map(ops::unique)?.into(),
        "union" | "intersect" | "difference" | "symmetric_difference" => {
            let [ours, theirs] = [value.items()?, args.bind(["lst2"])?[0].items()?]
                .map(indexmap::IndexSet::<Value>::from_iter);
            let wanted = |item: &Value| match (ours.contains(item), theirs.contains(item)) {
                (true, true) => matches!(name, "union" | "intersect"),
                (true, false) => name != "intersect",
                _ => matches!(name, "union" | "symmetric_difference"),
            };
            ops::unique(
                ours.iter()
                    .chain(&theirs)
                    .filter(|item| wanted(item))
                    .cloned(),
            )
            .into()
        }
        "flatten" => {
            let [levels, keep_nulls] = args.bind(["levels", "preserve_nulls"])?;
            flatten(
                value.items()?,
                levels.given().map_or(Ok(i64::MAX), Value::int)?,
                keep_nulls.is_true(),
            )
            .into()
        }
        "zip" | "zip_longest" | "product" => combine(name, value, args)?,
        "combinations" | "combinations_with_replacement" | "permutations" => {
            selections(name, &value.items()?, args)?
        }
        "compress" => {
            let kept = value
                .items()?
                .into_iter()
                .zip(args.bind(["selectors"])?[0].items()?);
            kept.filter(|(_, selector)| selector.is_true())
                .map(|(item, _)| item)
                .collect()
        }
        "compare_dicts" => {
            let [new] = args.bind(["new"])?;
            let (old, new) = (value.dict()?, new.dict()?);
            let keys = ops::unique([new.keys(), old.keys()].concat()).into_iter();
            let sides = |key: Value| {
                let sides = [("old", old), ("new", new)]
                    .map(|(side, all)| (side, all.lookup(&key).unwrap_or("".into())));
                (key, Dict::from_iter(sides))
            };
            keys.filter(|key| old.lookup(key) != new.lookup(key))
                .map(sides)
                .collect::<Dict>()
                .into()
        }
        "sequence" if matches!(value, Value::Dict(_) | Value::Tuple(_)) => value.clone(),
        "sequence" => value.one_or_many().into(),
        "is_list" => matches!(value, Value::List(_)).into(),
        "is_iter" => matches!(value, Value::List(_) | Value::Tuple(_) | Value::Dict(_)).into(),
        "exactly_one_true" | "exactly_n_true" => {
            let wanted = args.bind(["amount"])?[0].clone().or(1_i64);
            (Value::from(value.items()?.iter().filter(|item| item.is_true()).count()) == wanted)
                .into()
        }
        "substring_in_list" => {
            let wanted = value.str()?;
            args.bind(["list_to_search"])?[0]
                .items()?
                .iter()
                .any(|item| item.to_string().contains(wanted))
                .into()
        }
        "compare_lists" => {
            let (old, new) = (value.items()?, args.bind(["new"])?[0].items()?);
            let only = |ours: &[Value], theirs: &[Value]| {
                ours.iter()
                    .filter(|item| !theirs.contains(item))
                    .cloned()
                    .collect::<Value>()
            };
            Value::Dict(
                [("new", only(&new, &old)), ("old", only(&old, &new))]
                    .into_iter()
                    .filter(|(_, items)| items.is_true())
                    .collect(),
            )
        }
        _ => return Ok(None),
    }))
}

/// Jinja sorts without regard to case unless told otherwise.
fn folded(key: Value, exact: &Value) -> Value {
    key.as_str()
        .filter(|_| !exact.is_true())
        .map(|text| text.to_lowercase().into())
        .unwrap_or(key)
}

fn or_default(value: Value, default: &Value) -> Value {
    default
        .given()
        .filter(|_| value.is_undefined())
        .cloned()
        .unwrap_or(value)
}

fn group_by(value: &Value, args: &CallArgs) -> Result<Value> {
    let [path, default, exact] = args.bind(["attribute", "default", "case_sensitive"])?;
    let label = |item: &Value| follow(item, &path).map(|label| or_default(label, &default));
    let key = |item: &Value| label(item).map(|label| folded(label, &exact));
    let items = ops::sorted(value.items()?, false, &key)?;
    let groups = items.chunk_by(|a, b| key(a) == key(b));
    groups
        .map(|group| Ok(Value::tuple([label(&group[0])?, group.to_vec().into()])))
        .collect()
}

/// The first positional argument, and the arguments without it.
fn shift(args: &CallArgs) -> (Option<&Value>, CallArgs) {
    let rest = args.positional.iter().skip(1).cloned().collect();
    (
        args.positional.first(),
        CallArgs {
            positional: rest,
            named: args.named.clone(),
        },
    )
}

fn map(value: &Value, args: &CallArgs) -> Result<Value> {
    let items = if value.is_true() {
        value.items()?
    } else {
        Vec::new()
    };
    if let (Some(filter), rest) = shift(args) {
        let mut size = ValueSize::default();
        let mut within_limits = |made: Value| size.add(&made, None, 0).map(|()| made);
        return items
            .iter()
            .map(|item| within_limits(filters::apply(filter.str()?, item, &rest)?))
            .collect();
    }
    let [path, default] = args.bind(["attribute", "default"])?;
    items
        .iter()
        .map(|item| Ok(or_default(follow(item, path.defined()?)?, &default)))
        .collect()
}

fn select(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let (path, args) = if name.ends_with("attr") {
        shift(args)
    } else {
        (None, args.clone())
    };
    let (test, args) = shift(&args);
    let mut kept = Vec::new();
    for item in if value.is_true() {
        value.items()?
    } else {
        Vec::new()
    } {
        let subject = follow(&item, path.unwrap_or(&Value::None))?;
        let passes = match test {
            Some(test) => predicates::apply(test.str()?, &subject, &args)?,
            None => subject.defined()?.is_true(),
        };
        kept.extend((passes == name.starts_with("select")).then_some(item));
    }
    Ok(kept.into())
}

/// `batch` makes rows of one length, `slice` a number of columns.
fn cut(rows: bool, items: Vec<Value>, args: &CallArgs) -> Result<Value> {
    let [count, fill] = args.bind([if rows { "linecount" } else { "slices" }, "fill_with"])?;
    let Some(count) = usize::try_from(count.int()?)
        .ok()
        .filter(|count| (1..=MAX_ITEMS).contains(count))
    else {
        bail!("the count must be between 1 and {MAX_ITEMS}");
    };
    let total = items.len();
    let (parts, full) = if rows {
        (total.div_ceil(count), count)
    } else {
        (count, total / count + 1)
    };
    let mut items = items.into_iter();
    let part = |at: usize| {
        let mut part: Vec<Value> = items
            .by_ref()
            .take(if rows || at < total % count {
                full
            } else {
                full - 1
            })
            .collect();
        if let Some(fill) = fill.given() {
            part.resize(full, fill.clone());
        }
        Value::from(part)
    };
    Ok((0..parts).map(part).collect())
}

fn flatten(items: Vec<Value>, levels: i64, keep_nulls: bool) -> Vec<Value> {
    let is_null = |item: &Value| {
        matches!(item, Value::None) || matches!(item.as_str(), Some("None" | "null"))
    };
    // Salt spreads a mapping too, into its keys.
    let inside = |item: &Value| {
        item.as_sequence()
            .or_else(|| Some(item.dict().ok()?.keys()))
    };
    let spread = |item: Value| match inside(&item).filter(|_| levels > 0) {
        Some(inner) => flatten(inner, levels - 1, keep_nulls),
        None => vec![item],
    };
    items
        .into_iter()
        .filter(|item| keep_nulls || !is_null(item))
        .flat_map(spread)
        .collect()
}

/// Python's `itertools` functions of these names.
fn selections(name: &str, items: &[Value], args: &CallArgs) -> Result<Value> {
    let (mut rows, mut work) = (vec![Vec::new()], 0);
    for _ in 0..args.bind(["r"])?[0].clone().or(items.len()).int()? {
        work = within_item_limit(
            work + 1 + rows.len() * items.len() * rows.first().map_or(1, |row| row.len() + 1),
        )?;
        let may_follow = |row: &Vec<usize>, at: usize| match name {
            "permutations" => !row.contains(&at),
            _ => row
                .last()
                .is_none_or(|last| at > *last || (at == *last && name != "combinations")),
        };
        let pairs = rows
            .iter()
            .flat_map(|row| (0..items.len()).map(move |at| (row, at)));
        rows = pairs
            .filter(|(row, at)| may_follow(row, *at))
            .map(|(row, at)| [row, &[at][..]].concat())
            .collect();
    }
    Ok(rows
        .iter()
        .map(|row| Value::tuple(row.iter().map(|at| items[*at].clone())))
        .collect())
}

fn combine(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let lists = std::iter::once(value)
        .chain(&args.positional)
        .map(Value::items)
        .collect::<Result<Vec<_>>>()?;
    let [fill] = CallArgs {
        positional: Vec::new(),
        named: Dict::copy(&args.named),
    }
    .bind(["fillvalue"])?;
    let lengths = lists.iter().map(Vec::len);
    let rows = match name {
        "zip" => lengths.min().unwrap_or(0),
        "zip_longest" => lengths.max().unwrap_or(0),
        _ => lengths.fold(1, usize::saturating_mul),
    };
    within_item_limit(rows.saturating_mul(lists.len()))?;
    let cell = |row: usize, column: usize| {
        let period: usize = if name == "product" {
            lists[column + 1..].iter().map(Vec::len).product()
        } else {
            0
        };
        let at = row
            .checked_div(period)
            .map_or(row, |turn| turn % lists[column].len());
        lists[column]
            .get(at)
            .cloned()
            .unwrap_or_else(|| fill.clone().or(Value::None))
    };
    Ok((0..rows)
        .map(|row| Value::tuple((0..lists.len()).map(|column| cell(row, column))))
        .collect())
}
