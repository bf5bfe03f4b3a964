//! What the controller sends to Magnum for the autoscaler's orders. Most cases are failures
//! reported of other tools.

use plimsoll_proto::externalgrpc::instance_status::State;
use serde_json::json;
use tonic::Code;

use super::autoscaler::{Autoscaler, NOTHING, WORKERS, node, provider_id};
use super::{SERVER_DELETED, Site};
use crate::fakes::openstack::{BUILDING, FAILED, Group, Member, RUNNING, server_id};
use crate::support::assert_contains;

#[tokio::test]
async fn a_repeated_delete_is_sent_once_across_a_restart() {
    let site = Site::new(&[RUNNING, RUNNING, RUNNING, BUILDING, FAILED, FAILED], 0);
    site.cloud.world().stalled = true;
    let mut autoscaler = Autoscaler::start(&site).await;

    let mut instances = autoscaler.instances().await;
    instances.retain(|(_, status)| status.error.is_some());
    let (failed, statuses): (Vec<_>, Vec<_>) = instances.into_iter().unzip();
    let error = statuses[0].error.as_ref().unwrap();
    assert_eq!(failed.len(), 2);
    assert_eq!(statuses[0].state(), State::Creating);
    assert_eq!(error.code, "QuotaExceeded");
    assert_eq!(error.class, 1);

    for is_restart in [false, false, true] {
        if is_restart {
            drop(autoscaler);
            autoscaler = Autoscaler::start(&site).await;
        }
        autoscaler.delete(&failed).await.unwrap();

        assert_eq!(autoscaler.target_size().await, 4);
        for (_, status) in &autoscaler.instances().await[4..] {
            assert_eq!(status.state(), State::Deleting);
        }
        autoscaler.expect_resizes(&["4 [4,5]"]).await;
    }
}

