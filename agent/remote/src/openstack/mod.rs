//! OpenStack's APIs. A [`Session`] logs in to Keystone, finds the other services and signs
//! requests. Each service has a file, with its replies as structs. Two clients stand on them:
//! [`MagnumCluster`] for a controller, and [`DeploymentClient`] for the agent on a node.

mod cache;
mod catalog;
mod cinder;
mod cluster;
mod credential;
mod deployments;
mod discovery;
mod fields;
mod glance;
mod heat;
mod ironic;
mod keystone;
mod magnum;
mod neutron;
mod nova;
mod paging;
mod placement;
mod quota_set;
mod retry_after;
mod session;

pub use self::cluster::{ClusterSnapshot, MagnumCluster};
pub use self::credential::{Credential, Domain, EndpointOverride, IdOrName, Login, TokenScope};
pub use self::deployments::DeploymentClient;
pub use self::session::Session;
