//! Which proxy a URL goes through. The `openstack` client and `kubectl` read the same variables by
//! different rules, and each of our clients follows the one that it stands in for.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::url;

/// The proxy for each scheme, and the hosts that go without. The default uses none.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    no_proxy: String,
    proxies_loopback: bool,
}

impl Proxies {
    /// The lower-case name wins, `all_proxy` fills in, and loopback is exempt only if it is listed.
    pub fn as_openstack() -> Self {
        let for_all = lower_case_first("all_proxy");

        Self {
            http: lower_case_first("http_proxy").or(for_all.clone()),
            https: lower_case_first("https_proxy").or(for_all),
            no_proxy: lower_case_first("no_proxy").unwrap_or_default(),
            proxies_loopback: true,
        }
    }

    /// The upper-case name wins, and loopback is always exempt, as in Go:
    /// <https://pkg.go.dev/golang.org/x/net/http/httpproxy#FromEnvironment>.
    pub fn as_kubectl() -> Self {
        Self {
            http: upper_case_first("http_proxy"),
            https: upper_case_first("https_proxy"),
            no_proxy: upper_case_first("no_proxy").unwrap_or_default(),
            proxies_loopback: false,
        }
    }

    /// As [`Self::as_kubectl`], with these variables in the place of the environment's. With none,
    /// it is the same.
    pub fn from_variables(variables: &[(&str, String)]) -> Self {
        if variables.is_empty() {
            return Self::as_kubectl();
        }

        let [http, https, no_proxy] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(|wanted| {
            let found = variables.iter().find(|(name, _)| *name == wanted);
            found.map(|(_, value)| value.clone())
        });
        Self {
            http,
            https,
            no_proxy: no_proxy.unwrap_or_default(),
            proxies_loopback: false,
        }
    }

    /// One proxy for every URL, as a kubeconfig's `proxy-url` means it.
    pub fn always(proxy: &str) -> Self {
        Self {
            http: Some(proxy.to_owned()),
            https: Some(proxy.to_owned()),
            no_proxy: String::new(),
            proxies_loopback: true,
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn except(self, no_proxy: &str) -> Self {
        Self {
            no_proxy: no_proxy.to_owned(),
            ..self
        }
    }

    /// The proxy for a URL. One that cannot be used is an error, since going round it may be
    /// forbidden.
    pub(super) fn choose(&self, to: &Uri) -> Result<Option<Uri>, String> {
        let configured = match to.scheme_str() {
            Some("https") => &self.https,
            _ => &self.http,
        };
        let proxy_url = match configured {
            None => return Ok(None),
            Some(_) if self.is_exempt(to) => return Ok(None),
            Some(proxy) if proxy.contains("://") => proxy.clone(),
            Some(proxy) => format!("http://{proxy}"),
        };

        match url::parse(&proxy_url) {
            Ok(proxy) if proxy.scheme_str() == Some("http") => Ok(Some(proxy)),
            _ => Err(format!(
                "cannot use the proxy {}; write http://HOST:PORT, or list {} in no_proxy",
                url::redacted(&proxy_url),
                url::host(to)
            )),
        }
    }

    fn is_exempt(&self, to: &Uri) -> bool {
        if !self.proxies_loopback && url::is_loopback(to) {
            return true;
        }

        let host = url::host(to);
        let port = url::port(to);
        let entries = self.no_proxy.to_ascii_lowercase();
        entries
            .split(',')
            .any(|entry| covers(entry.trim(), &host, port))
    }
}

fn lower_case_first(name: &str) -> Option<String> {
    variable(name).or_else(|| variable(&name.to_ascii_uppercase()))
}

fn upper_case_first(name: &str) -> Option<String> {
    variable(&name.to_ascii_uppercase()).or_else(|| variable(name))
}

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

/// An entry of `no_proxy` is `*`, a network, an address or a domain, with an optional port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let pattern = match entry.rsplit_once(':') {
        // The last colon of a bare IPv6 address does not start a port.
        Some((pattern, only_port)) if !pattern.contains(':') || pattern.ends_with(']') => {
            if only_port.parse() != Ok(port) {
                return false;
            }
            pattern
        }
        _ => entry,
    };

    let pattern = pattern.trim_matches(['[', ']']);
    if pattern == "*" {
        return true;
    }

    match host.parse() {
        Ok(address) => covers_address(pattern, address),
        Err(_) => covers_domain(pattern, host),
    }
}

fn covers_address(pattern: &str, address: IpAddr) -> bool {
    match pattern.parse::<IpNet>() {
        Ok(network) => network.contains(&address),
        Err(_) => pattern.parse() == Ok(address),
    }
}

/// A domain covers itself and everything under it, with or without a leading `.` or `*.`.
fn covers_domain(pattern: &str, host: &str) -> bool {
    let domain = pattern.trim_start_matches(['*', '.']);
    if domain.is_empty() {
        return false;
    }

    host.strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_direct(no_proxy: &str, url: &str) -> bool {
        let proxies = Proxies::always("proxy.test:3128").except(no_proxy);
        proxies.choose(&url.parse().unwrap()).unwrap().is_none()
    }

    #[test]
    fn no_proxy_takes_domains_addresses_networks_and_ports() {
        for (no_proxy, url) in [
            ("*", "https://192.0.2.1"),
            ("a.test, .Cloud.test", "https://nova.cloud.test"),
            ("*.cloud.test", "https://NOVA.cloud.test:8774"),
            ("cloud.test:443", "https://cloud.test"),
            ("192.0.2.0/25", "http://192.0.2.127"),
            ("2001:db8::/32", "http://[2001:db8::1]:5000"),
            ("2001:db8:0::1", "http://[2001:db8::1]"),
            ("[2001:db8::1]:80", "http://[2001:db8::1]"),
        ] {
            assert!(is_direct(no_proxy, url), "{no_proxy} {url}");
        }

        for (no_proxy, url) in [
            (",.,", "https://cloud.test."),
            ("cloud.test", "https://mycloud.test"),
            ("cloud.test:5000", "https://cloud.test"),
            ("192.0.2.0/25", "http://192.0.2.128"),
            ("2.1", "http://192.0.2.1"),
            ("192.0.2.0/33", "http://192.0.2.0"),
            ("::/0", "http://192.0.2.1"),
        ] {
            assert!(!is_direct(no_proxy, url), "{no_proxy} {url}");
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
