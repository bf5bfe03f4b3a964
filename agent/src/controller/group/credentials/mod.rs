//! Finds the cloud as the `openstack` client does, or from a `cloud.conf`. Every source is first
//! flattened to the names that the `OS_*` variables have, so one function builds the login.

mod cloud_conf;
mod clouds_yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::text;
use plimsoll_remote::http::{Client, Identity, Proxies, Tls};
use plimsoll_remote::openstack::{Credential, Domain, Login, Named, Override, Scope, Session};

/// The environment wins over a file for these, and supplies the secrets that a file leaves out.
const OVERRIDES: [&str; 5] = ["region_name", "interface", "cacert", "cert", "key"];
const SECRETS: [&str; 2] = ["password", "application_credential_secret"];

#[derive(Args)]
#[command(next_help_heading = "Cloud options")]
pub struct CloudArguments {
    /// An entry of clouds.yaml [default: $OS_CLOUD, else the OS_* variables]
    #[arg(long, value_name = "NAME", conflicts_with = "cloud_config")]
    os_cloud: Option<String>,
    /// The cloud.conf of Kubernetes' OpenStack provider
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
}

struct Settings {
    /// Where they came from, for messages.
    source: String,
    /// How the source writes a key.
    spell: fn(&str) -> String,
    values: BTreeMap<String, String>,
}

impl CloudArguments {
    pub fn session(&self) -> Result<Session, Failure> {
        let settings = match &self.cloud_config {
            Some(path) => cloud_conf::read(path)?,
            None => self.as_the_client_would()?,
        };
        Ok(Session::new(
            Client::through(Proxies::as_openstack(), &settings.tls()?)?,
            settings.login()?,
        ))
    }

    fn as_the_client_would(&self) -> Result<Settings, Failure> {
        let environment = Settings::of_environment();
        let name = self.os_cloud.as_deref().or(environment.get("cloud"));
        if name.is_none() && environment.get("auth_url").is_some() {
            return Ok(environment);
        }
        let named_file = environment.get("client_config_file").map(Path::new);
        let mut settings = clouds_yaml::read(name, named_file, environment.get("region_name"))?;
        for key in OVERRIDES
            .into_iter()
            .chain(
                SECRETS
                    .into_iter()
                    .filter(|key| settings.get(key).is_none()),
            )
            .collect::<Vec<_>>()
        {
            settings.values.extend(
                environment
                    .get(key)
                    .map(|value| (key.to_owned(), value.to_owned())),
            );
        }
        Ok(settings)
    }
}

impl Settings {
    fn of_environment() -> Self {
        let variable = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            let (name, value) = (
                name.to_str()?.strip_prefix("OS_")?.to_ascii_lowercase(),
                value.into_string().ok()?,
            );
            // An openrc saved on Windows leaves one on every value.
            Some((name, value.trim_end_matches('\r').to_owned()))
        };
        let spell = |key: &str| format!("OS_{}", key.to_ascii_uppercase());
        Self {
            source: "the OS_* variables".into(),
            spell,
            values: std::env::vars_os().filter_map(variable).collect(),
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.values
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    fn first(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| self.get(key)).map(str::to_owned)
    }

    fn is(&self, key: &str, words: [&str; 4]) -> bool {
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

    fn login(&self) -> Result<Login, Failure> {
        let mut login = Login::new(self.need("auth_url")?, self.credential()?);
        login.region = self.first(&["region_name"]);
        login.interface = self
            .first(&["interface", "endpoint_type"])
            .unwrap_or(login.interface);
        for key in self.values.keys() {
            let ends = [
                "_endpoint_override",
                "_region_name",
                "_interface",
                "_endpoint_type",
            ];
            let Some(service) = ends.iter().find_map(|end| key.strip_suffix(end)) else {
                continue;
            };
            let [url, region, interface, older] =
                ends.map(|end| self.first(&[&format!("{service}{end}")]));
            login.services.insert(
                service.replace('_', "-"),
                Override {
                    url,
                    region,
                    interface: interface.or(older),
                },
            );
        }
        Ok(login)
    }

    fn credential(&self) -> Result<Credential, Failure> {
        let inferred = match () {
            () if self
                .first(&["application_credential_id", "application_credential_name"])
                .is_some() =>
            {
                "applicationcredential"
            }
            () if self.get("token").is_some() && self.get("password").is_none() => "token",
            () => "password",
        };
        match self
            .get("auth_type")
            .map_or(inferred, |kind| kind.trim_start_matches("v3"))
        {
            "password" => Ok(Credential::Password {
                user: self.user()?,
                password: self.need("password")?.into(),
                scope: self.scope(),
            }),
            "token" => Ok(Credential::Token {
                token: self.need("token")?.into(),
                scope: self.scope(),
            }),
            "applicationcredential" => {
                let secret = self.need("application_credential_secret")?.into();
                Ok(match self.first(&["application_credential_id"]) {
                    Some(id) => Credential::ApplicationById { id, secret },
                    None => Credential::ApplicationByName {
                        name: self.need("application_credential_name")?,
                        user: self.user()?,
                        secret,
                    },
                })
            }
            other => Err(self.invalid(format!(
                "auth_type {other} is not supported; use password, token or v3applicationcredential"
            ))),
        }
    }

    fn user(&self) -> Result<Named, Failure> {
        match self.first(&["user_id"]) {
            Some(id) => Ok(Named::Id(id)),
            None if self.get("username").is_none() => Err(self.invalid(format!(
                "neither {} nor {} is set",
                (self.spell)("username"),
                (self.spell)("user_id")
            ))),
            None => Ok(Named::Name(self.need("username")?, self.domain("user"))),
        }
    }

    /// Keystone refuses a trust together with a project.
    fn scope(&self) -> Scope {
        match (
            self.first(&["trust_id"]),
            self.first(&["project_id", "tenant_id"]),
            self.first(&["project_name", "tenant_name"]),
        ) {
            (Some(trust), ..) => Scope::Trust(trust),
            (_, Some(id), _) => Scope::Project(Named::Id(id)),
            (_, _, Some(name)) => Scope::Project(Named::Name(name, self.domain("project"))),
            _ => Scope::Default,
        }
    }

    fn domain(&self, of: &str) -> Domain {
        let found = |prefix: &str| {
            let (id, name) = (
                self.first(&[&format!("{prefix}_id")]),
                self.first(&[&format!("{prefix}_name")]),
            );
            id.map(Domain::Id).or(name.map(Domain::Name))
        };
        let given = [&format!("{of}_domain"), "domain", "default_domain"]
            .into_iter()
            .find_map(found);
        given.unwrap_or_else(|| {
            Domain::Id(self.first(&["default_domain"]).unwrap_or("default".into()))
        })
    }

    fn tls(&self) -> Result<Tls, Failure> {
        let file = |key| {
            self.get(key)
                .map(|path| text::read(&from_home(path)))
                .transpose()
        };
        let identity = match file("cert")? {
            Some(certificate_pem) => Some(Identity {
                key_pem: file("key")?.unwrap_or(certificate_pem.clone()).into(),
                certificate_pem,
            }),
            None => None,
        };
        let insecure = self.is("insecure", ["true", "yes", "on", "1"])
            || self.is("verify", ["false", "no", "off", "0"]);
        // Magnum writes an empty bundle when the cloud has no CA of its own.
        let ca_pem =
            if insecure { None } else { file("cacert")? }.filter(|pem| !pem.trim().is_empty());
        Ok(Tls {
            ca_pem,
            identity,
            insecure,
            ..Tls::default()
        })
    }
}

fn from_home(path: &str) -> PathBuf {
    path.strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}
