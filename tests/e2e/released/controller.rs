//! The record of `group serve`, in a state directory and in a ConfigMap.

use std::collections::HashMap;
use std::sync::Mutex;

use jiff::Timestamp;
use plimsoll_core::group::ClusterRecord;
use serde_json::{Value, json};

use super::fixture;
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::group::Site;
use crate::group::caller::{Autoscaler, NOTHING, WORKERS, provider_id};
use crate::support::{assert_contains, kubeconfig_for, read_json, set_times, text, write};

const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/plimsoll-c1";

fn stored_file(moment: &str) -> Value {
    read_json(fixture(&format!("controller/{moment}/group-c1.json")))
}

fn stored_in(config_map: &Value) -> Value {
    serde_json::from_str(text(&config_map["data"]["record.json"])).unwrap()
}

/// Orders and back-offs expire, so the controller is given a record of a moment ago.
fn dated_now(mut stored: Value) -> String {
    set_times(&mut stored, &Timestamp::now().to_string());
    stored.to_string()
}

/// Member 2 has gone. Magnum has the resize to 3, and Heat has yet to make member 3.
fn site_in_mid_resize() -> Site {
    let site = Site::new(&[RUNNING; 2], 7);
    {
        let mut world = site.cloud.world();
        world.groups[0].retired.insert(2);
        world.groups[0].node_count = 3;
        world.status = "UPDATE_IN_PROGRESS".into();
    }
    site
}

fn finish_resize(site: &Site) {
    let mut world = site.cloud.world();
    world.groups[0].members.insert(3, RUNNING);
    world.status = "UPDATE_COMPLETE".into();
}

/// Has no Nodes, and keeps the ConfigMap and the Lease.
fn api_server(config_map: Value) -> Server {
    let objects = Mutex::new(HashMap::from([
        (CONFIG_MAP.to_owned(), config_map),
        ("/api/v1/nodes".to_owned(), json!({"items": []})),
    ]));

    Server::start(move |request| {
        let mut objects = objects.lock().unwrap();
        let mut path = request.path.clone();
        if request.method == "POST" {
            path = format!("{path}/{}", name_of(&request.json()));
        }
        if request.method != "GET" {
            objects.insert(path.clone(), request.json());
        }

        match objects.get(&path) {
            Some(object) => Response::json(200, object.clone()),
            None => Response::json(404, json!({})),
        }
    })
}

/// An Event leaves its name to the API server.
fn name_of(object: &Value) -> String {
    let name = object["metadata"]["name"].as_str();
    name.unwrap_or("generated").to_owned()
}

#[test]
fn no_field_is_lost_between_reading_and_writing() {
    let config_map = read_json(fixture("controller/configmap.json"));

    for stored in [
        stored_file("in-flight"),
        stored_file("after-failures"),
        stored_in(&config_map),
    ] {
        let record: ClusterRecord = serde_json::from_value(stored["record"].clone()).unwrap();
        assert_eq!(json!(record), stored["record"]);
    }
}

#[tokio::test]
async fn the_resize_in_flight_is_followed_and_the_waiting_order_comes_after_it() {
    let site = site_in_mid_resize();
    write(site.record_path(), dated_now(stored_file("in-flight")));
    let mut autoscaler = Autoscaler::start(&site).await;

    assert_eq!(autoscaler.size().await, 5);
    // Only the record knows that this server was ever a member.
    autoscaler.delete(&[provider_id(2)]).await.unwrap();
    autoscaler.sent(&NOTHING).await;

    finish_resize(&site);
    autoscaler.sent(&["5 []"]).await;
    assert!(autoscaler.serving.has_said("default-worker has 3 members"));
    assert_eq!(read_json(site.record_path())["record"]["serial"], 3);
}

#[tokio::test]
async fn a_config_map_is_carried_on_in_the_same_way() {
    let mut config_map = read_json(fixture("controller/configmap.json"));
    config_map["data"]["record.json"] = dated_now(stored_in(&config_map)).into();
    let api = api_server(config_map);
    let site = site_in_mid_resize();
    write(site.path("kubeconfig"), kubeconfig_for(&api.url()));
    let mut autoscaler = Autoscaler::start_with(&site, &["--kubeconfig", "kubeconfig"]).await;

    assert_eq!(autoscaler.size().await, 2);
    autoscaler.sent(&NOTHING).await;

    finish_resize(&site);
    autoscaler.sent(&["2 [1]"]).await;
}

#[tokio::test]
async fn what_failures_taught_still_holds_growth_back() {
    let site = Site::new(&[RUNNING], 7);
    write(site.record_path(), dated_now(stored_file("after-failures")));

    let shown = site.show();
    assert_eq!(shown["headroom"], 1);
    assert_eq!(shown["limited_by"], json!(["hardware"]));

    let mut autoscaler = Autoscaler::start(&site).await;
    let refusal = autoscaler.change(WORKERS, 1).await.unwrap_err();
    assert_contains(refusal.message(), "failed to join");
}
