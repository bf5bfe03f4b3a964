//! Gives `[proxy]` to the runtime and the kubelet, as the variables that Go's HTTP client reads:
//! <https://pkg.go.dev/golang.org/x/net/http/httpproxy>.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::desired::DesiredProgram;
use super::edit::FileEdit;
use super::network::{ProxySpec, authority};
use super::units::{self, HEADER};
use crate::machine::Files;
use crate::node::{Component, Finding, Key, Origin};
use crate::{Failure, Reason};

/// Sorts after the usual `http-proxy.conf`, and so wins over it.
const DROP_IN: &str = "zz-plimsoll-proxy.conf";

/// Gives one program a drop-in with the variables.
pub(super) fn configure(desired: &mut DesiredProgram<'_>, proxy: &ProxySpec) {
    let variables = variables(proxy);
    if variables.is_empty() {
        return;
    }

    let component = desired.component();
    let path = drop_in_path(component);
    let mut drop_in = format!("{HEADER}[Service]\n");

    // systemd shows `Environment=` to every user, so a login goes into a file that only root reads.
    if variables.iter().any(|(_, value)| value.contains('@')) {
        let file = path.with_extension("env");
        drop_in += &format!("EnvironmentFile={}\n", file.display());

        let mut text = HEADER.to_owned();
        for (name, value) in &variables {
            text += &format!("{name}=\"{value}\"\n");
        }
        desired
            .whole_files
            .push(FileEdit::new(file, Some(text), Some(component)).secret());
    } else {
        drop_in += &units::environment_lines(&variables);
    }

    desired
        .whole_files
        .push(FileEdit::new(path, Some(drop_in), Some(component)));
    if component == Component::Docker {
        desired
            .findings
            .extend(dockerds_own_proxy(desired, &variables));
    }
    desired.expected_variables.extend(variables);
}

fn drop_in_path(component: Component) -> PathBuf {
    units::drop_in_path(component).with_file_name(DROP_IN)
}

/// Go prefers these names to the same in lower case.
fn variables(proxy: &ProxySpec) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    for (name, url) in [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)] {
        variables.extend(url.as_ref().map(|url| (name, url.0.clone())));
    }

    let direct: Vec<&str> = proxy.no_proxy.iter().map(|host| host.0.as_str()).collect();
    if !direct.is_empty() {
        variables.push(("NO_PROXY", direct.join(",")));
    }
    variables
}

/// dockerd's `proxies`, and its flags of the same names, win over its environment.
fn dockerds_own_proxy(
    desired: &DesiredProgram<'_>,
    variables: &[(&str, String)],
) -> Option<Finding> {
    for (variable, value) in variables {
        let name = variable.to_lowercase().replace('_', "-");
        let key = Key::of(&["proxies", &name]);
        let by_key = desired.final_value(&key).and_then(|it| it.as_str());

        if desired
            .final_flag(&name)
            .or(by_key)
            .is_some_and(|own| own != value)
        {
            let at = desired.baseline.place(&key);
            let message = format!("[proxy] would not reach dockerd, because its own `{name}` wins");
            return Some(Finding::error(
                Reason::Overridden,
                &at,
                message,
                "remove that",
            ));
        }
    }
    None
}

/// No local probe notices a kubelet that has lost its API server to a proxy. `joining` is the
/// server that it is about to be given.
pub(super) fn proxied_api_server(
    kubelet: &DesiredProgram<'_>,
    proxy: &ProxySpec,
    joining: Option<&str>,
    files: &dyn Files,
) -> Result<Option<Finding>, Failure> {
    if proxy.https.is_none() {
        return Ok(None);
    }

    let kubeconfig = match kubelet.final_flag("kubeconfig") {
        Some(path) => files.read_text(Path::new(path))?.unwrap_or_default(),
        None => String::new(),
    };
    let mut lines = kubeconfig.lines();
    let joined = lines.find_map(|line| line.trim().strip_prefix("server:"));
    let server = joined
        .or(joining)
        .map(|url| url.trim().trim_matches(['"', '\'']));
    let Some(server) = server
        .and_then(authority)
        .filter(|it| !is_direct(it, proxy))
    else {
        return Ok(None);
    };

    let at = Origin::file(drop_in_path(Component::Kubelet));
    let message = format!("the kubelet will call its API server, {server}, through the proxy");
    let fix = "add it to `no_proxy`, unless the proxy is the way there";
    Ok(Some(Finding::warning(
        Reason::ApiServerProxied,
        &at,
        message,
        fix,
    )))
}

/// As `useProxy` in <https://github.com/golang/net/blob/v0.40.0/http/httpproxy/proxy.go>.
fn is_direct(authority: &str, proxy: &ProxySpec) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => host,
        _ => authority,
    };
    let host = host.trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    if host == "localhost" || address.is_some_and(|it| it.is_loopback()) {
        return true;
    }

    proxy
        .no_proxy
        .iter()
        .any(|item| match (item.0.as_str(), address) {
            (item, _) if ["*", host, authority].contains(&item) => true,
            (network, Some(address)) => is_in_network(address, network) == Some(true),
            (domain, None) => {
                host.ends_with(&format!(".{}", domain.trim_start_matches(['*', '.'])))
            }
        })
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
