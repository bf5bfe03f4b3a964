//! The [methods of text](<https://docs.python.org/3/library/stdtypes.html#string-methods>).

use super::{CallArgs, Value, checked_width, format, ops, within_item_limit, within_text_limit};
use crate::error::{Result, bail};

/// Every name that [`call`] knows.
pub const METHODS: &str = "capitalize casefold center count decode encode endswith expandtabs find format format_map \
    index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isspace istitle \
    isupper join ljust lower lstrip partition removeprefix removesuffix \
    replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title upper zfill";

/// `text.name(...)`, for a name among [`METHODS`].
pub fn call(text: &str, name: &str, args: &CallArgs) -> Result<Value> {
    let all = |test: fn(char) -> bool| Value::Bool(!text.is_empty() && text.chars().all(test));
    let has = |test: fn(char) -> bool| text.chars().any(test);

    Ok(match name {
        "lower" | "casefold" => text.to_lowercase().into(),
        "upper" => text.to_uppercase().into(),
        "capitalize" => title_case(text, |_| false).into(),
        "title" => title_case(text, |c| !c.is_alphabetic()).into(),
        "swapcase" => swap_case(text).into(),
        "encode" | "decode" => text.into(),

        "isalnum" => all(char::is_alphanumeric),
        "isalpha" => all(char::is_alphabetic),
        "isdigit" | "isdecimal" | "isnumeric" => all(char::is_numeric),
        "isspace" => all(char::is_whitespace),
        "islower" => (has(char::is_lowercase) && !has(char::is_uppercase)).into(),
        "isupper" => (has(char::is_uppercase) && !has(char::is_lowercase)).into(),
        "isascii" => text.is_ascii().into(),
        "istitle" => {
            (has(char::is_uppercase) && title_case(text, |c| !c.is_alphabetic()) == text).into()
        }
        "isidentifier" => (all(|c| c.is_alphanumeric() || c == '_').is_true()
            && !text.starts_with(char::is_numeric))
        .into(),

        "format" => format::braces(text, args)?.into(),
        "format_map" => {
            let [mapping] = args.bind(["mapping"])?;
            let args = CallArgs {
                positional: Vec::new(),
                named: mapping.dict()?.clone(),
            };
            format::braces(text, &args)?.into()
        }
        "expandtabs" => {
            let [tab_size] = args.bind(["tabsize"])?;
            expand_tabs(text, checked_width(tab_size.or(8_i64).int()?)?)?.into()
        }
        "splitlines" => {
            within_item_limit(text.matches(ends_line).count())?;
            split_at_line_boundaries(text, args.bind(["keepends"])?[0].is_true())
                .into_iter()
                .collect()
        }
        "join" => join(text, args)?.into(),
        "replace" => replace(text, args)?.into(),
        "removeprefix" => text
            .strip_prefix(args.bind(["prefix"])?[0].str()?)
            .unwrap_or(text)
            .into(),
        "removesuffix" => text
            .strip_suffix(args.bind(["suffix"])?[0].str()?)
            .unwrap_or(text)
            .into(),
        "strip" | "lstrip" | "rstrip" => strip(text, name, args)?.into(),
        "split" | "rsplit" => split(text, name == "rsplit", args)?,
        "partition" | "rpartition" => partition(text, name == "rpartition", args)?,
        "center" | "ljust" | "rjust" | "zfill" => justify(text, name, args)?.into(),
        _ => search(text, name, args)?,
    })
}

fn swap_case(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        if c.is_uppercase() {
            out.extend(c.to_lowercase());
        } else {
            out.extend(c.to_uppercase());
        }
    }
    out
}

fn join(separator: &str, args: &CallArgs) -> Result<String> {
    let items = args.bind(["iterable"])?[0].items()?;
    let parts = items.iter().map(Value::str).collect::<Result<Vec<_>>>()?;

    within_text_limit(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator))
}

fn replace(text: &str, args: &CallArgs) -> Result<String> {
    let [old, new, count] = args.bind(["old", "new", "count"])?;
    let count = usize::try_from(count.given().map_or(Ok(-1), Value::int)?).unwrap_or(usize::MAX);
    let old = old.str()?;
    let new = new.str()?;

    let replacements = text.matches(old).take(count).count();
    within_text_limit(replacements.saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, count))
}

/// Upper case at the start and after each `boundary`, lower case elsewhere.
pub fn title_case(text: &str, boundary: fn(char) -> bool) -> String {
    let mut out = String::new();
    let mut starts_word = true;
    for c in text.chars() {
        if starts_word {
            out.extend(c.to_uppercase())
        } else {
            out.extend(c.to_lowercase())
        }
        starts_word = boundary(c);
    }
    out
}

fn expand_tabs(text: &str, stop: usize) -> Result<String> {
    let mut out = String::new();
    let mut column = 0_usize;
    for c in text.chars() {
        let count = if c == '\t' {
            column.checked_rem(stop).map_or(0, |past| stop - past)
        } else {
            1
        };

        within_text_limit(out.len() + count)?;
        out.extend(std::iter::repeat_n(if c == '\t' { ' ' } else { c }, count));
        column = if matches!(c, '\n' | '\r') {
            0
        } else {
            column + count
        };
    }
    Ok(out)
}

