//! Follows the `next` links of a listing, to a limit, and never to another host.

use crate::http::{HttpError, Reply};

const MAX_PAGES: usize = 200;

/// The place that has been reached in one listing.
pub(super) struct Pager {
    first: String,
    current: String,
    pages_read: usize,
}

impl Pager {
    /// `first` has no query.
    pub fn new(first: String) -> Self {
        Self {
            current: first.clone(),
            first,
            pages_read: 0,
        }
    }

    /// For a listing whose first page takes a query, which must be escaped. Its links repeat that.
    pub fn with_query(first: String, query: &str) -> Self {
        Self {
            current: format!("{first}?{query}"),
            ..Self::new(first)
        }
    }

    /// The page to read now.
    pub fn url(&self) -> &str {
        &self.current
    }

    /// Moves on from `reply` to its `next` link, and says whether there was one. Only the link's
    /// query is taken: behind a proxy the rest often names the wrong host, which must not get the
    /// token.
    pub fn advance(&mut self, reply: &Reply, link: Option<&str>) -> Result<bool, HttpError> {
        let Some((_, query)) = link.and_then(|link| link.split_once('?')) else {
            return Ok(false);
        };

        let next = format!("{}?{query}", self.first);
        if next == self.current {
            return Err(reply.lacks("end: the next page is this page again"));
        }

        self.pages_read += 1;
        if self.pages_read == MAX_PAGES {
            return Err(reply.lacks(&format!("end within the limit of {MAX_PAGES} pages")));
        }

        self.current = next;
        Ok(true)
    }
}
