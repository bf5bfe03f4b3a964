//! What the controller does as time passes, which the tests of the binary would have to wait for.

use crate::Reason;
use jiff::Timestamp;

use super::*;

struct Scenario {
    group: Group,
    record: Record,
    policy: Policy,
}

impl Scenario {
    fn new(members: u32) -> Self {
        let member = |index| Member {
            id: format!("{index}"),
            server_id: Some(format!("u{index}")),
            ..Member::default()
        };
        let group = Group {
            name: "w".into(),
            node_count: members,
            status: Status::Complete,
            members: (0..members).map(member).collect(),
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
            record: Record::default(),
            policy: Policy::default(),
        }
    }

    fn fail(&mut self, id: &str, cause: Cause) {
        let problem = Some(Problem {
            cause,
            message: String::new(),
            vacant: cause != Cause::JoinFailed,
        });
        self.group.members.push(Member {
            id: id.into(),
            state: State::Failed,
            problem,
            ..Member::default()
        });
        (self.group.node_count, self.group.status) = (self.group.listed(), Status::Failed);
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

    fn delete(&mut self, id: &str) {
        let (cluster, now) = self.read(0);
        self.record
            .delete(&cluster, &cluster.groups[0], &[("", id)], now)
            .unwrap();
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
            let decisions = self.record.step(&cluster, &self.policy, now).decisions;
            said.extend(
                decisions
                    .iter()
                    .map(|decision| format!("{second} {}", decision.reason)),
            );
            self.record =
                serde_json::from_value(serde_json::to_value(&self.record).unwrap()).unwrap();
        }
        said
    }
}

#[test]
fn a_lost_request_is_repeated_twice_and_then_given_up() {
    let mut scenario = Scenario::new(3);
    scenario.delete("openstack:///u1");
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
fn a_request_is_not_repeated_over_someone_else_s() {
    let mut scenario = Scenario::new(3);
    scenario.delete("openstack:///u1");
    scenario.run(0..5);
    scenario.group = Scenario::new(5).group;
    assert_eq!(scenario.run(5..600), ["5 ChangedByOther"]);
}

#[test]
fn an_order_that_cannot_be_sent_expires() {
    let mut scenario = Scenario::new(3);
    scenario.group.status = Status::Updating;
    scenario.delete("openstack:///u1");
    assert_eq!(scenario.run(0..1200), ["905 OrderExpired"]);
}

#[test]
fn repair_removes_a_member_with_no_machine_and_leaves_one_that_has_one() {
    let mut scenario = Scenario::new(2);
    scenario.fail("2", Cause::JoinFailed);
    assert!(scenario.run(0..100).is_empty());
    scenario.fail("3", Cause::NeverStarted);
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
    scenario.fail("2", Cause::NoValidHost);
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
    scenario.fail("2", Cause::JoinFailed);
    assert_eq!(
        [0, 299, 300].map(|second| scenario.max_size(second)),
        [3, 3, u32::MAX]
    );
    scenario.fail("3", Cause::JoinFailed);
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
        GroupPolicy {
            manage_max: 6.try_into().ok(),
            ..GroupPolicy::default()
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
        scenario.group.quota.charge(
            "instances",
            "",
            Reading::Read(Usage {
                limit,
                used: members.into(),
                reserved: 0,
            }),
            1,
        );
        let (cluster, now) = scenario.read(second);
        let action = scenario.record.step(&cluster, &scenario.policy, now).action;
        assert_eq!(
            action,
            Some(Action::SetMax {
                group: "w".into(),
                max: expected
            })
        );
    }
}

#[test]
fn past_the_limit_of_orders_only_one_that_joins_the_last_is_taken() {
    let mut scenario = Scenario::new(300);
    let (cluster, now) = scenario.read(0);
    let mut order = |nodes: &[(&str, &str)]| {
        let (record, cluster) = (&mut scenario.record, cluster.clone());
        let cluster = record.foresee(cluster);
        match nodes {
            [] => record.increase(&cluster, &cluster.groups[0], 1, now),
            _ => record.delete(&cluster, &cluster.groups[0], nodes, now),
        }
    };
    for index in 0..128 {
        order(&[])
            .and_then(|()| order(&[("", &format!("openstack:///u{index}"))]))
            .unwrap();
    }
    assert_eq!(order(&[]).unwrap_err().reason, Reason::TooManyOrders);
    order(&[("", "openstack:///u200")]).unwrap();
    assert_eq!(scenario.record.waiting_orders(), 256);
}

#[test]
fn past_the_limit_the_oldest_removed_server_is_forgotten() {
    let mut scenario = Scenario::new(1002);
    let (cluster, now) = scenario.read(0);
    let request = Request {
        remove: Some((0..1001).map(|index| index.to_string()).collect()),
        ..Request::default()
    };
    let resize = plan(&cluster, &scenario.group, &request)
        .resize
        .unwrap()
        .unwrap();
    scenario.record.intend(&scenario.group, resize, now);
    scenario.group.members.drain(..1001);
    let (cluster, now) = scenario.read(0);
    let mut repeat = |id| {
        scenario
            .record
            .delete(&cluster, &cluster.groups[0], &[("", id)], now)
            .is_ok()
    };
    assert_eq!(
        ["openstack:///u0", "openstack:///u1"].map(&mut repeat),
        [false, true]
    );
}
