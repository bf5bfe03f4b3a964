//! Finding the cloud: which login each kind of file leads to.

use serde_json::{Value, json};

use super::{Site, message};
use crate::fakes::openstack::RUNNING;
use crate::support::{json, write};

/// What Keystone is sent when these files and variables are all that there is; or else the exit
/// code and the message. In a file, `URL` stands for the cloud's.
fn login(
    files: &[(&str, &str)],
    flags: &str,
    variables: &[(&str, &str)],
) -> Result<Value, (i32, String)> {
    let site = Site::new(&[RUNNING], 0);
    for (name, text) in files {
        let text = text.replace("URL", &site.cloud.server.url());
        write(site.home.path().join(name), text);
    }

    let mut command = site.bare(format!("show demo {flags}").trim_end());
    match json(command.envs(variables.iter().copied())) {
        (0, _) => Ok(site.cloud.server.requests()[0].json()["auth"].take()),
        (exit, document) => Err((exit, message(&document).to_owned())),
    }
}

#[test]
fn secure_yaml_is_laid_over_clouds_yaml() {
    let clouds = [
        "\u{feff}base: &b",
        "  auth_url: URL/v3/",
        "clouds:",
        "  a: {}",
        "  b:",
        "    auth:",
        "      <<: *b",
        "      username: me",
        "      project_name: 007",
        "      user_domain_name: corp",
        "",
    ]
    .join("\r\n");
    let files = [
        (".config/openstack/clouds.yaml", &*clouds),
        ("secure.yaml", "clouds: {b: {auth: {password: 0123}}}"),
    ];

    let user = json!({"name": "me", "domain": {"name": "corp"}, "password": "0123"});
    let expected = Ok(json!({
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": "007", "domain": {"id": "default"}}},
    }));
    assert_eq!(login(&files, "--os-cloud b", &[]), expected);
    assert_eq!(login(&files, "", &[("OS_CLOUD", "b")]), expected);

    let (_, said) = login(&files, "--os-cloud c", &[]).unwrap_err();
    assert!(said.ends_with("no cloud c; under `clouds` it has: a, b"));
}

#[test]
fn a_profile_a_region_s_own_values_and_a_service_s_own_region_are_followed() {
    let public = "
public-clouds:
  acme:
    auth: {auth_url: 'URL/{region_name}'}
    regions: [two, {name: one, values: {auth: {auth_url: 'URL'}}}]
";
    let clouds =
        "clouds: {a: {profile: acme, auth: {user_id: u, password: p}}, b: {profile: other}}";
    let mut files = vec![("clouds.yaml", clouds), ("clouds-public.yaml", public)];
    let in_one = [("OS_REGION_NAME", "one")];

    let sent = login(&files, "--os-cloud a", &in_one).unwrap();
    assert_eq!(sent["identity"]["password"]["user"]["id"], "u");

    let (_, said) = login(&files, "--os-cloud a", &[]).unwrap_err();
    assert!(said.contains("/two/v3/auth/tokens"));

    let (_, said) = login(&files, "--os-cloud b", &[]).unwrap_err();
    assert!(said.contains("has its profile other"));

    let secure = "clouds: {a: {container_infra_region_name: three}}";
    files.push(("secure.yaml", secure));
    let (_, said) = login(&files, "--os-cloud a", &in_one).unwrap_err();
    assert!(said.ends_with("in region three"));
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

    let sent = login(&[("mine.yaml", clouds)], "", &variables).unwrap();

    let identity = json!({
        "methods": ["application_credential"],
        "application_credential": {"id": "i", "secret": "s"},
    });
    assert_eq!(sent, json!({"identity": identity}));
}

#[test]
fn cloud_conf_logs_in_with_the_cluster_s_trust() {
    let flags = "--cloud-config cloud.conf";
    let conf = r#"[Global]
auth-url=URL/v3
user-id=u
password="a;b"
trust-id=t
tenant-id=p1
ca-file=ca.crt
region=one
"#;

    let sent = login(&[("cloud.conf", conf), ("ca.crt", "\n")], flags, &[]).unwrap();
    assert_eq!(sent["scope"], json!({"OS-TRUST:trust": {"id": "t"}}));
    assert_eq!(
        sent["identity"]["password"]["user"],
        json!({"id": "u", "password": "a;b"})
    );

    let conf = "[Global]\nauth-url=URL\nuser-id=u";
    let (exit, said) = login(&[("cloud.conf", conf)], flags, &[]).unwrap_err();
    assert_eq!(exit, 1);
    assert_eq!(
        said,
        "cannot log in with [Global] of cloud.conf: password is not set"
    );
}
