//! Whether the kubelet calls its API server through a proxy. No local probe notices one that has
//! lost its server that way.
//!
//! The variables are those of <https://pkg.go.dev/golang.org/x/net/http/httpproxy>.

use std::net::IpAddr;
use std::path::Path;

use serde_json::Value;

use crate::machine::Files;
use crate::node::document::{Document, Format};
use crate::node::effective::Program;
use crate::node::{Finding, Origin};
use crate::systemd::{Argument, Unit, variable};
use crate::{Failure, Reason};

/// A warning only, since the proxy may be the way there.
pub(super) fn finding(files: &dyn Files, kubelet: &Program) -> Result<Option<Finding>, Failure> {
    let Some(unit) = &kubelet.unit else {
        return Ok(None);
    };
    let Some(proxy) = in_either_case(files, unit, "HTTPS_PROXY")? else {
        return Ok(None);
    };
    let no_proxy = in_either_case(files, unit, "NO_PROXY")?;
    let no_proxy = no_proxy.map(|it| it.text).unwrap_or_default();

    let at = Origin::line(&proxy.file, proxy.line);
    Ok(match api_server(files, kubelet) {
        Ok(Some(server)) if !is_direct(&server, &no_proxy) => {
            let message =
                format!("the kubelet will call its API server, {server}, through the proxy");
            let fix = "add it to `no_proxy`, unless the proxy is the way there";
            Some(Finding::warning(
                Reason::ApiServerProxied,
                &at,
                message,
                fix,
            ))
        }
        Ok(_) => None,
        Err(failure) => {
            let message = format!(
                "whether `no_proxy` covers the kubelet's API server is unknown: {}",
                failure.reason
            );
            let fix = "check as root, and mend the kubeconfig if it is damaged";
            Some(Finding::warning(Reason::RulesSkipped, &at, message, fix))
        }
    })
}

/// Go prefers the name in upper case, unless its value is empty.
fn in_either_case(files: &dyn Files, unit: &Unit, name: &str) -> Result<Option<Argument>, Failure> {
    for name in [name, &name.to_lowercase()] {
        if let Some(found) = variable(files, unit, name)?.filter(|it| !it.text.is_empty()) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Its host and port. `None` if there is no cluster, or the kubeconfig names a proxy of its own.
fn api_server(files: &dyn Files, kubelet: &Program) -> Result<Option<String>, Failure> {
    for flag in ["kubeconfig", "bootstrap-kubeconfig"] {
        let Some(path) = kubelet.flag_value(flag) else {
            continue;
        };
        let config = Document::read_or_empty(files, Path::new(path), Format::Yaml)?.value;
        let context = entry_named(&config["contexts"], &config["current-context"]);
        let cluster = &entry_named(&config["clusters"], &context["context"]["cluster"])["cluster"];

        if let Some(url) = cluster["server"].as_str() {
            let rest = url.strip_prefix("https://").unwrap_or(url);
            let authority = rest.split('/').next().and_then(|it| it.rsplit('@').next());
            let is_by_variable = cluster["proxy-url"].is_null() && !url.starts_with("http://");
            return Ok(authority.filter(|_| is_by_variable).map(str::to_owned));
        }
    }
    Ok(None)
}

/// Or else the first, which is null if there is none.
fn entry_named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|it| it["name"] == *name).unwrap_or(&list[0])
}

/// As `useProxy` in <https://github.com/golang/net/blob/v0.40.0/http/httpproxy/proxy.go>.
fn is_direct(authority: &str, no_proxy: &str) -> bool {
    let authority = authority.to_lowercase();
    let (host, port) = split_port(&authority);
    let address = host.parse::<IpAddr>().ok();
    if host == "localhost" || address.is_some_and(|it| it.is_loopback()) {
        return true;
    }

    no_proxy.to_lowercase().split(',').any(|item| {
        let (name, its_port) = split_port(item.trim());
        let is_covered = match address {
            _ if name == "*" || name == host => true,
            Some(address) => is_in_network(address, name) == Some(true),
            None => host.ends_with(&format!(".{}", name.trim_start_matches(['*', '.']))),
        };
        is_covered && its_port.is_none_or(|it| it == port.unwrap_or("443"))
    })
}

/// An IPv6 address has a port only if it is in brackets.
fn split_port(text: &str) -> (&str, Option<&str>) {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    (host.trim_matches(['[', ']']), port)
}

/// `None` if `network` is none of the address's family.
fn is_in_network(address: IpAddr, network: &str) -> Option<bool> {
    let (base, length) = network.split_once('/')?;
    let common_bits = match (address, base.parse().ok()?) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(common_bits >= length.parse().ok()?)
}
