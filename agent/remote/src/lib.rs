//! Async I/O with other programs: OpenStack, Kubernetes and the container runtimes.

mod file;
pub mod group;
pub mod grpc;
pub mod heat;
pub mod http;
pub mod kube;
pub mod openstack;
pub mod probe;
pub mod scrape;
