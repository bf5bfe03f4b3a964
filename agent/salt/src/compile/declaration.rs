//! Reads one ID of an SLS file, in any of the forms that Salt allows for its states.

use std::rc::Rc;

use plimsoll_core::yaml::YamlNode;

use super::high::{Declaration, StateBlock};
use super::sls::SlsDocument;
use crate::error::{Result, SourceLocation};
use crate::lowstate::StateArg;
use crate::python::Value;
use crate::python::yaml::MappingEntry;

/// `entry` is the ID and all that is under it.
pub fn read(
    sls: &Rc<str>,
    document: &SlsDocument,
    entry: &MappingEntry<'_>,
    included_from: Vec<Rc<str>>,
) -> Result<Declaration> {
    let origin = document.origin(entry.line);
    let Value::Str(id) = entry.key.clone() else {
        return Err(origin.error(format!(
            "the ID `{}` is {}; put it in quotes",
            entry.key,
            entry.key.kind()
        )));
    };

    let blocks = match entry.value.text() {
        Some(text) => vec![short_block(&id, text, &origin)?],
        None => blocks(document, &id, entry.value)?,
    };
    Ok(Declaration {
        id,
        sls: sls.clone(),
        included_from,
        blocks,
        origin,
    })
}

/// The form `ID: module.function`.
fn short_block(id: &str, text: &str, origin: &SourceLocation) -> Result<StateBlock> {
    let Some((module, function)) = text.split_once('.') else {
        return Err(origin.error(format!("`{id}` declares no state")));
    };
    Ok(StateBlock {
        module: module.into(),
        function: Some(function.into()),
        args: Vec::new(),
        origin: origin.clone(),
    })
}

fn blocks(document: &SlsDocument, id: &str, body: &YamlNode) -> Result<Vec<StateBlock>> {
    let mut parts = document.entries(Some(body), &format!("the declaration of `{id}`"))?;
    parts.retain(|part| !part.key.to_string().starts_with("__"));
    // Salt moves `module.function` keys to the end as it splits them, and numbers states
    // afterwards.
    parts.sort_by_key(|part| part.key.to_string().contains('.'));

    let mut blocks: Vec<StateBlock> = Vec::new();
    for part in &parts {
        let block = block(document, part)?;
        if blocks.iter().any(|other| other.module == block.module) {
            return Err(block.origin.error(format!(
                "`{id}` has two `{}` states; give one another ID",
                block.module
            )));
        }
        blocks.push(block);
    }
    Ok(blocks)
}

fn block(document: &SlsDocument, part: &MappingEntry<'_>) -> Result<StateBlock> {
    let key = part.key.to_string();
    let origin = document.origin(part.line);
    if part.value.text() == Some("") {
        return Err(origin.error(format!(
            "`{key}:` has no arguments; remove the colon, or write `{key}: []`"
        )));
    }

    let (module, function) = match key.split_once('.') {
        Some((module, function)) => (module, Some(function.into())),
        None => (&*key, None),
    };
    let mut block = StateBlock {
        module: module.into(),
        function,
        args: Vec::new(),
        origin,
    };
    for item in document.items(part.value, part.line, &format!("the arguments of `{key}`"))? {
        add_item(document, item, &mut block)?;
    }
    Ok(block)
}

/// An item of a state's list is its function if it is a bare word, and otherwise arguments.
fn add_item(document: &SlsDocument, item: &YamlNode, block: &mut StateBlock) -> Result<()> {
    let origin = document.origin(item.line);
    match item.text() {
        Some("") => {}
        Some(_) if document.value(item)?.as_str().is_none() => {
            let message = "Salt ignores this: it is a bare value, and not `- key: value`";
            document.notes.report(&origin.error(message));
        }
        Some(word) if word.contains(plimsoll_core::text::NO_BREAK_SPACE) => {
            return Err(origin
                .error("this line has a no-break space; write `- key: value` with a plain one"));
        }
        Some(word) if block.function.is_some() || word.trim().contains(' ') => {
            return Err(origin.error(
                "this line names a second function; an argument is written `- key: value`",
            ));
        }
        Some(function) => block.function = Some(function.into()),
        None => {
            for entry in document.entries(Some(item), "an argument")? {
                block.args.push(StateArg {
                    key: entry.key.to_string().into(),
                    value: document.value(entry.value)?,
                    origin: document.origin(entry.line),
                });
            }
        }
    }
    Ok(())
}
