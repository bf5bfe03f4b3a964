//! Glance: an image's properties, some of which narrow the hosts that Nova may choose.

use plimsoll_core::group::Properties;
use serde::Deserialize;

use super::Session;
use super::cache::Cache;
use super::fields::{JsonTable, as_text};
use super::session::is_unavailable;
use crate::http::{HttpError, Request, escape};

/// Remembers the images that were read lately.
pub(super) struct Glance {
    images: Cache<Properties>,
}

#[derive(Deserialize)]
struct ImageList {
    images: Vec<JsonTable>,
}

impl Glance {
    /// Contacts nothing yet.
    pub fn new() -> Self {
        Self {
            images: Cache::new(),
        }
    }

    /// By id or by name, as Magnum keeps either. The answer may be some minutes old.
    pub async fn image(&self, session: &Session, wanted: &str) -> Result<Properties, HttpError> {
        if let Some(image) = self.images.get(wanted) {
            return Ok(image);
        }

        let image = as_text(read_image(session, wanted).await?);
        self.images.put(wanted, image.clone());
        Ok(image)
    }
}

async fn read_image(session: &Session, wanted: &str) -> Result<JsonTable, HttpError> {
    let endpoint = session.endpoint(&["image"]).await?;
    let images_url = format!("{}/v2/images", endpoint.trim_end_matches("/v2"));

    let no_such_id = match session
        .get(&format!("{images_url}/{}", escape(wanted)))
        .await
    {
        Err(error) if is_unavailable(&error) => error,
        reply => return reply?.json(),
    };

    let by_name = Request::get(images_url).query("name", wanted);
    let ImageList { images } = session.read(by_name).await?.json()?;
    images.into_iter().next().ok_or(no_such_id)
}
