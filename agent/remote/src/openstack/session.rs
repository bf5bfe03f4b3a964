//! A Keystone token and its catalog. It logs in when first needed, before the token expires, and
//! once more after a 401. Expiry is counted on the monotonic clock, as ours may be wrong.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::text::printable;
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::Mutex;

use super::respite::Respites;
use super::{Login, Override};
use crate::http::{Client, Error, Kind, Reply, Request, shown};

/// For a token that does not say when it was issued; a 401 renews it sooner.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Session {
    client: Client,
    login: Login,
    token: Mutex<Option<Arc<Token>>>,
    respites: Respites,
}

#[derive(Clone)]
struct Token {
    secret: SecretString,
    renew_at: Instant,
    expires_at: Instant,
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
        Self {
            client,
            login,
            token: Mutex::new(None),
            respites: Respites::default(),
        }
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    /// The URL of the first of these service types that the cloud has, with no trailing slash.
    pub async fn endpoint(&self, types: &[&str]) -> Result<String, Error> {
        if let Some(url) = self.own(types, |own| &own.url) {
            return Ok(url.trim_end_matches('/').to_owned());
        }
        let token = self.token(None).await?;
        Ok(self
            .service(&token, types)?
            .url
            .trim_end_matches('/')
            .to_owned())
    }

    /// The service's id and its endpoint's region, which Keystone's limits are filed under.
    pub async fn service_identity(
        &self,
        types: &[&str],
    ) -> Result<(Option<String>, Option<String>), Error> {
        let token = self.token(None).await?;
        let service = self.service(&token, types)?;
        Ok((
            service.id.map(str::to_owned),
            service.region.map(str::to_owned),
        ))
    }

    /// The project that the token is scoped to.
    pub async fn project_id(&self) -> Result<Option<String>, Error> {
        Ok(self.token(None).await?.project_id.clone())
    }

    /// Sends the request with a token, and gives an answer of any status.
    pub async fn send(&self, request: Request) -> Result<Reply, Error> {
        let request = request.header("accept", "application/json");
        let token = self.token(None).await?;
        let reply = self.send_with(&token, request.clone()).await?;
        if reply.status != 401 {
            return Ok(reply);
        }
        self.send_with(&*self.token(Some(&token)).await?, request)
            .await
    }

    async fn send_with(&self, token: &Token, request: Request) -> Result<Reply, Error> {
        Box::pin(self.respites.send(
            &self.client,
            &request.secret_header("x-auth-token", &token.secret),
        ))
        .await
    }

    async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, Error> {
        let mut held = self.token.lock().await;
        held.take_if(|token| {
            Instant::now() >= token.expires_at || refused.is_some_and(|it| Arc::ptr_eq(it, token))
        });
        if let Some(token) = held
            .as_ref()
            .filter(|token| Instant::now() < token.renew_at)
        {
            return Ok(token.clone());
        }
        match (Box::pin(self.log_in()).await, held.clone()) {
            (Ok(token), _) => Ok(held.insert(Arc::new(token)).clone()),
            // It serves to its end, without holding up each request for another try.
            (Err(error), Some(old)) => {
                tracing::warn!(
                    "using the token until it expires: {}",
                    printable(&error.message)
                );
                Ok(held
                    .insert(Arc::new(Token {
                        renew_at: old.expires_at,
                        ..(*old).clone()
                    }))
                    .clone())
            }
            // The request that needed the token was not sent, whatever became of the login.
            (Err(error), None) => Err(match error.kind {
                Kind::Status(status @ ..500) => Error {
                    kind: Kind::NoLogin(status),
                    ..error
                },
                _ if error.may_have_acted() => Error {
                    kind: Kind::Unreachable,
                    ..error
                },
                _ => error,
            }),
        }
    }

