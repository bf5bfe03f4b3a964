//! The provider, called as the autoscaler calls it. Most cases are failures reported of other
//! tools.

use plimsoll_proto::externalgrpc::instance_status::State;
use plimsoll_proto::externalgrpc::{self as wire, Empty, GroupQuery};
use serde_json::json;
use tonic::Code;

use super::Site;
use super::caller::{Autoscaler, NOTHING, WORKERS, node, provider_id, workers};
use crate::fakes::autoscaler::{Authority, FLAGS, Identity, Serving};
use crate::fakes::openstack::{BUILDING, FAILED, Group, NOT_JOINED, RUNNING, VANISHED, server_id};
use crate::support::read_json;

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
        assert_eq!(autoscaler.size().await, 4);
        assert!(
            autoscaler.instances().await[4..]
                .iter()
                .all(|(_, status)| status.state() == State::Deleting)
        );
        autoscaler.sent(&["4 [4,5]"]).await;
    }
}

#[tokio::test]
async fn a_server_deleted_by_hand_goes_alone_and_may_be_named_again() {
    let site = Site::new(&[VANISHED, RUNNING, RUNNING, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    for _ in 0..2 {
        autoscaler.delete(&[provider_id(0)]).await.unwrap();
        autoscaler.sent(&["3 [0]"]).await;
    }
    assert_eq!(site.cloud.running(), [1, 2, 3]);
}

#[tokio::test]
async fn only_the_provider_id_chooses_a_victim() {
    let site = Site::new(&[RUNNING, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    for id in [
        String::new(),
        provider_id(9),
        server_id(0, 0).replace('-', ""),
        "plimsoll:///default-worker/0".into(),
    ] {
        let refusal = autoscaler.delete(&[provider_id(1), id]).await.unwrap_err();
        assert!(refusal.message().contains("node name-s0-node-1"));
    }

    for (index, expected) in [(1, WORKERS), (9, "")] {
        let group = autoscaler.group_of(node("", &provider_id(index))).await;
        assert_eq!(group, expected);
    }

    autoscaler.delete(&[provider_id(1)]).await.unwrap();
    autoscaler.sent(&["1 [1]"]).await;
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
        assert_eq!(
            refusal.is_some_and(|status| status.message().contains("1.10")),
            newest == "1.9"
        );
        autoscaler.sent(expected).await;
    }
}

fn old(seconds: i64) -> Option<wire::OldDuration> {
    let nanoseconds = seconds * 1_000_000_000;
    Some(wire::OldDuration { nanoseconds })
}

fn new(seconds: i64) -> Option<wire::Duration> {
    Some(wire::Duration { seconds, nanos: 0 })
}

async fn options(
    autoscaler: &mut Autoscaler<'_>,
    group: &str,
    defaults: wire::Options,
) -> Result<Option<wire::Options>, Code> {
    let query = wire::OptionsQuery {
        id: group.into(),
        defaults: Some(defaults),
    };
    match autoscaler.client.node_group_get_options(query).await {
        Ok(answer) => Ok(answer.into_inner().options),
        Err(status) => Err(status.code()),
    }
}

#[tokio::test]
async fn options_are_answered_only_to_override_one_and_then_in_full() {
    let site = Site::new(&[RUNNING], 0);
    site.cloud.world().groups.push(Group::new("metal", &[]));
    site.configure("[group.nodegroups.metal]\nprovision_minutes = 45");
    let mut autoscaler = Autoscaler::start(&site).await;

    let defaults = wire::Options {
        scale_down_utilization_threshold: 0.5,
        ignore_daemon_sets_utilization: true,
        old_scale_down_unneeded: old(60),
        scale_down_unready: new(120),
        max_node_provision: new(900),
        ..Default::default()
    };
    let answer = options(&mut autoscaler, WORKERS, defaults).await;
    assert_eq!(answer, Err(Code::Unimplemented));

    let expected = wire::Options {
        scale_down_unneeded: new(60),
        old_scale_down_unready: old(120),
        old_max_node_provision: old(2700),
        max_node_provision: new(2700),
        ..defaults
    };
    let answer = options(&mut autoscaler, "metal", defaults).await;
    assert_eq!(answer, Ok(Some(expected)));
}

#[tokio::test]
async fn a_managed_maximum_never_goes_below_the_count() {
    let site = Site::new(&[RUNNING; 5], -2);
    site.configure("[group.nodegroups.default-worker]\nmanage_max = 6");
    site.cloud.world().groups[0].max = Some(6);
    site.cloud.world().release = Some("kube-7kjbp");
    site.cloud.world().labels = json!({"auto_scaling_enabled": "true"});
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler
        .until(async |it| it.site.cloud.world().groups[0].max == Some(5))
        .await;
    assert_eq!(autoscaler.group_of(node("", &provider_id(0))).await, "");

    assert!(autoscaler.delete(&[provider_id(0)]).await.is_err());
    autoscaler.sent(&NOTHING).await;
    assert_eq!(site.count_requests(|it| it.method == "PATCH"), 1);

    for count in [4, 3] {
        {
            let group = &mut site.cloud.world().groups[0];
            group.node_count = count;
            group.members.pop_last();
        }

        // The maximum is written at most every 20 s, so the record is made older.
        drop(autoscaler);
        site.date_the_record("2001-01-01T00:00:00Z");
        autoscaler = Autoscaler::start(&site).await;
        autoscaler
            .until(async |it| it.site.cloud.world().groups[0].max == Some(count))
            .await;
    }
}

#[tokio::test]
async fn a_stale_count_with_no_stack_yields_to_the_servers() {
    let site = Site::new(&[RUNNING; 4], 1);
    site.cloud.world().groups[0].node_count = 2;
    site.cloud.world().release = Some("demo-abcdefghijkl");
    let mut autoscaler = Autoscaler::start(&site).await;

    let group = autoscaler.group(WORKERS).await;
    assert_eq!(autoscaler.size().await, 4);
    assert_eq!(group.max_size, 5);
    assert!(
        group
            .debug
            .contains("node_count is 2, but there are 4 members")
    );

    let refusal = autoscaler.delete(&[provider_id(1)]).await.unwrap_err();
    assert!(refusal.message().contains("cannot remove a chosen node"));
    autoscaler.sent(&NOTHING).await;
}

#[tokio::test]
async fn an_empty_group_has_a_template_from_its_flavor() {
    let site = Site::new(&[], 2);
    site.configure(
        "[group.nodegroups.default-worker]
         labels = { tier = 'x' }
         taints = [{ key = 'batch', effect = 'NoSchedule' }]",
    );
    let mut autoscaler = Autoscaler::start(&site).await;

    let answer = autoscaler
        .client
        .node_group_template_node_info(workers())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(answer.node_info, answer.node_bytes);

    let node = answer.node_bytes.unwrap();
    let metadata = node.metadata.unwrap();
    let keys = [
        "magnum.openstack.org/nodegroup",
        "magnum.openstack.org/role",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "node.kubernetes.io/instance-type",
        "tier",
    ];
    assert_eq!(
        keys.map(|key| &metadata.labels[key]),
        [WORKERS, "worker", "linux", "amd64", "node", "x"]
    );
    assert_eq!(node.spec.unwrap().taints[0].key, "batch");

    let status = node.status.unwrap();
    assert_eq!(
        ["cpu", "memory", "pods"].map(|name| &status.capacity[name].text),
        ["2", "3750Mi", "110"]
    );
    assert_eq!(
        ["cpu", "memory", "pods"].map(|name| &status.allocatable[name].text),
        ["1880m", "2562Mi", "110"]
    );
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

    assert_eq!(
        autoscaler.change(WORKERS, 3).await.unwrap_err().code(),
        Code::ResourceExhausted
    );
    autoscaler.change(WORKERS, 1).await.unwrap();
    autoscaler.sent(&["10 []"]).await;

    site.cloud.world().limits.insert("server_group_members", -1);
    autoscaler
        .until(async |it| it.group(WORKERS).await.max_size == 20)
        .await;
}

#[tokio::test]
async fn a_grant_to_one_group_debits_the_others_at_once() {
    let site = Site::new(&[RUNNING], 3);
    site.cloud
        .world()
        .groups
        .push(Group::new("batch", &[RUNNING]));
    let mut autoscaler = Autoscaler::start(&site).await;

    assert_eq!(autoscaler.group(WORKERS).await.max_size, 3);
    assert_eq!(autoscaler.group("batch").await.max_size, 3);

    autoscaler.change("batch", 2).await.unwrap();
    assert_eq!(autoscaler.group(WORKERS).await.max_size, 1);
    assert!(autoscaler.change(WORKERS, 1).await.is_err());
    autoscaler.sent(&["3 []"]).await;

    let page = autoscaler.metrics().await;
    assert!(
        page.contains("plimsoll_group_size{group=\"batch\"} 3\n")
            && page.contains("{reason=\"QuotaExceeded\"} 1\n"),
        "{page}"
    );
}

#[tokio::test]
async fn an_acknowledged_order_is_planned_again_on_what_the_cloud_says_now() {
    let site = Site::new(&[RUNNING, RUNNING], 3);
    site.cloud.world().status = "UPDATE_IN_PROGRESS".into();
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler.change(WORKERS, 3).await.unwrap();
    autoscaler.change(WORKERS, -1).await.unwrap();
    assert_eq!(autoscaler.size().await, 4);

    {
        let mut world = site.cloud.world();
        world.groups[0] = Group::new(WORKERS, &[RUNNING; 6]);
        world.status = "UPDATE_COMPLETE".into();
        world.leave_room(1);
    }
    autoscaler.sent(&["7 []"]).await;
}

#[tokio::test]
async fn a_lower_target_drops_only_members_with_no_server() {
    let site = Site::new(&[RUNNING, FAILED, RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    assert_eq!(
        autoscaler.change(WORKERS, -2).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    autoscaler.change(WORKERS, -1).await.unwrap();
    autoscaler.sent(&["2 [1]"]).await;
}

#[tokio::test]
async fn a_failed_join_makes_the_group_back_off() {
    let site = Site::new(&[RUNNING, NOT_JOINED], 5);
    let mut autoscaler = Autoscaler::start(&site).await;

    let error = autoscaler.instances().await[1].1.error.clone().unwrap();
    assert_eq!(error.code, "JoinFailed");
    assert_eq!(error.class, 99);

    autoscaler.delete(&[provider_id(1)]).await.unwrap();
    autoscaler.sent(&["1 [1]"]).await;
    assert_eq!(autoscaler.group(WORKERS).await.max_size, 1);

    let refusal = autoscaler.change(WORKERS, 1).await.unwrap_err();
    assert!(refusal.message().contains("failed to join"));
}

#[tokio::test]
async fn a_refused_request_is_forgotten_although_another_has_written_to_the_record() {
    let site = Site::new(&[RUNNING; 3], 1);
    site.refuse_resizes_after_another_s_write();
    let mut autoscaler = Autoscaler::start(&site).await;

    autoscaler.change(WORKERS, 1).await.unwrap();
    autoscaler.until(async |it| it.size().await == 3).await;

    let record = &read_json(site.record_path())["record"];
    assert_eq!(record["removed"], json!(["another's"]));
    assert_eq!(record["intent"], json!(null));
    assert_eq!(site.count_requests(|it| it.path.ends_with("/resize")), 1);
}

async fn is_served(serving: &Serving, trusted: &Authority, identity: Option<Identity>) -> bool {
    match serving.connect(trusted, identity).await {
        Ok(mut client) => client.cleanup(Empty {}).await.is_ok(),
        Err(_) => false,
    }
}

#[tokio::test]
async fn a_client_needs_a_live_certificate_of_the_current_ca() {
    let site = Site::new(&[RUNNING], 0);
    let old = Authority::new();
    let new = Authority::new();
    old.install(site.home.path());
    let serving = Serving::start(&mut site.command(&format!("serve demo {FLAGS}")));

    assert!(is_served(&serving, &old, Some(old.issue(4000))).await);
    for identity in [None, Some(old.issue(2001)), Some(new.issue(4000))] {
        assert!(!is_served(&serving, &old, identity).await);
    }

    new.install(site.home.path());
    assert!(is_served(&serving, &new, Some(new.issue(4000))).await);
    assert!(!is_served(&serving, &new, Some(old.issue(4000))).await);
}

#[tokio::test]
async fn past_its_limits_the_provider_refuses_at_once_and_goes_on_serving() {
    let site = Site::new(&[RUNNING], 0);
    let mut autoscaler = Autoscaler::start(&site).await;

    let refusal = autoscaler
        .client
        .node_group_target_size(GroupQuery {
            id: "x".repeat(5 << 20),
        })
        .await
        .unwrap_err();
    assert!(
        refusal.message().contains("limit is: 4194304 bytes"),
        "{refusal}"
    );

    let connect = |_| std::net::TcpStream::connect(&autoscaler.serving.address).unwrap();
    let _idle: Vec<_> = (0..256).map(connect).collect();
    autoscaler
        .until(async |it| it.serving.has_said("the limit of 256 connections"))
        .await;
    assert_eq!(autoscaler.size().await, 1);
}

#[tokio::test]
async fn an_order_outlives_a_cloud_that_is_down_and_a_name_stays_text_in_the_metrics() {
    let site = Site::new(&[RUNNING], 3);
    let odd = "a\"} 1\nb\\";
    site.cloud.world().groups.push(Group::new(odd, &[]));
    let mut autoscaler = Autoscaler::start(&site).await;

    site.cloud.world().canned = vec![("/magnum", 503, json!({}))];
    autoscaler.change(WORKERS, 1).await.unwrap();
    autoscaler
        .until(async |it| it.serving.has_said("HTTP 503"))
        .await;
    assert_eq!(autoscaler.size().await, 2);
    assert_eq!(autoscaler.instances().await.len(), 1);

    site.cloud.world().canned.clear();
    autoscaler.sent(&["2 []"]).await;
    assert!(
        autoscaler
            .metrics()
            .await
            .contains(r#"plimsoll_group_size{group="a\"} 1\nb\\"} 0"#)
    );
}
