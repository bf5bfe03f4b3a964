//! How large and how deep a template's values may be, so that every walk over one ends soon.

use plimsoll_core::yaml::MAX_DEPTH;

use super::Value;
use crate::error::{Result, bail};

/// Of any one text that a template builds.
pub const MAX_TEXT_BYTES: usize = 16 << 20;
/// Of any one list or dict, counting what is nested in it.
pub const MAX_ITEMS: usize = 1_000_000;
/// Of all the texts in one list or dict, each as often as it appears.
const MAX_HELD_BYTES: usize = 32 << 20;
const LARGE_TEXT_BYTES: usize = 512 << 10;

/// Ask before a text of this length is built. Gives the length back.
pub fn within_text_limit(bytes: usize) -> Result<usize> {
    if bytes > MAX_TEXT_BYTES {
        bail!(
            "the text grows past the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        );
    }
    Ok(bytes)
}

/// Ask before a list of this length is built. Gives the length back.
pub fn within_item_limit(items: usize) -> Result<usize> {
    if items > MAX_ITEMS {
        bail!("the list grows past the limit of {MAX_ITEMS} items");
    }
    Ok(items)
}

/// A width or a count, as a number of bytes to fill. Python reads a negative one as none.
pub fn checked_width(value: i64) -> Result<usize> {
    within_text_limit(usize::try_from(value).unwrap_or(0))
}

/// A running count of the items and bytes in a value.
#[derive(Default)]
pub struct ValueSize {
    items: usize,
    bytes: usize,
}

impl ValueSize {
    /// Of the value alone, without what is nested in it.
    pub fn of_surface(value: &Value) -> Self {
        match value {
            // A large text is made in new pages, each of which the kernel must first supply.
            Value::Str(text) if text.len() > LARGE_TEXT_BYTES => Self {
                items: 0,
                bytes: 16 * text.len(),
            },
            Value::Str(text) => Self {
                items: 0,
                bytes: text.len(),
            },
            Value::List(items) => Self {
                items: items.borrow().len() / 4,
                bytes: 0,
            },
            _ => Self::default(),
        }
    }

    /// About how many steps of a template it costs to copy or compare this much.
    pub fn steps(&self) -> usize {
        self.items / 8 + self.bytes / 1024
    }

    /// Refuses a value that holds `container`, or is too deep or large.
    pub fn add(&mut self, value: &Value, container: Option<&Value>, depth: usize) -> Result<()> {
        self.items += 1;
        self.bytes += value.as_str().map_or(0, str::len);

        if depth > MAX_DEPTH || self.items > MAX_ITEMS || self.bytes > MAX_HELD_BYTES {
            let text = MAX_HELD_BYTES >> 20;
            bail!(
                "a value grows past the limit of {MAX_DEPTH} levels, {MAX_ITEMS} items or {text} MiB of text"
            );
        }
        if container.is_some_and(|container| container.is(value)) {
            bail!("a list or mapping cannot contain itself");
        }

        // What is stored can form a chain of any length, and freeing that would overflow the
        // stack. So its links are never freed; the process ends with the pass.
        let is_link = match (container, value) {
            (
                Some(Value::List(_) | Value::Dict(_)),
                Value::List(_) | Value::Tuple(_) | Value::Dict(_),
            ) => depth == 0,
            (Some(_), Value::Object(_)) => true,
            _ => false,
        };
        if is_link {
            std::mem::forget(value.clone());
        }

        let mut inner = |item: &Value| self.add(item, container, depth + 1);
        match value {
            Value::List(items) => items.borrow().iter().try_for_each(inner),
            Value::Tuple(items) => items.iter().try_for_each(inner),
            Value::Dict(dict) => dict
                .0
                .borrow()
                .iter()
                .try_for_each(|(key, value)| inner(key).and_then(|()| inner(value))),
            _ => Ok(()),
        }
    }
}

impl Value {
    /// Walks the whole value, and fails if it is past a limit.
    pub fn size(&self) -> Result<ValueSize> {
        let mut size = ValueSize::default();
        size.add(self, None, 0).map(|()| size)
    }

    /// Ask before a value is stored in a list, a dict or a namespace.
    pub fn fits_in(&self, container: &Value) -> Result<()> {
        ValueSize::default().add(self, Some(container), 0)
    }
}
