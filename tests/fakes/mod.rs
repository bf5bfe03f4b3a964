//! Stand-ins for the programs that plimsoll talks to, each on loopback.
//!
//! They speak over real sockets, so the binary under test runs as it is shipped. Start with
//! [`http`], the small server on which [`heat`] and [`openstack`] are built.

pub mod autoscaler;
pub mod hardware;
pub mod heat;
pub mod http;
pub mod openstack;
