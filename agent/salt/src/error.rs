//! A fault in a tree, and where it is.

use std::fmt;
use std::rc::Rc;

use plimsoll_core::{Failure, Reason};

pub type Result<T> = std::result::Result<T, Error>;

/// A line of a file as its author wrote it, before any template was expanded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    pub file: Rc<str>,
    pub line: usize,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

impl SourceLocation {
    /// An error at this line.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::from(message.into()).at(self)
    }
}

/// Messages name keys and types, never values, which may come from the pillar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    origin: Option<SourceLocation>,
    unsupported: bool,
}

impl Error {
    /// Salt could do this and plimsoll cannot.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            message: message.into(),
            origin: None,
            unsupported: true,
        }))
    }

    /// Whether it refuses the whole tree, rather than failing one state as Salt would.
    pub fn is_unsupported(&self) -> bool {
        self.0.unsupported
    }

    /// The innermost place wins.
    pub fn at(mut self, origin: &SourceLocation) -> Self {
        self.0.origin.get_or_insert_with(|| origin.clone());
        self
    }

    /// Puts `subject: ` before the message.
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.origin {
            Some(origin) => write!(out, "{origin}: {}", self.0.message),
            None => out.write_str(&self.0.message),
        }
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(Box::new(Details {
            message,
            origin: None,
            unsupported: false,
        }))
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.message.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Reason::InvalidState, error.to_string())
    }
}

/// Returns an [`Error`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error::Error::from(format!($($message)*))) };
}
pub(crate) use bail;

/// "; did you mean `x`?" for the closest candidate, or nothing if none is close.
pub fn did_you_mean<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let allowed = (wrong.len() / 3).clamp(1, 6);
    let closest = plimsoll_core::spelling::closest(
        wrong,
        allowed,
        &mut candidates.into_iter(),
        str::to_owned,
    );
    closest
        .map(|name| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}
