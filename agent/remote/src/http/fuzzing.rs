//! What the target in `fuzz/` calls.

use super::{Proxies, url};

/// A URL, where it redirects to, a proxy and `no_proxy`, one to a line.
pub fn urls(text: &str) {
    let mut lines = text.lines();
    let [written, location, proxy, exempt] = [(); 4].map(|()| lines.next().unwrap_or_default());
    assert!(!url::shown(written).contains(['?', '#']));
    let Ok(from) = url::parse(written) else {
        return;
    };
    let place = |uri: &http::Uri| (url::host(uri), url::port(uri));
    assert_eq!(place(&url::without_login(&from)), place(&from));
    if let Ok(to) = url::redirect(&from, location, true) {
        assert_eq!(place(&to), place(&from));
    }
    let _ = (
        url::basic_login(&from),
        Proxies::always(proxy).except(exempt).choose(&from),
    );
}

#[cfg(test)]
#[path = "../../../../fuzz/mutations.rs"]
mod mutations;

#[cfg(test)]
mutations::seeded_tests!(urls);
