//! Salt's filters for IP addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Error, Result, bail};
use crate::python::{CallArgs, Dict, Value, ops, within_item_limit};

pub const FILTERS: [&str; 11] = [
    "is_ip",
    "is_ipv4",
    "is_ipv6",
    "ipaddr",
    "ipv4",
    "ipv6",
    "ip_host",
    "ipwrap",
    "network_hosts",
    "network_size",
    "filter_by_networks",
];
const MAX_HOSTS: i64 = 1 << 16;
/// What Python's `ipaddress` calls private.
const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/29 192.0.2.0/24 \
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 100::/64 2001::/23 2001:db8::/32 \
    fc00::/7 fe80::/10";

/// An address alone is a network of one.
pub fn parse(text: &str) -> Option<IpNet> {
    let with_netmask = || {
        let (address, mask) = text.split_once('/')?;
        IpNet::with_netmask(address.parse().ok()?, IpAddr::V4(mask.parse().ok()?)).ok()
    };
    text.parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .or_else(with_netmask)
}

pub fn filter(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    if name == "filter_by_networks" {
        return within(value, &args.bind(["networks"])?[0]);
    }
    let Some(mut items) = value.as_sequence().filter(|_| !name.starts_with("is_")) else {
        return filter_one(name, value, args);
    };
    if name == "ipwrap" {
        return items
            .iter()
            .map(|item| filter_one(name, item, args))
            .collect();
    }
    items.sort_by_key(|item| matches!(parse(&item.to_string()), Some(IpNet::V6(_))));
    let mut kept = items
        .iter()
        .map(|item| filter_one(name, item, args))
        .collect::<Result<Vec<_>>>()?;
    kept.retain(Value::is_true);
    Ok(
        (!kept.is_empty() || matches!(name, "ipaddr" | "ipv4" | "ipv6"))
            .then_some(kept)
            .into(),
    )
}

/// Of a list of addresses, or of each list in a mapping such as the grain `ip_interfaces`.
fn within(addresses: &Value, networks: &Value) -> Result<Value> {
    if networks.given().is_none() {
        return Ok(addresses.clone());
    }
    let read = |text: &Value| {
        Ok(parse(text.str()?).ok_or_else(|| format!("`{text}` is not an address or a network"))?)
    };
    let networks = networks
        .one_or_many()
        .iter()
        .map(read)
        .collect::<Result<Vec<IpNet>>>()?;
    let keep = |addresses: &Value| {
        let mut kept = Vec::new();
        for item in addresses.items()? {
            let address = read(&item)?;
            // Salt repeats an address for each network that holds it.
            kept.extend(
                networks
                    .iter()
                    .filter(|network| network.contains(&address))
                    .map(|_| item.clone()),
            );
            within_item_limit(kept.len())?;
        }
        Ok(Value::from(kept))
    };
    let Value::Dict(interfaces) = addresses else {
        return keep(addresses);
    };
    let each = interfaces
        .entries()
        .into_iter()
        .map(|(name, addresses)| Ok((name, keep(&addresses)?)));
    Ok(each.collect::<Result<Dict>>()?.into())
}

fn filter_one(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let [option, version] = args.bind(["options", "version"])?;
    let text = value.to_string();
    let of_family = |net: &IpNet| {
        let (other, suffix) = if net.addr().is_ipv4() {
            (6, "v6")
        } else {
            (4, "v4")
        };
        !name.ends_with(suffix) && version != Value::Int(other)
    };
    let mut net = parse(&text).filter(of_family);
    for wanted in option.given().map(Value::one_or_many).unwrap_or_default() {
        for quality in wanted.str()?.split(',') {
            net = if net.map_or(Ok(false), |net| {
                has_quality(net.addr().to_canonical(), quality.trim())
            })? {
                net
            } else {
                None
            };
        }
    }
    Ok(match (name, net) {
        ("is_ip" | "is_ipv4" | "is_ipv6", _) => net.is_some().into(),
        ("ipwrap", Some(IpNet::V6(net))) if text.contains('/') => {
            format!("[{}]/{}", net.addr(), net.prefix_len()).into()
        }
        ("ipwrap", Some(IpNet::V6(net))) => format!("[{}]", net.addr()).into(),
        ("ipwrap", _) => value.clone(),
        (_, None) => Value::None,
        ("network_size" | "network_hosts", Some(net)) => {
            let size = 2_i64.checked_pow((net.max_prefix_len() - net.prefix_len()).into());
            if name == "network_size" {
                return Ok(size.ok_or(ops::TOO_LARGE)?.into());
            }
            if size.is_none_or(|size| size > MAX_HOSTS) {
                bail!("the network has more than the limit of {MAX_HOSTS} hosts");
            }
            // An IPv6 network's first address is its routers'.
            let reserved = usize::from(net.addr().is_ipv6() && size > Some(2));
            net.hosts()
                .skip(reserved)
                .map(|host| host.to_string())
                .collect()
        }
        (_, Some(net)) if name == "ip_host" || text.contains('/') => net.to_string().into(),
        (_, Some(net)) => net.addr().to_string().into(),
    })
}

fn has_quality(address: IpAddr, quality: &str) -> Result<bool> {
    let among = |networks: &str| {
        networks
            .split(' ')
            .filter_map(parse)
            .any(|network| network.contains(&address))
    };
    let private = among(PRIVATE);
    Ok(match quality {
        "private" => private,
        "public" | "global" => !private,
        "link_local" | "link-local" | "linklocal" | "ll" => among("169.254.0.0/16 fe80::/10"),
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        "unspecified" => address.is_unspecified(),
        _ => {
            return Err(Error::unsupported(format!(
                "the option `{quality}` is not supported"
            )));
        }
    })
}
