//! `group resize --kubeconfig`: a member's Node is drained before the member is removed.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::Site;
use super::autoscaler::{NOTHING, provider_id};
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{RUNNING, server_id};
use crate::support::write;

const REMOVE_NODE: &str = "--remove w-0 --kubeconfig kubeconfig --wait 1";

/// Member 0's Node. It is not ready, and its machine ID is another member's server.
fn unready_node(is_cordoned: bool) -> Value {
    let other = server_id(0, 1);
    json!({
        "metadata": {"name": "w-0"},
        "spec": {"providerID": provider_id(0), "unschedulable": is_cordoned},
        "status": {
            "conditions": [{"type": "Ready", "status": "False"}],
            "nodeInfo": {"machineID": other.replace('-', ""), "systemUUID": other},
        },
    })
}

fn pod(name: &str, owner: &str) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "ownerReferences": [{"kind": owner}]}})
}

/// An API server whose one Node runs `db` and a DaemonSet's pod. Each eviction gets this status.
pub fn api_server(site: &Site, eviction_status: u16, was_cordoned: bool) -> Server {
    let is_evicted = AtomicBool::new(false);
    let is_cordoned = AtomicBool::new(was_cordoned);

    let server = Server::start(move |request| {
        if request.method == "PATCH" {
            let cordons = request.json()["spec"]["unschedulable"] == true;
            is_cordoned.store(cordons, Ordering::SeqCst);
        }

        let node = unready_node(is_cordoned.load(Ordering::SeqCst));
        let mut pods = vec![pod("log", "DaemonSet")];
        if !is_evicted.load(Ordering::SeqCst) {
            pods.push(pod("db", "StatefulSet"));
        }

        match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => Response::json(200, node),
            "/api/v1/pods" => Response::json(200, json!({"items": pods})),
            _ => {
                is_evicted.store(eviction_status == 201, Ordering::SeqCst);
                Response::json(eviction_status, json!({}))
            }
        }
    });

    write_kubeconfig(site, json!({"server": server.url()}));
    server
}

/// Writes the file `kubeconfig`, with this as its cluster.
pub fn write_kubeconfig(site: &Site, cluster: Value) {
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
    });
    write(site.path("kubeconfig"), config.to_string());
}

/// Each cordon as `true`, each uncordon as `false`, and the name of each pod that was asked to leave.
fn writes(server: &Server) -> Value {
    let mut writes = Vec::new();
    for request in server.requests() {
        if request.method != "GET" {
            let body = request.json();
            let cordon = body.pointer("/spec/unschedulable");
            writes.push(cordon.unwrap_or(&body["metadata"]["name"]).clone());
        }
    }

    writes.dedup();
    writes.into()
}

#[test]
fn a_smaller_size_drains_the_member_whose_node_is_not_ready() {
    let site = Site::new(&[RUNNING; 3], 0);
    let server = api_server(&site, 201, false);

    let summary = site.resize("--to 2 --kubeconfig kubeconfig --dry-run");
    assert_eq!(summary, "0 resized DryRun 2/2");
    assert_eq!(writes(&server), json!([]));

    let summary = site.resize("--to 2 --kubeconfig kubeconfig");
    assert_eq!(summary, "0 resized Resized 2/2");
    assert_eq!(writes(&server), json!([true, "db"]));
    assert_eq!(site.cloud.running(), [1, 2]);
}

#[test]
fn a_blocked_drain_undoes_only_its_own_cordon_and_removes_nothing() {
    for (was_cordoned, expected) in [(false, json!([true, "db", false])), (true, json!(["db"]))] {
        let site = Site::new(&[RUNNING; 3], 0);
        let server = api_server(&site, 429, was_cordoned);

        assert_eq!(site.resize(REMOVE_NODE), "2 refused DrainBlocked 3/2");

        assert_eq!(writes(&server), expected);
        assert_eq!(site.cloud.resizes(), NOTHING);
    }
}

/// Removes a Node with one pod, through an API server whose clock is in 1970 and which gives every
/// eviction this reply. Gives the summary, and the body of each eviction.
fn remove_node_with(pod_metadata: Value, eviction_reply: (u16, Value)) -> (String, Vec<Value>) {
    let site = Site::new(&[RUNNING; 2], 0);
    let server = Server::start(move |request| {
        let node = json!({"metadata": {"name": "w-0"}, "spec": {"providerID": provider_id(0)}});
        let (status, body) = match request.path.as_str() {
            "/api/v1/nodes" => (200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => (200, node),
            "/api/v1/pods" => (200, json!({"items": [{"metadata": pod_metadata}]})),
            _ => eviction_reply.clone(),
        };
        Response::json(status, body).header("Date", "Thu, 01 Jan 1970 00:10:00 GMT")
    });
    write_kubeconfig(&site, json!({"server": server.url()}));

    let summary = site.resize(REMOVE_NODE);

    let requests = server.requests();
    let evictions = requests.iter().filter(|request| request.method == "POST");
    (summary, evictions.map(|request| request.json()).collect())
}

#[test]
fn a_pod_s_grace_period_is_timed_by_the_api_server_s_clock() {
    for (due, expected) in [
        ("1970-01-01T00:15:00Z", "2 refused DrainBlocked 2/1"),
        ("1970-01-01T00:05:00Z", "0 resized Resized 1/1"),
    ] {
        let pod = json!({"namespace": "n", "name": "db", "deletionTimestamp": due});
        let (summary, _) = remove_node_with(pod, (500, json!({})));
        assert_eq!(summary, expected);
    }
}

#[test]
fn an_eviction_names_the_very_pod_and_a_dying_namespace_is_waited_for() {
    let dying = json!({"details": {"causes": [{"reason": "NamespaceTerminating"}]}});
    for (reply, expected) in [
        (dying, "2 refused DrainBlocked 2/1"),
        (json!({}), "2 refused Forbidden 2/1"),
    ] {
        let pod = json!({"namespace": "n", "name": "db", "uid": "u1"});

        let (summary, evictions) = remove_node_with(pod, (403, reply));

        assert_eq!(summary, expected);
        assert_eq!(evictions[0]["deleteOptions"]["preconditions"]["uid"], "u1");
    }
}
