//! `repr`, the `%` operator and `str.format`.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use super::{CallArgs, Value, ops, within_text_limit};
use crate::error::{Result, bail};

pub fn repr(value: &Value) -> String {
    repr_with(value, &quote)
}

/// `repr`, with another way to quote the texts that are a dict's values.
pub fn repr_with(value: &Value, dict_text: &dyn Fn(&str) -> String) -> String {
    let join = |items: &[Value]| {
        items
            .iter()
            .map(|item| repr_with(item, dict_text))
            .collect::<Vec<_>>()
            .join(", ")
    };
    match value {
        Value::Undefined(_) => "Undefined".into(),
        Value::None => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => float(*number),
        Value::Str(text) => quote(text),
        Value::List(items) => format!("[{}]", join(&items.borrow())),
        Value::Tuple(items) => format!(
            "({}{})",
            join(items),
            if items.len() == 1 { "," } else { "" }
        ),
        Value::Dict(dict) => {
            let shown = |value: &Value| {
                value
                    .as_str()
                    .map_or_else(|| repr_with(value, dict_text), dict_text)
            };
            let entries = dict
                .entries()
                .into_iter()
                .map(|(key, value)| format!("{}: {}", repr(&key), shown(&value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        Value::Object(_) => "<object>".into(),
    }
}

pub fn quote(text: &str) -> String {
    let mark = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push(mark);
    for c in text.chars() {
        match c {
            '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if c == mark => quoted.extend(['\\', c]),
            '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2029}' => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ if c.is_control() || c == '\u{a0}' => {
                let _ = write!(quoted, "\\x{:02x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted.push(mark);
    quoted
}

pub fn float(number: f64) -> String {
    two_digit_exponent(format!("{number:?}").to_lowercase())
}

fn two_digit_exponent(text: String) -> String {
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// One field of either syntax.
#[derive(Default)]
struct Spec {
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    prefixed: bool,
    zero_padded: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

const MAX_PRECISION: usize = 1000;

impl Spec {
    fn parse(text: &str) -> Result<Self> {
        let mut spec = Self::default();
        let mut chars = text.chars().peekable();
        if text.chars().nth(1).is_some_and(|c| "<>^=".contains(c)) {
            spec.fill = chars.next();
        }
        spec.align = chars.next_if(|c| "<>^=".contains(*c));
        spec.sign = chars.next_if(|c| "+- ".contains(*c));
        spec.prefixed = chars.next_if_eq(&'#').is_some();
        spec.zero_padded = chars.next_if_eq(&'0').is_some();
        spec.width = digits(&mut chars);
        spec.grouping = chars.next_if(|c| ",_".contains(*c));
        spec.precision = chars.next_if_eq(&'.').map(|_| digits(&mut chars));
        spec.kind = chars.next();
        if chars.next().is_some() {
            bail!("`{text}` is not a format");
        }
        Ok(spec)
    }

    fn apply(&self, value: &Value) -> Result<String> {
        within_text_limit(self.width)?;
        if self.kind == Some('s')
            || (self.kind.is_none() && !matches!(value, Value::Int(_) | Value::Float(_)))
        {
            let text: String = value
                .text()?
                .chars()
                .take(self.precision.unwrap_or(usize::MAX))
                .collect();
            return Ok(self.pad(
                "",
                &text,
                self.fill.unwrap_or(' '),
                self.align.unwrap_or('<'),
            ));
        }
        let sign = if value.float()?.is_sign_negative() {
            Some('-')
        } else {
            self.sign.filter(|sign| *sign != '-')
        };
        let mut lead = sign.map(String::from).unwrap_or_default();
        if let Some(base @ ('x' | 'X' | 'o' | 'b')) = self.kind.filter(|_| self.prefixed) {
            lead.extend(['0', base]);
        }
        let (fill, align) = if self.zero_padded {
            ('0', '=')
        } else {
            (' ', '>')
        };
        let body = self.group(self.magnitude(value)?);
        Ok(self.pad(
            &lead,
            &body,
            self.fill.unwrap_or(fill),
            self.align.unwrap_or(align),
        ))
    }

    fn magnitude(&self, value: &Value) -> Result<String> {
        let whole = || value.int().map(i64::unsigned_abs);
        let real = value.float()?.abs();
        let places = self.precision.unwrap_or(6).min(MAX_PRECISION);
        Ok(match self.kind {
            Some('d' | 'n') => format!("{:01$}", whole()?, self.precision.map_or(0, |_| places)),
            Some('x') => format!("{:x}", whole()?),
            Some('X') => format!("{:X}", whole()?),
            Some('o') => format!("{:o}", whole()?),
            Some('b') => format!("{:b}", whole()?),
            Some('c') => u32::try_from(whole()?)
                .ok()
                .and_then(char::from_u32)
                .ok_or("no such character")?
                .into(),
            Some('f' | 'F') => format!("{real:.places$}"),
            Some('%') => format!("{:.places$}%", real * 100.0),
            Some('e') => two_digit_exponent(format!("{real:.places$e}")),
            Some('E') => two_digit_exponent(format!("{real:.places$e}")).to_uppercase(),
            Some('g' | 'G') => general(real, places.max(1)),
            None if self.precision.is_some() => general(real, places.max(1)),
            None => whole().map_or_else(|_| float(real), |whole| whole.to_string()),
            Some(other) => bail!("`{other}` is not a format"),
        })
    }

    fn group(&self, mut body: String) -> String {
        if let Some(mark) = self.grouping {
            let whole = body
                .find(|c: char| !c.is_ascii_digit())
                .unwrap_or(body.len());
            (1..whole.div_ceil(3)).for_each(|group| body.insert(whole - group * 3, mark));
        }
        body
    }

    fn pad(&self, lead: &str, body: &str, fill: char, align: char) -> String {
        let room = self.width.saturating_sub(lead.len() + body.chars().count());
        let filled = |count| fill.to_string().repeat(count);
        match align {
            '<' => format!("{lead}{body}{}", filled(room)),
            '^' => format!(
                "{}{lead}{body}{}",
                filled(room / 2),
                filled(room - room / 2)
            ),
            '=' => format!("{lead}{}{body}", filled(room)),
            _ => format!("{}{lead}{body}", filled(room)),
        }
    }
}

fn general(real: f64, significant: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            text
        }
        .to_owned()
    };
    let scientific = format!("{real:.*e}", significant - 1);
    let Some((digits, power)) = scientific.split_once('e') else {
        return scientific;
    };
    let power: i64 = power.parse().unwrap_or(0);
    match usize::try_from(significant as i64 - 1 - power) {
        Ok(places) if power >= -4 => trimmed(&format!("{real:.places$}")),
        _ => format!("{}e{power:+03}", trimmed(digits)),
    }
}

fn digits(chars: &mut Peekable<Chars<'_>>) -> usize {
    let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
    digits.fold(0, |number: usize, digit| {
        number.saturating_mul(10).saturating_add(digit as usize)
    })
}

/// `template % operand`.
pub fn percent(template: &str, operand: &Value) -> Result<String> {
    let mut values = if let Value::Tuple(items) = operand {
        items.to_vec()
    } else {
        vec![operand.clone()]
    }
    .into_iter();
    let mut next = || values.next().ok_or("not enough arguments for the format");
    let mut chars = template.chars().peekable();
    let mut out = String::new();
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }
        let key = chars
            .next_if_eq(&'(')
            .map(|_| chars.by_ref().take_while(|c| *c != ')').collect::<String>());
        let mut spec = Spec::default();
        while let Some(flag) = chars.next_if(|c| "-+ #0".contains(*c)) {
            match flag {
                '-' => spec.align = Some('<'),
                '#' => spec.prefixed = true,
                '0' => spec.zero_padded = true,
                sign => spec.sign = Some(sign),
            }
        }
        spec.zero_padded &= spec.align.is_none();
        spec.width = if chars.next_if_eq(&'*').is_some() {
            super::checked_width(next()?.int()?)?
        } else {
            digits(&mut chars)
        };
        spec.precision = chars.next_if_eq(&'.').map(|_| digits(&mut chars));
        let value = match key {
            Some(key) => operand
                .dict()?
                .get(&key)
                .ok_or_else(|| format!("the format needs the key `{key}`"))?,
            None => next()?,
        };
        let (kind, value) = match (chars.next().ok_or("the format ends in `%`")?, value) {
            ('r' | 'a', value) => ('s', repr(value.defined()?).into()),
            ('d' | 'i' | 'u', Value::Float(real)) => ('d', ops::truncated(real)?.into()),
            ('i' | 'u', value) => ('d', value),
            ('c', value @ Value::Str(_)) => ('s', value),
            other => other,
        };
        spec.kind = Some(kind);
        spec.align = spec.align.or((kind == 's').then_some('>'));
        out += &spec.apply(&value)?;
        within_text_limit(out.len())?;
    }
    if !matches!(operand, Value::Dict(_) | Value::List(_)) && values.next().is_some() {
        bail!("more arguments than the format uses");
    }
    Ok(out)
}

/// `template.format(...)`.
pub fn braces(template: &str, args: &CallArgs) -> Result<String> {
    expand(template, args, &mut 0, false)
}

fn expand(template: &str, args: &CallArgs, next: &mut usize, nested: bool) -> Result<String> {
    let mut chars = template.chars().peekable();
    let mut out = String::new();
    while let Some(c) = chars.next() {
        if !matches!(c, '{' | '}') || chars.next_if_eq(&c).is_some() {
            out.push(c);
            continue;
        }
        let mut open = i32::from(c == '{');
        let inside = |c: &char| {
            open += i32::from(*c == '{') - i32::from(*c == '}');
            open > 0
        };
        let field: String = chars.by_ref().take_while(inside).collect();
        if c == '}' || open > 0 || (nested && field.contains('{')) {
            bail!("the format has an unmatched `{c}`; write `{c}{c}` for a brace");
        }
        let (field, spec) = field.split_once(':').unwrap_or((&field, ""));
        let (path, conversion) = field.split_once('!').unwrap_or((field, ""));
        let value = field_value(path, args, next)?;
        let value = match conversion {
            "" => value,
            "s" => value.text()?.into(),
            _ => repr(&value).into(),
        };
        out += &Spec::parse(&expand(spec, args, next, true)?)?.apply(&value)?;
        within_text_limit(out.len())?;
    }
    Ok(out)
}

fn field_value(path: &str, args: &CallArgs, next: &mut usize) -> Result<Value> {
    let mut parts = path
        .split(['.', '['])
        .map(|part| part.trim_end_matches(']'));
    let first = parts.next().unwrap_or_default();
    let found = match first.parse::<usize>() {
        Ok(index) => args.positional.get(index).cloned(),
        Err(_) if first.is_empty() => args
            .positional
            .get(std::mem::replace(next, *next + 1))
            .cloned(),
        Err(_) => args.named.get(first),
    };
    let key = |part: &str| part.parse().map_or_else(|_| part.into(), Value::Int);
    let found = parts.fold(found, |value, part| ops::index(&value?, &key(part)));
    Ok(found.ok_or_else(|| format!("the format has no value for `{{{path}}}`"))?)
}
