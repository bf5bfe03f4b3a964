//! Stand-ins for peers, on loopback.

pub mod heat;
pub mod http;
pub mod openstack;
