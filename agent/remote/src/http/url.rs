//! Builds, shows and compares URLs.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::uri::Authority;
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Makes text safe as one path segment, or as a name or value in a query.
pub fn escape(text: &str) -> String {
    match text {
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, RESERVED).to_string(),
    }
}

/// The URL without its user, password, query and fragment.
pub fn redacted(url: &str) -> String {
    // In a malformed one, a password that holds `/` or `?` has no sure end.
    if url.contains('@') && parse_any_scheme(url).is_err() {
        return "<a malformed URL with a password>".to_owned();
    }

    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();

    format!("{scheme}{host_and_port}{path}")
}

/// Takes only an HTTP or HTTPS URL with a host. The error does not quote it.
pub(super) fn parse(url: &str) -> Result<Uri, String> {
    let uri = parse_any_scheme(url)?;
    match (uri.scheme_str(), uri.host()) {
        (Some("http" | "https"), Some(host)) if !host.is_empty() => Ok(uri),
        _ => Err("the URL must start with https:// or http://, and a host".to_owned()),
    }
}

fn parse_any_scheme(url: &str) -> Result<Uri, String> {
    let uri: Uri = url
        .parse()
        .map_err(|error| format!("not a URL ({error})"))?;
    let (_, host_and_port) = split_authority(&uri);

    // The parser takes a port that is no number for none, which would lead to another server.
    let after_host = host_and_port.strip_prefix(uri.host().unwrap_or_default());
    if uri.port().is_none() && !matches!(after_host, Some("" | ":")) {
        return Err("not a URL (invalid port)".to_owned());
    }

    // It also lets a bracket open in the login and close in the host.
    if uri.authority().is_some() && host_and_port.parse::<Authority>().is_err() {
        return Err("not a URL (invalid host)".to_owned());
    }
    Ok(uri)
}

/// The two sides of the `@` in `user:password@host:port`.
fn split_authority(uri: &Uri) -> (Option<&str>, &str) {
    let authority = uri.authority().map_or("", Authority::as_str);
    match authority.rsplit_once('@') {
        Some((login, host_and_port)) => (Some(login), host_and_port),
        None => (None, authority),
    }
}

