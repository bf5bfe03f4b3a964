use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::Site;
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{RUNNING, server_id};
use crate::support::write;

/// An API server whose Node `w-0` is member 0: it is not ready, and runs `db` and a DaemonSet's pod.
pub fn api_server(site: &Site, eviction: u16, was_cordoned: bool) -> Server {
    let (is_evicted, is_cordoned) = (AtomicBool::new(false), AtomicBool::new(was_cordoned));
    let server = Server::start(move |request| {
        if request.method == "PATCH" {
            is_cordoned.store(
                request.json()["spec"]["unschedulable"] == true,
                Ordering::SeqCst,
            );
        }
        let spec = json!({"providerID": format!("openstack:///{}", server_id(0, 0)), "unschedulable": is_cordoned});
        // Its machine id is another member's server.
        let machine =
            json!({"machineID": server_id(0, 1).replace('-', ""), "systemUUID": server_id(0, 1)});
        let status =
            json!({"conditions": [{"type": "Ready", "status": "False"}], "nodeInfo": machine});
        let node = json!({"metadata": {"name": "w-0"}, "spec": spec, "status": status});
        let pod = |name, owner| json!({"metadata": {"namespace": "n", "name": name, "ownerReferences": [{"kind": owner}]}});
        match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => Response::json(200, node),
            "/api/v1/pods" if is_evicted.load(Ordering::SeqCst) => {
                Response::json(200, json!({"items": [pod("log", "DaemonSet")]}))
            }
            "/api/v1/pods" => Response::json(
                200,
                json!({"items": [pod("log", "DaemonSet"), pod("db", "StatefulSet")]}),
            ),
            _ => {
                is_evicted.store(eviction == 201, Ordering::SeqCst);
                Response::json(eviction, json!({}))
            }
        }
    });
    kubeconfig(site, json!({"server": server.url()}));
    server
}

pub fn kubeconfig(site: &Site, cluster: Value) {
    let context = json!({"name": "c", "context": {"cluster": "c", "user": "c"}});
    let config = json!({"current-context": "c", "contexts": [context], "users": [{"name": "c", "user": {"token": "t"}}],
                        "clusters": [{"name": "c", "cluster": cluster}]});
    write(site.home.path().join("kubeconfig"), config.to_string());
}

/// Each cordon or uncordon, and each pod that was asked to leave.
fn writes(server: &Server) -> Value {
    let requests = server
        .requests()
        .into_iter()
        .filter(|request| request.method != "GET")
        .map(|request| request.json());
    let mut writes: Vec<_> = requests
        .map(|body| {
            body.pointer("/spec/unschedulable")
                .unwrap_or(&body["metadata"]["name"])
                .clone()
        })
        .collect();
    writes.dedup();
    writes.into()
}

#[test]
fn a_smaller_size_drains_the_member_whose_node_is_not_ready() {
    let site = Site::new(&[RUNNING; 3], 0);
    let server = api_server(&site, 201, false);
    assert_eq!(
        site.resize("--to 2 --kubeconfig kubeconfig --dry-run").0,
        "0 resized DryRun 2/2"
    );
    assert_eq!(writes(&server), json!([]));
    assert_eq!(
        site.resize("--to 2 --kubeconfig kubeconfig").0,
        "0 resized Resized 2/2"
    );
    assert_eq!(
        (writes(&server), site.cloud.running()),
        (json!([true, "db"]), vec![1, 2])
    );
}

#[test]
fn a_blocked_drain_undoes_only_its_own_cordon_and_removes_nothing() {
    for (was_cordoned, expected) in [(false, json!([true, "db", false])), (true, json!(["db"]))] {
        let site = Site::new(&[RUNNING; 3], 0);
        let server = api_server(&site, 429, was_cordoned);
        assert_eq!(
            site.resize("--remove w-0 --kubeconfig kubeconfig --wait 1")
                .0,
            "2 refused DrainBlocked 3/2"
        );
        assert_eq!((writes(&server), site.cloud.resizes().len()), (expected, 0));
    }
}

/// A ready Node with one pod, on an API server whose clock is in 1970.
fn drained(pod: Value, eviction: (u16, Value)) -> (String, Vec<Value>) {
    let site = Site::new(&[RUNNING; 2], 0);
    let server = Server::start(move |request| {
        let node = json!({"metadata": {"name": "w-0"}, "spec": {"providerID": format!("openstack:///{}", server_id(0, 0))}});
        let (status, body) = match request.path.as_str() {
            "/api/v1/nodes" => (200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => (200, node),
            "/api/v1/pods" => (200, json!({"items": [{"metadata": pod}]})),
            _ => eviction.clone(),
        };
        Response::json(status, body).header("Date", "Thu, 01 Jan 1970 00:10:00 GMT")
    });
    kubeconfig(&site, json!({"server": server.url()}));
    let gist = site
        .resize("--remove w-0 --kubeconfig kubeconfig --wait 1")
        .0;
    (
        gist,
        server
            .requests()
            .iter()
            .filter(|it| it.method == "POST")
            .map(|it| it.json())
            .collect(),
    )
}

#[test]
fn a_pod_s_grace_period_is_timed_by_the_api_server_s_clock() {
    let due = |time| {
        drained(
            json!({"namespace": "n", "name": "db", "deletionTimestamp": time}),
            (500, json!({})),
        )
        .0
    };
    assert_eq!(due("1970-01-01T00:15:00Z"), "2 refused DrainBlocked 2/1");
    assert_eq!(due("1970-01-01T00:05:00Z"), "0 resized Resized 1/1");
}

#[test]
fn an_eviction_names_the_very_pod_and_a_dying_namespace_is_waited_for() {
    let dying = json!({"details": {"causes": [{"reason": "NamespaceTerminating"}]}});
    for (answer, expected) in [
        (dying, "2 refused DrainBlocked 2/1"),
        (json!({}), "2 refused Forbidden 2/1"),
    ] {
        let (gist, evictions) = drained(
            json!({"namespace": "n", "name": "db", "uid": "u1"}),
            (403, answer),
        );
        assert_eq!(
            (
                &*gist,
                &evictions[0]["deleteOptions"]["preconditions"]["uid"]
            ),
            (expected, &json!("u1"))
        );
    }
}
