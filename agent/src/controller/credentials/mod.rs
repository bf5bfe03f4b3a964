//! Finds the cloud as the `openstack` client does, or from a `cloud.conf`. Every source is first
//! flattened to the names that the `OS_*` variables have, so one function builds the login.
//! <https://docs.openstack.org/openstacksdk/zed/user/config/configuration.html>

mod cloud_conf;
mod clouds_yaml;
mod settings;

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_remote::http::{Client, Proxies};
use plimsoll_remote::openstack::Session;

use self::settings::CloudSettings;

/// The environment wins over a file for these.
const OVERRIDES: [&str; 5] = ["region_name", "interface", "cacert", "cert", "key"];
/// It supplies these where a file leaves them out.
const SECRETS: [&str; 2] = ["password", "application_credential_secret"];

/// A session for the values of `--os-cloud` and `--cloud-config`. It logs in when it is first used.
pub fn session(os_cloud: Option<&str>, cloud_config: Option<&Path>) -> Result<Session, Failure> {
    let settings = match cloud_config {
        Some(path) => cloud_conf::read(path)?,
        None => as_the_client_would(os_cloud)?,
    };

    let client = Client::through(Proxies::as_openstack(), &settings.tls()?)?;
    Ok(Session::new(client, settings.login()?))
}

fn as_the_client_would(os_cloud: Option<&str>) -> Result<CloudSettings, Failure> {
    let environment = CloudSettings::of_environment();
    let name = os_cloud.or(environment.get("cloud"));
    if name.is_none() && environment.get("auth_url").is_some() {
        return Ok(environment);
    }

    let named_file = environment.get("client_config_file").map(Path::new);
    let mut settings = clouds_yaml::read(name, named_file, environment.get("region_name"))?;

    for key in OVERRIDES.into_iter().chain(SECRETS) {
        let is_open = OVERRIDES.contains(&key) || settings.get(key).is_none();
        if is_open && let Some(value) = environment.get(key) {
            settings.values.insert(key.to_owned(), value.to_owned());
        }
    }
    Ok(settings)
}
