//! `group resize`: what it sends, what it refuses, and how it reads what becomes of a request.

use serde_json::{Value, json};

use super::{Site, message};
use crate::fakes::openstack::{
    FAILED, Group, Member, NEVER_STARTED, QUOTA_FAILURE, RUNNING, STOPPED, server_id,
};

const FOUR: [Member; 4] = [RUNNING; 4];
const NOTHING: [&str; 0] = [];

#[test]
fn growth_is_all_or_nothing_unless_partial() {
    let site = Site::new(&FOUR, 0);
    let (gist, document) = site.resize("--to 7");
    assert_eq!(gist, "2 refused QuotaExceeded 4/7");
    assert_eq!(document["limited_by"], json!(["cores", "instances", "ram"]));
    assert_eq!(
        site.resize("--to 7 --partial").0,
        "2 refused QuotaExceeded 4/7"
    );

    site.cloud.world().leave_room(2);
    assert_eq!(site.resize("--to 7").0, "2 refused QuotaExceeded 4/7");
    assert_eq!(site.cloud.resizes(), NOTHING);

    assert_eq!(
        site.resize("--to 7 --partial --wait 0").0,
        "0 resized Resized 6/7"
    );
    assert_eq!(site.resize("--to 6").0, "0 unchanged Unchanged 6/6");
    assert_eq!(site.cloud.resizes(), ["6 []"]);
}

#[test]
fn bounds_are_kept() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().groups[0].max = Some(5);
    assert_eq!(site.resize("--to 6").0, "2 refused AboveMaximum 4/6");
    assert_eq!(site.resize("--to 0").0, "2 refused BelowMinimum 4/0");
    assert_eq!(site.resize("--to 6 --partial").0, "0 resized Resized 5/6");
}

#[test]
fn a_dry_run_predicts_and_writes_nothing() {
    let site = Site::new(&FOUR, 1);
    assert_eq!(site.resize("--to 5 --dry-run").0, "0 resized DryRun 5/5");
    assert_eq!(
        site.resize("--to 6 --dry-run").0,
        "2 refused QuotaExceeded 4/6"
    );
    assert_eq!(site.cloud.resizes(), NOTHING);
    assert!(!site.home.path().join("state").exists());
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
        let (gist, document) = site.resize(&format!("--remove {name} --remove 1"));
        assert_eq!(gist, "0 resized Resized 3/3");
        assert!(message(&document).contains("nothing is drained"));

        let (gist, document) = site.resize(&format!("--remove {name}"));
        assert_eq!(gist, "0 unchanged Unchanged 3/3");
        assert_eq!(document["not_members"], json!([name]));

        assert_eq!(site.cloud.resizes(), ["3 [1]"]);
        assert_eq!(site.cloud.running(), [0, 2, 3]);
    }
}

#[test]
fn a_size_may_not_drop_more_members_than_were_named() {
    let site = Site::new(&FOUR, 0);
    assert_eq!(
        site.resize("--to 3 --remove 10.0.0.7").0,
        "2 refused TooFewNamed 4/3"
    );
    assert_eq!(
        site.resize("--to 2 --remove 0").0,
        "2 refused TooFewNamed 4/2"
    );
    assert_eq!(
        site.resize("--to 4 --remove 0").0,
        "2 refused QuotaExceeded 4/4"
    );

    site.cloud.world().leave_room(1);
    assert_eq!(site.resize("--to 4 --remove 0").0, "0 resized Resized 4/4");
    assert_eq!(site.cloud.running(), [1, 2, 3, 4]);
}

#[test]
fn a_smaller_size_names_the_failed_and_the_degraded_first() {
    let site = Site::new(&[STOPPED, FAILED, RUNNING, RUNNING, RUNNING], 0);
    assert_eq!(site.resize("--to 2").0, "0 resized Resized 2/2");
    assert_eq!(site.cloud.resizes(), ["2 [0,1,4]"]);
    assert_eq!(site.cloud.running(), [2, 3]);
}

#[test]
fn failed_members_are_not_left_for_heat_to_fail_on_again() {
    let site = Site::new(&[RUNNING, RUNNING, FAILED, NEVER_STARTED], 0);
    assert_eq!(site.resize("--to 4").0, "2 refused QuotaExceeded 4/4");
    assert_eq!(site.resize("--remove 2").0, "0 resized Resized 2/3");
    assert_eq!(site.cloud.resizes(), ["2 [2,3]"]);
}

#[test]
fn the_size_comes_from_the_members_and_not_from_magnum_s_count() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().groups[0].node_count = 2;
    assert_eq!(site.resize("--remove 0").0, "0 resized Resized 3/3");
    assert_eq!(site.cloud.running(), [1, 2, 3]);
}

