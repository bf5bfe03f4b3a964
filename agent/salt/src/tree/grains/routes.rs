//! The default gateways. Where Salt runs `ip route`, these read the kernel's tables.
//!
//! `default_gateway` in <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::GrainSource;
use crate::error::Result;
use crate::python::{Dict, Value};

/// `RTF_REJECT`: the route leads nowhere.
const REJECTS: u32 = 0x200;

struct DefaultRoute {
    metric: u32,
    gateway: IpAddr,
}

pub(super) fn add(grains: &Dict, source: &GrainSource) -> Result<()> {
    let ip4 = source.kernel("proc/net/route")?;
    if ip4.is_none() {
        let message = "the gateway is unknown, since there is no /proc/net/route";
        source.notes.warn(message.into());
    }
    let ip6 = source.kernel("proc/net/ipv6_route")?;

    let ip4 = gateway(&ip4.unwrap_or_default(), ip4_default);
    let ip6 = gateway(&ip6.unwrap_or_default(), ip6_default);
    grains.set("ip_gw", ip4.is_true() || ip6.is_true());
    grains.set("ip4_gw", ip4);
    grains.set("ip6_gw", ip6);
    Ok(())
}

/// The address of the preferred one; `True` if that route has none, and `False` with no route.
fn gateway(table: &str, read_row: fn(&[&str]) -> Option<DefaultRoute>) -> Value {
    let preferred = table
        .lines()
        .filter_map(|row| read_row(&row.split_whitespace().collect::<Vec<_>>()))
        .min_by_key(|route| route.metric);

    match preferred {
        Some(route) if route.gateway.is_unspecified() => true.into(),
        Some(route) => route.gateway.to_string().into(),
        None => false.into(),
    }
}

fn ip4_default(row: &[&str]) -> Option<DefaultRoute> {
    let [_, "00000000", gateway, flags, _, _, metric, "00000000", ..] = row else {
        return None;
    };

    let route = DefaultRoute {
        metric: metric.parse().ok()?,
        gateway: Ipv4Addr::from(hex(gateway)?.to_ne_bytes()).into(),
    };
    (hex(flags)? & REJECTS == 0).then_some(route)
}

fn ip6_default(row: &[&str]) -> Option<DefaultRoute> {
    let [_, "00", _, _, gateway, metric, _, _, flags, ..] = row else {
        return None;
    };

    let route = DefaultRoute {
        metric: hex(metric)?,
        gateway: Ipv6Addr::from(u128::from_str_radix(gateway, 16).ok()?).into(),
    };
    (hex(flags)? & REJECTS == 0).then_some(route)
}

fn hex(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok()
}
