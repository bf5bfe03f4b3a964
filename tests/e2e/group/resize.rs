//! `group resize`. Each summary reads `exit outcome reason granted/requested`.

use serde_json::{Value, json};

use super::autoscaler::NOTHING;
use super::{NEVER_STARTED, Site};
use crate::fakes::openstack::{FAILED, Group, Member, QUOTA_FAILURE, RUNNING, server_id};
use crate::support::{assert_contains, text};

const FOUR: [Member; 4] = [RUNNING; 4];

#[test]
fn growth_is_all_or_nothing_unless_partial() {
    let site = Site::new(&FOUR, 0);
    let (summary, document) = site.resize_in_full("--to 7");
    assert_eq!(summary, "2 refused QuotaExceeded 4/7");
    assert_eq!(document["limited_by"], json!(["cores", "instances", "ram"]));
    assert_eq!(
        site.resize("--to 7 --partial"),
        "2 refused QuotaExceeded 4/7"
    );

    site.cloud.world().leave_room(2);
    assert_eq!(site.resize("--to 7"), "2 refused QuotaExceeded 4/7");
    assert_eq!(site.cloud.resizes(), NOTHING);

    assert_eq!(
        site.resize("--to 7 --partial --wait 0"),
        "0 resized Resized 6/7"
    );
    assert_eq!(site.resize("--to 6"), "0 unchanged Unchanged 6/6");
    assert_eq!(site.cloud.resizes(), ["6 []"]);
}

#[test]
fn bounds_are_kept() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().groups[0].max = Some(5);

    assert_eq!(site.resize("--to 6"), "2 refused AboveMaximum 4/6");
    assert_eq!(site.resize("--to 0"), "2 refused BelowMinimum 4/0");
    assert_eq!(site.resize("--to 6 --partial"), "0 resized Resized 5/6");
}

#[test]
fn a_dry_run_predicts_and_writes_nothing() {
    let site = Site::new(&FOUR, 1);

    assert_eq!(site.resize("--to 5 --dry-run"), "0 resized DryRun 5/5");
    assert_eq!(
        site.resize("--to 6 --dry-run"),
        "2 refused QuotaExceeded 4/6"
    );

    assert_eq!(site.cloud.resizes(), NOTHING);
    assert!(!site.path("state").exists());
}

#[test]
fn a_member_is_removed_once_by_any_of_its_names() {
    for name in [
        "1".to_owned(),
        server_id(0, 1),
        format!("openstack://one/{}", server_id(0, 1)),
        "name-s0-node-1".into(),
    ] {
        let site = Site::new(&FOUR, 0);

        let (summary, document) = site.resize_in_full(&format!("--remove {name} --remove 1"));
        assert_eq!(summary, "0 resized Resized 3/3");
        assert_contains(text(&document["message"]), "nothing is drained");

        let (summary, document) = site.resize_in_full(&format!("--remove {name}"));
        assert_eq!(summary, "0 unchanged Unchanged 3/3");
        assert_eq!(document["not_members"], json!([name]));

        assert_eq!(site.cloud.resizes(), ["3 [1]"]);
        assert_eq!(site.cloud.running(), [0, 2, 3]);
    }
}

#[test]
fn a_size_may_not_drop_more_members_than_were_named() {
    let site = Site::new(&FOUR, 0);
    for (flags, expected) in [
        ("--to 3 --remove 10.0.0.7", "2 refused TooFewNamed 4/3"),
        ("--to 2 --remove 0", "2 refused TooFewNamed 4/2"),
        ("--to 4 --remove 0", "2 refused QuotaExceeded 4/4"),
    ] {
        assert_eq!(site.resize(flags), expected);
    }

    site.cloud.world().leave_room(1);
    assert_eq!(site.resize("--to 4 --remove 0"), "0 resized Resized 4/4");
    assert_eq!(site.cloud.running(), [1, 2, 3, 4]);
}

#[test]
fn a_smaller_size_names_the_failed_and_the_degraded_first() {
    let shut_off = Member {
        server: Some("SHUTOFF"),
        ..RUNNING
    };
    let site = Site::new(&[shut_off, FAILED, RUNNING, RUNNING, RUNNING], 0);

    assert_eq!(site.resize("--to 2"), "0 resized Resized 2/2");

    assert_eq!(site.cloud.resizes(), ["2 [0,1,4]"]);
    assert_eq!(site.cloud.running(), [2, 3]);
}

