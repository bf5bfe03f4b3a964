//! Stand-ins for peers, on loopback.

pub mod autoscaler;
pub mod heat;
pub mod http;
pub mod openstack;
