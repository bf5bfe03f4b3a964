//! Messages and services generated from the `.proto` files beside this crate.

/// The agent's own API.
pub mod agent {
    tonic::include_proto!("plimsoll.agent.v1");
}

/// The part of Kubernetes' Container Runtime Interface that plimsoll calls.
pub mod cri {
    tonic::include_proto!("runtime.v1");
}

/// The Cluster Autoscaler's API for a cloud provider that runs outside it.
pub mod externalgrpc {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

/// gRPC's standard health check.
pub mod health {
    tonic::include_proto!("grpc.health.v1");
}
