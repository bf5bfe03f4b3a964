//! From SLS files to chunks: render, merge into Salt's high data, flatten to its low state, order.

mod declaration;
mod extend;
mod high;
mod highstate;
mod low;
mod order;
mod pillar;
mod requisite_in;
mod requisites;
mod sls;
mod top;

use std::rc::Rc;

use plimsoll_core::machine::Machine;

pub use self::order::run_order;
use self::sls::SlsLoader;
use crate::error::Error;
use crate::lowstate::{Diagnostics, LowChunk};
use crate::tree::{RootKind, Tree, TreeInput};

/// Salt loads Python from these folders of a tree.
const MODULE_FOLDERS: [&str; 9] = [
    "_modules",
    "_states",
    "_grains",
    "_renderers",
    "_pillar",
    "_utils",
    "_serializers",
    "_matchers",
    "_executors",
];

/// Renders the pillar and the SLS files, and flattens their states. They are not yet in run order.
pub fn load_chunks(
    input: TreeInput,
    names: &[String],
    machine: &dyn Machine,
    diagnostics: &mut Diagnostics,
) -> Result<(Rc<Tree>, Vec<LowChunk>), Vec<String>> {
    let tree = Rc::new(Tree::new(input).map_err(|error| vec![error.to_string()])?);

    pillar::load(&mut SlsLoader::new(
        &tree,
        RootKind::Pillar,
        machine,
        diagnostics,
    ));
    // States rendered from half a pillar would only add misleading errors.
    diagnostics.check()?;

    refuse_python(&tree, diagnostics);
    let mut loader = SlsLoader::new(&tree, RootKind::States, machine, diagnostics);
    let wanted = match names {
        [] => top::matches(&mut loader),
        _ => names
            .iter()
            .flat_map(|names| names.split(','))
            .map(|name| top::WantedSls::named(name.trim()))
            .collect(),
    };
    let mut high = highstate::load(&mut loader, &wanted);
    diagnostics.note_load_errors();

    extend::reconcile(&mut high, diagnostics);
    let chunks = low::flatten(high, diagnostics);
    Ok((tree, chunks))
}

/// A tree that brings Python modules of its own would mean something else without them.
fn refuse_python(tree: &Tree, diagnostics: &mut Diagnostics) {
    for folder in MODULE_FOLDERS {
        let files = diagnostics
            .ok_or_report(tree.walk(RootKind::States, folder))
            .unwrap_or_default();
        for (file, _) in files.iter().filter(|(file, _)| file.ends_with(".py")) {
            diagnostics.error(Error::unsupported(format!(
                "{folder}/{file}:1: a tree's own Python modules are not supported; remove it and what uses it"
            )));
        }
    }
}
