//! `group resize --kubeconfig`: cordons and evictions, against a fake API server.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::Site;
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{RUNNING, server_id};
use crate::support::{json, read_json, write};

fn provider_id() -> String {
    format!("openstack:///{}", server_id(0, 0))
}

fn node_that_is_not_ready(is_cordoned: bool) -> Value {
    // Its machine id is another member's server.
    let other = server_id(0, 1);
    json!({
        "metadata": {"name": "w-0"},
        "spec": {"providerID": provider_id(), "unschedulable": is_cordoned},
        "status": {
            "conditions": [{"type": "Ready", "status": "False"}],
            "nodeInfo": {"machineID": other.replace('-', ""), "systemUUID": other},
        },
    })
}

fn pod(name: &str, owner: &str) -> Value {
    json!({"metadata": {"namespace": "n", "name": name, "ownerReferences": [{"kind": owner}]}})
}

/// An API server whose Node `w-0` is member 0: it is not ready, and runs `db` and a DaemonSet's
/// pod. It answers an eviction with the status `eviction`.
pub fn api_server(site: &Site, eviction: u16, was_cordoned: bool) -> Server {
    let is_evicted = AtomicBool::new(false);
    let is_cordoned = AtomicBool::new(was_cordoned);

    let server = Server::start(move |request| {
        if request.method == "PATCH" {
            let cordon = request.json()["spec"]["unschedulable"] == true;
            is_cordoned.store(cordon, Ordering::SeqCst);
        }

        let node = node_that_is_not_ready(is_cordoned.load(Ordering::SeqCst));
        let mut pods = vec![pod("log", "DaemonSet")];
        if !is_evicted.load(Ordering::SeqCst) {
            pods.push(pod("db", "StatefulSet"));
        }

        match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => Response::json(200, node),
            "/api/v1/pods" => Response::json(200, json!({"items": pods})),
            _ if request.method == "GET" => Response::new(404, ""),
            _ => {
                is_evicted.store(eviction == 201, Ordering::SeqCst);
                Response::json(eviction, json!({}))
            }
        }
    });

    kubeconfig(site, json!({"server": server.url()}));
    server
}

/// Writes the operator's file `kubeconfig`, for this `cluster`.
pub fn kubeconfig(site: &Site, cluster: Value) {
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
    });
    write(site.home.path().join("kubeconfig"), config.to_string());
}

/// Each cordon or uncordon, and each pod that was asked to leave.
fn writes(server: &Server) -> Value {
    let mut writes = Vec::new();
    for request in server.requests().iter().filter(|it| it.method != "GET") {
        let body = request.json();
        let cordon = body.pointer("/spec/unschedulable");
        writes.push(cordon.unwrap_or(&body["metadata"]["name"]).clone());
    }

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
    assert_eq!(writes(&server), json!([true, "db"]));
    assert_eq!(site.cloud.running(), [1, 2]);
}

#[test]
fn a_blocked_drain_undoes_only_its_own_cordon_and_removes_nothing() {
    for (was_cordoned, expected) in [(false, json!([true, "db", false])), (true, json!(["db"]))] {
        let site = Site::new(&[RUNNING; 3], 0);
        let server = api_server(&site, 429, was_cordoned);

        let (gist, _) = site.resize("--remove w-0 --kubeconfig kubeconfig --wait 1");

        assert_eq!(gist, "2 refused DrainBlocked 3/2");
        assert_eq!(writes(&server), expected);
        assert!(site.cloud.resizes().is_empty());
    }
}

#[test]
fn a_drained_node_is_uncordoned_if_its_member_stays_after_all() {
    let rejected = Site::new(&[RUNNING; 3], 0);
    rejected.cloud.world().canned = vec![("/resize", 400, json!({}))];

    let failed = Site::new(&[RUNNING; 3], 0);
    failed.cloud.world().stalled = true;
    failed.cloud.world().script = ["UPDATE_FAILED".into()].into();

    for (site, expected) in [
        (rejected, "2 refused RequestRejected 3/2"),
        (failed, "2 failed ResizeFailed 2/2"),
    ] {
        let server = api_server(&site, 201, false);

        let (gist, _) = site.resize("--remove w-0 --kubeconfig kubeconfig");

        assert_eq!(gist, expected);
        assert_eq!(writes(&server), json!([true, "db", false]));
    }
}

