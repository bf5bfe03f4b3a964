//! Async I/O with other programs: OpenStack, Kubernetes and the container runtimes.
//!
//! Imports run one way: [`openstack`] uses [`kube`], both use [`http`], and [`runtime`] takes its
//! gRPC from [`server`]. A reply that lacks what is needed is an error, never an empty value.

mod file;
pub mod http;
pub mod jitter;
pub mod kube;
pub mod openstack;
pub mod runtime;
pub mod server;
