//! Generates Rust from the `.proto` files, with no `protoc`.

use std::error::Error;

/// Which half of a file's services plimsoll needs.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Client,
    Server,
    Both,
}

const FILES: &[(&str, Side)] = &[
    ("agent/agent.proto", Side::Both),
    ("cri/cri.proto", Side::Client),
    ("externalgrpc/externalgrpc.proto", Side::Both),
    ("health/health.proto", Side::Server),
];

fn main() -> Result<(), Box<dyn Error>> {
    for &(file, side) in FILES {
        println!("cargo::rerun-if-changed={file}");

        let descriptors = protox::compile([file], ["."])?;
        tonic_prost_build::configure()
            .build_transport(false)
            .build_client(side != Side::Server)
            .build_server(side != Side::Client)
            .btree_map(".")
            .compile_fds(descriptors)?;
    }
    Ok(())
}
