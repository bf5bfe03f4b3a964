//! What the user declares of the way out of the node: `[registries]` and `[proxy]`.
//!
//! As in `spec`, doc comments on the types that derive `JsonSchema` are the configuration's manual.
//! No error here quotes a value, since it may hold a password.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::join::unindented;
use crate::name::checked_name;
use crate::node::check::certificates_in;
use crate::{Failure, Reason};

/// Stands for every registry that has no directory of its own.
pub(super) const ANY_REGISTRY: &str = "_default";

checked_name!(RegistryHost, "registry's host", ".:-");

/// `[registries]`, by the host that images' names begin with.
pub type Registries = BTreeMap<RegistryHost, RegistrySpec>;

// One table of `[registries]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySpec {
    /// Tried in this order, and then the registry itself.
    #[schemars(example = json!(["https://mirror.example"]))]
    pub(super) mirrors: Vec<MirrorUrl>,
    /// A CA to trust for the registry and its mirrors, as PEM.
    #[schemars(example = &"-----BEGIN CERTIFICATE-----...")]
    pub(super) ca_cert: Option<String>,
    /// The same, as a file.
    #[schemars(example = &"/etc/plimsoll/registry-ca.crt")]
    ca_file: Option<PathBuf>,
    /// For the registry, and for its HTTPS mirrors that have no table of their own.
    #[schemars(example = &"worker")]
    username: Option<String>,
    /// Keep this file at mode 600 if it holds one.
    #[schemars(example = &"correct-horse")]
    password: Option<Password>,
}

impl RegistrySpec {
    /// The user's name and password.
    pub(super) fn login(&self) -> Option<(&str, &str)> {
        Some((self.username.as_deref()?, &self.password.as_ref()?.0))
    }

    /// Reads the CA from its file, and checks that the keys go together.
    pub(super) fn complete(
        &mut self,
        host: &RegistryHost,
        read: &dyn Fn(&Path) -> Result<String, Failure>,
    ) -> Result<(), Failure> {
        // What follows the colon may be a password, so the name is not repeated.
        if !is_host(host.as_str()) {
            let message = "a table of [registries] must be named \"HOST\" or \"HOST:PORT\", \
                           with a number for the port; a login goes in `username` and `password`";
            return Err(Failure::new(Reason::InvalidConfig, message));
        }

        if self.ca_cert.is_none()
            && let Some(path) = self.ca_file.take()
        {
            self.ca_cert = Some(read(&path)?);
        }
        self.ca_cert = self.ca_cert.as_deref().map(unindented);

        let ca = self.ca_cert.as_deref();
        let has_https_mirror = self.mirrors.iter().any(MirrorUrl::is_https);
        let problem = if host.as_str() == "index.docker.io" {
            "would serve no image, since such names are read as docker.io; name it \"docker.io\""
        } else if self.ca_file.is_some() {
            "has both `ca_file` and `ca_cert`; keep one"
        } else if ca.is_some_and(|ca| ca.contains("PRIVATE KEY")) {
            "has a private key in its CA; give only the certificate"
        } else if ca.is_some_and(|ca| !is_whole_pem(ca)) {
            "has a CA that is no certificate in PEM; give every line from BEGIN to END"
        } else if host.as_str() == ANY_REGISTRY && self.login().is_some() && !has_https_mirror {
            "has a login, which only an HTTPS mirror of it could get; \
             put it in a table named for the registry's host"
        } else if self.username.is_some() != self.password.is_some() {
            "needs both `username` and `password`, or neither"
        } else if self
            .username
            .as_ref()
            .is_some_and(|it| it.is_empty() || it.contains(':'))
        {
            "needs a `username` that is not empty and has no colon"
        } else {
            return Ok(());
        };
        let message = format!("[registries.\"{host}\"] {problem}");
        Err(Failure::new(Reason::InvalidConfig, message))
    }
}

fn is_whole_pem(text: &str) -> bool {
    let certificates = certificates_in(text);
    !certificates.is_empty() && !certificates.contains(&false)
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = "string"))]
struct Password(String);

impl TryFrom<Value> for Password {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            _ => Err("a password must be text, in quotes"),
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct MirrorUrl(pub String);

impl MirrorUrl {
    /// With its port, if it has one.
    pub fn host(&self) -> &str {
        authority(&self.0).unwrap_or_default()
    }

