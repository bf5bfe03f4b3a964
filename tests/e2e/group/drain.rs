use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::Site;
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{RUNNING, server_id};
use crate::support::write;

/// An API server whose Node `w-0` is member 0: it is not ready, and runs `db` and a DaemonSet's pod.
fn api_server(site: &Site, eviction: u16, was_cordoned: bool) -> Server {
    let (is_evicted, is_cordoned) = (AtomicBool::new(false), AtomicBool::new(was_cordoned));
    let server = Server::start(move |request| {
        if request.method == "PATCH" {
            is_cordoned.store(request.json()["spec"]["unschedulable"] == true, Ordering::SeqCst);
        }
        let spec = json!({"providerID": format!("openstack:///{}", server_id(0, 0)), "unschedulable": is_cordoned});
        let node = json!({"metadata": {"name": "w-0"}, "spec": spec, "status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let pod =
            |name, owner| json!({"metadata": {"namespace": "n", "name": name, "ownerReferences": [{"kind": owner}]}});
        match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [node]})),
            "/api/v1/nodes/w-0" => Response::json(200, node),
            "/api/v1/pods" if is_evicted.load(Ordering::SeqCst) => {
                Response::json(200, json!({"items": [pod("log", "DaemonSet")]}))
            }
            "/api/v1/pods" => {
                Response::json(200, json!({"items": [pod("log", "DaemonSet"), pod("db", "StatefulSet")]}))
            }
            _ => {
                is_evicted.store(eviction == 201, Ordering::SeqCst);
                Response::json(eviction, json!({}))
            }
        }
    });
    let context = json!({"name": "c", "context": {"cluster": "c", "user": "c"}});
    let config = json!({"current-context": "c", "contexts": [context], "users": [{"name": "c", "user": {"token": "t"}}],
                        "clusters": [{"name": "c", "cluster": {"server": server.url()}}]});
    write(site.home.path().join("kubeconfig"), config.to_string());
    server
}

/// Each cordon or uncordon, and each pod that was asked to leave.
fn writes(server: &Server) -> Value {
    let requests =
        server.requests().into_iter().filter(|request| request.method != "GET").map(|request| request.json());
    let mut writes: Vec<_> =
        requests.map(|body| body.pointer("/spec/unschedulable").unwrap_or(&body["metadata"]["name"]).clone()).collect();
    writes.dedup();
    writes.into()
}

#[test]
fn a_smaller_size_drains_the_member_whose_node_is_not_ready() {
    let site = Site::new(&[RUNNING; 3], 0);
    let server = api_server(&site, 201, false);
    assert_eq!(site.resize("--to 2 --kubeconfig kubeconfig --dry-run").0, "0 resized DryRun 2/2");
    assert_eq!(writes(&server), json!([]));
    assert_eq!(site.resize("--to 2 --kubeconfig kubeconfig").0, "0 resized Resized 2/2");
    assert_eq!((writes(&server), site.cloud.running()), (json!([true, "db"]), vec![1, 2]));
}

#[test]
fn a_blocked_drain_undoes_only_its_own_cordon_and_removes_nothing() {
    for (was_cordoned, expected) in [(false, json!([true, "db", false])), (true, json!(["db"]))] {
        let site = Site::new(&[RUNNING; 3], 0);
        let server = api_server(&site, 429, was_cordoned);
        assert_eq!(site.resize("--remove w-0 --kubeconfig kubeconfig --wait 1").0, "2 refused DrainBlocked 3/2");
        assert_eq!((writes(&server), site.cloud.resizes().len()), (expected, 0));
    }
}
