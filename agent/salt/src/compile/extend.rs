//! Applies `extend`, then `use` and the `_in` requisites, which Salt turns into extensions, then
//! `exclude`.
//!
//! `reconcile_extend` and `apply_exclude` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use super::high::{Declaration, HighData, StateBlock};
use super::requisite_in::implied_extensions;
use super::requisites::REQUISITES;
use crate::lowstate::Diagnostics;
use crate::python::glob;

/// Leaves the high data with only declarations, each as it will run.
pub fn reconcile(high: &mut HighData, diagnostics: &mut Diagnostics) {
    for extension in std::mem::take(&mut high.extensions) {
        apply_extension(high, extension, diagnostics);
    }

    let Some(implied) = implied_extensions(high, diagnostics) else {
        return;
    };
    for (index, block) in implied {
        extend(&mut high.declarations[index], block);
    }

    apply_exclude(high);
}

fn apply_extension(high: &mut HighData, extension: Declaration, diagnostics: &mut Diagnostics) {
    let Some(first) = extension.blocks.first() else {
        return;
    };
    let target = high
        .declarations
        .get_index_of(&extension.id)
        .or_else(|| high.find_one(&first.module, &extension.id, &extension.origin, diagnostics));

    if let Some(index) = target
        && !high.excludes_by_name(&extension.sls)
    {
        for block in extension.blocks {
            extend(&mut high.declarations[index], block);
        }
    }
}

fn apply_exclude(high: &mut HighData) {
    high.declarations.retain(|id, declaration| {
        let by_id = high.excluded_ids.iter().any(|excluded| **excluded == **id);
        let by_file = high
            .excluded_files
            .iter()
            .any(|name| glob::matches(name, &declaration.sls));
        !by_id && !by_file
    });
}

/// An extension's requisites are added to those that are there. Any other argument replaces.
fn extend(declaration: &mut Declaration, extension: StateBlock) {
    let Some(block) = declaration
        .blocks
        .iter_mut()
        .find(|block| block.module == extension.module)
    else {
        return declaration.blocks.push(extension);
    };

    block.function = extension.function.or(block.function.take());
    for arg in extension.args {
        if *arg.key == *"name" {
            block.args.retain(|ours| *ours.key != *"names");
        }

        match block.args.iter_mut().rfind(|ours| ours.key == arg.key) {
            Some(ours) if is_requisite(&arg.key) => {
                let both = [ours.value.one_or_many(), arg.value.one_or_many()];
                ours.value = both.concat().into();
            }
            Some(ours) => *ours = arg,
            None => block.args.push(arg),
        }
    }
}

fn is_requisite(key: &str) -> bool {
    key == "listen" || REQUISITES.iter().any(|(name, _)| *name == key)
}
