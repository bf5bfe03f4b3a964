//! `--management-kubeconfig`: the members are Machines, and marks choose who goes.

use serde_json::{Value, json};

use super::Site;
use super::caller::{Autoscaler, NOTHING, WORKERS, provider_id};
use super::cluster_api::{HELM, VEXXHOST, remove, site};
use super::drain::kubeconfig;
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::{json, json_exiting};

const FLAG: &str = "--management-kubeconfig kubeconfig";
const MARK: &str = "cluster.x-k8s.io/delete-machine";

/// The Machine of the default worker at this index.
fn machine(cluster: &str, index: u32) -> Value {
    json!({
        "metadata": {
            "name": format!("m-{index}"),
            "namespace": "magnum-system",
            "labels": {
                "cluster.x-k8s.io/cluster-name": cluster,
                "topology.cluster.x-k8s.io/deployment-name": WORKERS,
                "capi.stackhpc.com/node-group": WORKERS,
            },
        },
        "spec": {"providerID": provider_id(index)},
    })
}

/// Three Machines, of which the first has a mark.
fn three_machines(cluster: &str) -> Vec<Value> {
    let mut machines: Vec<_> = (0..3).map(|index| machine(cluster, index)).collect();
    machines[0]["metadata"]["annotations"] = json!({MARK: "yes"});
    machines
}

/// A management cluster that serves only this version, and answers a patch with `patch_status`.
fn management(site: &Site, version: &str, machines: Vec<Value>, patch_status: u16) -> Server {
    let root = format!("/apis/cluster.x-k8s.io/{version}/");
    let server = Server::start(move |request| match request.method.as_str() {
        _ if !request.path.starts_with(&root) => Response::new(404, ""),
        "GET" => Response::json(200, json!({"items": machines})),
        _ => Response::json(patch_status, json!({})),
    });
    kubeconfig(site, json!({"server": server.url()}));
    server
}

/// Each patch, as the Machine's name and the mark's value.
fn marks(server: &Server) -> Vec<String> {
    let mut marks = Vec::new();
    for request in server.requests().iter().filter(|it| it.method == "PATCH") {
        let name = request.path.rsplit('/').next().unwrap();
        let value = &request.json()["metadata"]["annotations"][MARK];
        marks.push(format!("{name} {value}"));
    }
    marks
}

#[test]
fn a_chosen_node_is_marked_and_a_stale_mark_cleared_before_a_bare_count() {
    for (release, version) in [(VEXXHOST, "v1beta1"), (HELM, "v1beta2")] {
        let site = site(release, &[RUNNING; 3]);
        let server = management(&site, version, three_machines(release), 200);

        site.resize(&format!("{} {FLAG} --wait 1", remove(2)));

        assert_eq!(marks(&server), ["m-0 null", "m-2 \"yes\""]);
        assert_eq!(site.cloud.resizes(), ["2 []"]);
    }
}

#[test]
fn the_count_stays_if_the_marks_cannot_be_set() {
    let site = site(HELM, &[RUNNING; 3]);
    let _server = management(&site, "v1beta2", three_machines(HELM), 403);

    let (gist, _) = site.resize(&format!("{} {FLAG}", remove(2)));

    assert_eq!(gist, "2 refused Forbidden 3/2");
    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn marks_are_taken_back_when_magnum_refuses_the_count() {
    let site = site(HELM, &[RUNNING; 3]);
    let server = management(&site, "v1beta2", three_machines(HELM), 200);
    site.cloud.world().canned = vec![("/actions/resize", 403, json!({}))];

    let (gist, _) = site.resize(&format!("{} {FLAG}", remove(0)));

    assert_eq!(gist, "2 refused Forbidden 3/2");
    assert_eq!(marks(&server).last().unwrap(), "m-0 null");
}

#[test]
fn a_machine_without_a_server_is_a_member_and_a_mark_is_shown() {
    let site = site(HELM, &[RUNNING; 2]);
    site.cloud.world().groups[0].node_count = 3;
    let mut machines = three_machines(HELM);
    machines[2]["spec"] = json!({});
    let _server = management(&site, "v1beta2", machines, 200);

    let shown = json_exiting(0, &mut site.command(&format!("show demo {FLAG}")));

    assert_eq!(shown["members"][2]["id"], "m-2");
    assert_eq!(shown["members"][2]["status"], "creating");
    assert!(
        shown["warnings"]
            .to_string()
            .contains("x0 carries a delete mark")
    );
}

#[test]
fn a_management_cluster_that_does_not_hold_the_cluster_is_refused() {
    for (release, version, machines) in [
        (Some(VEXXHOST), "v1beta2", three_machines("kube-other")),
        (Some(VEXXHOST), "v1beta2", vec![machine(VEXXHOST, 9)]),
        (Some(VEXXHOST), "none", Vec::new()),
        (None, "v1beta2", three_machines("s0")),
    ] {
        let site = Site::new(&[RUNNING; 3], 9);
        site.cloud.world().release = release;
        let server = management(&site, version, machines, 200);

        let (exit, document) = json(&mut site.command(&format!("resize demo --to 2 {FLAG}")));

        assert_eq!(exit, 2);
        assert_eq!(document["error"]["reason"], "WrongCluster");
        assert_eq!(marks(&server), NOTHING);
        assert_eq!(site.cloud.resizes(), NOTHING);
    }
}

#[tokio::test]
async fn the_controller_offers_removals_under_capi_helm_and_clears_a_mark_that_has_lasted() {
    let site = site(HELM, &[RUNNING; 3]);
    let server = management(&site, "v1beta2", three_machines(HELM), 200);
    let flags: Vec<_> = FLAG.split(' ').collect();

    let mut autoscaler = Autoscaler::start_with(&site, &flags).await;
    assert_eq!(autoscaler.group(WORKERS).await.min_size, 1);
    autoscaler.pass().await;
    assert_eq!(marks(&server), NOTHING);

    drop(autoscaler);
    site.date_the_record("2001-01-01T00:00:00Z");
    let mut autoscaler = Autoscaler::start_with(&site, &flags).await;
    autoscaler
        .until(async |_| marks(&server) == ["m-0 null"])
        .await;
}
