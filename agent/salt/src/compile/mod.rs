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

use plimsoll_core::machine::Machine;

pub use self::order::run_order;
use self::sls::SlsLoader;
use crate::functions::SALT_FUNCTIONS;
use crate::lowstate::{Diagnostics, LowChunk};
use crate::tree::{RootKind, Tree};

/// Renders the pillar and the SLS files, and flattens their states. They are not yet in run order.
pub fn load_chunks(
    tree: &Tree,
    names: &[String],
    machine: &dyn Machine,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<LowChunk>, Vec<String>> {
    pillar::load(&mut SlsLoader::new(
        tree,
        RootKind::Pillar,
        machine,
        diagnostics,
    ));
    // States rendered from half a pillar would only add misleading errors.
    diagnostics.check()?;

    let is_salts = |module: &str| SALT_FUNCTIONS.has_module(module);
    for refusal in tree.python.screen(is_salts, &tree.notes) {
        diagnostics.error(refusal);
    }

    let mut loader = SlsLoader::new(tree, RootKind::States, machine, diagnostics);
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
    Ok(low::flatten(high, diagnostics))
}
