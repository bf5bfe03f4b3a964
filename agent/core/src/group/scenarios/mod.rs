//! What the controller and a command do as time passes, which the tests of the binary would have to
//! wait for.

mod two_writers;

use jiff::Timestamp;

use super::plan::{ResizeRequest, plan_resize};
use super::*;
use crate::{Failure, Reason};

/// One group, which changes only when a test changes it.
struct Scenario {
    group: Group,
    record: ClusterRecord,
    policy: ControllerPolicy,
}

fn running_member(index: u32) -> Member {
    Member {
        id: format!("{index}"),
        server_id: Some(format!("u{index}")),
        ..Member::default()
    }
}

fn forbidden() -> SendFailure {
    SendFailure {
        cause: Failure::new(Reason::Forbidden, ""),
        status: Some(403),
        may_have_acted: false,
        is_transient: false,
    }
}

impl Scenario {
    fn new(members: u32) -> Self {
        let group = Group {
            name: "w".into(),
            node_count: members,
            status: GroupStatus::Complete,
            members: (0..members).map(running_member).collect(),
            flavor: Some(Flavor::default()),
            flavor_servers: Some(members),
            quota: Quota {
                unchecked: vec!["hardware".into()],
                ..Quota::default()
            },
            ..Group::default()
        };
        Self {
            group,
            record: ClusterRecord::default(),
            policy: ControllerPolicy::default(),
        }
    }

    /// Adds a member that has failed.
    fn fail(&mut self, id: &str, cause: FailureCause) {
        let problem = Some(MemberProblem {
            cause,
            message: String::new(),
            vacant: cause != FailureCause::JoinFailed,
        });
        self.group.members.push(Member {
            id: id.into(),
            state: MemberState::Failed,
            problem,
            ..Member::default()
        });

        self.group.node_count = self.group.listed();
        self.group.status = GroupStatus::Failed;
    }

    fn read(&mut self, second: i64) -> (Cluster, Timestamp) {
        let mut cluster = Cluster {
            uuid: String::new(),
            name: String::new(),
            takes_zero: true,
            groups: vec![self.group.clone()],
        };
        let now = Timestamp::from_second(second).unwrap();
        self.record.inform(&mut cluster, &self.policy, now);
        (cluster, now)
    }

    fn increase(&mut self) -> Result<(), Failure> {
        let (cluster, now) = self.read(0);
        let cluster = self.record.foresee(cluster);
        self.record.increase(&cluster, &cluster.groups[0], 1, now)
    }

    fn delete(&mut self, id: &str) -> Result<(), Failure> {
        let (cluster, now) = self.read(0);
        let cluster = self.record.foresee(cluster);
        self.record
            .delete(&cluster, &cluster.groups[0], &[("", id)], now)
    }

    /// One step of a command. Magnum accepts what it sends.
    fn step_command(&mut self, order: &mut ResizeOrder, second: i64) -> Option<ControllerAction> {
        let (cluster, now) = self.read(second);
        let action = self.record.step(&cluster, Duty::Resize(order), now).action;

        if let Some(ControllerAction::Resize { resize, .. }) = &action {
            order.sending(&self.record);
            order.answered(&mut self.record, resize, Ok(()));
        }
        action
    }

    fn max_size(&mut self, second: i64) -> u32 {
        let (cluster, now) = self.read(second);
        self.record.max_size(&cluster, &cluster.groups[0], now)
    }

    /// Steps every 5 s, each time from the record as it would be stored. Gives each decision.
    fn run(&mut self, seconds: std::ops::Range<i64>) -> Vec<String> {
        let mut said = Vec::new();
        for second in seconds.step_by(5) {
            let (cluster, now) = self.read(second);
            let step = self.record.step(&cluster, Duty::Serve(&self.policy), now);
            for decision in step.decisions {
                said.push(format!("{second} {}", decision.reason));
            }

            let stored = serde_json::to_value(&self.record).unwrap();
            self.record = serde_json::from_value(stored).unwrap();
        }
        said
    }
}

