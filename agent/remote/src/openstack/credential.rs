//! The ways to log in to Keystone, and the request that each makes.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Login {
    /// With or without `/v3`.
    pub auth_url: String,
    pub credential: Credential,
    /// Without one, the first endpoint of a service is taken.
    pub region: Option<String>,
    /// `public`, `internal` or `admin`.
    pub interface: String,
    /// By service type.
    pub services: BTreeMap<String, Override>,
}

/// What one service has in place of the login's own choice.
#[derive(Clone, Debug, Default)]
pub struct Override {
    pub url: Option<String>,
    pub region: Option<String>,
    pub interface: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Credential {
    Password {
        user: Named,
        password: SecretString,
        scope: Scope,
    },
    Token {
        token: SecretString,
        scope: Scope,
    },
    ApplicationById {
        id: String,
        secret: SecretString,
    },
    ApplicationByName {
        name: String,
        user: Named,
        secret: SecretString,
    },
}

#[derive(Clone, Debug)]
pub enum Scope {
    /// The user's default project.
    Default,
    Project(Named),
    Trust(String),
}

/// A user or a project.
#[derive(Clone, Debug)]
pub enum Named {
    Id(String),
    Name(String, Domain),
}

#[derive(Clone, Debug)]
pub enum Domain {
    Id(String),
    Name(String),
}

impl Login {
    /// Uses the public endpoints of any region.
    pub fn new(auth_url: impl Into<String>, credential: Credential) -> Self {
        let (interface, services) = ("public".to_owned(), BTreeMap::new());
        Self {
            auth_url: auth_url.into(),
            credential,
            region: None,
            interface,
            services,
        }
    }

    /// The root of Keystone's v3 API.
    pub fn identity_url(&self) -> String {
        let url = self.auth_url.trim().trim_end_matches('/');
        format!(
            "{}/v3",
            url.strip_suffix("/v3")
                .or(url.strip_suffix("/v2.0"))
                .unwrap_or(url)
        )
    }
}

impl Credential {
    pub(super) fn secret(&self) -> &SecretString {
        match self {
            Self::Password {
                password: secret, ..
            }
            | Self::Token { token: secret, .. }
            | Self::ApplicationById { secret, .. }
            | Self::ApplicationByName { secret, .. } => secret,
        }
    }

    pub(super) fn request(&self) -> Value {
        let (method, proof, scope) = match self {
            Self::Password {
                user,
                password,
                scope,
            } => {
                let mut user = user.to_json();
                user["password"] = password.expose_secret().into();
                ("password", json!({"user": user}), scope)
            }
            Self::Token { token, scope } => ("token", json!({"id": token.expose_secret()}), scope),
            Self::ApplicationById { id, secret } => (
                "application_credential",
                json!({"id": id, "secret": secret.expose_secret()}),
                &Scope::Default,
            ),
            Self::ApplicationByName { name, user, secret } => {
                let proof =
                    json!({"name": name, "user": user.to_json(), "secret": secret.expose_secret()});
                ("application_credential", proof, &Scope::Default)
            }
        };
        let mut auth = json!({"identity": {"methods": [method], method: proof}});
        match scope {
            Scope::Default => {}
            Scope::Project(project) => auth["scope"] = json!({"project": project.to_json()}),
            Scope::Trust(id) => auth["scope"] = json!({"OS-TRUST:trust": {"id": id}}),
        }
        json!({"auth": auth})
    }
}

impl Named {
    fn to_json(&self) -> Value {
        match self {
            Self::Id(id) => json!({"id": id}),
            Self::Name(name, Domain::Id(id)) => json!({"name": name, "domain": {"id": id}}),
            Self::Name(name, Domain::Name(domain)) => {
                json!({"name": name, "domain": {"name": domain}})
            }
        }
    }
}
