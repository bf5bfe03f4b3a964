//! The ways to log in to Keystone, and the request that each makes.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

/// Where and as whom to log in, and which endpoints of the catalog to use.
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
    pub services: BTreeMap<String, EndpointOverride>,
}

/// What one service has in place of the login's own choice.
#[derive(Clone, Debug, Default)]
pub struct EndpointOverride {
    pub url: Option<String>,
    pub region: Option<String>,
    pub interface: Option<String>,
}

/// One of Keystone's methods of authentication. An application credential brings its own scope.
#[derive(Clone, Debug)]
pub enum Credential {
    Password {
        user: IdOrName,
        password: SecretString,
        scope: TokenScope,
    },
    Token {
        token: SecretString,
        scope: TokenScope,
    },
    ApplicationById {
        id: String,
        secret: SecretString,
    },
    ApplicationByName {
        name: String,
        user: IdOrName,
        secret: SecretString,
    },
}

/// What a token is for.
#[derive(Clone, Debug)]
pub enum TokenScope {
    /// The user's default project.
    Default,
    Project(IdOrName),
    /// By its id.
    Trust(String),
}

/// A user or a project. A name is unique only within its domain.
#[derive(Clone, Debug)]
pub enum IdOrName {
    Id(String),
    Name(String, Domain),
}

/// The Keystone domain of a user or a project.
#[derive(Clone, Debug)]
pub enum Domain {
    Id(String),
    Name(String),
}

impl Login {
    /// Uses the public endpoints of any region.
    pub fn new(auth_url: impl Into<String>, credential: Credential) -> Self {
        Self {
            auth_url: auth_url.into(),
            credential,
            region: None,
            interface: "public".to_owned(),
            services: BTreeMap::new(),
        }
    }

    /// The root of Keystone's v3 API.
    pub fn identity_url(&self) -> String {
        let url = self.auth_url.trim().trim_end_matches('/');
        let unversioned = url.strip_suffix("/v3").or(url.strip_suffix("/v2.0"));
        format!("{}/v3", unversioned.unwrap_or(url))
    }
}

impl Credential {
    /// What must never appear in an error.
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

    /// The body of `POST /v3/auth/tokens`.
    pub(super) fn request_body(&self) -> Value {
        let (method, scope) = match self {
            Self::Password { scope, .. } => ("password", scope),
            Self::Token { scope, .. } => ("token", scope),
            Self::ApplicationById { .. } | Self::ApplicationByName { .. } => {
                ("application_credential", &TokenScope::Default)
            }
        };

        let mut auth = json!({"identity": {"methods": [method], method: self.proof()}});
        match scope {
            TokenScope::Default => {}
            TokenScope::Project(project) => auth["scope"] = json!({"project": project.to_json()}),
            TokenScope::Trust(id) => auth["scope"] = json!({"OS-TRUST:trust": {"id": id}}),
        }

        json!({"auth": auth})
    }

    /// The part of the request that holds the secret.
    fn proof(&self) -> Value {
        let secret = self.secret().expose_secret();

        match self {
            Self::Password { user, .. } => {
                let mut user = user.to_json();
                user["password"] = secret.into();
                json!({"user": user})
            }
            Self::Token { .. } => json!({"id": secret}),
            Self::ApplicationById { id, .. } => json!({"id": id, "secret": secret}),
            Self::ApplicationByName { name, user, .. } => {
                json!({"name": name, "user": user.to_json(), "secret": secret})
            }
        }
    }
}

impl IdOrName {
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
