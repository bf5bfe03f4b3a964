//! A Keystone token and its catalog. It logs in when first needed, before the token expires, and
//! once more after a 401. Expiry is counted on the monotonic clock, as ours may be wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::text::printable;
use secrecy::SecretString;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Login;
use super::catalog::{self, CatalogEntry, ServiceEndpoint};
use super::retry_after::RetryAfterGate;
use crate::http::{Client, ErrorKind, HttpError, Reply, Request};

/// For a token that does not say when it was issued; a 401 renews it sooner.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);
/// One refusal may be a blip behind Keystone. Many more could lock the user's account.
const MAX_REFUSALS: u32 = 3;

/// One login to one cloud, which every request to its services goes through.
pub struct Session {
    client: Client,
    login: Login,
    /// Locked during a login, so that requests in parallel share it.
    held: Mutex<Option<HeldToken>>,
    /// How many logins in a row Keystone has refused, while there was no token left to use.
    refusals: AtomicU32,
    gate: RetryAfterGate,
}

struct HeldToken {
    token: Arc<Token>,
    renew_at: Instant,
    expires_at: Instant,
}

struct Token {
    secret: SecretString,
    project_id: Option<String>,
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: TokenBody,
}

/// An unscoped token has neither a project nor a catalog.
#[derive(Deserialize)]
struct TokenBody {
    issued_at: Option<String>,
    expires_at: Option<String>,
    project: Option<Project>,
    catalog: Option<Vec<CatalogEntry>>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

impl Session {
    /// Contacts nothing yet.
    pub fn new(client: Client, login: Login) -> Self {
        Self {
            client,
            login,
            held: Mutex::new(None),
            refusals: AtomicU32::new(0),
            gate: RetryAfterGate::default(),
        }
    }

    /// The settings that it logs in with.
    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Whether Keystone keeps refusing the credential: it has expired, or was changed or deleted.
    pub fn is_locked_out(&self) -> bool {
        self.refusals.load(Ordering::Relaxed) >= MAX_REFUSALS
    }

    /// The URL of the first of these service types that the cloud has, with no trailing slash.
    pub async fn endpoint(&self, types: &[&str]) -> Result<String, HttpError> {
        let url = match catalog::overridden(&self.login, types, |own| &own.url) {
            Some(url) => url.to_owned(),
            None => self.in_catalog(types).await?.url,
        };
        Ok(url.trim_end_matches('/').to_owned())
    }

    /// What the catalog says of a service, whatever URL the login puts in its place.
    pub(super) async fn in_catalog(&self, types: &[&str]) -> Result<ServiceEndpoint, HttpError> {
        let token = self.token(None).await?;
        catalog::find(&token.catalog, &self.login, types)
    }

    /// The project that the token is scoped to.
    pub async fn project_id(&self) -> Result<Option<String>, HttpError> {
        Ok(self.token(None).await?.project_id.clone())
    }

    /// Sends the request with a token, and gives an answer of any status.
    pub async fn send(&self, request: Request) -> Result<Reply, HttpError> {
        let request = request.header("accept", "application/json");

        let token = self.token(None).await?;
        let reply = self.send_with(&token, request.clone()).await?;
        if reply.status != 401 {
            return Ok(reply);
        }

        let renewed = self.token(Some(&token)).await?;
        self.send_with(&renewed, request).await
    }

    /// Sends a request that is harmless to repeat, with retries, and gives only a success.
    pub(super) async fn read(&self, request: Request) -> Result<Reply, HttpError> {
        // Boxed, so that callers' futures do not each hold a copy of this one.
        Box::pin(self.send(request.retried())).await?.success()
    }

    /// [`Self::read`] for a plain URL.
    pub(super) async fn get(&self, url: &str) -> Result<Reply, HttpError> {
        self.read(Request::get(url)).await
    }

    async fn send_with(&self, token: &Token, request: Request) -> Result<Reply, HttpError> {
        let request = request.secret_header("x-auth-token", &token.secret);
        Box::pin(self.gate.send(&self.client, &request)).await
    }

