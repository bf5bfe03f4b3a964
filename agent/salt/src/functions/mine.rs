//! `mine.get`, on a node where Salt had no master and so found nothing.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/mine.py>

use std::path::Path;

use crate::error::Result;
use crate::python::{CallArgs, Dict, Value};
use crate::tree::Tree;

pub const NAME: &str = "mine.get";

/// Whether Salt's mine is known to be empty here. On any other node an empty answer would drop
/// the peers from a file that lists them.
pub fn is_empty(tree: &Tree) -> Result<bool> {
    let client = tree.config.get("file_client").unwrap_or_default();
    if client.as_str() != Some("local") {
        return Ok(false);
    }

    // A masterless minion keeps there what it has put in the mine itself.
    let cache = tree.options().get("cachedir").unwrap_or_default();
    let store = Path::new(cache.str()?).join("datastore");
    Ok(!tree.input.inside.exists(&store)?)
}

/// Only for a tree that [`is_empty`] has passed.
pub fn get(tree: &Tree, args: &CallArgs) -> Result<Value> {
    args.bind(["tgt", "fun", "tgt_type", "exclude_minion"])?;

    let message = "`mine.get` finds nothing, as in a Salt with `file_client: local`";
    tree.notes.warn(message.into());
    Ok(Dict::default().into())
}
