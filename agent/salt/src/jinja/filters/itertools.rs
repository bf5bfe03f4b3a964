//! The filters that Salt takes from Python's
//! [`itertools`](<https://docs.python.org/3/library/itertools.html>).

use crate::error::Result;
use crate::python::{CallArgs, Dict, Value, within_item_limit};

/// `combinations`, `combinations_with_replacement` and `permutations`.
pub fn selections(name: &str, items: &[Value], args: &CallArgs) -> Result<Value> {
    let [length] = args.bind(["r"])?;

    // Each row holds indices into `items`, and grows by one in each round.
    let mut rows: Vec<Vec<usize>> = vec![Vec::new()];
    let mut work = 0;
    for _ in 0..length.or(items.len()).int()? {
        let row_length = rows.first().map_or(1, |row| row.len() + 1);
        work = within_item_limit(work + 1 + rows.len() * items.len() * row_length)?;

        let mut longer = Vec::new();
        for row in &rows {
            for at in (0..items.len()).filter(|at| may_follow(name, row, *at)) {
                longer.push([row, &[at][..]].concat());
            }
        }
        rows = longer;
    }

    Ok(rows
        .iter()
        .map(|row| Value::tuple(row.iter().map(|at| items[*at].clone())))
        .collect())
}

fn may_follow(name: &str, row: &[usize], at: usize) -> bool {
    match name {
        "permutations" => !row.contains(&at),
        "combinations" => row.last().is_none_or(|last| at > *last),
        _ => row.last().is_none_or(|last| at >= *last),
    }
}

/// `zip`, `zip_longest` and `product`: tuples with one item of each list.
pub fn combine(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let lists = std::iter::once(value)
        .chain(&args.positional)
        .map(Value::items)
        .collect::<Result<Vec<_>>>()?;
    let keywords = CallArgs {
        positional: Vec::new(),
        named: Dict::copy(&args.named),
    };
    let [fill] = keywords.bind(["fillvalue"])?;
    let fill = fill.or(Value::None);

    let lengths = lists.iter().map(Vec::len);
    let rows = match name {
        "zip" => lengths.min().unwrap_or(0),
        "zip_longest" => lengths.max().unwrap_or(0),
        _ => lengths.fold(1, usize::saturating_mul),
    };
    within_item_limit(rows.saturating_mul(lists.len()))?;

    let mut tuples = Vec::with_capacity(rows);
    for row in 0..rows {
        tuples.push(Value::tuple((0..lists.len()).map(|column| {
            let at = if name == "product" {
                product_index(&lists, row, column)
            } else {
                row
            };
            lists[column].get(at).unwrap_or(&fill).clone()
        })));
    }
    Ok(tuples.into())
}

/// The rows of a product count up as an odometer does, the last list fastest. No list may be empty.
fn product_index(lists: &[Vec<Value>], row: usize, column: usize) -> usize {
    let period: usize = lists[column + 1..].iter().map(Vec::len).product();
    row / period % lists[column].len()
}

/// The items whose selector is true.
pub fn compress(value: &Value, args: &CallArgs) -> Result<Value> {
    let items = value.items()?;
    let [selectors] = args.bind(["selectors"])?;

    let pairs = items.into_iter().zip(selectors.items()?);
    Ok(pairs
        .filter(|(_, selector)| selector.is_true())
        .map(|(item, _)| item)
        .collect())
}
