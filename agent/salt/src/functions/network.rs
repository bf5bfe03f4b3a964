//! The `network` functions, answered from the grains.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/network.py>

use crate::error::Result;
use crate::jinja::ip_filters;
use crate::python::{CallArgs, Dict, Value, nested, ops};

/// Calls `network.FUNCTION`.
pub fn call(grains: &Dict, function: &str, args: &CallArgs) -> Result<Value> {
    Ok(match function {
        "get_hostname" => grain(grains, "nodename"),
        "get_fqdn" => grain(grains, "fqdn"),
        "hw_addr" => {
            let [interface] = args.bind(["iface"])?;
            grain(grains, &format!("hwaddr_interfaces:{interface}"))
        }
        "interface_ip" => {
            let [interface] = args.bind(["iface"])?;
            let addresses = grain(grains, &format!("ip4_interfaces:{interface}"));
            ops::index(&addresses, &Value::Int(0)).unwrap_or("".into())
        }
        "ip_in_subnet" => {
            let [address, cidr] = args.bind(["ip_addr", "cidr"])?;
            is_within(&address, &cidr).into()
        }
        "in_subnet" => {
            let [cidr] = args.bind(["cidr"])?;
            let mut addresses = grain(grains, "ipv4").items()?;
            addresses.extend(grain(grains, "ipv6").items()?);
            addresses
                .iter()
                .any(|address| is_within(address, &cidr))
                .into()
        }
        _ => ip_addrs(grains, if function.ends_with('6') { 6 } else { 4 }, args)?,
    })
}

/// An interface that does not exist has no addresses.
fn grain(grains: &Dict, path: &str) -> Value {
    nested::get(grains, path).unwrap_or_else(|| Vec::new().into())
}

fn is_within(address: &Value, cidr: &Value) -> bool {
    let network = cidr.as_str().and_then(ip_filters::parse);
    let address = address.as_str().and_then(ip_filters::parse);
    network
        .zip(address)
        .is_some_and(|(network, address)| network.contains(&address))
}

fn is_loopback(address: &Value) -> bool {
    is_within(address, &"127.0.0.0/8".into()) || is_within(address, &"::1".into())
}

fn ip_addrs(grains: &Dict, version: u8, args: &CallArgs) -> Result<Value> {
    let [interface, include_loopback, cidr] =
        args.bind(["interface", "include_loopback", "cidr"])?;
    let path = match interface.given() {
        Some(name) => format!("ip{version}_interfaces:{name}"),
        None => format!("ipv{version}"),
    };

    let mut addresses = grain(grains, &path).items()?;
    if !include_loopback.is_true() && interface.as_str() != Some("lo") {
        addresses.retain(|address| !is_loopback(address));
    }
    if let Some(cidr) = cidr.given() {
        addresses.retain(|address| is_within(address, cidr));
    }
    Ok(addresses.into_iter().collect())
}
