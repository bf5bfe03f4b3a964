//! The grains that give the machine's names and addresses. Where Salt asks the resolver, these
//! read `/etc/hosts`.
//!
//! `hostname` in <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{GrainFiles, SystemFacts};
use crate::python::{Dict, Value};

pub(super) fn add_names(grains: &Dict, files: &GrainFiles<'_>, facts: &SystemFacts) {
    let hostname = facts.hostname.as_str();
    let hosts = files.system("/etc/hosts").unwrap_or_default();
    let rows = rows_naming(&hosts, hostname);
    let fqdn = qualified_name(hostname, &rows);
    let minion_id = files
        .system("/etc/salt/minion_id")
        .filter(|id| !id.is_empty());

    grains.set("id", minion_id.as_deref().unwrap_or(fqdn));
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

pub(super) fn add_addresses(grains: &Dict, files: &GrainFiles<'_>, facts: &SystemFacts) {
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
        if let Some(mac) = files.kernel(&format!("sys/class/net/{interface}/address")) {
            macs.set(interface, mac);
        }
    }
    grains.set("hwaddr_interfaces", macs);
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
