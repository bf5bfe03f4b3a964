//! `file.absent`, `file.exists` and `file.missing`.
//!
//! Copies the functions of the same names in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::PathBuf;
use std::rc::Rc;

use plimsoll_core::engine::ResourcePlan;
use plimsoll_core::resource::Absent;
use plimsoll_core::{Failure, Reason};

use crate::error::bail;
use crate::functions::inspect_target;
use crate::python::os_path;
use crate::states::resource::closure_resource;
use crate::states::{BuildResult, DeclaredState};

/// Builds `file.absent`.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let path = state.path()?;
    if os_path::normalize(&path.to_string_lossy()) == "/" {
        bail!("`/` cannot be removed; look for a variable that is empty");
    }
    Ok(Rc::new(Absent { path }))
}

/// These two only look, and follow links.
pub fn exists_or_missing(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let path = PathBuf::from(&state.name);
    let must_exist = state.function() == "exists";

    closure_resource(move |context| {
        let exists = inspect_target(context.machine, &path)?.is_some();
        let verb = if exists { "exists" } else { "does not exist" };
        let finding = format!("{} {verb}", path.display());

        if exists == must_exist {
            Ok(ResourcePlan::Holds(finding))
        } else {
            Err(Failure::new(Reason::NotAsDeclared, finding))
        }
    })
}
