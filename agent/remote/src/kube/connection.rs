//! Sends requests with the credentials of one reading of a kubeconfig or a service account.
//! A credential plugin runs when first needed, when its credential has expired, and after a 401.

use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use plimsoll_core::Failure;
use tokio::sync::Mutex;

use super::access::ApiAccess;
use super::plugin::{ExecCredential, ExecPlugin};
use crate::http::{Client, ErrorKind, HttpError, Reply, Request};

/// Is replaced, with all that it holds, when the files behind it change.
pub(super) struct Connection {
    pub access: ApiAccess,
    client: Client,
    /// Locked while the plugin runs, so that nobody is asked to log in twice at once.
    login: Arc<Mutex<Option<Arc<PluginLogin>>>>,
}

/// What one run of the plugin gave.
struct PluginLogin {
    credential: ExecCredential,
    /// Shows the credential's certificate, if it has one.
    client: Client,
}

impl Connection {
    /// Sends nothing, and runs nothing.
    pub fn new(access: ApiAccess) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self {
            client: Client::through(access.proxies(), &access.tls())?,
            access,
            login: Arc::default(),
        }))
    }

    /// Gives a reply of any status.
    pub async fn send(self: &Arc<Self>, request: &Request) -> Result<Reply, HttpError> {
        let mut refused = None;

        loop {
            let Some(login) = self.log_in(refused.as_ref()).await? else {
                return self.client.send(request).await;
            };

            let token = login.credential.token.as_ref();
            let request = self.access.with_token(request.clone(), token);
            let reply = Box::pin(login.client.send(&request)).await?;

            // A request that got a 401 had no effect, so even a write may go again.
            if reply.status != 401 || refused.is_some() {
                return Ok(reply);
            }
            refused = Some(login);
        }
    }

    /// Streams the body of a success into `sink`, over a connection of its own.
    pub async fn stream(
        self: &Arc<Self>,
        mut request: Request,
        sink: &mut (dyn Write + Send),
    ) -> Result<(), HttpError> {
        let mut tls = self.access.tls();
        if let Some(login) = self.log_in(None).await? {
            tls.identity = login.credential.identity.clone();
            let token = login.credential.token.as_ref();
            request = self.access.with_token(request, token);
        }

        let client = Client::pinging(self.access.proxies(), &tls).map_err(|failure| HttpError {
            kind: ErrorKind::Invalid,
            message: failure.message,
        })?;
        client.download(&request, sink).await
    }

    /// A login that has not expired, and is not the one that was `refused`. `None` without a
    /// plugin.
    async fn log_in(
        self: &Arc<Self>,
        refused: Option<&Arc<PluginLogin>>,
    ) -> Result<Option<Arc<PluginLogin>>, HttpError> {
        let Some(plugin) = self.access.plugin.clone() else {
            return Ok(None);
        };

        let mut held = self.login.clone().lock_owned().await;
        held.take_if(|held| held.has_expired() || refused.is_some_and(|it| Arc::ptr_eq(it, held)));
        if held.is_some() {
            return Ok(held.clone());
        }

        // A task of its own: a caller with a short deadline, such as the Lease, would otherwise
        // kill a slow plugin at every try.
        let connection = self.clone();
        let task = tokio::spawn(async move {
            let login = connection.run_plugin(&plugin).await;
            let login = login.map_err(|cause| no_login(&plugin, &cause))?;
            *held = Some(Arc::new(login));
            Ok(held.clone())
        });

        task.await.unwrap_or_else(|error| {
            Err(HttpError {
                kind: ErrorKind::Unreachable,
                message: error.to_string(),
            })
        })
    }

    async fn run_plugin(&self, plugin: &ExecPlugin) -> Result<PluginLogin, String> {
        let credential = plugin.run().await?;

        let mut tls = self.access.tls();
        tls.identity = credential.identity.clone();
        let client = Client::through(self.access.proxies(), &tls);

        Ok(PluginLogin {
            credential,
            client: client.map_err(|failure| failure.message)?,
        })
    }
}

impl PluginLogin {
    fn has_expired(&self) -> bool {
        let expires_at = self.credential.expires_at;
        expires_at.is_some_and(|time| time <= Timestamp::now())
    }
}

/// To a caller it is a refused login: nothing was sent, and a retry at once will not help.
fn no_login(plugin: &ExecPlugin, cause: &str) -> HttpError {
    let command = plugin.command.display();

    HttpError {
        kind: ErrorKind::NoLogin(401),
        message: format!("no credential from the kubeconfig's plugin {command}: {cause}"),
    }
}