#[test]
fn failed_members_are_not_left_for_heat_to_fail_on_again() {
    let site = Site::new(&[RUNNING, RUNNING, FAILED, NEVER_STARTED], 0);

    assert_eq!(site.resize("--to 4"), "2 refused QuotaExceeded 4/4");
    assert_eq!(site.resize("--remove 2"), "0 resized Resized 2/3");
    assert_eq!(site.cloud.resizes(), ["2 [2,3]"]);
}

#[test]
fn the_size_comes_from_the_members_and_not_from_magnum_s_count() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().groups[0].node_count = 2;

    assert_eq!(site.resize("--remove 0"), "0 resized Resized 3/3");
    assert_eq!(site.cloud.running(), [1, 2, 3]);
}

#[test]
fn a_resize_that_heat_would_turn_on_a_healthy_member_is_not_sent() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().groups[0].members.remove(&1);

    assert_eq!(site.resize("--remove 0"), "2 refused UnsafeResize 3/2");
}

#[test]
fn an_unread_or_lowered_quota_stops_growth_but_not_removal() {
    let site = Site::new(&FOUR, -2);
    assert_eq!(site.resize("--to 4"), "0 unchanged Unchanged 4/4");

    site.fail_requests("/nova", 500);
    let removal = format!("--remove {}", server_id(0, 2));
    assert_eq!(site.resize("--to 5"), "2 refused QuotaUnknown 4/5");
    assert_eq!(site.resize(&removal), "0 resized Resized 3/3");
}

#[test]
fn a_leftover_complete_is_not_success_and_holds_back_other_requests() {
    let site = Site::new(&FOUR, 9);
    let batch = Group::new("batch", &[RUNNING]);
    site.cloud.world().groups.push(batch);
    site.cloud.world().stalled = true;
    site.cloud.world().status = "UPDATE_COMPLETE".into();

    for (flags, expected) in [
        ("--remove 1", "3 progressing Progressing 3/3"),
        ("--remove 1", "3 progressing Progressing 3/3"),
        ("--remove 2", "3 progressing EarlierResize 4/3"),
        (
            "--nodegroup batch --to 2",
            "3 progressing EarlierResize 1/2",
        ),
    ] {
        assert_eq!(site.resize(&format!("{flags} --wait 1")), expected);
    }
    assert_eq!(site.cloud.resizes(), ["3 [1]"]);
}

/// Grows by one, while Magnum reports each of these statuses in turn. All of them must be read.
fn grow_through(statuses: &Value) -> String {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().script = statuses.as_array().unwrap().clone().into();

    let summary = site.resize("--to 5");

    let world = site.cloud.world();
    let request = json!({"node_count": 5, "nodes_to_remove": [], "nodegroup": "default-worker"});
    assert!(
        world.script.is_empty(),
        "{summary} before the end of {statuses}"
    );
    assert_eq!(world.resizes, [request]);
    summary
}

#[test]
fn each_status_after_a_resize_is_read_for_what_it_means() {
    let slow = json!([
        "CREATE_COMPLETE",
        null,
        "UPDATE_IN_PROGRESS",
        "UPDATE_COMPLETE"
    ]);
    assert_eq!(grow_through(&slow), "0 resized Resized 5/5");

    let failing = json!(["CREATE_COMPLETE", "UPDATE_FAILED"]);
    assert_eq!(grow_through(&failing), "2 failed ResizeFailed 5/5");

    let unheard_of = json!(["UPDATE_IN_PROGRESS", "MELTED"]);
    assert_eq!(grow_through(&unheard_of), "2 failed UnknownStatus 5/5");

    let deleted = json!(["DELETE_IN_PROGRESS", 404]);
    assert_eq!(grow_through(&deleted), "2 failed ClusterDeleted 5/5");
}

#[test]
fn a_leftover_failure_is_not_this_request_s() {
    let site = Site::new(&[RUNNING, FAILED], 0);
    site.cloud.world().script = ["UPDATE_FAILED".into(), "UPDATE_FAILED".into()].into();

    assert_eq!(site.resize("--remove 1"), "0 resized Resized 1/1");
}

#[test]
fn a_failure_gives_the_members_own_cause() {
    let site = Site::new(&FOUR, 0);
    site.fail_requests("os-quota-sets/p1/detail", 403);

    let (summary, document) = site.resize_in_full("--to 6");
    let cause = format!("member 4, 5: {QUOTA_FAILURE}");
    assert_eq!(summary, "2 failed ResizeFailed 6/6");
    assert_contains(text(&document["message"]), &cause);

    assert_eq!(site.resize("--to 4"), "0 resized Resized 4/4");
}

