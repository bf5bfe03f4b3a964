//! Opens the controller's ports, from addresses as Kubernetes' own programs take them.

use std::io;
use std::net::Ipv6Addr;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Ipv6V6Only;
use plimsoll_core::{Failure, Reason};
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 128;

/// Takes `:8086` for every address of both families, as Go programs do. Logs the address that it
/// got.
pub async fn listen(address: &str) -> Result<TcpListener, Failure> {
    bind(address)
        .await
        .map_err(|error| Failure::cannot(Reason::ListenFailed, "listen on", address, error))
}

async fn bind(address: &str) -> io::Result<TcpListener> {
    let bare_port = address.strip_prefix(':').and_then(|port| port.parse().ok());
    let listener = match bare_port {
        Some(port) => match on_both_families(port) {
            Ok(listener) => listener,
            // The kernel may have no IPv6.
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await?,
        },
        None => TcpListener::bind(address.to_owned()).await?,
    };

    let bound = listener.local_addr()?;
    tracing::info!("listening on {bound}");
    Ok(listener)
}

fn on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    setsockopt(&socket, Ipv6V6Only, &false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}
