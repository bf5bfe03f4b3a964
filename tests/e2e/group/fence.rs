//! The fence against other writers, and a command that shares the controller's record.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::caller::{Autoscaler, NOTHING, WORKERS};
use super::cluster_api::node;
use super::drain::kubeconfig;
use super::{Site, message};
use crate::fakes::http::{Response, Server};
use crate::fakes::openstack::RUNNING;
use crate::support::{json, json_exiting};

const LONG_AGO: &str = "2001-01-01T00:00:00Z";

fn fenced_site(owners_max: Option<u32>) -> Site {
    let site = Site::new(&[RUNNING; 3], 9);
    site.cloud.world().groups[0].max = owners_max;
    site.configure("[group]\nfence = true");
    site
}

fn max_of(site: &Site) -> Option<u32> {
    site.cloud.world().groups[0].max
}

/// Kills a `group resize` once its record says that Magnum shows the fence.
fn crash_behind_the_fence(site: &Site, flags: &str) {
    let mut command = site.command(&format!("resize demo {flags}"));
    let mut child = command.spawn().unwrap();

    for _ in 0..1200 {
        let record = std::fs::read(site.record_path()).unwrap_or_default();
        let record: Value = serde_json::from_slice(&record).unwrap_or_default();
        if record["record"]["groups"][WORKERS]["fence"]["seen_at"].is_string() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn nothing_is_sent_behind_a_new_fence_and_a_command_that_gives_up_lifts_it() {
    let site = fenced_site(None);

    let (gist, _) = site.resize("--to 4 --wait 1");

    assert_eq!(gist, "3 progressing Fencing 3/4");
    assert_eq!(site.count_requests(|it| it.method == "PATCH"), 2);
    assert_eq!(max_of(&site), None);
    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn the_owner_s_maximum_survives_a_crash_and_unfence_restores_it() {
    for owners_max in [None, Some(9)] {
        let site = fenced_site(owners_max);
        crash_behind_the_fence(&site, "--remove 1");
        assert_eq!(max_of(&site), Some(3));
        assert_eq!(site.show()["max"], json!(owners_max));

        let document = json_exiting(0, &mut site.command("unfence demo"));

        assert_eq!(
            document["restored"],
            json!([{"nodegroup": WORKERS, "max": owners_max}])
        );
        assert_eq!(max_of(&site), owners_max);
        let again = json_exiting(0, &mut site.command("unfence demo"));
        assert_eq!(again["reason"], "Unchanged");
    }
}

#[test]
fn a_fence_that_has_stood_is_raised_for_growth_and_lifted_afterwards() {
    let site = fenced_site(Some(9));
    crash_behind_the_fence(&site, "--remove 1");
    site.date_the_record(LONG_AGO);

    assert_eq!(site.resize("--to 5").0, "0 resized Resized 5/5");

    let requests = site.cloud.server.requests();
    let patches = requests.iter().filter(|it| it.method == "PATCH");
    let maximums: Vec<_> = patches.map(|it| it.json()[0]["value"].clone()).collect();
    assert_eq!(maximums, [3, 5, 9]);
}

#[test]
fn a_maximum_that_the_owner_sets_meanwhile_is_kept() {
    let site = fenced_site(Some(9));
    crash_behind_the_fence(&site, "--remove 1");
    site.cloud.world().groups[0].max = Some(7);
    site.date_the_record(LONG_AGO);

    json_exiting(0, &mut site.command("unfence demo"));

    assert_eq!(max_of(&site), Some(7));
}

#[test]
fn the_fence_excludes_manage_max() {
    let site = fenced_site(None);
    site.configure("[group]\nfence = true\nnodegroups.default-worker.manage_max = 5");

    let (exit, document) = json(&mut site.command("show demo"));

    assert_eq!(exit, 1);
    assert!(message(&document).contains("remove one of the two"));
}

#[tokio::test]
async fn the_controller_keeps_the_fence_and_lifts_it_once_the_setting_is_off() {
    let site = fenced_site(Some(9));
    let mut autoscaler = Autoscaler::start(&site).await;
    autoscaler
        .until(async |it| max_of(it.site) == Some(3))
        .await;
    autoscaler.pass().await;
    assert_eq!(autoscaler.group(WORKERS).await.max_size, 9);

    drop(autoscaler);
    site.configure("");
    let mut autoscaler = Autoscaler::start(&site).await;
    autoscaler
        .until(async |it| max_of(it.site) == Some(9))
        .await;
}

#[test]
fn with_a_kubeconfig_a_command_writes_its_request_in_the_controller_s_record() {
    let site = Site::new(&[RUNNING; 2], 9);
    let empty = json!({"format": 1, "record": {}}).to_string();
    let stored = Arc::new(Mutex::new(json!({
        "metadata": {"resourceVersion": "1"},
        "data": {"record.json": empty},
    })));

    let config_map = stored.clone();
    let server = Server::start(move |request| match request.path.as_str() {
        "/api/v1/nodes" => Response::json(200, json!({"items": [node("", 0)]})),
        "/api/v1/namespaces/kube-system/configmaps/plimsoll-c1" => {
            let mut object = config_map.lock().unwrap();
            if request.method == "PUT" {
                *object = request.json();
            }
            Response::json(200, object.clone())
        }
        _ => Response::new(404, ""),
    });
    kubeconfig(&site, json!({"server": server.url()}));

    let (gist, _) = site.resize("--to 3 --kubeconfig kubeconfig");

    assert_eq!(gist, "0 resized Resized 3/3");
    let text = stored.lock().unwrap()["data"]["record.json"].clone();
    let record: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    assert_eq!(record["record"]["intent"]["resize"]["count"], 3);
    assert!(!site.record_path().exists());
}
