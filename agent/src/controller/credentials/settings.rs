//! A cloud's settings under the names of the `OS_*` variables, and the login that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;

use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;
use plimsoll_remote::http::{Identity, TlsOptions};
use plimsoll_remote::openstack::{
    Credential, Domain, EndpointOverride, IdOrName, Login, TokenScope,
};

/// The ways to write a switch that is on.
pub const YES: [&str; 4] = ["true", "yes", "on", "1"];
const NO: [&str; 4] = ["false", "no", "off", "0"];
/// After a service's type, each of these makes a key for that service alone.
const SERVICE_SUFFIXES: [&str; 4] = [
    "_endpoint_override",
    "_region_name",
    "_interface",
    "_endpoint_type",
];

/// What one source says of a cloud.
pub struct CloudSettings {
    /// Where they came from, for messages.
    pub source: String,
    /// How the source writes a key.
    pub spell: fn(&str) -> String,
    /// By the variable's name, in lower case and without `OS_`.
    pub values: BTreeMap<String, String>,
}

impl CloudSettings {
    /// The `OS_*` variables of this process.
    pub fn of_environment() -> Self {
        let mut values = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let Some(key) = name.to_str().and_then(|name| name.strip_prefix("OS_"))
                && let Some(value) = value.to_str()
            {
                // An openrc saved on Windows leaves one on every value.
                let value = value.trim_end_matches('\r');
                values.insert(key.to_ascii_lowercase(), value.to_owned());
            }
        }

        Self {
            source: "the OS_* variables".into(),
            spell: |key| format!("OS_{}", key.to_ascii_uppercase()),
            values,
        }
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.values.get(key)?;
        (!value.is_empty()).then_some(value)
    }

    fn first(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| self.get(key)).map(str::to_owned)
    }

    /// Whether the value is one of these words, in any case.
    pub fn is(&self, key: &str, words: [&str; 4]) -> bool {
        self.get(key)
            .is_some_and(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    }

    fn need(&self, key: &str) -> Result<String, Failure> {
        self.first(&[key])
            .ok_or_else(|| self.invalid(format!("{} is not set", (self.spell)(key))))
    }

    fn invalid(&self, cause: String) -> Failure {
        Failure::cannot(
            Reason::InvalidCloudConfig,
            "log in with",
            &self.source,
            cause,
        )
    }

    /// What to tell Keystone, and which of its endpoints to use.
    pub fn login(&self) -> Result<Login, Failure> {
        let mut login = Login::new(self.need("auth_url")?, self.credential()?);
        login.region = self.first(&["region_name"]);
        if let Some(interface) = self.first(&["interface", "endpoint_type"]) {
            login.interface = interface;
        }

        for key in self.values.keys() {
            if let Some(service) = SERVICE_SUFFIXES
                .iter()
                .find_map(|end| key.strip_suffix(end))
            {
                let service_type = service.replace('_', "-");
                login.services.insert(service_type, self.overrides(service));
            }
        }
        Ok(login)
    }

    fn overrides(&self, service: &str) -> EndpointOverride {
        let [url, region, interface, endpoint_type] =
            SERVICE_SUFFIXES.map(|end| self.first(&[&format!("{service}{end}")]));
        EndpointOverride {
            url,
            region,
            interface: interface.or(endpoint_type),
        }
    }

    /// As it is given, or else as the other keys imply.
    fn auth_type(&self) -> &str {
        if let Some(given) = self.get("auth_type") {
            return given.trim_start_matches("v3");
        }

        let application = self.first(&["application_credential_id", "application_credential_name"]);
        if application.is_some() {
            "applicationcredential"
        } else if self.get("token").is_some() && self.get("password").is_none() {
            "token"
        } else {
            "password"
        }
    }

    fn credential(&self) -> Result<Credential, Failure> {
        match self.auth_type() {
            "password" => Ok(Credential::Password {
                user: self.user()?,
                password: self.need("password")?.into(),
                scope: self.scope(),
            }),
            "token" => Ok(Credential::Token {
                token: self.need("token")?.into(),
                scope: self.scope(),
            }),
            "applicationcredential" => self.application_credential(),
            other => Err(self.invalid(format!(
                "auth_type {other} is not supported; use password, token or v3applicationcredential"
            ))),
        }
    }

    fn application_credential(&self) -> Result<Credential, Failure> {
        let secret = self.need("application_credential_secret")?.into();
        if let Some(id) = self.first(&["application_credential_id"]) {
            return Ok(Credential::ApplicationById { id, secret });
        }

        Ok(Credential::ApplicationByName {
            name: self.need("application_credential_name")?,
            user: self.user()?,
            secret,
        })
    }

    fn user(&self) -> Result<IdOrName, Failure> {
        if let Some(id) = self.first(&["user_id"]) {
            return Ok(IdOrName::Id(id));
        }
        if let Some(name) = self.first(&["username"]) {
            return Ok(IdOrName::Name(name, self.domain("user")));
        }

        let name_key = (self.spell)("username");
        let id_key = (self.spell)("user_id");
        Err(self.invalid(format!("neither {name_key} nor {id_key} is set")))
    }

    /// Keystone refuses a trust together with a project.
    fn scope(&self) -> TokenScope {
        if let Some(trust) = self.first(&["trust_id"]) {
            TokenScope::Trust(trust)
        } else if let Some(id) = self.first(&["project_id", "tenant_id"]) {
            TokenScope::Project(IdOrName::Id(id))
        } else if let Some(name) = self.first(&["project_name", "tenant_name"]) {
            TokenScope::Project(IdOrName::Name(name, self.domain("project")))
        } else {
            TokenScope::Default
        }
    }

    /// `of` is `user` or `project`.
    fn domain(&self, of: &str) -> Domain {
        for prefix in [&format!("{of}_domain"), "domain", "default_domain"] {
            if let Some(id) = self.first(&[&format!("{prefix}_id")]) {
                return Domain::Id(id);
            }
            if let Some(name) = self.first(&[&format!("{prefix}_name")]) {
                return Domain::Name(name);
            }
        }

        Domain::Id(self.get("default_domain").unwrap_or("default").to_owned())
    }

    /// Reads the certificates that the settings name.
    pub fn tls(&self) -> Result<TlsOptions, Failure> {
        let mut tls = TlsOptions {
            insecure: self.is("insecure", YES) || self.is("verify", NO),
            ..TlsOptions::default()
        };

        if let Some(certificate_pem) = self.read_file("cert")? {
            // One file may hold both.
            let key_pem = self.read_file("key")?.unwrap_or(certificate_pem.clone());
            tls.identity = Some(Identity {
                key_pem: key_pem.into(),
                certificate_pem,
            });
        }

        // Magnum writes an empty bundle when the cloud has no CA of its own.
        if !tls.insecure {
            tls.ca_pem = self
                .read_file("cacert")?
                .filter(|pem| !pem.trim().is_empty());
        }
        Ok(tls)
    }

    fn read_file(&self, key: &str) -> Result<Option<String>, Failure> {
        match self.get(key) {
            Some(path) => text::read(&from_home(path)).map(Some),
            None => Ok(None),
        }
    }
}

/// Expands a leading `~/`.
pub fn from_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
