//! Which requests go through an HTTP proxy. The cloud and Kubernetes each follow their own client's rules.

use serde_json::{Value, json};

use super::drain::{api_server, write_kubeconfig};
use super::{Site, Upstream};
use crate::fakes::http::{Request, Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::{assert_contains, assert_lacks, json, text};

/// Nothing but the proxy knows this name.
const CLOUD_URL: &str = "http://cloud.invalid:5000";

/// Makes the fake cloud its own proxy, for the user `me` with the password `a@b`.
fn act_as_proxy(request: &Request, cloud: Upstream<'_>) -> Response {
    let is_logged_in = request.header("proxy-authorization") == Some("Basic bWU6YUBi");
    match request.path.strip_prefix(CLOUD_URL) {
        Some(path) if is_logged_in => cloud(&Request {
            path: path.into(),
            ..request.clone()
        }),
        _ => Response::new(407, ""),
    }
}

fn grow_through_proxy(site: &Site, login: &str) -> (i32, Value) {
    let proxy = site.cloud.server.url();
    let mut command = site.command("resize demo --to 5");
    command
        .env("OS_AUTH_URL", CLOUD_URL)
        .env("HTTP_PROXY", proxy.replace("//", &format!("//{login}@")));
    json(&mut command)
}

fn refusing_proxy() -> Server {
    Server::start(|_| Response::new(407, ""))
}

#[test]
fn the_cloud_is_reached_through_the_proxy_with_the_proxy_s_own_login() {
    let site = Site::behind(act_as_proxy);

    let (exit, refused) = grow_through_proxy(&site, "me:wrong");
    let message = text(&refused["error"]["message"]);
    assert_eq!(exit, 2);
    assert_contains(message, "through the proxy");
    assert_contains(message, "407");
    assert_lacks(message, "wrong");

    let (exit, _) = grow_through_proxy(&site, "me:a%40b");
    assert_eq!(exit, 0);
    assert_eq!(site.cloud.resizes(), ["5 []"]);
}

#[test]
fn the_cloud_follows_the_openstack_client_s_rules() {
    const DIRECT: i32 = 0;
    const UNSUPPORTED: i32 = 1;
    const PROXIED: i32 = 2;
    let site = Site::new(&[RUNNING], 0);
    let proxy = refusing_proxy();
    let url = &*proxy.url();

    let cases: [(&[(&str, &str)], i32); 6] = [
        (&[("http_proxy", url)], PROXIED),
        (&[("ALL_PROXY", url)], PROXIED),
        (&[("https_proxy", url), ("http_proxy", "")], DIRECT),
        (
            &[("http_proxy", url), ("NO_PROXY", "a.test, 127.0.0.0/8")],
            DIRECT,
        ),
        (
            &[
                ("http_proxy", url),
                ("NO_PROXY", "*"),
                ("no_proxy", "a.test"),
            ],
            PROXIED,
        ),
        (&[("http_proxy", "socks5://127.0.0.1:1")], UNSUPPORTED),
    ];
    for (variables, expected) in cases {
        let (exit, _) = json(site.command("show demo").envs(variables.iter().copied()));
        assert_eq!(exit, expected, "{variables:?}");
    }
}

#[test]
fn kubernetes_on_loopback_takes_a_proxy_only_from_the_kubeconfig() {
    let site = Site::new(&[RUNNING; 2], 0);
    let proxy = refusing_proxy();
    let server = api_server(&site, 201, false);
    let mut command = site.command("resize demo --to 1 --kubeconfig kubeconfig --dry-run");
    command
        .env("HTTP_PROXY", proxy.url())
        .env("NO_PROXY", site.cloud.server.url().replace("http://", ""))
        .args(["--output", "json"]);

    assert_eq!(command.output().unwrap().status.code(), Some(0));
    assert!(proxy.requests().is_empty());

    let cluster = json!({"server": server.url(), "proxy-url": proxy.url()});
    write_kubeconfig(&site, cluster);
    assert_eq!(command.output().unwrap().status.code(), Some(2));
    let nodes = format!("{}/api/v1/nodes", server.url());
    assert_eq!(proxy.requests()[0].path, nodes);
}
