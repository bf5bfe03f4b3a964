//! How a tree reaches the node's programs, which this crate does not manage itself.

use plimsoll_core::Failure;
use plimsoll_core::engine::{GraphReport, Mode};
use plimsoll_core::machine::Machine;
use plimsoll_core::node::Component;
use serde_json::{Map, Value as Json};

/// What the tree needs from the node's own transaction and checks.
pub trait NodeConfigurator {
    /// Sets these keys of the program's configuration: checked before, verified after, undone if it
    /// fails.
    fn configure(
        &self,
        machine: &mut dyn Machine,
        component: Component,
        keys: Map<String, Json>,
        mode: Mode,
    ) -> Result<GraphReport, Failure>;

    /// Fails if the program would not start from its files as they are now.
    fn check(&self, machine: &dyn Machine, component: Component) -> Result<(), Failure>;
}
