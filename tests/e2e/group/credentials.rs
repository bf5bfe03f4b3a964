use std::process::Command;

use serde_json::{Value, json};

use super::Site;
use crate::fakes::openstack::RUNNING;
use crate::support::{json, write};

/// What Keystone is sent when these files are all that there is.
fn login(files: &[(&str, &str)], flags: &str, prepare: impl FnOnce(&mut Command)) -> Value {
    let site = Site::new(&[RUNNING], 0);
    for (name, text) in files {
        write(
            site.home.path().join(name),
            text.replace("URL", &site.cloud.server.url()),
        );
    }
    let mut command = site.bare(format!("show demo {flags}").trim_end());
    prepare(&mut command);
    let (exit, document) = json(&mut command);
    if exit == 0 {
        site.cloud.server.requests()[0].json()["auth"].take()
    } else {
        json!([exit, document["error"]["message"]])
    }
}

#[test]
fn secure_yaml_is_laid_over_clouds_yaml() {
    let clouds = "\u{feff}base: &b\r\n  auth_url: URL/v3/\r\nclouds:\r\n  a: {}\r\n  b:\r\n    auth:\r\n      <<: *b\r\n      username: me\r\n      project_name: 007\r\n      user_domain_name: corp\r\n";
    let files = [
        (".config/openstack/clouds.yaml", clouds),
        ("secure.yaml", "clouds: {b: {auth: {password: 0123}}}"),
    ];
    let user = json!({"name": "me", "domain": {"name": "corp"}, "password": "0123"});
    let expected = json!({"identity": {"methods": ["password"], "password": {"user": user}},
                          "scope": {"project": {"name": "007", "domain": {"id": "default"}}}});
    assert_eq!(login(&files, "--os-cloud b", |_| ()), expected);
    assert_eq!(
        login(&files, "", |command| _ = command.env("OS_CLOUD", "b")),
        expected
    );
    assert!(
        login(&files, "--os-cloud c", |_| ())[1]
            .as_str()
            .unwrap()
            .ends_with("no cloud c; under `clouds` it has: a, b")
    );
}

#[test]
fn a_profile_a_region_s_own_values_and_a_service_s_own_region_are_followed() {
    let public = "public-clouds: {acme: {auth: {auth_url: 'URL/{region_name}'}, regions: [two, {name: one, values: {auth: {auth_url: 'URL'}}}]}}";
    let clouds =
        "clouds: {a: {profile: acme, auth: {user_id: u, password: p}}, b: {profile: other}}";
    let files = [("clouds.yaml", clouds), ("clouds-public.yaml", public)];
    let in_one = |command: &mut Command| _ = command.env("OS_REGION_NAME", "one");
    assert_eq!(
        login(&files, "--os-cloud a", in_one)["identity"]["password"]["user"]["id"],
        "u"
    );
    assert!(
        login(&files, "--os-cloud a", |_| ())[1]
            .as_str()
            .unwrap()
            .contains("/two/v3/auth/tokens")
    );
    assert!(
        login(&files, "--os-cloud b", |_| ())[1]
            .as_str()
            .unwrap()
            .contains("has its profile other")
    );
    let secure = [
        files[0],
        files[1],
        (
            "secure.yaml",
            "clouds: {a: {container_infra_region_name: three}}",
        ),
    ];
    assert!(
        login(&secure, "--os-cloud a", in_one)[1]
            .as_str()
            .unwrap()
            .ends_with("in region three")
    );
}

#[test]
fn an_application_credential_is_sent_with_no_scope() {
    let clouds = "clouds: {a: {auth_type: v3applicationcredential, auth: {auth_url: 'URL', project_id: p1, application_credential_id: i}}}";
    let prepare = |command: &mut Command| {
        _ = command
            .env("OS_CLIENT_CONFIG_FILE", "mine.yaml")
            .env("OS_APPLICATION_CREDENTIAL_SECRET", "s")
    };
    let expected = json!({"identity": {"methods": ["application_credential"], "application_credential": {"id": "i", "secret": "s"}}});
    assert_eq!(login(&[("mine.yaml", clouds)], "", prepare), expected);
}

#[test]
fn cloud_conf_logs_in_with_the_cluster_s_trust() {
    let conf = "[Global]\nauth-url=URL/v3\nuser-id=u\npassword=\"a;b\"\ntrust-id=t\ntenant-id=p1\nca-file=ca.crt\nregion=one\n";
    let sent = login(
        &[("cloud.conf", conf), ("ca.crt", "\n")],
        "--cloud-config cloud.conf",
        |_| (),
    );
    assert_eq!(sent["scope"], json!({"OS-TRUST:trust": {"id": "t"}}));
    assert_eq!(
        sent["identity"]["password"]["user"],
        json!({"id": "u", "password": "a;b"})
    );
    let missing = login(
        &[("cloud.conf", "[Global]\nauth-url=URL\nuser-id=u")],
        "--cloud-config cloud.conf",
        |_| (),
    );
    assert_eq!(
        missing,
        json!([
            1,
            "cannot log in with [Global] of cloud.conf: password is not set"
        ])
    );
}
