use serde_json::json;

use super::Site;
use super::drain::{api_server, kubeconfig};
use super::faults::site;
use crate::fakes::http::{Request, Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::json;

#[test]
fn the_cloud_is_reached_through_the_proxy_with_the_proxy_s_own_login() {
    // The fake is the proxy too, and nothing else knows the name in the URL.
    let site =
        site(
            |request, cloud| match request.path.strip_prefix("http://cloud.invalid:5000") {
                Some(path) if request.header("proxy-authorization") == Some("Basic bWU6YUBi") => {
                    cloud(&Request {
                        path: path.into(),
                        ..request.clone()
                    })
                }
                _ => Response::new(407, ""),
            },
        );
    let through = |login: &str| {
        let proxy = site
            .cloud
            .server
            .url()
            .replace("//", &format!("//{login}@"));
        json(
            site.command("resize demo --to 5")
                .env("OS_AUTH_URL", "http://cloud.invalid:5000")
                .env("HTTP_PROXY", proxy),
        )
    };
    let (exit, refused) = through("me:wrong");
    let said = refused["error"]["message"].as_str().unwrap();
    assert!(
        exit == 2
            && said.contains("through the proxy")
            && said.contains("407")
            && !said.contains("wrong"),
        "{said}"
    );
    assert_eq!(
        (through("me:a%40b").0, site.cloud.resizes()),
        (0, vec!["5 []".to_owned()])
    );
}

#[test]
fn the_cloud_follows_the_openstack_client_s_rules() {
    let (site, proxy) = (
        Site::new(&[RUNNING], 0),
        Server::start(|_| Response::new(407, "")),
    );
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
    let (site, proxy) = (
        Site::new(&[RUNNING; 2], 0),
        Server::start(|_| Response::new(407, "")),
    );
    let server = api_server(&site, 201, false);
    let cloud = site.cloud.server.url().replace("http://", "");
    let mut command = site.command("resize demo --to 1 --kubeconfig kubeconfig --dry-run");
    command
        .env("HTTP_PROXY", proxy.url())
        .env("NO_PROXY", cloud)
        .args(["--output", "json"]);
    assert!(command.output().unwrap().status.success() && proxy.requests().is_empty());
    kubeconfig(
        &site,
        json!({"server": server.url(), "proxy-url": proxy.url()}),
    );
    assert_eq!(command.output().unwrap().status.code(), Some(2));
    assert_eq!(
        proxy.requests()[0].path,
        format!("{}/api/v1/nodes", server.url())
    );
}
