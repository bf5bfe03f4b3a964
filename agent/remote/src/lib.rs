//! Async I/O with other programs: OpenStack, Kubernetes and the container runtimes.
//!
//! Imports run one way: [`openstack`] uses [`kube`], both use [`http`], and [`runtime`] takes its
//! gRPC from [`server`]. A reply that lacks what is needed is an error, never an empty value.

mod file;
pub mod http;
pub mod kube;
pub mod openstack;
pub mod runtime;
pub mod server;

#[rustfmt::skip] // OLD-NAME
pub mod group { pub use crate::{kube::{Drain, Lease}, openstack::{ClusterSnapshot as Snapshot, MagnumCluster as Cloud}, server::MtlsListener as Door}; } // OLD-NAME
#[rustfmt::skip] // OLD-NAME
pub mod heat { pub use crate::openstack::DeploymentClient as Heat; } // OLD-NAME
pub use runtime as probe; // OLD-NAME
pub use server::grpc; // OLD-NAME
pub use server::metrics as scrape; // OLD-NAME