fn ends_line(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// `str.splitlines`, for which a form feed and the like end a line too.
pub fn split_at_line_boundaries(text: &str, keep_ends: bool) -> Vec<&str> {
    lines_by(text, keep_ends, ends_line)
}

/// As a file's lines are read.
pub fn split_at_newlines(text: &str, keep_ends: bool) -> Vec<&str> {
    lines_by(text, keep_ends, |c| matches!(c, '\n' | '\r'))
}

fn lines_by(mut text: &str, keep_ends: bool, is_end: fn(char) -> bool) -> Vec<&str> {
    let mut lines = Vec::new();
    while !text.is_empty() {
        let end = text.find(is_end).unwrap_or(text.len());
        let ending = if text[end..].starts_with("\r\n") {
            2
        } else {
            1
        };
        let next = text.ceil_char_boundary(end + ending);

        lines.push(&text[..if keep_ends { next } else { end }]);
        text = &text[next..];
    }
    lines
}

fn strip<'a>(text: &'a str, name: &str, args: &CallArgs) -> Result<&'a str> {
    let [chars] = args.bind(["chars"])?;
    let chars = chars.given().map(Value::str).transpose()?;
    let unwanted = |c: char| chars.map_or(c.is_whitespace(), |chars| chars.contains(c));

    Ok(match name {
        "lstrip" => text.trim_start_matches(unwanted),
        "rstrip" => text.trim_end_matches(unwanted),
        _ => text.trim_matches(unwanted),
    })
}

fn split(text: &str, from_end: bool, args: &CallArgs) -> Result<Value> {
    let [separator, limit] = args.bind(["sep", "maxsplit"])?;
    let most = usize::try_from(limit.or(-1_i64).int()?)
        .map_or(usize::MAX, |limit| limit + 1)
        .min(super::MAX_ITEMS + 1);

    let mut parts: Vec<&str> = match separator.given().map(Value::str).transpose()? {
        Some("") => bail!("the separator is empty"),
        Some(separator) if from_end => text.rsplitn(most, separator).collect(),
        Some(separator) => text.splitn(most, separator).collect(),
        None => words(text, from_end, most),
    };
    within_item_limit(parts.len())?;

    if from_end {
        parts.reverse();
    }
    Ok(parts.into_iter().collect())
}

/// Splits at runs of whitespace into at most `most` words, in the order in which they are met.
fn words(mut rest: &str, from_end: bool, most: usize) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        rest = if from_end {
            rest.trim_end()
        } else {
            rest.trim_start()
        };
        let cut = if from_end {
            rest.rsplit_once(char::is_whitespace)
                .map(|(rest, word)| (word, rest))
        } else {
            rest.split_once(char::is_whitespace)
        };

        let Some((word, after)) = cut.filter(|_| words.len() + 1 < most) else {
            break;
        };
        words.push(word);
        rest = after;
    }
    words.extend(Some(rest).filter(|rest| !rest.is_empty()));
    words
}

fn partition(text: &str, from_end: bool, args: &CallArgs) -> Result<Value> {
    let [separator] = args.bind(["sep"])?;
    let separator = separator.str()?;

    let halves = if from_end {
        text.rsplit_once(separator)
    } else {
        text.split_once(separator)
    };
    let parts = match halves {
        Some((before, after)) => [before, separator, after],
        None if from_end => ["", "", text],
        None => [text, "", ""],
    };
    Ok(Value::tuple(parts.map(Value::from)))
}

fn justify(text: &str, name: &str, args: &CallArgs) -> Result<String> {
    let [total, fill] = args.bind(["width", "fillchar"])?;
    let total = checked_width(total.int()?)?;
    let room = total.saturating_sub(text.chars().count());
    let fill = String::from(fill.or(" ").str()?.chars().next().unwrap_or(' '));

    let left = match name {
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            return Ok(format!("{sign}{}{digits}", "0".repeat(room)));
        }
        "ljust" => 0,
        "rjust" => room,
        // `center`. Python puts an odd fill character on the left if the width is odd too.
        _ => room / 2 + (room & total & 1),
    };
    Ok(format!(
        "{}{text}{}",
        fill.repeat(left),
        fill.repeat(room - left)
    ))
}

/// `startswith`, `endswith`, `count`, `find`, `index`, `rfind` and `rindex`.
fn search(text: &str, name: &str, args: &CallArgs) -> Result<Value> {
    let [wanted, start, end] = args.bind(["sub", "start", "end"])?;
    let (skipped, window) = match start.given().or(end.given()) {
        None => (0, text.into()),
        Some(_) => (
            ops::slice(
                &text.into(),
                [Value::None, start.clone().or(0_i64), Value::None],
            )?
            .len()?,
            ops::slice(&text.into(), [start, end, Value::None])?,
        ),
    };
    let window = window.str()?;

    if matches!(name, "startswith" | "endswith") {
        let mut is_found = false;
        for affix in wanted.one_or_many() {
            let affix = affix.str()?;
            is_found |= if name == "startswith" {
                window.starts_with(affix)
            } else {
                window.ends_with(affix)
            };
        }
        return Ok(is_found.into());
    }

    let wanted = wanted.str()?;
    let found = if name.starts_with('r') {
        window.rfind(wanted)
    } else {
        window.find(wanted)
    };
    Ok(match found {
        _ if name == "count" => window.matches(wanted).count().into(),
        Some(at) => (skipped + window[..at].chars().count()).into(),
        None if name.ends_with("find") => Value::Int(-1),
        None => bail!("the text does not contain what was sought"),
    })
}
