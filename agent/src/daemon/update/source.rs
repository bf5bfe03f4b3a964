//! Fetches the bundle at `bundle.url`. A poll asks only for the signature, and downloads the bundle
//! when that has changed.

use plimsoll_core::Failure;
use plimsoll_host::bundle::{MAX_PACKED_BYTES, Store};
use plimsoll_host::text;
use plimsoll_remote::http::{Client, Reply, Request, Tls, shown};

use super::super::Contact;
use crate::commands::bundle::Settings;

const MAX_SIGNATURE_BYTES: usize = 16 << 10;
const DOWNLOAD_LIMIT: std::time::Duration = std::time::Duration::from_secs(120);

#[derive(Default)]
pub struct Source {
    accepted_signature: Option<String>,
}

impl Source {
    pub async fn poll(&mut self, settings: &Settings, store: &Store) -> Contact {
        self.fetch(settings, store)
            .await
            .err()
            .unwrap_or(Contact::Fine)
    }

    async fn fetch(&mut self, settings: &Settings, store: &Store) -> Result<(), Contact> {
        let Some(url) = settings.fetched_url() else {
            return Ok(());
        };
        let unreachable = |error: plimsoll_remote::http::Error| {
            Contact::Waiting(Some(error.cannot("fetch", "the bundle")))
        };
        let client = client(settings).map_err(Contact::Broken)?;
        let signature_url = settings
            .signature_url
            .as_ref()
            .map_or_else(|| format!("{url}.minisig"), |it| it.0.clone());
        let signature = match client
            .send(&Request::get(signature_url).max_bytes(MAX_SIGNATURE_BYTES))
            .await
        {
            Ok(Reply { status: 404, .. }) => String::new(),
            reply => {
                String::from_utf8_lossy(&reply.and_then(Reply::success).map_err(unreachable)?.body)
                    .into_owned()
            }
        };
        if self.accepted_signature.as_ref() == Some(&signature) {
            return Ok(());
        }
        let download = Request::get(url)
            .max_bytes(MAX_PACKED_BYTES)
            .timeout(DOWNLOAD_LIMIT);
        let packed = client
            .send(&download)
            .await
            .and_then(Reply::success)
            .map_err(unreachable)?
            .body;
        store
            .offer(&shown(url), &packed, &signature, &settings.public_keys)
            .map_err(Contact::Broken)?;
        self.accepted_signature = Some(signature);
        Ok(())
    }
}

fn client(settings: &Settings) -> Result<Client, Failure> {
    Client::new(&Tls {
        ca_pem: settings.ca_file.as_deref().map(text::read).transpose()?,
        ..Tls::default()
    })
}