#[test]
fn a_refused_removal_leaves_the_record_although_another_has_written_to_it() {
    let site = Site::new(&[RUNNING; 3], 0);
    let server = api_server(&site, 201, false);
    site.refuse_resizes_after_another_s_write();

    let (gist, _) = site.resize("--remove w-0 --kubeconfig kubeconfig");

    assert_eq!(gist, "2 refused RequestRejected 3/2");
    assert_eq!(writes(&server), json!([true, "db", false]));
    let record = &read_json(site.record_path())["record"];
    assert_eq!(record["intent"], Value::Null);
    assert_eq!(record["removed"], json!(["another's"]));
}

#[test]
fn a_node_is_uncordoned_when_another_s_removal_brings_the_size_about() {
    let site = Site::new(&[RUNNING; 3], 0);
    site.cloud.world().stalled = true;
    let server = api_server(&site, 429, false);

    let words = "resize demo --to 2 --kubeconfig kubeconfig --wait 60";
    let mut draining = site.command(words).spawn().unwrap();
    let mut wait_for_writes = |expected: Value| {
        while writes(&server) != expected {
            let has_ended = draining.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", writes(&server));
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    };

    wait_for_writes(json!([true, "db"]));
    site.resize("--remove 2 --wait 1");
    wait_for_writes(json!([true, "db", false]));

    draining.kill().unwrap();
    draining.wait().unwrap();
    assert_eq!(site.cloud.resizes()[0], "2 [2]");
}

#[test]
fn an_uncordon_calls_a_replacement_off_however_soon_it_comes() {
    let site = Site::new(&[RUNNING; 3], 1);
    let server = Server::start(|request| {
        let node = node_that_is_not_ready(false);
        match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => Response::json(200, node),
            _ => Response::new(404, ""),
        }
    });
    kubeconfig(&site, json!({"server": server.url()}));

    let words = "replace demo w-0 --kubeconfig kubeconfig --delete-local-volumes --wait 20";
    let (exit, result) = json(&mut site.command(words));

    assert_eq!((exit, &result["reason"]), (2, &json!("ReplacementFailed")));
    assert!(site.cloud.resizes().is_empty());
}

/// Removes a ready Node with one pod, on an API server whose clock is in 1970. Gives the gist and
/// the evictions.
fn drained(pod: Value, eviction: (u16, Value)) -> (String, Vec<Value>) {
    let site = Site::new(&[RUNNING; 2], 0);
    let server = Server::start(move |request| {
        let node = json!({"metadata": {"name": "w-0"}, "spec": {"providerID": provider_id()}});
        let (status, body) = match request.path.as_str() {
            "/api/v1/nodes" => (200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => (200, node),
            "/api/v1/pods" => (200, json!({"items": [{"metadata": pod}]})),
            _ if request.method == "GET" => (404, json!({})),
            _ => eviction.clone(),
        };
        Response::json(status, body).header("Date", "Thu, 01 Jan 1970 00:10:00 GMT")
    });
    kubeconfig(&site, json!({"server": server.url()}));

    let (gist, _) = site.resize("--remove w-0 --kubeconfig kubeconfig --wait 1");
    let requests = server.requests();
    let evictions = requests.iter().filter(|it| it.method == "POST");
    (gist, evictions.map(|it| it.json()).collect())
}

#[test]
fn a_pod_s_grace_period_is_timed_by_the_api_server_s_clock() {
    for (due, expected) in [
        ("1970-01-01T00:15:00Z", "2 refused DrainBlocked 2/1"),
        ("1970-01-01T00:05:00Z", "0 resized Resized 1/1"),
    ] {
        let pod = json!({"namespace": "n", "name": "db", "deletionTimestamp": due});

        let (gist, _) = drained(pod, (500, json!({})));

        assert_eq!(gist, expected);
    }
}

#[test]
fn an_eviction_names_the_very_pod_and_a_dying_namespace_is_waited_for() {
    let dying = json!({"details": {"causes": [{"reason": "NamespaceTerminating"}]}});
    for (answer, expected) in [
        (dying, "2 refused DrainBlocked 2/1"),
        (json!({}), "2 refused Forbidden 2/1"),
    ] {
        let pod = json!({"namespace": "n", "name": "db", "uid": "u1"});

        let (gist, evictions) = drained(pod, (403, answer));

        assert_eq!(gist, expected);
        assert_eq!(evictions[0]["deleteOptions"]["preconditions"]["uid"], "u1");
    }
}
