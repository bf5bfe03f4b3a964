//! The place that a value or a fault comes from.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// A file, and the line in it if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub file: PathBuf,
    pub line: Option<usize>,
    /// Set if the value comes from a flag that the file supplies.
    pub flag: Option<String>,
}

impl Origin {
    /// A file as a whole.
    pub(super) fn file(path: impl AsRef<Path>) -> Self {
        Self {
            file: path.as_ref().to_owned(),
            line: None,
            flag: None,
        }
    }

    /// Lines count from 1.
    pub(super) fn line(path: &Path, line: usize) -> Self {
        Self {
            line: Some(line),
            ..Self::file(path)
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(flag) = &self.flag {
            write!(out, "the flag --{flag} in ")?;
        }
        write!(out, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        Ok(())
    }
}
