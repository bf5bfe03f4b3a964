//! Names that are checked once, so that code holding one can put it in a path or a command.

use crate::{Failure, Reason};

/// The longest name of a file.
const MAX_BYTES: usize = 255;

/// Defines a name that starts with a letter, a digit or `_`, and goes on with those or `$extra`.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $noun:literal, $extra:literal $(, $normalise:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Failure;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                $crate::name::check(&text, $noun, $extra)?;
                $(let text = $normalise(text);)?
                Ok(Self(text))
            }
        }

        impl TryFrom<&str> for $name {
            type Error = $crate::Failure;

            fn try_from(text: &str) -> Result<Self, Self::Error> {
                Self::try_from(text.to_owned())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(&self.0)
            }
        }
    };
}
pub(crate) use checked_name;

/// The rule of [`checked_name`]. No name can pass for a flag, or climb out of a directory.
pub(crate) fn check(text: &str, noun: &str, extra: &str) -> Result<(), Failure> {
    let is_valid = text.starts_with(is_word_character)
        && text
            .chars()
            .all(|c| is_word_character(c) || extra.contains(c))
        && text.len() <= MAX_BYTES
        && !text.contains("..");
    if is_valid {
        return Ok(());
    }

    // A URL or a flag's value may have been given in its place.
    let text = match text.rsplit_once('@') {
        Some((login, host)) if login.contains(':') => format!("<hidden>@{host}"),
        _ => text.to_owned(),
    };
    let message = format!(
        "{text:?} is not a {noun}: start with a letter or a digit, then use only those and `_{extra}`"
    );
    Err(Failure::new(Reason::InvalidName, message))
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
