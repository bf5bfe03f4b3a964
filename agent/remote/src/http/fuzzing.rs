//! What the target in `fuzz/` calls.

use http::Uri;

use super::{Proxies, url};

/// Takes a URL, where it redirects to, a proxy and `no_proxy`, one to a line.
/// Panics if a secret could be shown, or sent to another server.
pub fn urls(text: &str) {
    let mut lines = text.lines();
    let written = lines.next().unwrap_or_default();
    let location = lines.next().unwrap_or_default();
    let proxy = lines.next().unwrap_or_default();
    let no_proxy = lines.next().unwrap_or_default();

    assert!(!url::redacted(written).contains(['?', '#']));
    let Ok(from) = url::parse(written) else {
        return;
    };

    assert_same_server(&url::without_login(&from), &from);
    if let Ok(to) = url::redirect(&from, location, true) {
        assert_same_server(&to, &from);
    }

    // These only have to return.
    let _ = url::basic_login(&from);
    let _ = Proxies::always(proxy).except(no_proxy).choose(&from);
}

fn assert_same_server(one: &Uri, other: &Uri) {
    assert_eq!(url::host(one), url::host(other));
    assert_eq!(url::port(one), url::port(other));
}

#[cfg(test)]
#[path = "../../../../fuzz/mutations.rs"]
mod mutations;

#[cfg(test)]
mutations::seeded_tests!(urls);
