//! Filters for lists:
//! [Jinja's](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/filters.py>), and
//! [Salt's](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/jinja.py>). Where both have
//! a name, Salt's wins.

use indexmap::IndexSet;

use super::{itertools, mappings};
use crate::error::{Result, bail};
use crate::jinja::objects::follow_path;
use crate::jinja::predicates;
use crate::python::{CallArgs, MAX_ITEMS, Value, ValueSize, methods, ops, work};

/// `None` for a filter that is not one of these.
pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Option<Value>> {
    Ok(Some(match name {
        "length" | "count" => value.len()?.into(),
        "list" => value.items()?.into(),
        "first" => value.items()?.into_iter().next().unwrap_or_else(no_item),
        "last" => value.items()?.pop().unwrap_or_else(no_item),
        "reverse" => value
            .as_str()
            .map_or(value.items()?.into_iter().rev().collect(), |text| {
                text.chars().rev().collect::<String>().into()
            }),
        "items" => methods::pairs(value.dict()?.entries()).into(),

        "join" => join(value, args)?,
        "sum" => sum(value, args)?,
        "avg" => ops::arithmetic("/", &sum(value, args)?, &value.len()?.into())?,
        "min" | "max" => {
            args.bind([])?;
            ops::sorted(value.items()?, name == "max", &|item| Ok(item.clone()))?
                .into_iter()
                .next()
                .ok_or("the list is empty")?
        }

        "sort" | "sorted_ignorecase" => sort(value, args)?,
        "dictsort" => dict_sort(value, args)?,
        "groupby" => group_by(value, args)?,
        "map" => map(value, args)?,
        "select" | "reject" | "selectattr" | "rejectattr" => select(name, value, args)?,
        "batch" | "slice" => batch_or_slice(name == "batch", value.items()?, args)?,
        "unique" => args.bind([]).and(value.items()).map(ops::unique)?.into(),
        "union" | "intersect" | "difference" | "symmetric_difference" => {
            set_operation(name, value, args)?
        }
        "flatten" => {
            let [levels, keep_nulls] = args.bind(["levels", "preserve_nulls"])?;
            let items = value.items()?;
            let levels = levels.given().map_or(Ok(i64::MAX), Value::int)?;
            flatten(items, levels, keep_nulls.is_true()).into()
        }

        "zip" | "zip_longest" | "product" => itertools::combine(name, value, args)?,
        "combinations" | "combinations_with_replacement" | "permutations" => {
            itertools::selections(name, &value.items()?, args)?
        }
        "compress" => itertools::compress(value, args)?,

        "compare_dicts" => mappings::compare(value, args)?.into(),
        "compare_lists" => compare_lists(value, args)?,
        "sequence" if matches!(value, Value::Dict(_) | Value::Tuple(_)) => value.clone(),
        "sequence" => value.one_or_many().into(),
        "is_list" => matches!(value, Value::List(_)).into(),
        "is_iter" => matches!(value, Value::List(_) | Value::Tuple(_) | Value::Dict(_)).into(),
        "exactly_one_true" | "exactly_n_true" => {
            let [wanted] = args.bind(["amount"])?;
            let count = value.items()?.iter().filter(|item| item.is_true()).count();
            (Value::from(count) == wanted.or(1_i64)).into()
        }
        "substring_in_list" => {
            let wanted = value.str()?;
            let [list] = args.bind(["list_to_search"])?;
            list.items()?
                .iter()
                .any(|item| item.to_string().contains(wanted))
                .into()
        }
        _ => return Ok(None),
    }))
}

fn no_item() -> Value {
    Value::missing("the list is empty".to_owned())
}

fn join(value: &Value, args: &CallArgs) -> Result<Value> {
    let [separator, path] = args.bind(["d", "attribute"])?;
    let parts = value
        .items()?
        .iter()
        .map(|item| follow_path(item, &path)?.text())
        .collect::<Result<Value>>()?;

    let separator = separator.or("").text()?.into();
    methods::call(&separator, "join", &CallArgs::of(vec![parts]))
}

fn sum(value: &Value, args: &CallArgs) -> Result<Value> {
    let [path, start] = args.bind(["attribute", "start"])?;

    let mut total = start.or(0_i64);
    for item in value.items()? {
        work::spend(work::length(&total) / 4)?;
        total = ops::arithmetic("+", &total, &follow_path(&item, &path)?)?;
    }
    Ok(total)
}

/// `attribute` may name several paths, with commas between them.
fn sort(value: &Value, args: &CallArgs) -> Result<Value> {
    let [reverse, case_sensitive, paths] = args.bind(["reverse", "case_sensitive", "attribute"])?;
    let paths = paths.as_str().map_or_else(
        || vec![paths.clone()],
        |paths| paths.split(',').map(Value::from).collect(),
    );

    let key = |item: &Value| {
        paths
            .iter()
            .map(|path| Ok(fold_case(follow_path(item, path)?, &case_sensitive)))
            .collect()
    };
    Ok(ops::sorted(value.items()?, reverse.is_true(), &key)?.into())
}

