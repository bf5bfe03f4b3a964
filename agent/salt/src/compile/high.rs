//! Salt's high data: every declaration of the wanted SLS files and of those that they include.

use std::rc::Rc;

use indexmap::IndexMap;

use crate::error::{SourceLocation, did_you_mean};
use crate::lowstate::{Diagnostics, StateArg};

/// One module's part of a declaration.
#[derive(Clone)]
pub struct StateBlock {
    pub module: Rc<str>,
    pub function: Option<Rc<str>>,
    pub args: Vec<StateArg>,
    pub origin: SourceLocation,
}

impl StateBlock {
    /// Whether it has an argument with this key.
    pub fn has(&self, key: &str) -> bool {
        self.args.iter().any(|arg| *arg.key == *key)
    }
}

/// An ID, and the states under it.
pub struct Declaration {
    pub id: Rc<str>,
    pub sls: Rc<str>,
    /// The chain of files whose `include` first brought it in, the nearest first.
    pub included_from: Vec<Rc<str>>,
    pub blocks: Vec<StateBlock>,
    pub origin: SourceLocation,
}

impl Declaration {
    /// Its state of this module, of which it has at most one.
    pub fn block(&self, module: &str) -> Option<&StateBlock> {
        self.blocks.iter().find(|block| *block.module == *module)
    }
}

/// All that the SLS files declare.
#[derive(Default)]
pub struct HighData {
    pub declarations: IndexMap<Rc<str>, Declaration>,
    /// What stands under `extend`.
    pub extensions: Vec<Declaration>,
    /// Names or globs.
    pub excluded_files: Vec<String>,
    pub excluded_ids: Vec<String>,
}

impl HighData {
    /// The declarations with a state of this module that have this ID, or else any argument of this
    /// value.
    pub fn find(&self, module: &str, name: &str) -> Vec<usize> {
        if let Some((index, _, declaration)) = self.declarations.get_full(name)
            && declaration.block(module).is_some()
        {
            return vec![index];
        }

        let mut found = Vec::new();
        for (index, declaration) in self.declarations.values().enumerate() {
            if let Some(block) = declaration.block(module)
                && block
                    .args
                    .iter()
                    .any(|arg| arg.value.as_str() == Some(name))
            {
                found.push(index);
            }
        }
        found
    }

    /// As [`Self::find`], but none or several are reported as an error at `origin`.
    pub fn find_one(
        &self,
        module: &str,
        name: &str,
        origin: &SourceLocation,
        diagnostics: &mut Diagnostics,
    ) -> Option<usize> {
        match self.find(module, name)[..] {
            [index] => return Some(index),
            [] => {
                let hint = did_you_mean(name, self.declarations.keys().map(|id| &**id));
                diagnostics.unresolved_reference(origin.error(format!(
                    "no `{module}` state has the ID or name `{name}`{hint}"
                )));
            }
            _ => diagnostics.error(origin.error(format!(
                "several `{module}` states mention `{name}`; refer to one by its ID"
            ))),
        }
        None
    }

    /// Whether `exclude` spells out this SLS. A glob that matches it does not count.
    pub fn excludes_by_name(&self, sls: &str) -> bool {
        self.excluded_files.iter().any(|name| name == sls)
    }
}
