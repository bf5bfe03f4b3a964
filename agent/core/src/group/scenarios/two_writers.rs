//! A command and the controller share one record, and either may be the first to see what happens.

use super::*;

/// A command has sent `order`, and is slow to look again. The members became `shown`, and the
/// controller has sent a request for one more.
fn overtaken_by_the_controller(mut order: ResizeOrder, shown: u32) -> (Scenario, ResizeOrder) {
    let mut scenario = Scenario::new(3);
    assert!(scenario.step_command(&mut order, 0).is_some());

    scenario.group = Scenario::new(shown).group;
    scenario.increase().unwrap();
    assert_eq!(scenario.run(5..10), ["5 Resized", "5 ResizeSent"]);

    scenario.group.node_count += 1;
    scenario.group.unlisted = 1;
    scenario.group.status = GroupStatus::Updating;
    (scenario, order)
}

#[test]
fn a_request_is_done_although_a_later_one_has_changed_the_count() {
    for (order, shown) in [(order_to(4), 4), (order_to_remove(&["2"]), 2)] {
        let (mut scenario, mut order) = overtaken_by_the_controller(order, shown);

        scenario.step_command(&mut order, 100);

        assert_eq!(ending(order), (ResizeOutcome::Resized, Reason::Resized));
    }
}

#[test]
fn behind_a_later_request_a_command_still_answers_for_its_own_members() {
    use MemberState::{Creating, Deleting, Failed, Running};

    let cases = [
        (order_to(5), 5, "4", Creating, ResizeOutcome::Progressing),
        (order_to(5), 5, "4", Failed, ResizeOutcome::Failed),
        (
            order_to_remove(&["2"]),
            2,
            "2",
            Deleting,
            ResizeOutcome::Progressing,
        ),
        (
            order_to_remove(&["2"]),
            2,
            "2",
            Running,
            ResizeOutcome::Failed,
        ),
    ];
    for (order, shown, id, state, expected) in cases {
        let (mut scenario, mut order) = overtaken_by_the_controller(order, shown);
        scenario.group.members.retain(|it| it.id != id);
        scenario.group.members.push(Member {
            state,
            ..running_member(id.parse().unwrap())
        });
        if state == Failed {
            scenario.group.unlisted = 0;
            scenario.fail("5", FailureCause::NoValidHost);
        }
        if state == Running {
            scenario.group.status = GroupStatus::Complete;
        }

        scenario.step_command(&mut order, 100);

        assert_eq!(ending(order).0, expected, "{state:?}");
    }
}

#[test]
fn a_command_leaves_the_controller_time_to_repeat_its_lost_request() {
    let mut scenario = Scenario::new(3);
    scenario.increase().unwrap();
    assert_eq!(scenario.run(0..5), ["0 ResizeSent"]);

    let mut order = order_to(6);
    assert_eq!(scenario.step_command(&mut order, 15), None);
    assert_eq!(scenario.run(20..25), ["20 ResizeRepeated"]);

    // Now the controller has gone.
    assert!(scenario.step_command(&mut order, 100).is_some());
}

#[test]
fn a_retraction_whose_answer_was_lost_does_not_pass_the_earlier_request_off_as_this_one() {
    let mut scenario = Scenario::new(3);
    scenario.step_command(&mut order_to(4), 0);
    scenario.group = Scenario::new(4).group;

    let mut order = order_to(5);
    assert!(scenario.step_command(&mut order, 5).is_some());
    scenario.record.intent = order.displaced.clone();
    scenario.step_command(&mut order, 30);

    assert_eq!(ending(order).0, ResizeOutcome::Failed);
}

#[test]
fn a_lost_removal_keeps_its_cordons_only_if_a_later_request_takes_its_member() {
    for (taken, keeps_cordons) in [("2", true), ("1", false)] {
        let mut scenario = Scenario::new(3);
        let mut stalled = order_to_remove(&["2"]);
        scenario.step_command(&mut stalled, 0);

        let mut later = order_to_remove(&["0", taken]);
        assert!(scenario.step_command(&mut later, 100).is_some());
        scenario.step_command(&mut stalled, 105);

        assert_eq!(stalled.keeps_cordons(), keeps_cordons);
        assert_eq!(ending(stalled).0, ResizeOutcome::Failed);
    }
}

/// A replacement of member 0, which has asked for its Node to be cordoned.
fn about_to_cordon() -> (Scenario, ReplaceOrder) {
    let mut scenario = Scenario::new(0);
    scenario.group.nodes = NodeReading::Read;
    scenario.add_ready_member();
    scenario.add_ready_member();

    let options = ReplaceOptions {
        member: "w-0".into(),
        local_volumes: true,
        ..ReplaceOptions::default()
    };
    let mut order = ReplaceOrder::new("w".into(), options, scenario.policy.clone());

    let action = scenario.step_replacement(&mut order, 0);
    assert!(matches!(action, Some(ControllerAction::MarkNode { .. })));
    (scenario, order)
}

