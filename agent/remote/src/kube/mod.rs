//! Kubernetes: a small API client, and what both controllers do through it, which is to hold a
//! Lease and to drain Nodes.

mod access;
mod client;
mod connection;
mod drain;
mod kubeconfig;
mod lease;
mod list;
mod nodes;
mod plugin;
mod repair;
mod watch;

pub use self::client::{Kube, PatchType};
pub use self::drain::Drain;
pub use self::lease::Lease;
use self::nodes::NamedNode;
pub use self::watch::{NodeSource, NodeWatch};
