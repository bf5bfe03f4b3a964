//! Builds, shows and compares URLs.

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Makes text safe as one path segment, or as a name or value in a query.
pub fn escape(text: &str) -> String {
    match text {
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, RESERVED).to_string(),
    }
}

/// The URL without its user, password, query and fragment.
pub fn shown(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

pub(super) fn parse(url: &str) -> Result<Uri, String> {
    let uri: Uri = url.parse().map_err(|error| format!("not a URL ({error})"))?;
    match (uri.scheme_str(), uri.host()) {
        (Some("http" | "https"), Some(_)) => Ok(uri),
        _ => Err("the URL must start with https:// or http://".to_owned()),
    }
}

/// Where a redirect leads, unless following it would leak a secret or drop TLS.
pub(super) fn redirect(from: &Uri, location: &str, has_secret: bool) -> Result<Uri, String> {
    let scheme = from.scheme_str().unwrap_or_default();
    let origin = format!("{scheme}://{}", from.authority().map_or("", |authority| authority.as_str()));
    let absolute = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{origin}{location}"),
        _ => format!("{origin}{}/{location}", from.path().rsplit_once('/').map_or("", |(folder, _)| folder)),
    };
    let to = parse(&absolute).map_err(|problem| format!("bad redirect: {problem}"))?;
    if scheme == "https" && to.scheme_str() != Some("https") {
        return Err(format!("refused a redirect from HTTPS to {}", shown(&absolute)));
    }
    if has_secret && origin_of(from) != origin_of(&to) {
        return Err(format!("refused to take credentials along a redirect to {}", shown(&absolute)));
    }
    Ok(to)
}

fn origin_of(uri: &Uri) -> (String, u16) {
    let usual = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    (uri.host().unwrap_or_default().to_ascii_lowercase(), uri.port_u16().unwrap_or(usual))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_one_segment() {
        assert_eq!(escape("a/../b?c=d é"), "a%2F..%2Fb%3Fc%3Dd%20%C3%A9");
        assert_eq!(escape(".."), "%2E%2E");
    }

    #[test]
    fn a_shown_url_holds_no_secret() {
        assert_eq!(shown("https://me:pw@[::1]:8080/v1/a@b?temp_url_sig=1"), "https://[::1]:8080/v1/a@b");
    }

    #[test]
    fn credentials_stay_with_their_host() {
        let from = parse("https://heat.test/v1/stacks/1").unwrap();
        let follow = |location, has_secret| redirect(&from, location, has_secret).map(|uri| uri.to_string());
        assert_eq!(follow("a/1", true).unwrap(), "https://heat.test/v1/stacks/a/1");
        assert!(follow("https://HEAT.test:443/x", true).is_ok());
        assert!(follow("//other.test/x", false).is_ok());
        for elsewhere in ["//other.test/x", "https://heat.test:444/x", "http://heat.test/x"] {
            assert!(follow(elsewhere, true).is_err(), "{elsewhere}");
        }
    }
}
