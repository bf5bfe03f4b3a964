//! What each Cluster API driver is sent, and what the autoscaler is told of its groups. The fake
//! only records the requests: the lab and the simulation show what a driver makes of them.

use serde_json::{Value, json};

use super::caller::{Autoscaler, NOTHING, WORKERS, provider_id};
use super::drain::kubeconfig;
use super::{Site, message};
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::{Group, Member, RUNNING, server_id};
use crate::support::json_exiting;

pub const VEXXHOST: &str = "kube-7kjbp";
pub const HELM: &str = "demo-abcdefghijkl";

const BUILD: Member = Member {
    server: Some("BUILD"),
    ..RUNNING
};
pub const NO_HOST: Member = Member {
    server: Some("ERROR"),
    reason: "No valid host was found.",
    ..RUNNING
};

pub fn site(release: &'static str, members: &[Member]) -> Site {
    let site = Site::new(members, 9);
    site.cloud.world().release = Some(release);
    site
}

/// The Node of the default worker at this index, as Cluster API leaves it in `cluster`.
pub fn node(cluster: &str, index: u32) -> Value {
    json!({
        "metadata": {
            "name": format!("w-{index}"),
            "labels": {
                "node.cluster.x-k8s.io/nodegroup": WORKERS,
                "capi.stackhpc.com/node-group": WORKERS,
            },
            "annotations": {"cluster.x-k8s.io/cluster-name": cluster},
        },
        "spec": {"providerID": provider_id(index)},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// An API server with these Nodes and no pods, which the operator's `kubeconfig` leads to.
fn api_server(site: &Site, nodes: Vec<Value>) -> Server {
    let server = Server::start(move |request| {
        let name = request.path.strip_prefix("/api/v1/nodes/");
        let node = nodes
            .iter()
            .find(|it| it["metadata"]["name"].as_str() == name);

        match (request.path.as_str(), node) {
            (_, Some(node)) => Response::json(200, node.clone()),
            ("/api/v1/nodes", _) => Response::json(200, json!({"items": nodes})),
            ("/api/v1/pods", _) => Response::json(200, json!({"items": []})),
            _ => Response::new(404, ""),
        }
    });
    kubeconfig(site, json!({"server": server.url()}));
    server
}

pub fn remove(index: u32) -> String {
    format!("--remove {}", server_id(0, index))
}

#[test]
fn no_name_is_sent_while_a_machine_may_lack_its_provider_id() {
    for other in [BUILD, NO_HOST] {
        let site = site(VEXXHOST, &[RUNNING, RUNNING, other]);

        let (gist, document) = site.resize(&format!("{} --wait 1", remove(0)));

        assert_eq!(gist, "3 progressing RemovalWaiting 3/2");
        assert!(message(&document).contains("default-worker-x2"));
        assert_eq!(site.cloud.resizes(), NOTHING);
    }
}

#[test]
fn a_server_that_has_just_become_active_is_waited_for_too() {
    let site = site(VEXXHOST, &[RUNNING, RUNNING, BUILD]);
    site.resize(&format!("{} --wait 1", remove(0)));
    site.cloud.world().groups[0].members.insert(2, RUNNING);

    let (gist, _) = site.resize(&format!("{} --wait 1", remove(0)));
    assert_eq!(gist, "3 progressing RemovalWaiting 3/2");

    site.date_the_record("2001-01-01T00:00:00Z");
    assert_eq!(site.resize(&remove(0)).0, "0 resized Resized 2/2");
}

#[test]
fn the_command_that_clears_failed_members_keeps_the_kubeconfig() {
    let site = site(VEXXHOST, &[RUNNING, NO_HOST]);
    let _server = api_server(&site, vec![node(VEXXHOST, 0)]);

    let shown = json_exiting(0, &mut site.command("show demo --kubeconfig kubeconfig"));

    let ending = format!("{} --kubeconfig kubeconfig", remove(1));
    assert!(shown["clear_failed"].as_str().unwrap().ends_with(&ending));
    assert!(shown["warnings"].to_string().contains("for 30 minutes"));
}

#[test]
fn a_node_with_a_domain_and_no_provider_id_is_drained() {
    let site = Site::new(&[RUNNING; 2], 9);
    let name = format!(
        "{}.novalocal",
        site.show()["members"][1]["name"].as_str().unwrap()
    );
    let mut nodes = vec![node("", 0), node("", 1)];
    nodes[1]["metadata"]["name"] = json!(name);
    nodes[1]["spec"] = json!({});
    let server = api_server(&site, nodes);

    let (gist, _) = site.resize("--remove 1 --kubeconfig kubeconfig");

    assert_eq!(gist, "0 resized Resized 1/1");
    let requests = server.requests();
    let cordon = requests.iter().find(|it| it.method == "PATCH").unwrap();
    assert_eq!(cordon.path, format!("/api/v1/nodes/{name}"));
}

#[test]
fn a_member_of_a_failed_removal_stays_cordoned_and_must_go_next() {
    let site = site(VEXXHOST, &[RUNNING; 3]);
    let server = api_server(&site, (0..3).map(|index| node(VEXXHOST, index)).collect());
    site.cloud.world().stalled = true;
    site.cloud.world().script = ["UPDATE_FAILED".into()].into();

    let (gist, document) = site.resize("--remove w-0 --kubeconfig kubeconfig");
    assert_eq!(gist, "2 failed ResizeFailed 2/2");
    assert!(message(&document).contains("may now carry a delete mark"));
    let requests = server.requests();
    let mut patches = requests.iter().filter(|it| it.method == "PATCH");
    assert!(patches.all(|it| it.json()["spec"]["unschedulable"] == true));

    site.cloud.world().groups[0].node_count = 3;
    site.cloud.world().stalled = false;
    site.date_the_record("2001-01-01T00:00:00Z");
    assert_eq!(site.resize(&remove(1)).0, "2 refused MemberMarked 3/2");
    assert_eq!(site.resize("--to 2").0, "0 resized Resized 2/2");
    assert_eq!(site.cloud.running(), [1, 2]);
}

#[test]
fn a_request_that_magnum_turned_away_leaves_no_mark() {
    let site = site(VEXXHOST, &[RUNNING; 3]);
    site.cloud.world().canned = vec![("/resize", 400, json!({}))];
    assert_eq!(site.resize(&remove(0)).0, "2 refused RequestRejected 3/2");

    site.cloud.world().canned.clear();
    assert_eq!(site.resize(&remove(1)).0, "0 resized Resized 2/2");
}

#[test]
fn failed_and_unmet_orders_are_taken_back_by_a_bare_count() {
    for release in [VEXXHOST, HELM] {
        for flags in ["--to 2".to_owned(), remove(2)] {
            let failed = site(release, &[RUNNING, RUNNING, NO_HOST]);
            assert_eq!(failed.resize(&flags).0, "0 resized Resized 2/2");
            assert_eq!(failed.cloud.resizes(), ["2 []"]);
        }

        let unmet = site(release, &[RUNNING, RUNNING]);
        unmet.cloud.world().groups[0].node_count = 4;
        assert_eq!(unmet.resize("--to 2").0, "0 resized Resized 2/2");
        assert_eq!(unmet.cloud.resizes(), ["2 []"]);
    }
}

#[test]
fn a_bare_count_waits_for_every_member_that_could_go_instead() {
    let not_ready = json!([{"type": "Ready", "status": "False"}]);
    let under_pressure = json!([{"type": "DiskPressure", "status": "True"}]);
    for conditions in [not_ready, under_pressure] {
        let site = site(HELM, &[RUNNING, RUNNING, NO_HOST]);
        let mut doubtful = node(HELM, 1);
        doubtful["status"]["conditions"] = conditions;
        let _server = api_server(&site, vec![node(HELM, 0), doubtful]);

        let (gist, _) = site.resize("--to 2 --kubeconfig kubeconfig --wait 1");

        assert_eq!(gist, "3 progressing RemovalWaiting 3/2");
    }

    let building = site(HELM, &[RUNNING, BUILD, NO_HOST]);
    let (gist, _) = building.resize("--to 2 --wait 1");
    assert_eq!(gist, "3 progressing RemovalWaiting 3/2");
}

#[test]
fn a_bare_count_that_takes_a_running_member_is_reported() {
    // The fake drops the last member, whatever its state.
    let site = site(HELM, &[RUNNING, NO_HOST, RUNNING]);

    let (gist, document) = site.resize("--to 2");

    assert_eq!(gist, "2 failed ResizeFailed 2/2");
    assert!(message(&document).contains("deleted a running member"));
}

#[test]
fn a_failed_member_goes_first_so_that_another_can_be_named() {
    let site = site(VEXXHOST, &[RUNNING, RUNNING, NO_HOST]);

    let (gist, document) = site.resize(&format!("{} {}", remove(0), remove(2)));

    assert_eq!(gist, "0 resized Resized 1/1");
    assert_eq!(document["not_members"], json!([]));
    assert_eq!(
        document["removed"],
        json!([server_id(0, 2), server_id(0, 0)])
    );
    let named = format!("1 [{}]", server_id(0, 0));
    assert_eq!(site.cloud.resizes(), ["2 []", &named]);
}

#[test]
fn another_cluster_s_kubeconfig_is_refused_under_every_driver() {
    for release in [None, Some(VEXXHOST), Some(HELM)] {
        for (nodes, reason) in [
            (vec![node("kube-other", 7)], "WrongCluster"),
            (vec![json!({"metadata": {"name": "w"}})], "WrongCluster"),
            (vec![], "NoNodes"),
        ] {
            let site = Site::new(&[RUNNING; 3], 9);
            site.cloud.world().release = release;
            let server = api_server(&site, nodes);

            for size in [2, 4] {
                let (gist, _) = site.resize(&format!("--to {size} --kubeconfig kubeconfig"));
                assert_eq!(gist, format!("2 refused {reason} 3/{size}"));
            }
            assert_eq!(site.cloud.resizes(), NOTHING);
            assert!(server.requests().iter().all(|it| it.method == "GET"));
        }
    }
}

#[test]
fn names_that_were_cut_still_find_the_members() {
    const LONG: &str = "research-platform-production-g-aaaaaaaaaaaa";
    let site = site(LONG, &[RUNNING; 2]);
    assert_eq!(site.resize("--to 3").0, "0 resized Resized 3/3");

    let twin = Group::new("default-workers", &[RUNNING]);
    site.cloud.world().groups.push(twin);
    let (exit, document) = crate::support::json(&mut site.command("show demo"));
    assert_eq!(exit, 2);
    assert_eq!(document["error"]["reason"], "AmbiguousServers");

    let _server = api_server(&site, (0..3).map(|index| node(LONG, index)).collect());
    let (gist, _) = site.resize("--to 3 --kubeconfig kubeconfig");
    assert_eq!(gist, "0 unchanged Unchanged 3/3");
}

#[test]
fn a_heat_that_fails_is_not_taken_for_capi_helm() {
    for status in [403, 500] {
        let site = Site::new(&[RUNNING; 2], 9);
        site.cloud.world().canned = vec![("/heat", status, json!({}))];

        let (exit, _) = crate::support::json(&mut site.command("resize demo --to 3"));

        assert_eq!(exit, 2);
        assert_eq!(site.cloud.resizes(), NOTHING);
    }
}

#[tokio::test]
async fn the_minimum_on_offer_is_the_size_while_no_node_could_go() {
    for (release, last, min) in [
        (VEXXHOST, RUNNING, 1),
        (VEXXHOST, BUILD, 3),
        (HELM, RUNNING, 3),
    ] {
        let site = site(release, &[RUNNING, RUNNING, last]);
        let mut autoscaler = Autoscaler::start(&site).await;

        assert_eq!(autoscaler.group(WORKERS).await.min_size, min);
    }
}

#[tokio::test]
async fn the_autoscaler_takes_back_failed_and_unmet_orders() {
    let site = site(HELM, &[RUNNING, RUNNING, NO_HOST]);
    site.cloud.world().groups[0].node_count = 4;
    site.cloud.world().leave_room(0);
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler.change(WORKERS, -1).await.unwrap();
    autoscaler.sent(&["3 []"]).await;
    autoscaler.delete(&[provider_id(2)]).await.unwrap();
    autoscaler.sent(&["3 []", "2 []"]).await;
}

#[tokio::test]
async fn an_order_without_a_server_becomes_a_failed_instance() {
    let site = site(VEXXHOST, &[RUNNING, RUNNING]);
    site.cloud.world().groups[0].node_count = 3;
    assert_eq!(Autoscaler::start(&site).await.instances().await.len(), 2);

    site.date_the_record("2001-01-01T00:00:00Z");
    let mut autoscaler = Autoscaler::start(&site).await;
    let (id, status) = autoscaler.instances().await.remove(2);
    assert_eq!(status.error.unwrap().class, 1);

    for _ in 0..2 {
        autoscaler.delete(std::slice::from_ref(&id)).await.unwrap();
    }
    autoscaler.sent(&["2 []"]).await;
}

#[tokio::test]
async fn an_order_that_cannot_be_taken_back_leaves_the_target_size() {
    let site = site(HELM, &[RUNNING, RUNNING, NO_HOST]);
    site.cloud.world().groups[0].min = 3;
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler.change(WORKERS, -1).await.unwrap();

    assert_eq!(autoscaler.size().await, 2);
    autoscaler
        .until(async |it| it.serving.has_said("OrderWrittenOff"))
        .await;
    autoscaler.sent(&NOTHING).await;
}

#[tokio::test]
async fn a_group_that_cannot_be_read_or_is_left_out_is_not_listed() {
    let site = Site::new(&[RUNNING; 3], 9);
    for name in ["unread", "manual"] {
        site.cloud.world().groups.push(Group::new(name, &[RUNNING]));
    }
    site.cloud.world().canned = vec![("/nodegroups/unread", 403, json!({}))];
    site.configure(
        "[group.nodegroups]
         manual = { autoscale = false }
         default-worker = { min = 3 }",
    );
    let mut autoscaler = Autoscaler::start(&site).await;

    let listed = autoscaler
        .client
        .node_groups(plimsoll_proto::externalgrpc::Empty {})
        .await;
    let groups = listed.unwrap().into_inner().groups;
    assert_eq!(groups.len(), 1);
    assert_eq!(groups[0].min_size, 3);

    assert!(autoscaler.change("manual", 1).await.is_err());
    assert!(autoscaler.delete(&[provider_id(0)]).await.is_err());
    autoscaler.sent(&NOTHING).await;
}