#[tokio::test]
async fn a_server_deleted_by_hand_goes_alone_and_may_be_named_again() {
    let site = Site::new(&[SERVER_DELETED, RUNNING, RUNNING, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    for _ in 0..2 {
        autoscaler.delete(&[provider_id(0)]).await.unwrap();
        autoscaler.expect_resizes(&["3 [0]"]).await;
    }
    assert_eq!(site.cloud.running(), [1, 2, 3]);
}

#[tokio::test]
async fn only_the_provider_id_chooses_a_victim() {
    let site = Site::new(&[RUNNING, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    let of_no_member = [
        String::new(),
        provider_id(9),
        server_id(0, 0).replace('-', ""),
        "plimsoll:///default-worker/0".into(),
    ];
    for id in of_no_member {
        let refusal = autoscaler.delete(&[provider_id(1), id]).await.unwrap_err();
        assert_contains(refusal.message(), "node name-s0-node-1");
    }

    for (index, expected) in [(1, WORKERS), (9, "")] {
        let nameless = node("", &provider_id(index));
        assert_eq!(autoscaler.group_of(nameless).await, expected);
    }

    autoscaler.delete(&[provider_id(1)]).await.unwrap();
    autoscaler.expect_resizes(&["1 [1]"]).await;
}

#[tokio::test]
async fn zero_needs_magnum_1_10() {
    for (newest, min, expected) in [("1.10", 0, &["0 [0]"][..]), ("1.9", 1, &[])] {
        let site = Site::new(&[RUNNING], 0);
        site.cloud.world().groups[0].min = 0;
        site.cloud.world().newest_magnum = newest;
        let mut autoscaler = Autoscaler::start(&site).await;
        assert_eq!(autoscaler.group(WORKERS).await.min_size, min);

        let refusal = autoscaler.delete(&[provider_id(0)]).await.err();

        let names_the_version = refusal.is_some_and(|status| status.message().contains("1.10"));
        assert_eq!(names_the_version, newest == "1.9");
        autoscaler.expect_resizes(expected).await;
    }
}

async fn until_maximum_is(autoscaler: &mut Autoscaler<'_>, max: u32) {
    autoscaler
        .until(async |it| it.site.cloud.world().groups[0].max == Some(max))
        .await;
}

#[tokio::test]
async fn a_managed_maximum_never_goes_below_the_count() {
    let site = Site::new(&[RUNNING; 5], -2);
    site.configure("[group.nodegroups.default-worker]\nmanage_max = 6");
    site.cloud.world().groups[0].max = Some(6);
    site.cloud.world().release = Some("kube-7kjbp");
    site.cloud.world().labels = json!({"auto_scaling_enabled": "true"});

    let mut autoscaler = Autoscaler::start(&site).await;
    until_maximum_is(&mut autoscaler, 5).await;
    let group = autoscaler.group(WORKERS).await;
    assert_contains(group.debug, "allowed 3, present 5: over the limit of cores");

    assert!(autoscaler.delete(&[provider_id(0)]).await.is_err());
    autoscaler.expect_resizes(&NOTHING).await;
    assert_eq!(site.count_requests(|request| request.method == "PATCH"), 1);

    // Magnum's own autoscaler now removes members, one at a time.
    for count in [4, 3] {
        {
            let group = &mut site.cloud.world().groups[0];
            group.node_count = count;
            group.members.pop_last();
        }

        // The maximum is not written twice in quick succession, so the record is made older.
        drop(autoscaler);
        site.date_the_record("2001-01-01T00:00:00Z");
        autoscaler = Autoscaler::start(&site).await;
        until_maximum_is(&mut autoscaler, count).await;
    }
}

#[tokio::test]
async fn a_stale_count_with_no_stack_yields_to_the_servers() {
    let site = Site::new(&[RUNNING; 4], 1);
    site.cloud.world().groups[0].node_count = 2;
    site.cloud.world().release = Some("demo-abcdefghijkl");
    let mut autoscaler = Autoscaler::start(&site).await;

    let group = autoscaler.group(WORKERS).await;
    assert_eq!(autoscaler.target_size().await, 4);
    assert_eq!(group.max_size, 5);
    assert_contains(group.debug, "node_count is 2, but there are 4 members");

    let refusal = autoscaler.delete(&[provider_id(1)]).await.unwrap_err();
    assert_contains(refusal.message(), "cannot remove a chosen node");
    autoscaler.expect_resizes(&NOTHING).await;
}

#[tokio::test]
async fn the_server_group_limit_binds_with_cores_to_spare() {
    let site = Site::new(&[RUNNING; 9], 30);
    site.cloud.world().groups[0].max = Some(20);
    site.cloud.world().limits.insert("server_group_members", 10);
    let mut autoscaler = Autoscaler::start(&site).await;

    let group = autoscaler.group(WORKERS).await;
    assert_eq!(group.max_size, 10);
    assert_eq!(
        group.debug,
        "size 9; headroom 1, limited by server_group_members"
    );

    let refusal = autoscaler.change_size(WORKERS, 3).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    autoscaler.change_size(WORKERS, 1).await.unwrap();
    autoscaler.expect_resizes(&["10 []"]).await;

    site.cloud.world().limits.insert("server_group_members", -1);
    autoscaler
        .until(async |it| it.group(WORKERS).await.max_size == 20)
        .await;
}

#[tokio::test]
async fn a_grant_to_one_group_debits_the_others_at_once() {
    let site = Site::new(&[RUNNING], 3);
    let batch = Group::new("batch", &[RUNNING]);
    site.cloud.world().groups.push(batch);
    let mut autoscaler = Autoscaler::start(&site).await;
    assert_eq!(autoscaler.group(WORKERS).await.max_size, 3);
    assert_eq!(autoscaler.group("batch").await.max_size, 3);

    autoscaler.change_size("batch", 2).await.unwrap();

    assert_eq!(autoscaler.group(WORKERS).await.max_size, 1);
    assert!(autoscaler.change_size(WORKERS, 1).await.is_err());
    autoscaler.expect_resizes(&["3 []"]).await;

    let page = autoscaler.metrics().await;
    assert_contains(&page, "plimsoll_group_size{group=\"batch\"} 3\n");
    assert_contains(&page, "{reason=\"QuotaExceeded\"} 1\n");
}

#[tokio::test]
async fn an_acknowledged_order_is_planned_again_on_what_the_cloud_says_now() {
    let site = Site::new(&[RUNNING, RUNNING], 3);
    site.cloud.world().status = "UPDATE_IN_PROGRESS".into();
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler.change_size(WORKERS, 3).await.unwrap();
    autoscaler.change_size(WORKERS, -1).await.unwrap();
    assert_eq!(autoscaler.target_size().await, 4);

    // The update that kept the order waiting ends with more members and less room.
    {
        let mut world = site.cloud.world();
        world.groups[0] = Group::new(WORKERS, &[RUNNING; 6]);
        world.status = "UPDATE_COMPLETE".into();
        world.leave_room(1);
    }
    autoscaler.expect_resizes(&["7 []"]).await;
}

#[tokio::test]
async fn a_lower_target_drops_only_members_with_no_server() {
    let site = Site::new(&[RUNNING, FAILED, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    let refusal = autoscaler.change_size(WORKERS, -2).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);

    autoscaler.change_size(WORKERS, -1).await.unwrap();
    autoscaler.expect_resizes(&["2 [1]"]).await;
}

#[tokio::test]
async fn a_failed_join_makes_the_group_back_off() {
    let not_joined = Member {
        status: "CREATE_FAILED",
        reason: "deploy_status_code: 2",
        ..RUNNING
    };
    let site = Site::new(&[RUNNING, not_joined], 5);
    let mut autoscaler = Autoscaler::start(&site).await;

    let (_, status) = autoscaler.instances().await.remove(1);
    let error = status.error.unwrap();
    assert_eq!(error.code, "JoinFailed");
    assert_eq!(error.class, 99);

    autoscaler.delete(&[provider_id(1)]).await.unwrap();
    autoscaler.expect_resizes(&["1 [1]"]).await;

    assert_eq!(autoscaler.group(WORKERS).await.max_size, 1);
    let refusal = autoscaler.change_size(WORKERS, 1).await.unwrap_err();
    assert_contains(refusal.message(), "failed to join");
}

#[tokio::test]
async fn an_order_outlives_a_cloud_that_is_down_and_a_name_stays_text_in_the_metrics() {
    let site = Site::new(&[RUNNING], 3);
    let oddly_named = Group::new("a\"} 1\nb\\", &[]);
    site.cloud.world().groups.push(oddly_named);
    let mut autoscaler = Autoscaler::start(&site).await;

    site.fail_requests("/magnum", 503);
    autoscaler.change_size(WORKERS, 1).await.unwrap();
    autoscaler
        .until(async |it| it.serving.has_said("HTTP 503"))
        .await;
    assert_eq!(autoscaler.target_size().await, 2);
    assert_eq!(autoscaler.instances().await.len(), 1);

    site.cloud.world().canned.clear();
    autoscaler.expect_resizes(&["2 []"]).await;

    let page = autoscaler.metrics().await;
    assert_contains(page, r#"plimsoll_group_size{group="a\"} 1\nb\\"} 0"#);
}