    async fn log_in(&self) -> Result<Token, Error> {
        let request = Request::post(format!("{}/auth/tokens", self.login.identity_url()))
            .header("accept", "application/json")
            .json(&self.login.credential.request())
            .holding(self.login.credential.secret());
        let reply = self
            .respites
            .send(&self.client, &request.retried())
            .await?
            .success()?;
        let secret = reply.header("x-subject-token");
        let secret = secret
            .ok_or_else(|| reply.error(Kind::BadReply, "no token came back; is this Keystone?"))?;
        let mut body: Value = reply.json()?;
        let token = &body["token"];
        let (now, lifetime) = (Instant::now(), lifetime(token).unwrap_or(ASSUMED_LIFETIME));
        Ok(Token {
            secret: secret.into(),
            renew_at: now + lifetime / 10 * 9,
            expires_at: now + lifetime,
            project_id: token["project"]["id"].as_str().map(str::to_owned),
            catalog: body
                .pointer_mut("/token/catalog")
                .map(Value::take)
                .unwrap_or_default(),
        })
    }

    fn own(&self, types: &[&str], setting: fn(&Override) -> &Option<String>) -> Option<&String> {
        types
            .iter()
            .find_map(|kind| setting(self.login.services.get(*kind)?).as_ref())
    }

    fn service<'a>(&self, token: &'a Token, types: &[&str]) -> Result<Service<'a>, Error> {
        let Login {
            interface,
            region,
            auth_url,
            ..
        } = &self.login;
        let interface = self
            .own(types, |own| &own.interface)
            .unwrap_or(interface)
            .trim_end_matches("URL");
        let region = self
            .own(types, |own| &own.region)
            .or(region.as_ref())
            .map(String::as_str);
        let of_type = |kind| {
            items(&token.catalog).filter(move |service| service["type"].as_str() == Some(kind))
        };
        let found = types.iter().copied().flat_map(of_type).find_map(|service| {
            items(&service["endpoints"]).find_map(|endpoint| {
                let at = endpoint["region_id"]
                    .as_str()
                    .or(endpoint["region"].as_str());
                let fits = endpoint["interface"] == interface
                    && region
                        .is_none_or(|region| at == Some(region) || endpoint["region"] == region);
                Some(Service {
                    id: service["id"].as_str(),
                    url: endpoint["url"].as_str().filter(|_| fits)?,
                    region: at,
                })
            })
        });
        found.ok_or_else(|| {
            let place = region
                .map(|region| format!(" in region {region}"))
                .unwrap_or_default();
            let (keystone, kind) = (shown(auth_url), types.join(" or "));
            let message =
                format!("the catalog of {keystone} has no {interface} endpoint for {kind}{place}");
            Error {
                kind: Kind::NoEndpoint,
                message,
            }
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn lifetime(token: &Value) -> Option<Duration> {
    let time = |key: &str| token[key].as_str()?.parse::<Timestamp>().ok();
    time("expires_at")?
        .duration_since(time("issued_at")?)
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Tls;
    use crate::openstack::Credential;

    #[tokio::test]
    async fn a_token_that_cannot_be_renewed_serves_until_it_expires() {
        let login = Login::new(
            "not a URL",
            Credential::ApplicationById {
                id: "i".into(),
                secret: "s".into(),
            },
        );
        let session = Session::new(
            Client::new(&Tls {
                insecure: true,
                ..Tls::default()
            })
            .unwrap(),
            login,
        );
        for (seconds_left, expected) in [(3600, Ok(Some("p".to_owned()))), (0, Err(Kind::Invalid))]
        {
            let (renew_at, project_id) = (Instant::now(), Some("p".into()));
            let expires_at = renew_at + Duration::from_secs(seconds_left);
            let token = Token {
                secret: "t".into(),
                renew_at,
                expires_at,
                project_id,
                catalog: Value::Null,
            };
            *session.token.lock().await = Some(Arc::new(token));
            assert_eq!(
                session.project_id().await.map_err(|error| error.kind),
                expected
            );
        }
    }
}
