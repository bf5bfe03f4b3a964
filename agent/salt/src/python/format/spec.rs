//! Python's [format specifications](<https://docs.python.org/3/library/string.html#formatspec>),
//! such as `>8.2f`.

use std::iter::Peekable;
use std::str::Chars;

use super::repr::{float, two_digit_exponent};
use crate::error::{Result, bail};
use crate::python::{Value, within_text_limit};

const MAX_PRECISION: usize = 1000;

/// How to write one field, of `%` or of `str.format`.
#[derive(Default)]
pub struct FormatSpec {
    pub fill: Option<char>,
    pub align: Option<char>,
    pub sign: Option<char>,
    /// `#`, which puts `0x`, `0o` or `0b` before an integer.
    pub prefixed: bool,
    pub zero_padded: bool,
    pub width: usize,
    /// What goes between thousands.
    pub grouping: Option<char>,
    pub precision: Option<usize>,
    /// The presentation type, such as `d` or `s`.
    pub kind: Option<char>,
}

impl FormatSpec {
    /// Reads `[[fill]align][sign][#][0][width][grouping][.precision][type]`.
    pub fn parse(text: &str) -> Result<Self> {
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

    /// Writes the value, padded to the width.
    pub fn apply(&self, value: &Value) -> Result<String> {
        within_text_limit(self.width)?;

        let is_number = matches!(value, Value::Int(_) | Value::Float(_));
        match self.kind {
            Some('s') => self.format_text(value),
            None if !is_number => self.format_text(value),
            _ => self.format_number(value),
        }
    }

    fn format_text(&self, value: &Value) -> Result<String> {
        let text: String = value
            .text()?
            .chars()
            .take(self.precision.unwrap_or(usize::MAX))
            .collect();
        let fill = self.fill.unwrap_or(' ');
        let align = self.align.unwrap_or('<');
        Ok(self.pad("", &text, fill, align))
    }

    fn format_number(&self, value: &Value) -> Result<String> {
        let sign = if value.float()?.is_sign_negative() {
            Some('-')
        } else {
            self.sign.filter(|sign| *sign != '-')
        };
        let mut lead = sign.map(String::from).unwrap_or_default();
        if let Some(base @ ('x' | 'X' | 'o' | 'b')) = self.kind.filter(|_| self.prefixed) {
            lead.extend(['0', base]);
        }

        let fill = self
            .fill
            .unwrap_or(if self.zero_padded { '0' } else { ' ' });
        let align = self
            .align
            .unwrap_or(if self.zero_padded { '=' } else { '>' });
        let body = self.group(self.magnitude(value)?);
        Ok(self.pad(&lead, &body, fill, align))
    }

    /// The number without its sign.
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
            for group in 1..whole.div_ceil(3) {
                body.insert(whole - group * 3, mark);
            }
        }
        body
    }

    /// `lead` is the sign and the base's prefix, which `=` keeps before the padding.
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

/// The type `g`: fixed or scientific notation, by the size of the exponent.
fn general(real: f64, significant: usize) -> String {
    let scientific = format!("{real:.*e}", significant - 1);
    let Some((digits, power)) = scientific.split_once('e') else {
        return scientific;
    };
    let power: i64 = power.parse().unwrap_or(0);

    match usize::try_from(significant as i64 - 1 - power) {
        Ok(places) if power >= -4 => trim_fraction(&format!("{real:.places$}")).to_owned(),
        _ => format!("{}e{power:+03}", trim_fraction(digits)),
    }
}

fn trim_fraction(text: &str) -> &str {
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    }
}

/// Takes a run of decimal digits. With none, it is 0.
pub fn digits(chars: &mut Peekable<Chars<'_>>) -> usize {
    let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
    digits.fold(0, |number: usize, digit| {
        number.saturating_mul(10).saturating_add(digit as usize)
    })
}
