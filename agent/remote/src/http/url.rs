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
pub fn shown(url: &str) -> String {
    // In a malformed one, a password that holds `/` or `?` has no sure end.
    if url.contains('@') && split(url).is_err() {
        return "<a malformed URL with a password>".to_owned();
    }
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!(
        "{scheme}{}{path}",
        authority.rsplit('@').next().unwrap_or_default()
    )
}

pub(super) fn parse(url: &str) -> Result<Uri, String> {
    let uri = split(url)?;
    match (uri.scheme_str(), uri.host()) {
        (Some("http" | "https"), Some(host)) if !host.is_empty() => Ok(uri),
        _ => Err("the URL must start with https:// or http://, and a host".to_owned()),
    }
}

fn split(url: &str) -> Result<Uri, String> {
    let uri: Uri = url
        .parse()
        .map_err(|error| format!("not a URL ({error})"))?;
    // The parser takes a port that is no number for none, which would lead to another server.
    let after_host = login_and_place(&uri)
        .1
        .strip_prefix(uri.host().unwrap_or_default());
    if uri.port().is_none() && !matches!(after_host, Some("" | ":")) {
        return Err("not a URL (invalid port)".to_owned());
    }
    // It also lets a bracket open in the login and close in the host.
    if uri.authority().is_some() && login_and_place(&uri).1.parse::<Authority>().is_err() {
        return Err("not a URL (invalid host)".to_owned());
    }
    Ok(uri)
}

/// The two sides of the `@` in `user:password@host:port`.
fn login_and_place(uri: &Uri) -> (Option<&str>, &str) {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    authority
        .rsplit_once('@')
        .map_or((None, authority), |(login, place)| (Some(login), place))
}

/// The URL's user and password, as the value of an authorization header.
pub(super) fn basic_login(uri: &Uri) -> Option<HeaderValue> {
    let written = login_and_place(uri).0?;
    let mut login: Vec<u8> = percent_decode_str(written).collect();
    login.extend((!written.contains(':')).then_some(b':'));
    let mut value =
        HeaderValue::from_str(&format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(super) fn without_login(uri: &Uri) -> Uri {
    let mut parts = uri.clone().into_parts();
    parts.authority = login_and_place(uri).1.parse().ok();
    Uri::from_parts(parts).unwrap_or_default()
}

/// In lower case, and without the brackets of an IPv6 address.
pub(super) fn host(uri: &Uri) -> String {
    uri.host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase()
}

pub(super) fn port(uri: &Uri) -> u16 {
    uri.port_u16()
        .unwrap_or(if uri.scheme_str() == Some("https") {
            443
        } else {
            80
        })
}

pub(crate) fn is_loopback(uri: &Uri) -> bool {
    let host = host(uri);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Where a redirect leads, unless following it would leak a secret or drop TLS.
pub(super) fn redirect(from: &Uri, location: &str, has_secret: bool) -> Result<Uri, String> {
    let scheme = from.scheme_str().unwrap_or_default();
    let origin = format!(
        "{scheme}://{}",
        from.authority().map_or("", |authority| authority.as_str())
    );
    let absolute = match location {
        _ if location
            .split(['/', '?', '#'])
            .next()
            .is_some_and(|first| first.ends_with(':')) =>
        {
            location.to_owned()
        }
        _ if location.starts_with('?') => format!("{origin}{}{location}", from.path()),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{origin}{location}"),
        _ => format!(
            "{origin}{}/{location}",
            from.path()
                .rsplit_once('/')
                .map_or("", |(folder, _)| folder)
        ),
    };
    let to = parse(&absolute).map_err(|problem| format!("bad redirect: {problem}"))?;
    if scheme == "https" && to.scheme_str() != Some("https") {
        return Err(format!(
            "refused a redirect from HTTPS to {}",
            shown(&absolute)
        ));
    }
    if has_secret && (host(from), port(from)) != (host(&to), port(&to)) {
        return Err(format!(
            "refused to take credentials along a redirect to {}",
            shown(&absolute)
        ));
    }
    Ok(to)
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
    fn a_shown_url_holds_no_secret() {
        assert_eq!(
            shown("https://me:pw@[::1]:8080/v1/a@b?temp_url_sig=1"),
            "https://[::1]:8080/v1/a@b"
        );
    }

    #[test]
    fn a_bad_port_is_not_taken_for_the_usual_one() {
        assert!(
            [
                "http://a.test:99999/",
                "http://a.test:5OOO",
                "http://[::1]:x",
                "http://[@a::1]:80"
            ]
            .iter()
            .all(|url| parse(url).is_err())
        );
        assert_eq!(
            ["http://a.test:/", "https://[::1]"].map(|url| port(&parse(url).unwrap())),
            [80, 443]
        );
    }

    #[test]
    fn credentials_stay_with_their_host() {
        let from = parse("https://heat.test/v1/stacks/1").unwrap();
        let follow =
            |location, has_secret| redirect(&from, location, has_secret).map(|uri| uri.to_string());
        assert_eq!(
            follow("a/1", true).unwrap(),
            "https://heat.test/v1/stacks/a/1"
        );
        assert!(follow("https://HEAT.test:443/x", true).is_ok());
        assert!(follow("//other.test/x", false).is_ok());
        for elsewhere in [
            "//other.test/x",
            "https://heat.test:444/x",
            "http://heat.test/x",
        ] {
            assert!(follow(elsewhere, true).is_err(), "{elsewhere}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_reads_back_as_one_segment_and_one_value(text in ".{0,20}") {
            let uri = parse(&format!("https://a.test/{0}?k={0}", escape(&text))).unwrap();
            for written in [&uri.path()[1..], &uri.query().unwrap()[2..]] {
                prop_assert!(!written.contains(['/', '&', '=']));
                prop_assert_eq!(percent_decode_str(written).decode_utf8().unwrap(), &*text);
            }
        }

        #[test]
        fn no_redirect_takes_a_secret_to_another_server(location in r"(https?:|HTTPS:|/|\\|@|:|\?|#|\.|a\.test|b|443|1){0,8}") {
            if let Ok(to) = redirect(&parse("https://a.test/x/y").unwrap(), &location, true) {
                prop_assert_eq!((to.scheme_str(), &*host(&to), port(&to)), (Some("https"), "a.test", 443));
            }
        }

        #[test]
        fn no_password_is_shown(password in "[/?#: é]{0,2}Z[/?#: é]{0,2}Z@?") {
            let url = format!("https://me:x{password}@a.test/");
            prop_assert!(!shown(&url).contains('Z'), "{}", shown(&url));
        }
    }
}
