//! The `dns` grain.
//!
//! `parse_resolv` in <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/dns.py>

use std::net::IpAddr;

use indexmap::IndexSet;

use super::GrainSource;
use crate::error::Result;
use crate::python::{Dict, Value};

pub(super) fn add(grains: &Dict, source: &GrainSource) -> Result<()> {
    // With systemd-resolved, the usual file names only its stub.
    let text = match source.system("/run/systemd/resolve/resolv.conf")? {
        Some(text) => Some(text),
        None => source.system("/etc/resolv.conf")?,
    };
    let Some(text) = text else { return Ok(()) };

    let mut servers: IndexSet<IpAddr> = IndexSet::new();
    let mut options = IndexSet::new();
    let mut search = Vec::new();
    let mut domain = "";
    for line in text.lines() {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with(['#', ';']));

        match words.next().unwrap_or_default().to_lowercase().as_str() {
            "nameserver" => servers.extend(words.next().and_then(|ip| ip.parse::<IpAddr>().ok())),
            "domain" => domain = words.next().unwrap_or(domain),
            "search" => search = words.collect(),
            // Salt keeps only the first of each line.
            "options" => options.extend(words.next()),
            "sortlist" => source
                .notes
                .warn("the grain `dns` lacks the resolver's `sortlist`".into()),
            _ => {}
        }
    }

    let listed = |is_wanted: fn(&IpAddr) -> bool| -> Value {
        let wanted = servers.iter().filter(|server| is_wanted(server));
        wanted.map(IpAddr::to_string).collect()
    };
    let dns = Dict::from_iter([
        ("nameservers", listed(|_| true)),
        ("ip4_nameservers", listed(IpAddr::is_ipv4)),
        ("ip6_nameservers", listed(IpAddr::is_ipv6)),
        ("sortlist", Vec::new().into()),
        ("domain", domain.into()),
        ("search", search.into_iter().collect()),
        ("options", options.into_iter().collect()),
    ]);
    grains.set("dns", dns);
    Ok(())
}
