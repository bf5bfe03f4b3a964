//! A Kubernetes API client that speaks plain JSON. Its files are read again before each request,
//! because the kubelet's certificate and a pod's token are both replaced while they are in use.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_core::Failure;
use plimsoll_core::text::printable;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::access::ApiAccess;
use super::kubeconfig;
use crate::http::{Client, ErrorKind, HttpError, Method, Reply, Request};

const PAGE_SIZE: &str = "250";
const MAX_PAGES: usize = 400;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A client of one API server. Making one sends nothing.
///
/// A `path` starts with `/`; names go into it through [`crate::http::escape`]. An error's
/// [`HttpError::status`] tells 404, 409 and 429 apart.
pub struct Kube {
    source: AccessSource,
    connection: Mutex<Connection>,
}

/// How the API server is to merge a patch into an object.
#[derive(Clone, Copy, Debug)]
pub enum PatchType {
    /// Replaces each list whole. A null removes its key.
    Merge,
    /// Merges lists by their key, such as conditions by `type`.
    Strategic,
}

enum AccessSource {
    Kubeconfigs(Vec<PathBuf>),
    ServiceAccount { server: String },
}

struct Connection {
    access: ApiAccess,
    client: Client,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct ListPage<T> {
    /// May be null, but not absent: a reply without it is no list.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
    metadata: Option<ListMeta>,
}

#[derive(Deserialize)]
struct ListMeta {
    #[serde(rename = "continue")]
    continue_token: Option<String>,
}

/// Takes in one page of a list, and gives its token for the next.
type PageReader<'a> = &'a mut (dyn FnMut(&Reply) -> Result<Option<String>, HttpError> + Send);

impl Kube {
    /// Uses the first of: the `named` kubeconfig, the merged files of `KUBECONFIG`, the pod's
    /// service account, and `~/.kube/config`.
    pub fn from_environment(named: Option<&Path>) -> Result<Self, Failure> {
        Self::from_choices(named, std::env::var_os("KUBECONFIG").as_deref())
    }

    /// [`Self::from_environment`], given the value of `KUBECONFIG`.
    pub(super) fn from_choices(
        named: Option<&Path>,
        list: Option<&OsStr>,
    ) -> Result<Self, Failure> {
        if let Some(path) = named {
            return Self::from_kubeconfig(path);
        }

        if let Some(list) = list.filter(|list| !list.is_empty()) {
            return Self::new(AccessSource::Kubeconfigs(kubeconfig::files_in_list(list)?));
        }

        if let Some(kube) = Self::in_cluster()? {
            return Ok(kube);
        }

        let home = std::env::home_dir().unwrap_or_default();
        Self::from_kubeconfig(&home.join(".kube/config"))
    }

    /// Uses the file's current context.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, Failure> {
        Self::new(AccessSource::Kubeconfigs(vec![path.to_owned()]))
    }

