//! The grains that give the machine's names and addresses. Where Salt asks the resolver, these
//! read `/etc/hosts`.
//!
//! `hostname` in <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use std::collections::BTreeSet;
use std::net::IpAddr;

use plimsoll_core::digest::Algorithm;

use super::{GrainSource, SystemFacts};
use crate::error::Result;
use crate::python::{Dict, Value};

/// `apply_minion_config` and `get_id` in
/// <https://github.com/saltstack/salt/blob/v3008.4/salt/config/__init__.py>
pub(super) fn add_id(grains: &Dict, source: &GrainSource) -> Result<()> {
    let mut id = match source.config.get("id") {
        Some(id) => id.to_string(),
        None => match cached_id(source)? {
            Some(id) => id,
            None => guessed_id(source)?,
        },
    };

    if let Some(domain) = source.config.get("append_domain").map(|it| it.to_string())
        && !(id.ends_with(&domain) || id.ends_with('.'))
    {
        id = format!("{id}.{domain}");
    }
    grains.set("id", id);
    Ok(())
}

fn cached_id(source: &GrainSource) -> Result<Option<String>> {
    let caching = source.config.options.get("minion_id_caching");
    if caching.is_some_and(|caching| !caching.is_true()) {
        return Ok(None);
    }

    let text = source.system("/etc/salt/minion_id")?.unwrap_or_default();
    Ok(match text.lines().next().map(str::trim) {
        Some("localhost") if source.notes.allows_newer_rule() => None,
        id => id.map(str::to_owned),
    })
}

fn guessed_id(source: &GrainSource) -> Result<String> {
    let hostname = &source.facts().hostname;
    let hosts = source.system("/etc/hosts")?.unwrap_or_default();
    let mut id = qualified_name(hostname, &rows_naming(&hosts, hostname)).to_owned();
    if source.config.is_on("minion_id_lowercase") {
        id = id.to_lowercase();
    }

    let end = match source.config.get("minion_id_remove_domain") {
        None => None,
        Some(Value::Str(domain)) => {
            let suffix = format!(".{}", domain.to_ascii_lowercase());
            id.to_ascii_lowercase().strip_suffix(&suffix).map(str::len)
        }
        Some(_) => id.find('.'),
    };
    id.truncate(end.unwrap_or(id.len()));
    Ok(id)
}

pub(super) fn add_minion(grains: &Dict, source: &GrainSource) -> Result<()> {
    let own = Dict::default();
    add_id(&own, source)?;
    let id = match source.input.grains.get("id").and_then(|id| id.as_str()) {
        Some(id) => id.to_owned(),
        None => own.get("id").unwrap_or_default().to_string(),
    };

    // The last 31 bits of the ID's hash.
    let hash = Algorithm::Sha256.hex(id.as_bytes());
    let tail = u32::from_str_radix(&hash[hash.len() - 8..], 16).unwrap_or_default();
    grains.set("server_id", tail & 0x7fff_ffff);

    grains.set(
        "master",
        source.config.get("master").unwrap_or("salt".into()),
    );
    if let Some(domain) = source.config.get("append_domain") {
        grains.set("append_domain", domain);
    }
    Ok(())
}

pub(super) fn add_names(grains: &Dict, source: &GrainSource) -> Result<()> {
    let facts = source.facts();
    let hostname = facts.hostname.as_str();
    let hosts = source.system("/etc/hosts")?.unwrap_or_default();
    let rows = rows_naming(&hosts, hostname);
    let fqdn = qualified_name(hostname, &rows);

    grains.set("host", hostname.split('.').next().unwrap_or_default());
    grains.set("nodename", hostname);
    grains.set("localhost", hostname);
    grains.set("fqdn", fqdn);
    grains.set(
        "domain",
        fqdn.split_once('.').map_or("", |(_, domain)| domain),
    );

    let mut ips: Vec<IpAddr> = rows.iter().filter_map(|row| row[0].parse().ok()).collect();
    if ips.is_empty() {
        let own = facts.addresses.iter().map(|address| address.ip);
        ips.extend(own.filter(|ip| !ip.is_loopback()));
    }
    grains.set("fqdn_ip4", as_list(&ips, IpAddr::is_ipv4));
    grains.set("fqdn_ip6", as_list(&ips, IpAddr::is_ipv6));
    Ok(())
}

/// The lines of `/etc/hosts` that have this name: each an address, and then its names.
fn rows_naming<'a>(hosts: &'a str, hostname: &str) -> Vec<Vec<&'a str>> {
    let mut rows = Vec::new();
    for line in hosts.lines() {
        let uncommented = line.split('#').next().unwrap_or(line);
        let row: Vec<&str> = uncommented.split_whitespace().collect();
        if row.iter().skip(1).any(|name| *name == hostname) {
            rows.push(row);
        }
    }
    rows
}

/// The first alias that adds a domain to a hostname which has none.
fn qualified_name<'a>(hostname: &'a str, rows: &[Vec<&'a str>]) -> &'a str {
    if hostname.contains('.') {
        return hostname;
    }

    let prefix = format!("{hostname}.");
    let mut aliases = rows.iter().flat_map(|row| &row[1..]).copied();
    aliases
        .find(|alias| alias.starts_with(&prefix))
        .unwrap_or(hostname)
}

pub(super) fn add_addresses(grains: &Dict, source: &GrainSource) -> Result<()> {
    let facts = source.facts();
    let distinct: BTreeSet<IpAddr> = facts.addresses.iter().map(|address| address.ip).collect();
    let sorted: Vec<IpAddr> = distinct.into_iter().collect();

    grains.set("ip4_interfaces", by_interface(facts, IpAddr::is_ipv4));
    grains.set("ipv4", as_list(&sorted, IpAddr::is_ipv4));
    grains.set("ip6_interfaces", by_interface(facts, IpAddr::is_ipv6));
    grains.set("ipv6", as_list(&sorted, IpAddr::is_ipv6));
    grains.set("ip_interfaces", by_interface(facts, |_| true));

    let macs = Dict::default();
    for address in &facts.addresses {
        let interface = address.interface.as_str();
        if let Some(mac) = source.kernel(&format!("sys/class/net/{interface}/address"))? {
            macs.set(interface, mac);
        }
    }
    grains.set("hwaddr_interfaces", macs);
    Ok(())
}

/// Every interface is there, even if none of its addresses is wanted.
fn by_interface(facts: &SystemFacts, is_wanted: fn(&IpAddr) -> bool) -> Dict {
    let interfaces = Dict::default();
    for address in &facts.addresses {
        let ips: Vec<IpAddr> = facts
            .addresses
            .iter()
            .filter(|other| other.interface == address.interface)
            .map(|other| other.ip)
            .collect();
        interfaces.set(address.interface.as_str(), as_list(&ips, is_wanted));
    }
    interfaces
}

fn as_list(ips: &[IpAddr], is_wanted: fn(&IpAddr) -> bool) -> Value {
    ips.iter()
        .filter(|ip| is_wanted(ip))
        .map(IpAddr::to_string)
        .collect()
}