fn dict_sort(value: &Value, args: &CallArgs) -> Result<Value> {
    let [case_sensitive, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
    let side = Value::Int((by.as_str() == Some("value")).into());
    let key = |pair: &Value| Ok(fold_case(follow_path(pair, &side)?, &case_sensitive));

    let pairs = methods::pairs(value.dict()?.entries());
    Ok(ops::sorted(pairs, reverse.is_true(), &key)?.into())
}

/// The result keeps the order of the two lists, and holds each item once.
fn set_operation(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let ours: IndexSet<Value> = value.items()?.into_iter().collect();
    let [theirs] = args.bind(["lst2"])?;
    let theirs: IndexSet<Value> = theirs.items()?.into_iter().collect();

    let kept = ours.iter().chain(&theirs).filter(|item| {
        match (ours.contains(*item), theirs.contains(*item)) {
            (true, true) => matches!(name, "union" | "intersect"),
            (true, false) => name != "intersect",
            _ => matches!(name, "union" | "symmetric_difference"),
        }
    });
    Ok(ops::unique(kept.cloned()).into())
}

/// What only the `new` list has and what only the `old` has. A side with nothing is left out.
fn compare_lists(value: &Value, args: &CallArgs) -> Result<Value> {
    let old = value.items()?;
    let [new] = args.bind(["new"])?;
    let new = new.items()?;
    work::spend(old.len() * new.len() / 4)?;

    let sides = [("new", only_in(&new, &old)), ("old", only_in(&old, &new))];
    Ok(Value::Dict(
        sides
            .into_iter()
            .filter(|(_, items)| items.is_true())
            .collect(),
    ))
}

fn only_in(ours: &[Value], theirs: &[Value]) -> Value {
    ours.iter()
        .filter(|item| !theirs.contains(item))
        .cloned()
        .collect()
}

/// Jinja sorts without regard to case unless told otherwise.
fn fold_case(key: Value, case_sensitive: &Value) -> Value {
    match key.as_str() {
        Some(text) if !case_sensitive.is_true() => text.to_lowercase().into(),
        _ => key,
    }
}

fn or_default(value: Value, default: &Value) -> Value {
    match default.given() {
        Some(default) if value.is_undefined() => default.clone(),
        _ => value,
    }
}

/// Sorted pairs of a label and the items that have it.
fn group_by(value: &Value, args: &CallArgs) -> Result<Value> {
    let [path, default, case_sensitive] = args.bind(["attribute", "default", "case_sensitive"])?;
    let label = |item: &Value| follow_path(item, &path).map(|label| or_default(label, &default));
    let key = |item: &Value| label(item).map(|label| fold_case(label, &case_sensitive));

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

/// `map` and `select` take anything false, such as `None`, for an empty list.
fn items_unless_false(value: &Value) -> Result<Vec<Value>> {
    if value.is_true() {
        value.items()
    } else {
        Ok(Vec::new())
    }
}

/// `map('filter', ...)` or `map(attribute=...)`.
fn map(value: &Value, args: &CallArgs) -> Result<Value> {
    let items = items_unless_false(value)?;

    if let (Some(filter), rest) = shift(args) {
        let mut size = ValueSize::default();
        let mut mapped = Vec::with_capacity(items.len());
        for item in &items {
            let made = super::apply(filter.str()?, item, &rest)?;
            size.add(&made, None, 0)?;
            mapped.push(made);
        }
        return Ok(mapped.into());
    }

    let [path, default] = args.bind(["attribute", "default"])?;
    items
        .iter()
        .map(|item| Ok(or_default(follow_path(item, path.defined()?)?, &default)))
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
    for item in items_unless_false(value)? {
        let subject = follow_path(&item, path.unwrap_or(&Value::None))?;
        let passes = match test {
            Some(test) => predicates::apply(test.str()?, &subject, &args)?,
            None => subject.defined()?.is_true(),
        };
        if passes == name.starts_with("select") {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

/// `batch` makes rows of one length, `slice` a number of columns.
fn batch_or_slice(rows: bool, items: Vec<Value>, args: &CallArgs) -> Result<Value> {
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
    let mut made = Vec::with_capacity(parts);
    for at in 0..parts {
        // The first columns take what does not divide evenly.
        let length = if rows || at < total % count {
            full
        } else {
            full - 1
        };
        let mut part: Vec<Value> = items.by_ref().take(length).collect();
        if let Some(fill) = fill.given() {
            part.resize(full, fill.clone());
        }
        made.push(Value::from(part));
    }
    Ok(made.into())
}

fn flatten(items: Vec<Value>, levels: i64, keep_nulls: bool) -> Vec<Value> {
    let mut flat = Vec::new();
    for item in items {
        let is_null = matches!(item, Value::None) || matches!(item.as_str(), Some("None" | "null"));
        if is_null && !keep_nulls {
            continue;
        }

        // Salt spreads a mapping too, into its keys.
        let inside = match &item {
            Value::Dict(dict) => Some(dict.keys()),
            _ => item.as_sequence(),
        };
        match inside {
            Some(inner) if levels > 0 => flat.extend(flatten(inner, levels - 1, keep_nulls)),
            _ => flat.push(item),
        }
    }
    flat
}
