//! Takes the place of the tree's modules in a build without the feature `salt`.

use plimsoll_core::engine::Mode;
use plimsoll_core::status::PassReport;
use plimsoll_core::{Failure, Reason};
use serde_json::Value;

use super::{Caller, PassError, PassRequest};
use crate::config::DesiredState;
use crate::exit::CommandError;

/// No tree compiles, so there is never one.
pub(super) enum TreeUnderRules {}

impl TreeUnderRules {
    pub fn compile(
        _: &DesiredState,
        _: &[String],
        _: PassRequest<'_>,
        _: Caller,
    ) -> Result<Self, PassError> {
        Err(left_out())
    }

    pub fn converge(
        &self,
        _: &DesiredState,
        _: PassRequest<'_>,
        _: Mode,
        _: &mut PassReport,
    ) -> Result<(), CommandError> {
        match *self {}
    }
}

/// Always refused.
pub fn low_state(
    _: &DesiredState,
    _: &[String],
    _: PassRequest<'_>,
) -> Result<Vec<Value>, PassError> {
    Err(left_out())
}

fn left_out() -> PassError {
    let message = "this plimsoll was built without Salt, and so cannot apply a tree; \
                   install the full binary";
    CommandError::bad_input(Failure::new(Reason::NotInThisBuild, message)).into()
}
