//! Fetches the bundle at `bundle.url`. A poll asks only for the signature, and downloads the bundle
//! when that has changed, or the unpacked copy is damaged.

use std::time::Duration;

use plimsoll_core::agent::Contact;
use plimsoll_host::bundle::{BundleStore, MAX_PACKED_BYTES};
use plimsoll_remote::http::{Client, HttpError, Reply, Request, redacted};

use super::client_trusting;
use crate::config::BundleSettings;

const MAX_SIGNATURE_BYTES: usize = 16 << 10;
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(120);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct BundleSource {
    accepted_signature: Option<String>,
}

impl BundleSource {
    /// Stages the server's bundle, if it is new and its signature holds.
    pub async fn poll(&mut self, settings: &BundleSettings, store: &BundleStore) -> Contact {
        self.fetch(settings, store)
            .await
            .err()
            .unwrap_or(Contact::Fine)
    }

    async fn fetch(
        &mut self,
        settings: &BundleSettings,
        store: &BundleStore,
    ) -> Result<(), Contact> {
        let Some(url) = settings.fetched_url() else {
            return Ok(());
        };
        let client = client_trusting(settings.ca_file.as_deref()).map_err(Contact::Broken)?;

        let signature_url = match &settings.signature_url {
            Some(signature_url) => signature_url.0.clone(),
            None => format!("{url}.minisig"),
        };
        let signature = fetch_signature(&client, signature_url)
            .await
            .map_err(unreachable)?;
        if self.accepted_signature.as_ref() == Some(&signature) && store.is_newest_whole() {
            return Ok(());
        }

        let download = Request::get(url)
            .max_bytes(MAX_PACKED_BYTES)
            .timeout(DOWNLOAD_LIMIT)
            .max_silence(SILENCE_LIMIT);
        let reply = client
            .send(&download)
            .await
            .and_then(Reply::success)
            .map_err(unreachable)?;
        store
            .offer(
                &redacted(url),
                &reply.body,
                &signature,
                &settings.public_keys,
            )
            .map_err(Contact::Broken)?;

        self.accepted_signature = Some(signature);
        Ok(())
    }
}

/// Empty if the server has none, which the store then refuses by its own name.
async fn fetch_signature(client: &Client, url: String) -> Result<String, HttpError> {
    let reply = client
        .send(&Request::get(url).max_bytes(MAX_SIGNATURE_BYTES))
        .await?;
    if reply.status == 404 {
        return Ok(String::new());
    }
    Ok(String::from_utf8_lossy(&reply.success()?.body).into_owned())
}

fn unreachable(error: HttpError) -> Contact {
    Contact::Waiting(Some(error.cannot("fetch", "the bundle")))
}