#[test]
fn a_lost_request_is_repeated_twice_and_then_given_up() {
    let mut scenario = Scenario::new(3);
    scenario.delete("openstack:///u1").unwrap();

    assert_eq!(
        scenario.run(0..600),
        [
            "0 ResizeSent",
            "15 ResizeRepeated",
            "30 ResizeRepeated",
            "45 RequestLost"
        ]
    );
    assert_eq!(scenario.record.intent, None);
}

#[test]
fn a_request_on_which_the_driver_collided_is_repeated_and_any_other_failure_is_final() {
    for (status_reason, expected) in [
        (
            "Operation cannot be fulfilled on clusters.cluster.x-k8s.io \"kube-lxbj4\": the \
             object has been modified; please apply your changes to the latest version",
            "15 ResizeRepeated",
        ),
        ("Unable to find flavor", "10 ResizeFailed"),
    ] {
        let mut scenario = Scenario::new(3);
        scenario.group.driver = Driver::ClusterApi;
        scenario.increase().unwrap();
        scenario.run(0..5);

        let before = scenario.group.clone();
        scenario.group.status = GroupStatus::Updating;
        scenario.group.node_count = 4;
        scenario.group.unlisted = 1;
        scenario.run(5..10);

        scenario.group = before;
        scenario.group.status = GroupStatus::Failed;
        scenario.group.status_reason = status_reason.to_owned();
        assert_eq!(scenario.run(10..20), [expected]);
    }
}

#[test]
fn a_request_is_not_repeated_over_someone_else_s() {
    let mut scenario = Scenario::new(3);
    scenario.delete("openstack:///u1").unwrap();

    scenario.run(0..5);
    scenario.group = Scenario::new(5).group;
    assert_eq!(scenario.run(5..600), ["5 ChangedByOther"]);
}

#[test]
fn an_order_that_cannot_be_sent_expires() {
    let mut scenario = Scenario::new(3);
    scenario.group.status = GroupStatus::Updating;
    scenario.delete("openstack:///u1").unwrap();

    assert_eq!(scenario.run(0..1200), ["905 OrderExpired"]);
}

#[test]
fn repair_removes_a_member_with_no_machine_and_leaves_one_that_has_one() {
    let mut scenario = Scenario::new(2);
    scenario.fail("2", FailureCause::JoinFailed);
    assert!(scenario.run(0..100).is_empty());

    scenario.fail("3", FailureCause::NeverStarted);
    assert_eq!(
        scenario.run(100..135),
        ["100 ChangedByOther", "130 RepairSent"]
    );
    assert_eq!(
        scenario.record.intent.unwrap().resize.describe(),
        "resize to 3, dropping 3"
    );
}

#[test]
fn a_ceiling_learnt_from_no_valid_host_expires() {
    let mut scenario = Scenario::new(2);
    scenario.fail("2", FailureCause::NoValidHost);
    assert_eq!(scenario.max_size(0), 3);

    scenario.group.members.pop();
    assert_eq!(
        [scenario.max_size(1799), scenario.max_size(1800)],
        [2, u32::MAX]
    );
}

#[test]
fn each_failed_join_doubles_the_backoff() {
    let mut scenario = Scenario::new(2);
    scenario.fail("2", FailureCause::JoinFailed);
    assert_eq!(
        [0, 299, 300].map(|second| scenario.max_size(second)),
        [3, 3, u32::MAX]
    );

    scenario.fail("3", FailureCause::JoinFailed);
    assert_eq!(
        [400, 999, 1000].map(|second| scenario.max_size(second)),
        [4, 4, u32::MAX]
    );
}

