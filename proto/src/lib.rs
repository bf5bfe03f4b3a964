//! Messages and services generated from the `.proto` files beside this crate.

pub mod agent {
    tonic::include_proto!("plimsoll.agent.v1");
}

pub mod cri {
    tonic::include_proto!("runtime.v1");
}

pub mod externalgrpc {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

pub mod health {
    tonic::include_proto!("grpc.health.v1");
}
