//! Which proxy a URL goes through. The `openstack` client and `kubectl` read the same variables by
//! different rules, and each of our clients follows the one that it stands in for.

use std::net::IpAddr;

use http::Uri;

use super::url;

/// The default uses none.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    /// The value of `no_proxy`.
    exempt: String,
    takes_loopback: bool,
}

impl Proxies {
    /// The lower-case name wins, `all_proxy` fills in, and loopback is exempt only if it is listed.
    pub fn as_openstack() -> Self {
        let read = |name: &str| variable(name).or_else(|| variable(&name.to_ascii_uppercase()));
        let [http, https] =
            ["http_proxy", "https_proxy"].map(|name| read(name).or_else(|| read("all_proxy")));
        Self {
            http,
            https,
            exempt: read("no_proxy").unwrap_or_default(),
            takes_loopback: true,
        }
    }

    /// The upper-case name wins, and loopback is always exempt.
    pub fn as_kubectl() -> Self {
        let read = |name: &str| variable(&name.to_ascii_uppercase()).or_else(|| variable(name));
        let exempt = read("no_proxy").unwrap_or_default();
        Self {
            http: read("http_proxy"),
            https: read("https_proxy"),
            exempt,
            takes_loopback: false,
        }
    }

    /// For a kubeconfig's `proxy-url`.
    pub fn always(proxy: &str) -> Self {
        Self {
            http: Some(proxy.to_owned()),
            https: Some(proxy.to_owned()),
            exempt: String::new(),
            takes_loopback: true,
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn except(self, exempt: &str) -> Self {
        Self {
            exempt: exempt.to_owned(),
            ..self
        }
    }

    /// A proxy that cannot be used is an error, since going round it may be forbidden.
    pub(super) fn choose(&self, to: &Uri) -> Result<Option<Uri>, String> {
        let named = if to.scheme_str() == Some("https") {
            &self.https
        } else {
            &self.http
        };
        let Some(named) = named.as_deref().filter(|_| !self.is_exempt(to)) else {
            return Ok(None);
        };
        let whole = if named.contains("://") {
            named.to_owned()
        } else {
            format!("http://{named}")
        };
        match url::parse(&whole) {
            Ok(proxy) if proxy.scheme_str() == Some("http") => Ok(Some(proxy)),
            _ => Err(format!(
                "cannot use the proxy {}; write http://HOST:PORT, or list {} in no_proxy",
                url::shown(&whole),
                url::host(to)
            )),
        }
    }

    fn is_exempt(&self, to: &Uri) -> bool {
        let (host, port) = (url::host(to), url::port(to));
        (!self.takes_loopback && url::is_loopback(to))
            || self
                .exempt
                .to_ascii_lowercase()
                .split(',')
                .any(|entry| covers(entry.trim(), &host, port))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// An entry is `*`, a network, or an address or a domain with an optional port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let with_port = entry
        .rsplit_once(':')
        .filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
    let (name, only_port) = with_port.map_or((entry, None), |(name, port)| (name, Some(port)));
    let name = name.trim_matches(['[', ']']);
    let is_named = match (host.parse::<IpAddr>(), name.split_once('/')) {
        _ if name == "*" => true,
        (Ok(address), Some((network, length))) => {
            is_within(address, network, length).unwrap_or(false)
        }
        (Ok(address), None) => name.parse() == Ok(address),
        (Err(_), _) => {
            let domain = name.trim_start_matches(['*', '.']);
            !domain.is_empty()
                && host
                    .strip_suffix(domain)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    };
    is_named && only_port.is_none_or(|only| only.parse() == Ok(port))
}

fn is_within(address: IpAddr, network: &str, length: &str) -> Option<bool> {
    let same_bits = match (address, network.parse().ok()?) {
        (IpAddr::V4(address), IpAddr::V4(network)) => {
            (address.to_bits() ^ network.to_bits()).leading_zeros()
        }
        (IpAddr::V6(address), IpAddr::V6(network)) => {
            (address.to_bits() ^ network.to_bits()).leading_zeros()
        }
        _ => return None,
    };
    Some(same_bits >= length.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_direct(exempt: &str, url: &str) -> bool {
        let proxies = Proxies::always("proxy.test:3128").except(exempt);
        proxies.choose(&url.parse().unwrap()).unwrap().is_none()
    }

    #[test]
    fn no_proxy_takes_domains_addresses_networks_and_ports() {
        for (exempt, url) in [
            ("*", "https://192.0.2.1"),
            ("a.test, .Cloud.test", "https://nova.cloud.test"),
            ("*.cloud.test", "https://NOVA.cloud.test:8774"),
            ("cloud.test:443", "https://cloud.test"),
            ("192.0.2.0/25", "http://192.0.2.127"),
            ("2001:db8::/32", "http://[2001:db8::1]:5000"),
            ("2001:db8:0::1", "http://[2001:db8::1]"),
            ("[2001:db8::1]:80", "http://[2001:db8::1]"),
        ] {
            assert!(is_direct(exempt, url), "{exempt} {url}");
        }
        for (exempt, url) in [
            (",.,", "https://cloud.test."),
            ("cloud.test", "https://mycloud.test"),
            ("cloud.test:5000", "https://cloud.test"),
            ("192.0.2.0/25", "http://192.0.2.128"),
            ("2.1", "http://192.0.2.1"),
            ("::/0", "http://192.0.2.1"),
        ] {
            assert!(!is_direct(exempt, url), "{exempt} {url}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
        for proxy in [
            "socks5://me:hunter2@proxy.test",
            "https://me:hunter2@proxy.test",
            "me:hunter2/@proxy.test",
        ] {
            let problem = Proxies::always(proxy)
                .choose(&Uri::from_static("https://cloud.test"))
                .unwrap_err();
            assert!(
                problem.contains("cloud.test in no_proxy") && !problem.contains("hunter2"),
                "{problem}"
            );
        }
    }
}
