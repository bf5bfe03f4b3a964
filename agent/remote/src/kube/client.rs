//! A Kubernetes API client that speaks plain JSON. Its files are read again before each request,
//! because the kubelet's certificate and a pod's token are both replaced while they are in use.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_core::Failure;
use plimsoll_core::text::printable;
use serde_json::Value;

use super::access::ApiAccess;
use super::connection::Connection;
use super::kubeconfig::{self, Selection};
use crate::http::{HttpError, Method, Reply, Request};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A client of one API server. Making one sends nothing.
///
/// A `path` starts with `/`; names go into it through [`crate::http::escape`]. An error's
/// [`HttpError::status`] tells 404, 409 and 429 apart.
pub struct Kube {
    source: AccessSource,
    connection: Mutex<Arc<Connection>>,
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
    Kubeconfigs(Selection),
    ServiceAccount { server: String },
}

impl Kube {
    /// Uses the first of: the `named` kubeconfig, the merged files of `KUBECONFIG`, the pod's
    /// service account, and `~/.kube/config`.
    pub fn from_environment(named: Option<&Path>) -> Result<Self, Failure> {
        Self::in_context(named, None)
    }

    /// [`Self::from_environment`], with `context` in place of the current one.
    pub fn in_context(named: Option<&Path>, context: Option<&str>) -> Result<Self, Failure> {
        Self::from_choices(named, std::env::var_os("KUBECONFIG").as_deref(), context)
    }

    /// [`Self::in_context`], given the value of `KUBECONFIG`.
    pub(super) fn from_choices(
        named: Option<&Path>,
        list: Option<&OsStr>,
        context: Option<&str>,
    ) -> Result<Self, Failure> {
        let paths = if let Some(path) = named {
            vec![path.to_owned()]
        } else if let Some(list) = list.filter(|list| !list.is_empty()) {
            kubeconfig::files_in_list(list)?
        } else if context.is_none()
            && let Some(kube) = Self::in_cluster()?
        {
            return Ok(kube);
        } else {
            let home = std::env::home_dir().unwrap_or_default();
            vec![home.join(".kube/config")]
        };

        Self::from_files(paths, context)
    }

    /// Uses the file's current context.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, Failure> {
        Self::from_files(vec![path.to_owned()], None)
    }

    /// [`Self::from_kubeconfig`] for the agent, which as root runs no program that the file names.
    pub fn without_plugins(path: &Path) -> Result<Self, Failure> {
        Self::new(AccessSource::Kubeconfigs(Selection {
            paths: vec![path.to_owned()],
            context: None,
            allows_plugin: false,
        }))
    }

    /// The context is settled here, so that `kubectl config use-context` in another terminal
    /// cannot hand a running command over to another cluster.
    fn from_files(paths: Vec<PathBuf>, context: Option<&str>) -> Result<Self, Failure> {
        let mut selection = Selection {
            paths,
            context: context.map(str::to_owned),
            allows_plugin: true,
        };
        selection.context = selection.load()?.context;

        Self::new(AccessSource::Kubeconfigs(selection))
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

    /// Whether both have read the same server and credential.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let own = self.connection().clone();
        own.access == other.connection().access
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
    pub(super) async fn read(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Reply, HttpError> {
        let (connection, mut request) = self.prepare(Method::GET, path);
        for (name, value) in query {
            if !value.is_empty() {
                request = request.query(name, value);
            }
        }

        connection.send(&request.retried()).await
    }

    /// Sends once: a write is never retried.
    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: &Value,
    ) -> Result<Value, HttpError> {
        let (connection, request) = self.prepare(method, path);
        let request = request.body(content_type, body.to_string());

        connection.send(&request).await?.success()?.json()
    }

    /// A request with the newest credentials, and the connection to send it with.
    pub(super) fn prepare(&self, method: Method, path: &str) -> (Arc<Connection>, Request) {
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
        (connection.clone(), request)
    }

    fn refresh(&self, connection: &mut Arc<Connection>) -> Result<(), Failure> {
        let access = self.source.read()?;
        if access != connection.access {
            *connection = Connection::new(access)?;
        }
        Ok(())
    }

    fn connection(&self) -> MutexGuard<'_, Arc<Connection>> {
        self.connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl AccessSource {
    fn read(&self) -> Result<ApiAccess, Failure> {
        match self {
            Self::Kubeconfigs(selection) => selection.load(),
            Self::ServiceAccount { server } => {
                ApiAccess::from_service_account(server, Path::new(SERVICE_ACCOUNT))
            }
        }
    }
}
