//! A Python value, and [how values
//! compare](<https://docs.python.org/3/reference/expressions.html#value-comparisons>).

use std::any::Any;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{Dict, format, within_item_limit};
use crate::error::{Error, Result, bail};

/// A clone shares its lists and mappings with the original, as an assignment in Python does.
#[derive(Clone, Default)]
pub enum Value {
    Undefined(UndefinedKind),
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Rc<str>),
    List(Rc<RefCell<Vec<Value>>>),
    Tuple(Rc<[Value]>),
    Dict(Dict),
    /// A macro, a module or the like, which only the template engine understands.
    Object(Rc<dyn Any>),
}

/// Why there is no value.
#[derive(Clone)]
pub enum UndefinedKind {
    /// A name or key that does not exist. Holds the message for whoever uses it.
    Missing(Rc<str>),
    /// An argument that the caller left out.
    Argument(&'static str),
    /// `a if b` with a false `b`: prints as nothing.
    Blank,
}

/// The text of one value or of each in a list. Empty for `None`.
pub fn string_list(value: &Value) -> Vec<String> {
    value
        .given()
        .map(Value::one_or_many)
        .unwrap_or_default()
        .iter()
        .map(Value::to_string)
        .collect()
}

impl Value {
    /// An undefined value, which fails with this message when it is used.
    pub fn missing(message: String) -> Self {
        Self::Undefined(UndefinedKind::Missing(message.into()))
    }

    pub fn tuple(items: impl IntoIterator<Item = Value>) -> Self {
        Self::Tuple(items.into_iter().collect())
    }

    /// Salt's templates are strict: any use of an undefined value but a test or a default is an
    /// error.
    pub fn defined(&self) -> Result<&Self> {
        match self {
            Self::Undefined(UndefinedKind::Missing(message)) => bail!("{message}"),
            Self::Undefined(UndefinedKind::Argument(name)) => {
                bail!("the argument `{name}` is missing")
            }
            _ => Ok(self),
        }
    }

    pub fn is_undefined(&self) -> bool {
        matches!(self, Self::Undefined(_))
    }

    /// An argument's value, or its default.
    pub fn or(self, default: impl Into<Value>) -> Self {
        if matches!(self, Self::Undefined(UndefinedKind::Argument(_))) {
            default.into()
        } else {
            self
        }
    }

    /// An argument's value, unless it was left out or is `None`.
    pub fn given(&self) -> Option<&Self> {
        match self {
            Self::None | Self::Undefined(UndefinedKind::Argument(_)) => None,
            _ => Some(self),
        }
    }

    /// Python's `bool(value)`. An undefined value is false; see [`Self::defined`].
    pub fn is_true(&self) -> bool {
        match self {
            Self::Undefined(_) | Self::None => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::List(items) => !items.borrow().is_empty(),
            Self::Tuple(items) => !items.is_empty(),
            Self::Dict(dict) => !dict.is_empty(),
            Self::Object(_) => true,
        }
    }