    /// A token that has not expired, and is not the one that a service has `refused`.
    async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, HttpError> {
        let mut held = self.held.lock().await;
        held.take_if(|held| held.is_spent(refused));

        if let Some(held) = &*held
            && Instant::now() < held.renew_at
        {
            return Ok(held.token.clone());
        }

        let error = match Box::pin(self.log_in()).await {
            Ok(fresh) => {
                self.refusals.store(0, Ordering::Relaxed);
                return Ok(held.insert(fresh).token.clone());
            }
            Err(error) => error,
        };
        let Some(old) = &mut *held else {
            // A deleted application credential, trust or token gets a 404.
            if matches!(error.status(), Some(401 | 403 | 404)) {
                self.refusals.fetch_add(1, Ordering::Relaxed);
            }
            return Err(as_login_failure(error));
        };

        // It serves to its end, without holding up each request for another try.
        tracing::warn!(
            "using the token until it expires: {}",
            printable(&error.message)
        );
        old.renew_at = old.expires_at;
        Ok(old.token.clone())
    }

    async fn log_in(&self) -> Result<HeldToken, HttpError> {
        let request = Request::post(format!("{}/auth/tokens", self.login.identity_url()))
            .header("accept", "application/json")
            .json(&self.login.credential.request_body())
            .holding(self.login.credential.secret())
            .retried();
        let reply = self.gate.send(&self.client, &request).await?.success()?;

        let Some(secret) = reply.header("x-subject-token") else {
            return Err(reply.error(ErrorKind::BadReply, "no token came back; is this Keystone?"));
        };
        let TokenReply { token: body } = reply.json()?;

        let now = Instant::now();
        let lifetime = body.lifetime().unwrap_or(ASSUMED_LIFETIME);
        let token = Token {
            secret: secret.into(),
            project_id: body.project.map(|project| project.id),
            catalog: body.catalog.unwrap_or_default(),
        };

        Ok(HeldToken {
            token: Arc::new(token),
            renew_at: now + lifetime / 10 * 9,
            expires_at: now + lifetime,
        })
    }
}

impl HeldToken {
    fn is_spent(&self, refused: Option<&Arc<Token>>) -> bool {
        let was_refused = refused.is_some_and(|refused| Arc::ptr_eq(refused, &self.token));
        was_refused || Instant::now() >= self.expires_at
    }
}

impl TokenBody {
    /// Both ends are by Keystone's clock.
    fn lifetime(&self) -> Option<Duration> {
        let issued: Timestamp = self.issued_at.as_ref()?.parse().ok()?;
        let expires: Timestamp = self.expires_at.as_ref()?.parse().ok()?;
        expires.duration_since(issued).try_into().ok()
    }
}

/// The request that needed the token was not sent, whatever became of the login.
fn as_login_failure(error: HttpError) -> HttpError {
    let kind = match error.kind {
        ErrorKind::Status(status @ ..500) => ErrorKind::NoLogin(status),
        _ if error.may_have_acted() => ErrorKind::Unreachable,
        kind => kind,
    };
    HttpError { kind, ..error }
}

/// Whether the cloud lacks this service or call, or keeps it from us. Asking again will not help.
pub(super) fn is_unavailable(error: &HttpError) -> bool {
    matches!(
        error.kind,
        ErrorKind::NoEndpoint | ErrorKind::Status(403..=406 | 410 | 501)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::TlsOptions;
    use crate::openstack::Credential;

    /// A session that cannot log in, and holds a token that is due for renewal.
    fn session_with_token(time_left: Duration) -> Session {
        let credential = Credential::ApplicationById {
            id: "i".into(),
            secret: "s".into(),
        };
        let client = Client::new(&TlsOptions::default()).unwrap();
        let mut session = Session::new(client, Login::new("not a URL", credential));

        let now = Instant::now();
        let token = Token {
            secret: "t".into(),
            project_id: Some("p".into()),
            catalog: Vec::new(),
        };
        *session.held.get_mut() = Some(HeldToken {
            token: Arc::new(token),
            renew_at: now,
            expires_at: now + time_left,
        });
        session
    }

    #[tokio::test]
    async fn a_token_that_cannot_be_renewed_serves_until_it_expires() {
        let valid = session_with_token(Duration::from_secs(3600));
        assert_eq!(valid.project_id().await, Ok(Some("p".to_owned())));

        let expired = session_with_token(Duration::ZERO);
        assert_eq!(
            expired.project_id().await.unwrap_err().kind,
            ErrorKind::Invalid
        );
    }
}