#[test]
fn a_rejected_request_is_forgotten_and_an_unanswered_one_is_not() {
    let site = Site::new(&FOUR, 9);

    site.fail_requests("/resize", 400);
    assert_eq!(site.resize("--to 5"), "2 refused RequestRejected 4/5");

    site.fail_requests("/resize", 504);
    assert_eq!(
        site.resize("--to 6 --wait 1"),
        "3 progressing Progressing 6/6"
    );

    site.cloud.world().canned.clear();
    assert_eq!(
        site.resize("--to 3 --wait 1"),
        "3 progressing EarlierResize 4/3"
    );
}

#[test]
fn a_cluster_that_would_drop_or_undo_the_request_is_sent_none() {
    let site = Site::new(&FOUR, 9);

    site.cloud.world().status = "CREATE_IN_PROGRESS".into();
    assert_eq!(site.resize("--to 5"), "2 refused ClusterNotReady 4/5");

    site.cloud.world().status = "UPDATE_IN_PROGRESS".into();
    assert_eq!(
        site.resize("--to 5 --wait 1"),
        "3 progressing ClusterBusy 4/5"
    );

    site.cloud.world().labels = json!({"auto_scaling_enabled": "True"});
    assert_eq!(site.resize("--to 5"), "2 refused AutoscaledByMagnum 4/5");

    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn each_cluster_api_driver_is_asked_only_what_it_can_do() {
    let site = Site::new(&FOUR, 9);
    let of_like_name = Group::new("default-worker-big", &[RUNNING]);
    site.cloud.world().groups.push(of_like_name);

    // This driver can only set a count.
    site.cloud.world().release = Some("demo-abcdefghijkl");
    let removal = format!("--remove {}", server_id(0, 1));
    assert_eq!(site.resize(&removal), "2 refused RemovalUnsupported 4/3");
    assert_eq!(site.resize("--to 5"), "0 resized Resized 5/5");

    // This one can remove a chosen member, but not replace it.
    site.cloud.world().release = Some("kube-7kjbp");
    let removal = "--remove kube-7kjbp-default-worker-x1";
    let replacement = format!("--to 5 {removal}");
    assert_eq!(
        site.resize(&replacement),
        "2 refused RemovalUnsupported 5/5"
    );
    assert_eq!(site.resize(removal), "0 resized Resized 4/4");

    let by_server = format!("4 [{}]", server_id(0, 1));
    assert_eq!(site.cloud.resizes(), ["5 []", &by_server]);
}

#[test]
fn cluster_api_members_that_cannot_be_found_are_not_dropped_by_count() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().release = Some("kube-7kjbp");
    site.cloud.world().canned = vec![("/servers/detail", 200, json!({"servers": []}))];

    assert_eq!(site.resize("--to 2"), "2 refused RemovalUnsupported 4/2");
}

/// Removes a member whose server has this status, while Heat waits for its deployment of this
/// group. Says whether plimsoll completed the deployment in the server's place.
fn completes_leave(group: &str, server: &'static str) -> bool {
    let leaving = Member {
        server: Some(server),
        ..RUNNING
    };
    let site = Site::new(&[RUNNING, leaving], 0);
    let waiting =
        json!({"id": "d1", "action": "DELETE", "status": "IN_PROGRESS", "config_id": "c"});
    let deployments = json!({"software_deployments": [waiting]});
    let config = json!({"software_config": {"group": group}});
    site.cloud.world().stalled = true;
    site.cloud.world().canned = vec![
        ("software_deployments", 200, deployments),
        ("software_configs", 200, config),
    ];

    site.resize("--remove 1 --wait 1");
    {
        let members = &mut site.cloud.world().groups[0].members;
        members.get_mut(&1).unwrap().status = "DELETE_IN_PROGRESS";
    }
    site.resize("--remove 1 --wait 1");

    site.count_requests(|it| it.method == "PUT" && it.path.ends_with("deployments/d1")) > 0
}

#[test]
fn only_plimsoll_s_leave_deployment_of_a_dead_member_is_completed() {
    assert!(completes_leave("plimsoll", "SHUTOFF"));
    assert!(!completes_leave("script", "SHUTOFF"));
    assert!(!completes_leave("plimsoll", "ACTIVE"));
}
