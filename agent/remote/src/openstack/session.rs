//! A Keystone token and its catalog. It logs in when first needed, before the token expires, and
//! once more after a 401. Expiry is counted on the monotonic clock, as ours may be wrong.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::Mutex;

use super::Login;
use crate::http::{Client, Error, Kind, Reply, Request, shown};

/// For a token that does not say when it was issued; a 401 renews it sooner.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Session {
    client: Client,
    login: Login,
    token: Mutex<Option<Arc<Token>>>,
}

struct Token {
    secret: SecretString,
    renew_at: Instant,
    project_id: Option<String>,
    catalog: Value,
}

/// A service of the catalog, at the chosen interface and region.
struct Service<'a> {
    id: Option<&'a str>,
    url: &'a str,
    region: Option<&'a str>,
}

impl Session {
    /// Contacts nothing yet.
    pub fn new(client: Client, login: Login) -> Self {
        Self { client, login, token: Mutex::new(None) }
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    /// The URL of the first of these service types that the cloud has, with no trailing slash.
    pub async fn endpoint(&self, types: &[&str]) -> Result<String, Error> {
        if let Some(url) = types.iter().find_map(|kind| self.login.endpoints.get(*kind)) {
            return Ok(url.trim_end_matches('/').to_owned());
        }
        let token = self.token(None).await?;
        Ok(self.service(&token, types)?.url.trim_end_matches('/').to_owned())
    }

    /// The service's id and its endpoint's region, which Keystone's limits are filed under.
    pub async fn service_identity(&self, types: &[&str]) -> Result<(Option<String>, Option<String>), Error> {
        let token = self.token(None).await?;
        let service = self.service(&token, types)?;
        Ok((service.id.map(str::to_owned), service.region.map(str::to_owned)))
    }

    /// The project that the token is scoped to.
    pub async fn project_id(&self) -> Result<Option<String>, Error> {
        Ok(self.token(None).await?.project_id.clone())
    }

    /// Sends the request with a token, and gives an answer of any status.
    pub async fn send(&self, request: Request) -> Result<Reply, Error> {
        let request = request.header("accept", "application/json");
        let token = self.token(None).await?;
        let reply = self.client.send(&request.clone().secret_header("x-auth-token", &token.secret)).await?;
        if reply.status != 401 {
            return Ok(reply);
        }
        let token = self.token(Some(&token)).await?;
        self.client.send(&request.secret_header("x-auth-token", &token.secret)).await
    }

    async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, Error> {
        let mut held = self.token.lock().await;
        let usable =
            |token: &Arc<Token>| Instant::now() < token.renew_at && !refused.is_some_and(|it| Arc::ptr_eq(it, token));
        if let Some(token) = held.take().filter(usable) {
            return Ok(held.insert(token).clone());
        }
        // The request that needed the token was not sent, whatever became of the login.
        let unsent =
            |error: Error| if error.may_have_acted() { Error { kind: Kind::Unreachable, ..error } } else { error };
        let token = Box::pin(self.log_in()).await.map_err(unsent)?;
        Ok(held.insert(Arc::new(token)).clone())
    }

    async fn log_in(&self) -> Result<Token, Error> {
        let request = Request::post(format!("{}/auth/tokens", self.login.identity_url()))
            .header("accept", "application/json")
            .json(&self.login.credential.request());
        let reply = self.client.send(&request).await?.success()?;
        let secret = reply.header("x-subject-token");
        let secret = secret.ok_or_else(|| reply.error(Kind::BadReply, "no token came back; is this Keystone?"))?;
        let mut body: Value = reply.json()?;
        let token = &body["token"];
        Ok(Token {
            secret: secret.into(),
            renew_at: Instant::now() + lifetime(token).unwrap_or(ASSUMED_LIFETIME).mul_f32(0.9),
            project_id: token["project"]["id"].as_str().map(str::to_owned),
            catalog: body.pointer_mut("/token/catalog").map(Value::take).unwrap_or_default(),
        })
    }

    fn service<'a>(&self, token: &'a Token, types: &[&str]) -> Result<Service<'a>, Error> {
        let Login { interface, region, auth_url, .. } = &self.login;
        let interface = interface.trim_end_matches("URL");
        let of_type = |kind| items(&token.catalog).filter(move |service| service["type"].as_str() == Some(kind));
        let found = types.iter().copied().flat_map(of_type).find_map(|service| {
            items(&service["endpoints"]).find_map(|endpoint| {
                let at = endpoint["region_id"].as_str().or(endpoint["region"].as_str());
                let fits = endpoint["interface"] == interface && (region.is_none() || at == region.as_deref());
                Some(Service {
                    id: service["id"].as_str(),
                    url: endpoint["url"].as_str().filter(|_| fits)?,
                    region: at,
                })
            })
        });
        found.ok_or_else(|| {
            let place = region.as_ref().map(|region| format!(" in region {region}")).unwrap_or_default();
            let (keystone, kind) = (shown(auth_url), types.join(" or "));
            let message = format!("the catalog of {keystone} has no {interface} endpoint for {kind}{place}");
            Error { kind: Kind::NoEndpoint, message }
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn lifetime(token: &Value) -> Option<Duration> {
    let time = |key: &str| token[key].as_str()?.parse::<Timestamp>().ok();
    time("expires_at")?.duration_since(time("issued_at")?).try_into().ok()
}