fn cordoned(group: &str, index: u32) -> ActionAnswer {
    ActionAnswer::Cordoned {
        group: group.into(),
        member: Victim::of(&running_member(index)),
    }
}

/// That replacement, whose Node has just been cordoned.
fn replacing() -> (Scenario, ReplaceOrder) {
    let (mut scenario, order) = about_to_cordon();
    scenario.set_cordon(Cordon::ForRepair);
    scenario.answer(&cordoned("w", 0), &scenario.record.clone());
    (scenario, order)
}

const EMPTIED: ActionAnswer = ActionAnswer::Drained {
    obstacles: Vec::new(),
};

/// That replacement, which has its new member and has asked for a drain.
fn draining() -> (Scenario, ReplaceOrder) {
    let (mut scenario, mut order) = replacing();
    scenario.step_replacement(&mut order, 5);
    scenario.add_ready_member();

    let drain = scenario.step_replacement(&mut order, 10);
    assert!(matches!(drain, Some(ControllerAction::Drain { .. })));
    (scenario, order)
}

#[test]
fn the_cordon_of_another_node_does_not_count_for_a_replacement() {
    let cases = [
        (cordoned("w", 0), vec!["5 ReplacementFailed"]),
        (cordoned("w", 1), vec![]),
        (cordoned("other", 0), vec![]),
    ];
    for (answer, expected) in cases {
        let (mut scenario, _) = about_to_cordon();
        scenario.answer(&answer, &scenario.record.clone());

        assert_eq!(scenario.run(5..10), expected);
    }
}

#[test]
fn a_drain_is_done_again_if_another_has_written_to_the_record_meanwhile() {
    let (mut scenario, mut order) = draining();
    let asked = scenario.record.clone();

    let (cluster, now) = scenario.read(10);
    let said = Failure::new(Reason::Replacing, "cordoned again");
    let decision = Decision::warning(&cluster, &scenario.group, said, now);
    scenario.record.note(decision);
    scenario.answer(&EMPTIED, &asked);

    let action = scenario.step_replacement(&mut order, 15);
    assert!(matches!(action, Some(ControllerAction::Drain { .. })));
}

#[test]
fn a_refusal_takes_back_only_the_request_that_was_refused() {
    let refusal = ActionAnswer::NotAccepted {
        group: "w".into(),
        error: forbidden(),
    };
    let mut scenario = Scenario::new(3);
    scenario.increase().unwrap();
    assert_eq!(scenario.run(0..5), ["0 ResizeSent"]);
    let first = scenario.record.clone();

    scenario.answer(&refusal, &first);
    assert!(!scenario.record.is_busy());

    scenario.increase().unwrap();
    assert_eq!(scenario.run(5..10), ["5 ResizeSent"]);
    scenario.answer(&refusal, &first);
    assert!(scenario.record.is_busy());
}

#[test]
fn a_replacement_that_the_controller_has_called_off_is_not_begun_again() {
    let (mut scenario, mut order) = replacing();

    scenario.set_cordon(Cordon::Lifted);
    assert_eq!(scenario.run(5..10), ["5 ReplacementFailed"]);

    assert_eq!(scenario.step_replacement(&mut order, 10), None);
    assert_eq!(order.outcome, ReplaceOutcome::Failed);
}

#[test]
fn a_replacement_s_lost_removal_is_repeated_only_while_its_node_is_cordoned() {
    let cases = [
        (Cordon::ForRepair, "ResizeRepeated"),
        (Cordon::Lifted, "ReplacementFailed"),
    ];
    for (cordon, expected) in cases {
        let (mut scenario, mut order) = draining();
        scenario.answer(&EMPTIED, &scenario.record.clone());
        let removal = scenario.step_replacement(&mut order, 15);
        assert!(matches!(removal, Some(ControllerAction::Resize { .. })));

        scenario.set_cordon(cordon);
        let said = scenario.run(20..200);

        let is_first = said.first().is_some_and(|it| it.ends_with(expected));
        assert!(is_first, "{said:?}");
    }
}

impl Scenario {
    fn add_ready_member(&mut self) {
        let index = self.group.node_count;
        let node = MemberNode {
            name: format!("w-{index}"),
            is_ready: true,
            ..MemberNode::default()
        };

        self.group.members.push(Member {
            node: Some(node),
            ..running_member(index)
        });
        self.group.node_count += 1;
    }

    fn answer(&mut self, answer: &ActionAnswer, asked: &ClusterRecord) {
        let now = Timestamp::from_second(10).unwrap();
        self.record.note_answer(answer, asked, now);
    }

    /// That of member 0.
    fn set_cordon(&mut self, cordon: Cordon) {
        self.group.members[0].node.as_mut().unwrap().health.cordon = cordon;
    }

    fn step_replacement(
        &mut self,
        order: &mut ReplaceOrder,
        second: i64,
    ) -> Option<ControllerAction> {
        let (cluster, now) = self.read(second);
        self.record.step(&cluster, Duty::Replace(order), now).action
    }
}
