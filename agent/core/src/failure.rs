//! What went wrong, in the one shape that tables, JSON, logs and Heat all render.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::Reason;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// A CamelCase code. Programs match on it, so it never changes.
    pub reason: Reason,
    /// Names the action, the object and, where there is one, the fix. Never holds a secret.
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// "cannot `action` `object`: `cause`".
    pub fn cannot(reason: Reason, action: &str, object: impl Display, cause: impl Display) -> Self {
        Self::new(reason, format!("cannot {action} {object}: {cause}"))
    }
}

/// A reading that may have failed. It has no default, so each caller must decide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observed<T> {
    Known(T),
    Unknown(Failure),
}

impl<T> From<Result<T, Failure>> for Observed<T> {
    fn from(result: Result<T, Failure>) -> Self {
        result.map_or_else(Self::Unknown, Self::Known)
    }
}
