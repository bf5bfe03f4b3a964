//! Which proxy is used for the cloud, and which for Kubernetes.

use serde_json::{Value, json};

use super::drain::{api_server, kubeconfig};
use super::faults::{Behind, site};
use super::{Site, message};
use crate::fakes::http::{Request, Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::json;

/// Nothing but the proxy knows this name.
const CLOUD: &str = "http://cloud.invalid:5000";

/// Makes the fake cloud its own proxy, for the login `me:a@b`.
fn as_proxy(request: &Request, cloud: Behind<'_>) -> Response {
    let is_known = request.header("proxy-authorization") == Some("Basic bWU6YUBi");
    match request.path.strip_prefix(CLOUD) {
        Some(path) if is_known => cloud(&Request {
            path: path.into(),
            ..request.clone()
        }),
        _ => Response::new(407, ""),
    }
}

fn resize_through_proxy(site: &Site, login: &str) -> (i32, Value) {
    let url = site.cloud.server.url();
    let proxy = url.replace("//", &format!("//{login}@"));

    let mut command = site.command("resize demo --to 5");
    json(command.env("OS_AUTH_URL", CLOUD).env("HTTP_PROXY", proxy))
}

fn proxy_that_refuses() -> Server {
    Server::start(|_| Response::new(407, ""))
}

#[test]
fn the_cloud_is_reached_through_the_proxy_with_the_proxy_s_own_login() {
    let site = site(as_proxy);

    let (exit, refused) = resize_through_proxy(&site, "me:wrong");
    let said = message(&refused["error"]);
    assert_eq!(exit, 2, "{said}");
    assert!(
        said.contains("through the proxy") && said.contains("407"),
        "{said}"
    );
    assert!(!said.contains("wrong"), "{said}");

    assert_eq!(resize_through_proxy(&site, "me:a%40b").0, 0);
    assert_eq!(site.cloud.resizes(), ["5 []"]);
}

#[test]
fn the_cloud_follows_the_openstack_client_s_rules() {
    let site = Site::new(&[RUNNING], 0);
    let proxy = proxy_that_refuses();
    let url = proxy.url();

    for (variables, expected) in [
        (vec![("http_proxy", &*url)], 2),
        (vec![("ALL_PROXY", &url)], 2),
        (vec![("https_proxy", &url), ("http_proxy", "")], 0),
        (
            vec![("http_proxy", &url), ("NO_PROXY", "a.test, 127.0.0.0/8")],
            0,
        ),
        (
            vec![
                ("http_proxy", &url),
                ("NO_PROXY", "*"),
                ("no_proxy", "a.test"),
            ],
            2,
        ),
        (vec![("http_proxy", "socks5://127.0.0.1:1")], 1),
    ] {
        assert_eq!(
            json(site.command("show demo").envs(variables.clone())).0,
            expected,
            "{variables:?}"
        );
    }
}

#[test]
fn kubernetes_on_loopback_takes_a_proxy_only_from_the_kubeconfig() {
    let site = Site::new(&[RUNNING; 2], 0);
    let proxy = proxy_that_refuses();
    let server = api_server(&site, 201, false);

    let cloud = site.cloud.server.url().replace("http://", "");
    let mut command = site.command("resize demo --to 1 --kubeconfig kubeconfig --dry-run");
    command
        .env("HTTP_PROXY", proxy.url())
        .env("NO_PROXY", cloud)
        .args(["--output", "json"]);
    assert!(command.output().unwrap().status.success());
    assert!(proxy.requests().is_empty());

    kubeconfig(
        &site,
        json!({"server": server.url(), "proxy-url": proxy.url()}),
    );
    assert_eq!(command.output().unwrap().status.code(), Some(2));
    let asked = &proxy.requests()[0].path;
    assert!(asked.starts_with(&format!("{}/api/v1/", server.url())));
}