#[test]
fn a_managed_maximum_follows_the_count_down_and_the_quota_up() {
    let mut scenario = Scenario::new(0);
    scenario.policy.nodegroups.insert(
        "w".into(),
        NodeGroupPolicy {
            manage_max: 6.try_into().ok(),
            ..NodeGroupPolicy::default()
        },
    );

    for (second, members, limit, expected) in [
        (0, 5, 3, 5),
        (60, 4, 3, 4),
        (120, 2, 3, 3),
        (180, 2, 99, 6),
        (240, 0, 0, 1),
    ] {
        scenario.group = Scenario::new(members).group;
        let usage = ServiceReading::Read(QuotaUsage {
            limit,
            used: members.into(),
            reserved: 0,
        });
        scenario.group.quota.charge("instances", "", usage, 1);

        let (cluster, now) = scenario.read(second);
        let duty = Duty::Serve(&scenario.policy);
        let action = scenario.record.step(&cluster, duty, now).action;

        assert_eq!(
            action,
            Some(ControllerAction::SetMax {
                group: "w".into(),
                max: expected
            })
        );
    }
}

#[test]
fn past_the_limit_of_orders_only_one_that_joins_the_last_is_taken() {
    let mut scenario = Scenario::new(300);
    for index in 0..128 {
        scenario.increase().unwrap();
        scenario.delete(&format!("openstack:///u{index}")).unwrap();
    }

    assert_eq!(
        scenario.increase().unwrap_err().reason,
        Reason::TooManyOrders
    );
    scenario.delete("openstack:///u200").unwrap();
    assert_eq!(scenario.record.waiting_orders(), 256);
}

#[test]
fn past_the_limit_the_oldest_removed_server_is_forgotten() {
    let mut scenario = Scenario::new(1002);
    let (cluster, now) = scenario.read(0);
    let request = ResizeRequest {
        remove: Some((0..1001).map(|index| index.to_string()).collect()),
        ..ResizeRequest::default()
    };
    let plan = plan_resize(&cluster, &scenario.group, &request);

    scenario
        .record
        .intend(&scenario.group, plan.resize.unwrap().unwrap(), now);
    scenario.group.members.drain(..1001);

    assert!(scenario.delete("openstack:///u0").is_err());
    assert!(scenario.delete("openstack:///u1").is_ok());
}

fn order_to(size: u32) -> ResizeOrder {
    let options = ResizeOptions {
        to: Some(size),
        ..ResizeOptions::default()
    };
    ResizeOrder::new("w".into(), options)
}

fn order_to_remove(names: &[&str]) -> ResizeOrder {
    let options = ResizeOptions {
        remove: names.iter().map(|name| name.to_string()).collect(),
        ..ResizeOptions::default()
    };
    ResizeOrder::new("w".into(), options)
}

/// The outcome and its reason, were the command to stop now.
fn ending(order: ResizeOrder) -> (ResizeOutcome, Reason) {
    let report = order.into_report().unwrap();
    (report.outcome, report.explanation.reason)
}

#[test]
fn a_command_repeats_a_lost_request_as_the_controller_does() {
    let mut scenario = Scenario::new(3);
    let mut order = order_to(4);

    let seconds = (0..=45).step_by(5);
    let sends: Vec<_> = seconds
        .filter(|second| scenario.step_command(&mut order, *second).is_some())
        .collect();

    assert_eq!(sends, [0, 15, 30]);
    assert_eq!(ending(order), (ResizeOutcome::Failed, Reason::RequestLost));
}

#[test]
fn a_command_leaves_the_autoscaler_s_orders_to_the_controller() {
    let mut scenario = Scenario::new(3);
    scenario.increase().unwrap();
    let mut order = order_to(3);

    assert_eq!(scenario.step_command(&mut order, 0), None);

    assert_eq!(ending(order), (ResizeOutcome::Unchanged, Reason::Unchanged));
    assert_eq!(scenario.record.waiting_orders(), 1);
}