#[test]
fn a_resize_that_heat_would_turn_on_a_healthy_member_is_not_sent() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().groups[0].members.remove(&1);
    assert_eq!(site.resize("--remove 0").0, "2 refused UnsafeResize 3/2");
}

#[test]
fn an_unread_or_lowered_quota_stops_growth_but_not_removal() {
    let site = Site::new(&FOUR, -2);
    assert_eq!(site.resize("--to 4").0, "0 unchanged Unchanged 4/4");

    site.cloud.world().canned = vec![("/nova", 500, json!({}))];
    assert_eq!(site.resize("--to 5").0, "2 refused QuotaUnknown 4/5");
    assert_eq!(
        site.resize(&format!("--remove {}", server_id(0, 2))).0,
        "0 resized Resized 3/3"
    );
}

#[test]
fn a_leftover_complete_is_not_success_and_holds_back_other_requests() {
    let site = Site::new(&FOUR, 9);
    site.cloud
        .world()
        .groups
        .push(Group::new("batch", &[RUNNING]));
    site.cloud.world().stalled = true;
    site.cloud.world().status = "UPDATE_COMPLETE".into();

    assert_eq!(
        site.resize("--remove 1 --wait 1").0,
        "3 progressing Progressing 3/3"
    );
    assert_eq!(
        site.resize("--remove 1 --wait 1").0,
        "3 progressing Progressing 3/3"
    );

    assert_eq!(
        site.resize("--remove 2 --wait 1").0,
        "3 progressing EarlierResize 4/3"
    );
    assert_eq!(
        site.resize("--nodegroup batch --to 2 --wait 1").0,
        "3 progressing EarlierResize 1/2"
    );
    assert_eq!(site.cloud.resizes(), ["3 [1]"]);
}

/// The gist of a resize after which the cluster shows these statuses, one to a read.
fn after(statuses: Value) -> String {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().script = statuses.as_array().unwrap().iter().cloned().collect();

    let gist = site.resize("--to 5").0;
    assert!(
        site.cloud.world().script.is_empty(),
        "{gist} before the end of {statuses}"
    );
    assert_eq!(
        site.cloud.world().resizes,
        [json!({"node_count": 5, "nodes_to_remove": [], "nodegroup": "default-worker"})]
    );
    gist
}

#[test]
fn each_status_after_a_resize_is_read_for_what_it_means() {
    assert_eq!(
        after(json!([
            "CREATE_COMPLETE",
            null,
            "UPDATE_IN_PROGRESS",
            "UPDATE_COMPLETE"
        ])),
        "0 resized Resized 5/5"
    );
    assert_eq!(
        after(json!(["CREATE_COMPLETE", "UPDATE_FAILED"])),
        "2 failed ResizeFailed 5/5"
    );
    assert_eq!(
        after(json!(["UPDATE_IN_PROGRESS", "MELTED"])),
        "2 failed UnknownStatus 5/5"
    );
    assert_eq!(
        after(json!(["DELETE_IN_PROGRESS", 404])),
        "2 failed ClusterDeleted 5/5"
    );
}

#[test]
fn a_leftover_failure_is_not_this_request_s() {
    let site = Site::new(&[RUNNING, FAILED], 0);
    site.cloud.world().script = ["UPDATE_FAILED".into(), "UPDATE_FAILED".into()].into();
    assert_eq!(site.resize("--remove 1").0, "0 resized Resized 1/1");
}

#[test]
fn a_failure_gives_the_members_own_cause() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().canned = vec![("os-quota-sets/p1/detail", 403, json!({}))];
    let (gist, document) = site.resize("--to 6");
    assert_eq!(gist, "2 failed ResizeFailed 6/6");
    let cause = format!("member 4, 5: {QUOTA_FAILURE}");
    assert!(message(&document).contains(&cause), "{document}");

    assert_eq!(site.resize("--to 4").0, "0 resized Resized 4/4");
}

#[test]
fn a_rejected_request_is_forgotten_and_an_unanswered_one_is_not() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().canned = vec![("/resize", 400, json!({}))];
    assert_eq!(site.resize("--to 5").0, "2 refused RequestRejected 4/5");

    site.cloud.world().canned = vec![("/resize", 504, json!({}))];
    assert_eq!(
        site.resize("--to 6 --wait 1").0,
        "3 progressing Progressing 6/6"
    );

    site.cloud.world().canned.clear();
    assert_eq!(
        site.resize("--to 3 --wait 1").0,
        "3 progressing EarlierResize 4/3"
    );
}

