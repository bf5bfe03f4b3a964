//! What the checks know of the machine besides its files.

use crate::capacity::Hardware;

/// The machine that a configuration is checked against, and how far it speaks for the node.
#[derive(Clone, Copy)]
pub struct HostFacts<'a> {
    pub hardware: &'a Hardware,
    /// False when an offline root is checked on some other machine, whose swap and cgroups say
    /// nothing of the node.
    pub hardware_is_the_nodes: bool,
    /// False for an offline root, where what is missing may yet be installed.
    pub live: bool,
}