#[test]
fn a_command_does_not_plan_on_a_read_from_before_the_last_one_s_resize() {
    let mut scenario = Scenario::new(4);
    let mut first = order_to(5);
    scenario.step_command(&mut first, 0);
    scenario.group = Scenario::new(5).group;
    scenario.step_command(&mut first, 5);
    assert_eq!(ending(first), (ResizeOutcome::Resized, Reason::Resized));

    // On this read, a size of 3 would name one member and delete two.
    scenario.group = Scenario::new(4).group;
    let mut second = order_to(3);

    assert_eq!(scenario.step_command(&mut second, 10), None);
    assert_eq!(
        ending(second),
        (ResizeOutcome::Progressing, Reason::EarlierResize)
    );
}

#[test]
fn queued_orders_keep_their_stored_form() {
    let at = "2001-01-01T00:00:00Z";
    let orders = serde_json::json!([
        {"group": "w", "change": {"add": 2}, "placed_at": at},
        {"group": "w", "change": {"remove": [{"id": "1", "server_id": "u1"}]}, "placed_at": at},
        {"group": "w", "change": {"withdraw": 1}, "placed_at": at},
    ]);

    let stored = serde_json::json!({"orders": orders});
    let record: ClusterRecord = serde_json::from_value(stored).unwrap();

    assert_eq!(serde_json::to_value(record).unwrap()["orders"], orders);
}

/// Three running members under magnum-cluster-api, and one that got "No valid host".
fn with_a_stillborn_machine() -> Scenario {
    let mut scenario = Scenario::new(3);
    scenario.group.driver = Driver::ClusterApi;
    scenario.group.members.push(Member::of_server(&Server {
        id: "u3".into(),
        name: "w-3".into(),
        status: "ERROR".into(),
        is_deleting: false,
        fault: "No valid host was found.".into(),
        launch: Launch::Never,
    }));
    scenario.group.node_count = 4;
    scenario
}

#[test]
fn a_failed_member_and_an_unhealthy_one_do_not_wait_for_each_other() {
    let mut scenario = with_a_stillborn_machine();
    scenario.group.members[1].state = MemberState::Degraded;
    let mut order = order_to_remove(&["u3", "u1"]);

    let first = scenario.step_command(&mut order, 0);
    assert!(matches!(first, Some(ControllerAction::Resize { resize, .. }) if resize.count == 3));

    // Cluster API may take either.
    scenario.group.members.remove(1);
    scenario.group.node_count = 3;
    scenario.step_command(&mut order, 5);
    let second = scenario.step_command(&mut order, 10);
    assert!(matches!(second, Some(ControllerAction::Resize { resize, .. }) if resize.count == 2));

    scenario.group.members.pop();
    scenario.group.node_count = 2;
    scenario.step_command(&mut order, 15);
    let report = order.into_report().unwrap();
    assert_eq!(report.outcome, ResizeOutcome::Resized);
    assert_eq!(report.removed, ["1", "u3"]);
}

#[test]
fn the_target_stays_down_when_the_removal_of_a_failed_member_comes_to_nothing() {
    let mut scenario = with_a_stillborn_machine();
    scenario.delete("openstack:///u3").unwrap();
    scenario.run(0..5);

    scenario.record.send_failed(&forbidden());
    scenario.run(5..15);

    assert!(!scenario.record.is_busy());
    let (cluster, now) = scenario.read(15);
    let offer = Offer::new(&cluster, &scenario.record, now);
    assert_eq!(offer.groups[0].target_size, 3);
}

#[test]
fn a_failed_member_that_may_have_a_node_is_not_reported_while_the_nodes_fail_to_read() {
    let mut scenario = Scenario::new(1);
    scenario.fail("1", FailureCause::JoinFailed);

    for (nodes, is_reported) in [(NodeReading::Read, true), (NodeReading::Failed, false)] {
        scenario.group.nodes = nodes;
        let (cluster, _) = scenario.read(0);
        let instances = cluster.groups[0].instances(&ProviderIdCache::default());
        assert_eq!(instances[1].problem.is_some(), is_reported);
    }
}