    /// The pod's service account, or `None` outside a pod.
    pub fn in_cluster() -> Result<Option<Self>, Failure> {
        let host = std::env::var("KUBERNETES_SERVICE_HOST").unwrap_or_default();
        let port = std::env::var("KUBERNETES_SERVICE_PORT").unwrap_or_default();
        if host.is_empty() || port.is_empty() {
            return Ok(None);
        }

        let server = if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        };
        Self::new(AccessSource::ServiceAccount { server }).map(Some)
    }

    fn new(source: AccessSource) -> Result<Self, Failure> {
        let connection = Mutex::new(Connection::new(source.read()?)?);
        Ok(Self { source, connection })
    }

    /// The context's or the pod's namespace, if it has one.
    pub fn namespace(&self) -> Option<String> {
        self.connection().access.namespace.clone()
    }

    /// The Node that the client certificate belongs to, if it is a kubelet's.
    pub fn node_name(&self) -> Option<String> {
        self.connection().access.node_name()
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, HttpError> {
        match self.find(path).await? {
            Some(reply) => reply.json().map(Some),
            None => Ok(None),
        }
    }

    /// Like [`Self::get`], for a caller that reads the reply into a struct.
    pub(super) async fn find(&self, path: &str) -> Result<Option<Reply>, HttpError> {
        let reply = self.read(path, &[]).await?;
        match reply.status {
            404 => Ok(None),
            _ => reply.success().map(Some),
        }
    }

    /// Visits the items of a list, holding one page at a time.
    /// `query` holds selectors, such as `("fieldSelector", "spec.nodeName=a")`.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        visit: &mut (dyn FnMut(T) + Send),
    ) -> Result<(), HttpError> {
        self.for_each_page(path, query, &mut |reply| visit_page(reply, visit))
            .await
    }

    /// Not generic, so that the binary holds the I/O of a list once.
    async fn for_each_page(
        &self,
        path: &str,
        query: &[(&str, &str)],
        read_page: PageReader<'_>,
    ) -> Result<(), HttpError> {
        let mut token = String::new();

        for _ in 0..MAX_PAGES {
            let paged_query = [query, &[("limit", PAGE_SIZE), ("continue", &token)]].concat();
            let reply = self.read(path, &paged_query).await?.success()?;

            let next_token = read_page(&reply)?.unwrap_or_default();
            if next_token.is_empty() {
                return Ok(());
            }
            if next_token == token {
                return Err(reply.error(ErrorKind::BadReply, "the next page is this page again"));
            }
            token = next_token;
        }

        Err(HttpError {
            kind: ErrorKind::BadReply,
            message: format!("GET {path}: more than the limit of {MAX_PAGES} pages"),
        })
    }

    /// Gives the object as it was stored. `path` is the collection's.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, HttpError> {
        self.write(Method::POST, path, "application/json", object)
            .await
    }

    /// Fails with 409 if the object's `resourceVersion` is no longer the stored one.
    pub async fn put(&self, path: &str, object: &Value) -> Result<Value, HttpError> {
        self.write(Method::PUT, path, "application/json", object)
            .await
    }

    /// Gives the whole object, patched.
    pub async fn patch(
        &self,
        path: &str,
        kind: PatchType,
        patch: &Value,
    ) -> Result<Value, HttpError> {
        let content_type = match kind {
            PatchType::Merge => "application/merge-patch+json",
            PatchType::Strategic => "application/strategic-merge-patch+json",
        };
        self.write(Method::PATCH, path, content_type, patch).await
    }

    /// Gives the reply whatever its status. A parameter with an empty value is left out.
    async fn read(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply, HttpError> {
        let (client, mut request) = self.prepare(Method::GET, path);
        for (name, value) in query {
            if !value.is_empty() {
                request = request.query(name, value);
            }
        }

        client.send(&request.retried()).await
    }

    /// Sends once: a write is never retried.
    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: &Value,
    ) -> Result<Value, HttpError> {
        let (client, request) = self.prepare(method, path);
        let request = request.body(content_type, body.to_string());

        client.send(&request).await?.success()?.json()
    }

    /// A request with the newest credentials, and the client to send it with.
    pub(super) fn prepare(&self, method: Method, path: &str) -> (Client, Request) {
        let mut connection = self.connection();

        // A certificate and its key may be caught half replaced; the last good pair serves
        // meanwhile.
        if let Err(failure) = self.refresh(&mut connection) {
            tracing::warn!(
                "using the Kubernetes credentials read earlier: {}",
                printable(&failure.message)
            );
        }

        let request = connection.access.request(method, path);
        (connection.client.clone(), request)
    }

    fn refresh(&self, connection: &mut Connection) -> Result<(), Failure> {
        let access = self.source.read()?;
        if access != connection.access {
            *connection = Connection::new(access)?;
        }
        Ok(())
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn visit_page<T: DeserializeOwned>(
    reply: &Reply,
    visit: &mut (dyn FnMut(T) + Send),
) -> Result<Option<String>, HttpError> {
    let page: ListPage<T> = reply.json()?;
    for item in page.items.unwrap_or_default() {
        visit(item);
    }

    Ok(page.metadata.and_then(|metadata| metadata.continue_token))
}

impl AccessSource {
    fn read(&self) -> Result<ApiAccess, Failure> {
        match self {
            Self::Kubeconfigs(paths) => kubeconfig::load(paths),
            Self::ServiceAccount { server } => {
                ApiAccess::from_service_account(server, Path::new(SERVICE_ACCOUNT))
            }
        }
    }
}

impl Connection {
    fn new(access: ApiAccess) -> Result<Self, Failure> {
        let client = Client::through(access.proxies(), &access.tls())?;
        Ok(Self { access, client })
    }
}
