//! Stand-ins for peers, on loopback.

pub mod http;