    /// The type, as messages name it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Undefined(_) => "an undefined value",
            Self::None => "None",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a decimal number",
            Self::Str(_) => "text",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
            Self::Dict(_) => "a mapping",
            Self::Object(_) => "an object",
        }
    }

    /// The error for a value of the wrong type, or the value's own if it is undefined.
    pub fn expected(&self, wanted: &str) -> Error {
        self.defined()
            .err()
            .unwrap_or_else(|| format!("expected {wanted}, found {}", self.kind()).into())
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// The text that this is; [`Self::text`] converts other types.
    pub fn str(&self) -> Result<&str> {
        self.as_str().ok_or_else(|| self.expected("text"))
    }

    /// Python's `str(value)`.
    pub fn text(&self) -> Result<String> {
        Ok(self.defined()?.to_string())
    }

    /// A boolean counts as an integer, as in Python.
    pub fn int(&self) -> Result<i64> {
        match self {
            Self::Int(number) => Ok(*number),
            Self::Bool(flag) => Ok(i64::from(*flag)),
            _ => Err(self.expected("an integer")),
        }
    }

    /// Any number or boolean.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Int(number) => Some(*number as f64),
            Self::Bool(flag) => Some(f64::from(*flag)),
            _ => None,
        }
    }

    pub fn float(&self) -> Result<f64> {
        self.as_float().ok_or_else(|| self.expected("a number"))
    }

    pub fn dict(&self) -> Result<&Dict> {
        if let Self::Dict(dict) = self {
            Ok(dict)
        } else {
            Err(self.expected("a mapping"))
        }
    }

    /// The items of a list or a tuple.
    pub fn as_sequence(&self) -> Option<Vec<Value>> {
        match self {
            Self::List(items) => Some(items.borrow().clone()),
            Self::Tuple(items) => Some(items.to_vec()),
            _ => None,
        }
    }

    /// A list's items, or the value alone.
    pub fn one_or_many(&self) -> Vec<Value> {
        self.as_sequence().unwrap_or_else(|| vec![self.clone()])
    }

    /// What a `for` loop would see.
    pub fn items(&self) -> Result<Vec<Value>> {
        match self {
            Self::Dict(dict) => Ok(dict.keys()),
            Self::Str(text) => {
                within_item_limit(self.len()?)?;
                Ok(text.chars().map(|c| c.to_string().into()).collect())
            }
            Self::Undefined(UndefinedKind::Blank) => Ok(Vec::new()),
            _ => self
                .as_sequence()
                .ok_or_else(|| self.expected("something to loop over")),
        }
    }

    /// Python's `len`, which counts a text's characters and not its bytes.
    pub fn len(&self) -> Result<usize> {
        match self {
            Self::Str(text) => Ok(text.chars().count()),
            Self::List(items) => Ok(items.borrow().len()),
            Self::Dict(dict) => Ok(dict.completed().len()),
            _ => self.items().map(|items| items.len()),
        }
    }

    /// Python's `copy.deepcopy`.
    pub fn deep_copy(&self) -> Self {
        match self {
            Self::List(items) => items.borrow().iter().map(Self::deep_copy).collect(),
            Self::Tuple(items) => Self::tuple(items.iter().map(Self::deep_copy)),
            Self::Dict(dict) => dict.deep_copy().into(),
            _ => self.clone(),
        }
    }

    /// The value, if Python would take it as a key.
    pub fn hashable(&self) -> Result<&Self> {
        match self {
            Self::List(_) | Self::Dict(_) => bail!("{} cannot be a key", self.kind()),
            Self::Tuple(items) => items
                .iter()
                .try_for_each(|item| item.hashable().map(drop))
                .map(|()| self),
            _ => self.defined(),
        }
    }

    /// Python's `is`.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(a), Self::List(b)) => Rc::ptr_eq(a, b),
            (Self::Dict(a), Self::Dict(b)) => Rc::ptr_eq(&a.0, &b.0),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other) && self == other,
        }
    }

    /// Python's `<`, which is an error between unlike types.
    pub fn compare(&self, other: &Self) -> Result<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Ok(a.cmp(b)),
            (Self::Str(a), Self::Str(b)) => Ok(a.cmp(b)),
            (Self::List(_), Self::List(_)) | (Self::Tuple(_), Self::Tuple(_)) => {
                let ours = self.items()?;
                let theirs = other.items()?;
                let differing = ours.iter().zip(&theirs).find(|(a, b)| a != b);
                differing.map_or(Ok(ours.len().cmp(&theirs.len())), |(a, b)| a.compare(b))
            }
            _ => match (self.defined()?.as_float(), other.defined()?.as_float()) {
                (Some(a), Some(b)) => Ok(a.total_cmp(&b)),
                _ => bail!("cannot compare {} with {}", self.kind(), other.kind()),
            },
        }
    }

    /// Agrees with [`Self::compare`] wherever that is defined. A sort may panic on anything less
    /// than a total order.
    pub fn total_order(&self, other: &Self) -> Ordering {
        let by_type = self.sort_class().cmp(other.sort_class());
        if by_type.is_ne() {
            return by_type;
        }

        let (Some(ours), Some(theirs)) = (self.as_sequence(), other.as_sequence()) else {
            return self.compare(other).unwrap_or(Ordering::Equal);
        };
        let differing = ours
            .iter()
            .zip(&theirs)
            .map(|(a, b)| a.total_order(b))
            .find(|order| order.is_ne());
        differing.unwrap_or(ours.len().cmp(&theirs.len()))
    }

    /// Numbers of every type sort together, and before all else.
    fn sort_class(&self) -> &'static str {
        if self.as_float().is_some() {
            ""
        } else {
            self.kind()
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) | (Self::Undefined(_), Self::Undefined(_)) => true,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Tuple(a), Self::Tuple(b)) => a == b,
            (Self::Dict(a), Self::Dict(b)) => a.0 == b.0,
            (Self::Object(a), Self::Object(b)) => Rc::ptr_eq(a, b),
            _ => self
                .as_float()
                .is_some_and(|number| other.as_float() == Some(number)),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Str(text) => text.hash(state),
            Self::Tuple(items) => items.hash(state),
            // `1`, `1.0` and `True` are one key.
            _ => self.as_float().map(|number| number as i64).hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Str(text) => out.write_str(text),
            Self::Undefined(_) => Ok(()),
            _ => out.write_str(&format::repr(self)),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format::repr(self))
    }
}

macro_rules! value_from {
    ($($source:ty: $make:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                $make(source)
            }
        }
    )*};
}

value_from! {
    bool: Value::Bool,
    i64: Value::Int,
    u32: |number: u32| Value::Int(number.into()),
    usize: |number| Value::Int(i64::try_from(number).unwrap_or(i64::MAX)),
    f64: Value::Float,
    &str: |text: &str| Value::Str(text.into()),
    String: |text: String| Value::Str(text.into()),
    Rc<str>: Value::Str,
    Dict: Value::Dict,
    Vec<Value>: |items| Value::List(Rc::new(RefCell::new(items))),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        items.into_iter().map(Into::into).collect::<Vec<_>>().into()
    }
}
