//! Gives a host its way to download, for a tree's sources and the profile's programs.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::machine::Url;
use plimsoll_host::machine::Fetch;
use plimsoll_remote::http::{Client, Proxies, Request, TlsOptions};

use crate::event_loop::block_on;

const TIME_LIMIT: Duration = Duration::from_secs(3600);
const MAX_SILENCE: Duration = Duration::from_secs(120);

/// `noun` says what is downloaded, in an error.
pub(super) fn through(proxies: Proxies, noun: &'static str) -> Fetch {
    Box::new(move |url, bytes, body| fetch(proxies.clone(), noun, url, bytes, body))
}

fn fetch(
    proxies: Proxies,
    noun: &str,
    url: &Url,
    bytes: Range<u64>,
    body: &mut (dyn Write + Send),
) -> Result<(), Failure> {
    let tls = TlsOptions {
        insecure: !url.verify_certificate,
        ..TlsOptions::default()
    };
    let client = Client::through(proxies, &tls)?;
    let request = Request::get(&url.address)
        .timeout(TIME_LIMIT)
        .max_silence(MAX_SILENCE)
        .resuming_at(bytes.start)
        .max_bytes(bytes.end.try_into().unwrap_or(usize::MAX));

    let downloaded = block_on(client.download(&request, body)).map_err(|error| error.failure)?;
    downloaded.map_err(|error| error.cannot("download", noun))
}