/// The URL's user and password, as the value of an authorization header.
pub(super) fn basic_login(uri: &Uri) -> Option<HeaderValue> {
    let (written, _) = split_authority(uri);
    let written = written?;

    let mut login: Vec<u8> = percent_decode_str(written).collect();
    if !written.contains(':') {
        login.push(b':');
    }

    let encoded = BASE64_STANDARD.encode(login);
    let mut value = HeaderValue::from_str(&format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The same URL, with no user or password.
pub(super) fn without_login(uri: &Uri) -> Uri {
    let (_, host_and_port) = split_authority(uri);
    let mut parts = uri.clone().into_parts();
    parts.authority = host_and_port.parse().ok();
    Uri::from_parts(parts).unwrap_or_default()
}

/// In lower case, and without the brackets of an IPv6 address.
pub(super) fn host(uri: &Uri) -> String {
    uri.host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase()
}

/// The URL's own port, or else its scheme's.
pub(super) fn port(uri: &Uri) -> u16 {
    match (uri.port_u16(), uri.scheme_str()) {
        (Some(port), _) => port,
        (None, Some("https")) => 443,
        (None, _) => 80,
    }
}

/// Judges by the URL alone: no name is resolved.
pub(crate) fn is_loopback(uri: &Uri) -> bool {
    let host = host(uri);
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Where a redirect leads, unless following it would leak a secret or drop TLS.
pub(super) fn redirect(from: &Uri, location: &str, has_secret: bool) -> Result<Uri, String> {
    let absolute = resolve(from, location);
    let to = parse(&absolute).map_err(|problem| format!("bad redirect: {problem}"))?;

    if from.scheme_str() == Some("https") && to.scheme_str() != Some("https") {
        return Err(format!(
            "refused a redirect from HTTPS to {}",
            redacted(&absolute)
        ));
    }

    let is_same_server = host(from) == host(&to) && port(from) == port(&to);
    if has_secret && !is_same_server {
        return Err(format!(
            "refused to take credentials along a redirect to {}",
            redacted(&absolute)
        ));
    }
    Ok(to)
}

/// Makes a reference absolute. Its `.` and `..` segments are left for the server.
fn resolve(base: &Uri, reference: &str) -> String {
    let first_segment = reference.split(['/', '?', '#']).next().unwrap_or_default();
    if first_segment.ends_with(':') {
        return reference.to_owned();
    }

    let scheme = base.scheme_str().unwrap_or_default();
    if reference.starts_with("//") {
        return format!("{scheme}:{reference}");
    }

    let authority = base.authority().map_or("", Authority::as_str);
    let path = base.path();
    let kept_path = if reference.starts_with('/') {
        ""
    } else if reference.starts_with('?') {
        path
    } else {
        path.trim_end_matches(|c| c != '/')
    };
    format!("{scheme}://{authority}{kept_path}{reference}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_stays_one_segment() {
        assert_eq!(escape("a/../b?c=d é"), "a%2F..%2Fb%3Fc%3Dd%20%C3%A9");
        assert_eq!(escape(".."), "%2E%2E");
    }

    #[test]
    fn a_redacted_url_holds_no_secret() {
        assert_eq!(
            redacted("https://me:pw@[::1]:8080/v1/a@b?temp_url_sig=1"),
            "https://[::1]:8080/v1/a@b"
        );
    }

    #[test]
    fn a_bad_port_is_not_taken_for_the_usual_one() {
        for url in [
            "http://a.test:99999/",
            "http://a.test:5OOO",
            "http://[::1]:x",
            "http://[@a::1]:80",
        ] {
            assert!(parse(url).is_err(), "{url}");
        }

        assert_eq!(
            ["http://a.test:/", "https://[::1]"].map(|url| port(&parse(url).unwrap())),
            [80, 443]
        );
    }

    #[test]
    fn credentials_stay_with_their_host() {
        let from = parse("https://heat.test/v1/stacks/1").unwrap();

        let beside = redirect(&from, "a/1", true).unwrap();
        assert_eq!(beside.to_string(), "https://heat.test/v1/stacks/a/1");
        assert!(redirect(&from, "https://HEAT.test:443/x", true).is_ok());
        assert!(redirect(&from, "//other.test/x", false).is_ok());

        for elsewhere in [
            "//other.test/x",
            "https://heat.test:444/x",
            "http://heat.test/x",
        ] {
            assert!(redirect(&from, elsewhere, true).is_err(), "{elsewhere}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_text_reads_back_as_one_segment_and_one_value(text in ".{0,20}") {
            let uri = parse(&format!("https://a.test/{0}?k={0}", escape(&text))).unwrap();
            for written in [&uri.path()[1..], &uri.query().unwrap()[2..]] {
                prop_assert!(!written.contains(['/', '&', '=']));
                prop_assert_eq!(percent_decode_str(written).decode_utf8().unwrap(), &*text);
            }
        }

        #[test]
        fn no_redirect_takes_a_secret_to_another_server(
            location in r"(https?:|HTTPS:|/|\\|@|:|\?|#|\.|a\.test|b|443|1){0,8}"
        ) {
            let from = parse("https://a.test/x/y").unwrap();

            if let Ok(to) = redirect(&from, &location, true) {
                prop_assert_eq!(to.scheme_str(), Some("https"));
                prop_assert_eq!(host(&to), "a.test");
                prop_assert_eq!(port(&to), 443);
            }
        }

        #[test]
        fn no_password_is_shown(password in "[/?#: é]{0,2}Z[/?#: é]{0,2}Z@?") {
            let url = format!("https://me:x{password}@a.test/");
            prop_assert!(!redacted(&url).contains('Z'), "{}", redacted(&url));
        }
    }
}