    /// Only such a mirror gets a CA or a login.
    pub fn is_https(&self) -> bool {
        self.0.starts_with("https://")
    }
}

impl TryFrom<String> for MirrorUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains('@') {
            return Err("a mirror's URL may not hold a login; give `username` and `password`");
        }

        // The host becomes the name of a directory.
        let is_host_character = |c: char| c.is_ascii_alphanumeric() || "_.:-[]".contains(c);
        let has_host = authority(&text)
            .is_some_and(|host| host.chars().all(is_host_character) && !host.starts_with('.'));
        if !has_host || !is_url(&text, &["http://", "https://"]) {
            return Err(
                "a mirror must look like https://HOST, with a port's number and a path if need be",
            );
        }
        Ok(Self(text))
    }
}

// `[proxy]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProxySpec {
    /// The proxy for HTTPS. It may hold a login, as in http://USER:PASSWORD@HOST:3128.
    #[schemars(example = &"http://proxy.example:3128")]
    pub(super) https: Option<ProxyUrl>,
    /// The proxy for plain HTTP.
    #[schemars(example = &"http://proxy.example:3128")]
    pub(super) http: Option<ProxyUrl>,
    /// Hosts, domains and networks to reach directly: the API server, and the cluster's networks.
    #[schemars(example = json!(["192.0.2.10", "10.96.0.0/12", ".cluster.local"]))]
    pub(super) no_proxy: Vec<DirectHost>,
}

impl ProxySpec {
    /// Whether nothing is declared.
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// As variables of the environment. Go prefers these names to the same in lower case.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        for (name, url) in [("HTTP_PROXY", &self.http), ("HTTPS_PROXY", &self.https)] {
            variables.extend(url.as_ref().map(|url| (name, url.0.clone())));
        }

        let direct: Vec<&str> = self.no_proxy.iter().map(|host| host.0.as_str()).collect();
        if !direct.is_empty() {
            variables.push(("NO_PROXY", direct.join(",")));
        }
        variables
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct ProxyUrl(pub String);

impl TryFrom<String> for ProxyUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let schemes = ["http://", "https://", "socks5://", "socks5h://"];
        let login_is_whole =
            authority(&text).is_some_and(|it| it.contains('@')) || !text.contains('@');
        if !is_url(&text, &schemes) || !login_is_whole {
            return Err("a proxy must look like http://HOST:3128; \
                        in a login, write `%` as %25, and any other sign as %XX too");
        }
        Ok(Self(text))
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.rsplit('@').next().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct DirectHost(pub String);

impl TryFrom<String> for DirectHost {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() || text.contains(',') || !is_plain_word(&text) {
            return Err("each item of `no_proxy` must be one host, domain or network");
        }
        Ok(Self(text))
    }
}

/// The part of a URL between its scheme and its path, unless that is empty.
fn authority(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    rest.split('/').next().filter(|it| !it.is_empty())
}

/// Whether Go's `url.Parse` takes it. Its callers here ignore a URL that it does not.
fn is_url(text: &str, schemes: &[&str]) -> bool {
    let authority = authority(text).unwrap_or_default();
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));

    let mut escapes = text.split('%').skip(1);
    let is_escape = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 2;

    schemes.iter().any(|scheme| text.starts_with(scheme))
        && is_host(host)
        && is_plain_word(text)
        && escapes.all(is_escape)
        && !text.contains(['?', '#'])
        && !login.contains(['<', '>', '[', ']', '{', '}', '|', '^'])
}

/// A name or an address, with or without a port.
fn is_host(text: &str) -> bool {
    let end_of_name = match text.strip_prefix('[') {
        Some(_) => text.find(']').map_or(0, |bracket| bracket + 1),
        None => text.find(':').unwrap_or(text.len()),
    };
    let (name, rest) = text.split_at(end_of_name);

    let port = rest.strip_prefix(':').filter(|it| !it.starts_with('+'));
    let has_port = port.is_some_and(|it| it.parse::<NonZeroU16>().is_ok());
    !name.is_empty() && (rest.is_empty() || has_port)
}

/// Such a word can stand in double quotes, in TOML and in systemd's files, with no escape.
fn is_plain_word(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\\' | '`'))
}
