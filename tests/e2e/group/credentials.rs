//! The cloud is found as the `openstack` client finds it, or from Kubernetes' `cloud.conf`.

use serde_json::{Value, json};

use super::Site;
use crate::fakes::openstack::RUNNING;
use crate::support::{assert_contains, assert_ends_with, json, text, write};

/// Runs `group show` with only these files and variables. `URL` in a file stands for Keystone's.
/// Gives the login that Keystone was sent, or else the exit code and the message.
fn log_in(
    files: &[(&str, &str)],
    flags: &str,
    variables: &[(&str, &str)],
) -> Result<Value, (i32, String)> {
    let site = Site::new(&[RUNNING], 0);
    for (name, contents) in files {
        let contents = contents.replace("URL", &site.cloud.server.url());
        write(site.path(name), contents);
    }

    let mut command = site.command_without_credentials(format!("show demo {flags}").trim_end());
    match json(command.envs(variables.iter().copied())) {
        (0, _) => Ok(site.cloud.server.requests()[0].json()["auth"].take()),
        (exit, document) => Err((exit, text(&document["error"]["message"]).to_owned())),
    }
}

#[test]
fn secure_yaml_is_laid_over_clouds_yaml() {
    let clouds = "\
base: &b
  auth_url: URL/v3/
clouds:
  a: {}
  b:
    auth:
      <<: *b
      username: me
      project_name: 007
      user_domain_name: corp
";
    let saved_on_windows = format!("\u{feff}{}", clouds.replace('\n', "\r\n"));
    let files = [
        (".config/openstack/clouds.yaml", saved_on_windows.as_str()),
        ("secure.yaml", "clouds: {b: {auth: {password: 0123}}}"),
    ];

    let user = json!({"name": "me", "domain": {"name": "corp"}, "password": "0123"});
    let expected = Ok(json!({
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": "007", "domain": {"id": "default"}}},
    }));
    assert_eq!(log_in(&files, "--os-cloud b", &[]), expected);
    assert_eq!(log_in(&files, "", &[("OS_CLOUD", "b")]), expected);

    let (_, message) = log_in(&files, "--os-cloud c", &[]).unwrap_err();
    assert_ends_with(&message, "no cloud c; under `clouds` it has: a, b");
}

#[test]
fn a_profile_a_region_s_own_values_and_a_service_s_own_region_are_followed() {
    let public = "
public-clouds:
  acme:
    auth: {auth_url: 'URL/{region_name}'}
    regions: [two, {name: one, values: {auth: {auth_url: 'URL'}}}]
";
    let clouds = "
clouds:
  a: {profile: acme, auth: {user_id: u, password: p}}
  b: {profile: other}
";
    let mut files = vec![("clouds.yaml", clouds), ("clouds-public.yaml", public)];
    let in_region_one = [("OS_REGION_NAME", "one")];

    let sent = log_in(&files, "--os-cloud a", &in_region_one).unwrap();
    assert_eq!(sent["identity"]["password"]["user"]["id"], "u");

    let (_, message) = log_in(&files, "--os-cloud a", &[]).unwrap_err();
    assert_contains(message, "/two/v3/auth/tokens");

    let (_, message) = log_in(&files, "--os-cloud b", &[]).unwrap_err();
    assert_contains(message, "has its profile other");

    let secure = "clouds: {a: {container_infra_region_name: three}}";
    files.push(("secure.yaml", secure));
    let (_, message) = log_in(&files, "--os-cloud a", &in_region_one).unwrap_err();
    assert_ends_with(&message, "in region three");
}

#[test]
fn an_application_credential_is_sent_with_no_scope() {
    let clouds = "
clouds:
  a:
    auth_type: v3applicationcredential
    auth: {auth_url: 'URL', project_id: p1, application_credential_id: i}
";
    let variables = [
        ("OS_CLIENT_CONFIG_FILE", "mine.yaml"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "s"),
    ];

    let sent = log_in(&[("mine.yaml", clouds)], "", &variables).unwrap();

    let identity = json!({
        "methods": ["application_credential"],
        "application_credential": {"id": "i", "secret": "s"},
    });
    assert_eq!(sent, json!({"identity": identity}));
}

#[test]
fn cloud_conf_logs_in_with_the_cluster_s_trust() {
    let conf = r#"[Global]
auth-url=URL/v3
user-id=u
password="a;b"
trust-id=t
tenant-id=p1
ca-file=ca.crt
region=one
"#;
    let files = [("cloud.conf", conf), ("ca.crt", "\n")];

    let sent = log_in(&files, "--cloud-config cloud.conf", &[]).unwrap();

    let user = json!({"id": "u", "password": "a;b"});
    assert_eq!(sent["scope"], json!({"OS-TRUST:trust": {"id": "t"}}));
    assert_eq!(sent["identity"]["password"]["user"], user);
}

#[test]
fn cloud_conf_names_the_key_that_it_lacks() {
    let files = [("cloud.conf", "[Global]\nauth-url=URL\nuser-id=u")];

    let (exit, message) = log_in(&files, "--cloud-config cloud.conf", &[]).unwrap_err();

    assert_eq!(exit, 1);
    assert_eq!(
        message,
        "cannot log in with [Global] of cloud.conf: password is not set"
    );
}
