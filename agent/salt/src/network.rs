//! Salt's filters for IP addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Error, Result, bail};
use crate::python::{Args, Value};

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
const MAX_HOSTS: usize = 1 << 16;

/// An address alone is a network of one.
pub fn parse(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub fn filter(name: &str, value: &Value, args: &Args) -> Result<Value> {
    let [option] = args.bind([if name == "filter_by_networks" { "networks" } else { "options" }])?;
    if name == "filter_by_networks" {
        let networks: Vec<IpNet> = option.one_or_many().iter().filter_map(|network| parse(network.as_str()?)).collect();
        let inside =
            |item: &Value| item.as_str().and_then(parse).is_some_and(|ip| networks.iter().any(|net| net.contains(&ip)));
        return Ok(value.items()?.into_iter().filter(|item| option.given().is_none() || inside(item)).collect());
    }
    if let Some(items) = value.as_sequence().filter(|_| !name.starts_with("is_")) {
        let each = items.iter().map(|item| filter(name, item, args)).collect::<Result<Vec<_>>>()?;
        return Ok(each.into_iter().filter(Value::is_true).collect());
    }
    let text = value.to_string();
    let of_family = |net: &IpNet| !name.ends_with(if net.addr().is_ipv4() { "v6" } else { "v4" });
    let mut net = parse(&text).filter(of_family);
    for wanted in option.given().map(Value::one_or_many).unwrap_or_default() {
        for quality in wanted.str()?.split(',') {
            net = if net.map_or(Ok(false), |net| has_quality(net.addr(), quality.trim()))? { net } else { None };
        }
    }
    Ok(match (name, net) {
        ("is_ip" | "is_ipv4" | "is_ipv6", _) => net.is_some().into(),
        ("ipwrap", Some(IpNet::V6(net))) if text.contains('/') => {
            format!("[{}]/{}", net.addr(), net.prefix_len()).into()
        }
        ("ipwrap", Some(IpNet::V6(_))) => format!("[{text}]").into(),
        ("ipwrap", _) => value.clone(),
        (_, None) => Value::None,
        ("network_size" | "network_hosts", Some(net)) => {
            let size = 1_usize.checked_shl((net.max_prefix_len() - net.prefix_len()).into()).unwrap_or(usize::MAX);
            if name == "network_hosts" && size > MAX_HOSTS {
                bail!("the network has more than the limit of {MAX_HOSTS} hosts");
            }
            if name == "network_size" { size.into() } else { net.hosts().map(|host| host.to_string()).collect() }
        }
        (_, Some(net)) if name == "ip_host" || text.contains('/') => net.to_string().into(),
        (_, Some(net)) => net.addr().to_string().into(),
    })
}

fn has_quality(address: IpAddr, quality: &str) -> Result<bool> {
    let (local, link_local) = match address {
        IpAddr::V4(address) => (address.is_private() || address.is_documentation(), address.is_link_local()),
        IpAddr::V6(address) => (address.is_unique_local(), address.is_unicast_link_local()),
    };
    let private = local || link_local || address.is_loopback() || address.is_unspecified();
    Ok(match quality {
        "private" => private,
        "public" | "global" => !private,
        "link_local" | "link-local" | "ll" | "link local" => link_local,
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        "unspecified" => address.is_unspecified(),
        _ => return Err(Error::unsupported(format!("the option `{quality}` is not supported"))),
    })
}
