//! What a Salt tree's grains and templates need from this process: the kernel, the addresses and
//! the environment.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::Path;

use nix::ifaddrs::getifaddrs;
use nix::sys::utsname::uname;
use plimsoll_core::Failure;
use plimsoll_host::{place_under, text};
use plimsoll_salt::{InterfaceAddress, SystemFacts};

/// An offline root gives its own host name, if it has one. As in Salt, a grain that cannot be
/// measured is left empty, and the log says why.
pub fn system_facts(root: Option<&Path>) -> SystemFacts {
    let mut facts = SystemFacts::default();

    match uname() {
        Ok(system) => {
            facts.hostname = lossy(system.nodename());
            facts.kernel_release = lossy(system.release());
            facts.kernel_version = lossy(system.version());
            facts.architecture = lossy(system.machine());
        }
        Err(error) => tracing::warn!("the grains lack the kernel's name: {error}"),
    }
    match root.map_or(Ok(None), hostname_of) {
        Ok(Some(hostname)) => facts.hostname = hostname,
        Ok(None) => {}
        Err(failure) => tracing::warn!("the grains have this machine's host name: {failure}"),
    }
    match addresses() {
        Ok(addresses) => facts.addresses = addresses,
        Err(error) => tracing::warn!("the grains lack the network addresses: {error}"),
    }
    facts
}

/// The variables that are text. Templates could not read the others.
pub fn environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

fn hostname_of(root: &Path) -> Result<Option<String>, Failure> {
    let contents = text::read_if_present(&place_under(root, Path::new("etc/hostname")))?;
    let name = contents.map(|name| name.trim().to_owned());
    Ok(name.filter(|name| !name.is_empty()))
}

fn addresses() -> nix::Result<Vec<InterfaceAddress>> {
    let mut addresses = Vec::new();
    for interface in getifaddrs()? {
        let Some(socket) = interface.address else {
            continue;
        };

        let v4 = socket.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        let v6 = socket.as_sockaddr_in6().map(|v6| IpAddr::from(v6.ip()));
        if let Some(ip) = v4.or(v6) {
            addresses.push(InterfaceAddress {
                interface: interface.interface_name,
                ip,
            });
        }
    }
    Ok(addresses)
}

fn lossy(text: &OsStr) -> String {
    text.to_string_lossy().into_owned()
}
