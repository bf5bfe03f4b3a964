//! Stand-ins for peers, on loopback.

pub mod http;
pub mod openstack;
