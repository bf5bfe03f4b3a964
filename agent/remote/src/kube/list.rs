//! Reads a list page by page, and gives each object once, even if the list has to start again:
//! <https://kubernetes.io/docs/reference/using-api/api-concepts/#retrieving-large-results-sets-in-chunks>.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Kube;
use crate::http::{ErrorKind, HttpError, Reply};

const PAGE_SIZE: &str = "250";
const MAX_PAGES: usize = 400;
const MAX_RESTARTS: u32 = 2;

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct ListPage<T> {
    /// May be null, but not absent: a reply without it is no list.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
    metadata: Option<ListMeta>,
}

#[derive(Default, Deserialize)]
struct ListMeta {
    #[serde(rename = "resourceVersion")]
    version: Option<String>,
    #[serde(rename = "continue")]
    continue_token: Option<String>,
}

/// An object of any kind.
#[derive(Deserialize)]
struct ListedObject {
    metadata: Option<ObjectName>,
}

#[derive(Deserialize)]
struct ObjectName {
    namespace: Option<String>,
    name: Option<String>,
}

/// Takes in one page, but for the items at these positions.
type PageReader<'a> = &'a mut (dyn FnMut(&Reply, &[usize]) -> Result<ListMeta, HttpError> + Send);

impl Kube {
    /// Visits the items of a list, holding one page at a time.
    /// `query` holds selectors, such as `("fieldSelector", "spec.nodeName=a")`.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        visit: &mut (dyn FnMut(T) + Send),
    ) -> Result<(), HttpError> {
        self.for_each_at_version(path, query, visit).await.map(drop)
    }

    /// Also gives the version of the first page, from which a watch misses nothing.
    pub(super) async fn for_each_at_version<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        visit: &mut (dyn FnMut(T) + Send),
    ) -> Result<String, HttpError> {
        self.for_each_page(path, query, &mut |reply, repeats| {
            visit_page(reply, repeats, visit)
        })
        .await
    }

    /// Not generic, so that the binary holds the I/O of a list once.
    async fn for_each_page(
        &self,
        path: &str,
        query: &[(&str, &str)],
        read_page: PageReader<'_>,
    ) -> Result<String, HttpError> {
        let mut first_version = None;
        let mut token = String::new();
        let mut visited = BTreeSet::new();
        let mut restarts = 0;

        for _ in 0..MAX_PAGES {
            let paged_query = [query, &[("limit", PAGE_SIZE), ("continue", &token)]].concat();
            let reply = self.read(path, &paged_query).await?;

            // etcd has compacted the revision that the list began at.
            if reply.status == 410 && !token.is_empty() && restarts < MAX_RESTARTS {
                restarts += 1;
                token.clear();
                continue;
            }
            let reply = reply.success()?;

            let mut repeats = Vec::new();
            if restarts > 0 {
                repeats = note_names(&reply, &mut visited)?;
            }

            let page = read_page(&reply, &repeats)?;
            first_version = first_version.or(page.version);
            let next_token = page.continue_token.unwrap_or_default();
            if next_token.is_empty() {
                return Ok(first_version.unwrap_or_default());
            }
            if next_token == token {
                return Err(reply.error(ErrorKind::BadReply, "the next page is this page again"));
            }
            token = next_token;

            // Only now, so that the usual list of one page is parsed once.
            if restarts == 0 {
                note_names(&reply, &mut visited)?;
            }
        }

        Err(HttpError {
            kind: ErrorKind::BadReply,
            message: format!("GET {path}: more than the limit of {MAX_PAGES} pages"),
        })
    }
}

/// Adds the page's objects to `visited`. Gives the positions of those that were there already.
fn note_names(reply: &Reply, visited: &mut BTreeSet<String>) -> Result<Vec<usize>, HttpError> {
    let page: ListPage<ListedObject> = reply.json()?;
    let mut repeats = Vec::new();

    for (position, object) in page.items.unwrap_or_default().into_iter().enumerate() {
        if let Some(ObjectName {
            namespace,
            name: Some(name),
        }) = object.metadata
            && !visited.insert(format!("{}/{name}", namespace.unwrap_or_default()))
        {
            repeats.push(position);
        }
    }
    Ok(repeats)
}

fn visit_page<T: DeserializeOwned>(
    reply: &Reply,
    repeats: &[usize],
    visit: &mut (dyn FnMut(T) + Send),
) -> Result<ListMeta, HttpError> {
    let page: ListPage<T> = reply.json()?;
    for (position, item) in page.items.unwrap_or_default().into_iter().enumerate() {
        if !repeats.contains(&position) {
            visit(item);
        }
    }

    Ok(page.metadata.unwrap_or_default())
}
