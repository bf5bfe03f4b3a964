//! Salt's filters for IP addresses, from
//! [`salt.utils.network`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/network.py>).

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Error, Result, bail};
use crate::python::{CallArgs, Dict, Value, ops, within_item_limit};

/// Every name that [`filter`] knows.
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

/// What Python's
/// [`ipaddress`](<https://docs.python.org/3/library/ipaddress.html#ipaddress.IPv4Address.is_private>)
/// calls private.
const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/29 192.0.2.0/24 \
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 100::/64 2001::/23 2001:db8::/32 \
    fc00::/7 fe80::/10";

/// Takes a prefix length or a netmask after the `/`. An address alone is a network of one.
pub fn parse(text: &str) -> Option<IpNet> {
    if let Ok(network) = text.parse() {
        return Some(network);
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.into());
    }

    let (address, mask) = text.split_once('/')?;
    IpNet::with_netmask(address.parse().ok()?, IpAddr::V4(mask.parse().ok()?)).ok()
}

/// `value | name(args)`. Of a list, most keep the items that pass, IPv4 first.
pub fn filter(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    if name == "filter_by_networks" {
        return filter_by_networks(value, &args.bind(["networks"])?[0]);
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
fn filter_by_networks(addresses: &Value, networks: &Value) -> Result<Value> {
    if networks.given().is_none() {
        return Ok(addresses.clone());
    }

    let networks = networks
        .one_or_many()
        .iter()
        .map(parse_value)
        .collect::<Result<Vec<IpNet>>>()?;

    let Value::Dict(interfaces) = addresses else {
        return addresses_within(addresses, &networks);
    };
    let each = interfaces
        .entries()
        .into_iter()
        .map(|(name, addresses)| Ok((name, addresses_within(&addresses, &networks)?)));
    Ok(each.collect::<Result<Dict>>()?.into())
}

fn parse_value(text: &Value) -> Result<IpNet> {
    Ok(parse(text.str()?).ok_or_else(|| format!("`{text}` is not an address or a network"))?)
}

fn addresses_within(addresses: &Value, networks: &[IpNet]) -> Result<Value> {
    let mut kept = Vec::new();
    for item in addresses.items()? {
        let address = parse_value(&item)?;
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
}

fn filter_one(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    let [option, version] = args.bind(["options", "version"])?;
    let text = value.to_string();

    let mut net = parse(&text).filter(|net| is_wanted_family(net, name, &version));
    for wanted in option.given().map(Value::one_or_many).unwrap_or_default() {
        for option in wanted.str()?.split(',') {
            if let Some(found) = net
                && !has_property(found.addr().to_canonical(), option.trim())?
            {
                net = None;
            }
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
        ("network_size", Some(net)) => address_count(&net).ok_or(ops::TOO_LARGE)?.into(),
        ("network_hosts", Some(net)) => hosts(&net)?,
        (_, Some(net)) if name == "ip_host" || text.contains('/') => net.to_string().into(),
        (_, Some(net)) => net.addr().to_string().into(),
    })
}

/// A filter's name may ask for one family, and so may its `version`.
fn is_wanted_family(net: &IpNet, filter: &str, version: &Value) -> bool {
    match net {
        IpNet::V4(_) => !filter.ends_with("v6") && *version != Value::Int(6),
        IpNet::V6(_) => !filter.ends_with("v4") && *version != Value::Int(4),
    }
}

/// `None` if it does not fit.
fn address_count(net: &IpNet) -> Option<i64> {
    2_i64.checked_pow((net.max_prefix_len() - net.prefix_len()).into())
}

fn hosts(net: &IpNet) -> Result<Value> {
    let size = address_count(net);
    if size.is_none_or(|size| size > MAX_HOSTS) {
        bail!("the network has more than the limit of {MAX_HOSTS} hosts");
    }

    // An IPv6 network's first address is its routers'. Python leaves it out, and `ipnet` does not.
    let reserved = usize::from(net.addr().is_ipv6() && size > Some(2));
    Ok(net
        .hosts()
        .skip(reserved)
        .map(|host| host.to_string())
        .collect())
}

/// `networks` has spaces between them.
fn is_among(address: IpAddr, networks: &str) -> bool {
    networks
        .split(' ')
        .filter_map(parse)
        .any(|network| network.contains(&address))
}

/// One of a filter's `options`.
fn has_property(address: IpAddr, option: &str) -> Result<bool> {
    Ok(match option {
        "private" => is_among(address, PRIVATE),
        "public" | "global" => !is_among(address, PRIVATE),
        "link_local" | "link-local" | "linklocal" | "ll" => {
            is_among(address, "169.254.0.0/16 fe80::/10")
        }
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        "unspecified" => address.is_unspecified(),
        _ => {
            return Err(Error::unsupported(format!(
                "the option `{option}` is not supported"
            )));
        }
    })
}