#[test]
fn a_cluster_that_would_drop_or_undo_the_request_is_sent_none() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().status = "CREATE_IN_PROGRESS".into();
    assert_eq!(site.resize("--to 5").0, "2 refused ClusterNotReady 4/5");

    site.cloud.world().status = "UPDATE_IN_PROGRESS".into();
    assert_eq!(
        site.resize("--to 5 --wait 1").0,
        "3 progressing ClusterBusy 4/5"
    );
    let (gist, document) = site.resize("--to 5 --dry-run");
    assert_eq!(gist, "3 progressing ClusterBusy 4/5");
    assert!(message(&document).ends_with("; a dry run does not wait"));

    site.cloud.world().labels = json!({"auto_scaling_enabled": "True"});
    assert_eq!(site.resize("--to 5").0, "2 refused AutoscaledByMagnum 4/5");
    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn each_cluster_api_driver_is_asked_only_what_it_can_do() {
    let site = Site::new(&FOUR, 9);
    site.cloud
        .world()
        .groups
        .push(Group::new("default-worker-big", &[RUNNING]));

    site.cloud.world().release = Some("demo-abcdefghijkl");
    assert_eq!(
        site.resize(&format!("--remove {}", server_id(0, 1))).0,
        "2 refused RemovalUnsupported 4/3"
    );
    assert_eq!(site.resize("--to 5").0, "0 resized Resized 5/5");

    site.cloud.world().release = Some("kube-7kjbp");
    assert_eq!(
        site.resize("--to 5 --remove kube-7kjbp-default-worker-x1")
            .0,
        "2 refused RemovalUnsupported 5/5"
    );
    assert_eq!(
        site.resize("--remove kube-7kjbp-default-worker-x1").0,
        "0 resized Resized 4/4"
    );
    assert_eq!(
        site.cloud.resizes(),
        ["5 []".to_owned(), format!("4 [{}]", server_id(0, 1))]
    );
}

#[test]
fn cluster_api_members_that_cannot_be_found_are_not_dropped_by_count() {
    let site = Site::new(&FOUR, 9);
    site.cloud.world().release = Some("kube-7kjbp");
    site.cloud.world().canned = vec![("/servers/detail", 200, json!({"servers": []}))];
    assert_eq!(site.resize("--to 2").0, "2 refused RemovalUnsupported 4/2");
}

#[test]
fn without_nova_no_member_is_called_running_and_none_is_chosen() {
    let site = Site::new(&[STOPPED, RUNNING], 0);
    site.cloud.world().canned = vec![("/nova", 500, json!({}))];

    assert_eq!(site.show()["members"][0]["status"], "unknown");
    assert_eq!(site.resize("--to 1").0, "2 refused MembersUnknown 2/1");
    assert_eq!(site.resize("--remove 0").0, "0 resized Resized 1/1");
}

#[test]
fn a_group_that_was_never_made_whole_is_mended() {
    let site = Site::new(&[FAILED], 1);
    site.cloud.world().canned = vec![(
        "/nodegroups/default-worker",
        200,
        json!({"name": "default-worker", "node_count": 1, "status": "CREATE_FAILED",
               "flavor_id": "node", "stack_id": "s0"}),
    )];

    assert_eq!(site.show()["status"], "CREATE_FAILED");
    site.resize("--to 1 --wait 1");

    assert_eq!(site.cloud.resizes(), ["1 [0]"]);
    assert_eq!(site.cloud.running(), [1]);
}

#[test]
fn a_name_that_is_no_member_gets_a_hint_and_with_strict_a_refusal() {
    let site = Site::new(&FOUR, 0);
    let metal = Group::new("metal", &[RUNNING]);
    site.cloud.world().groups.push(metal);

    for (name, hint) in [
        ("name-s1-node-0", "is in metal; add --nodegroup metal"),
        ("name-s0-nod-3", "is name-s0-node-3, in default-worker"),
        ("name-s0-node-3.novalocal", "is name-s0-node-3,"),
        ("2,3", "give --remove once for each"),
    ] {
        let (gist, document) = site.resize(&format!("--remove {name}"));
        assert_eq!(gist, "0 unchanged Unchanged 4/4");
        assert!(message(&document).contains(hint), "{document}");
    }

    let (gist, _) = site.resize("--remove 1 --remove name-s1-node-0 --strict");
    assert_eq!(gist, "2 refused NotAMember 4/3");
    assert_eq!(site.cloud.resizes(), NOTHING);
}

#[test]
fn a_removal_without_a_drain_is_announced_before_it_is_sent() {
    let site = Site::new(&FOUR, 0);
    site.cloud.world().canned = vec![("/resize", 400, json!({}))];

    let output = site.command("resize demo --remove 1").output().unwrap();

    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        said.contains("remove name-s0-node-1; nothing is drained"),
        "{said}"
    );
}
