//! A question that got no answer is never taken for "nothing there".

use super::sim::{CONTAINERD, DAEMON, KUBELET, NOTHING, Outage, Runtimes, Sim};
use crate::machine::Verb;
use crate::node::{Component, NodeConfig, Versions, validate};

const RESTARTS_DOCKER: &str = "runtime.docker.config.mtu = 1400";
const RELOADS_DOCKER: &str = "runtime.docker.config.labels = ['a=b']";

fn running_with(outage: Outage) -> Sim {
    let mut sim = Sim::running(Runtimes::Docker);
    sim.outage = Some(outage);
    sim
}

#[test]
fn a_dockerd_that_does_not_answer_is_not_restarted_until_it_does() {
    let mut sim = running_with(Outage::DockerInfo);
    assert_eq!(sim.dry_run(RESTARTS_DOCKER), "Unhealthy NeedsDrain");
    sim.assert_untouched(RESTARTS_DOCKER, "Unhealthy NeedsDrain");

    sim.outage = None;
    assert_eq!(sim.apply(RESTARTS_DOCKER), "");
    assert_eq!(sim.systemctl(), ["restart docker.service"]);
}

#[test]
fn a_dockerd_that_does_not_answer_is_not_restarted_through_containerd() {
    let sim = running_with(Outage::DockerInfo);
    let tie = "/etc/systemd/system/docker.service.d/tie.conf";
    sim.put(tie, "[Unit]\nRequires=containerd.service\n");

    sim.assert_untouched("runtime.sandbox_image = 'new'", "Unhealthy NeedsDrain");
}

#[test]
fn a_dockerd_that_is_still_starting_is_not_restarted() {
    let sim = Sim::new(Runtimes::Docker);
    sim.start(&["containerd", "docker"]);
    for unit in sim.fake.borrow_mut().units.values_mut() {
        unit.active = false;
    }

    sim.assert_untouched("", "NeedsDrain");
}

#[test]
fn a_dockerd_with_no_unix_socket_is_not_restarted() {
    let sim = Sim::new(Runtimes::Docker);
    let unit = "[Service]\nExecStart=/usr/bin/dockerd -H tcp://192.0.2.1:2376\n";
    sim.put("/lib/systemd/system/docker.service", unit);
    sim.start(&["containerd", "docker"]);

    sim.assert_untouched("", "NeedsDrain");
}

#[test]
fn a_dockerd_that_hangs_is_repaired_once_the_node_is_drained() {
    const REPAIR: &str = "runtime.docker.config.bridge = 'br0'";
    let mut sim = Sim::new(Runtimes::Docker);
    sim.put(DAEMON, r#"{"bridge": "deaf"}"#);
    sim.start(&["containerd", "docker"]);
    sim.assert_untouched(REPAIR, "NeedsDrain");

    sim.drained = true;
    assert_eq!(sim.apply(REPAIR), "");
    assert!(sim.seen(Component::Docker).contains("br0"));
}

#[test]
fn a_dockerd_that_is_stopped_is_repaired_and_started_without_a_drain() {
    let sim = Sim::running(Runtimes::Docker);
    sim.put(DAEMON, r#"{"bridge": "exits"}"#);
    sim.control(Verb::Restart, Component::Docker);
    sim.log();

    assert_eq!(sim.apply("runtime.docker.config.bridge = 'br0'"), "");
    assert_eq!(sim.systemctl(), ["start docker.service"]);
}

#[test]
fn an_undo_does_not_restart_a_slow_dockerd_that_the_change_left_alone() {
    let sim = Sim::running(Runtimes::Docker);

    let bad = "kubelet.config.providerID = 'overloads, then exits'";
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_eq!(sim.systemctl(), ["restart kubelet.service"; 2]);
}

#[test]
fn a_reload_that_could_not_be_confirmed_is_not_sent() {
    let mut sim = running_with(Outage::DockerEvents);
    sim.assert_untouched(RELOADS_DOCKER, "NeedsDrain");
    sim.assert_untouched(
        &format!("{RELOADS_DOCKER}\nkubelet.config.maxPods = 20"),
        "NeedsDrain",
    );

    // The profile was not to blame, so it is not held back.
    sim.outage = None;
    assert_eq!(sim.apply(RELOADS_DOCKER), "");
    assert_eq!(sim.systemctl(), ["reload docker.service"]);
}

#[test]
fn a_drained_node_takes_a_reload_that_cannot_be_confirmed() {
    let mut sim = running_with(Outage::DockerEvents);
    sim.drained = true;

    assert_eq!(sim.apply(RELOADS_DOCKER), "");
    assert_eq!(sim.systemctl(), ["reload docker.service"]);
}

#[test]
fn a_validator_that_never_finishes_does_not_restart_the_others_at_every_pass() {
    const CHANGE: &str = "runtime.docker.config.mtu = 1400\nruntime.sandbox_image = 'new'";
    let mut sim = running_with(Outage::DockerValidator);
    sim.docker_version = "26.1";

    assert_eq!(sim.apply(CHANGE), "RolledBack");
    sim.log();

    assert_eq!(sim.apply(CHANGE), "RolledBack");
    assert_eq!(sim.systemctl(), NOTHING);
}

#[test]
fn no_change_begins_while_systemd_cannot_say_what_works() {
    const CHANGE: &str = "kubelet.config.maxPods = 20";
    let mut sim = running_with(Outage::UnitState(Component::Kubelet));
    assert!(sim.apply(CHANGE).starts_with("CommandTimedOut"));
    assert_eq!(sim.log(), NOTHING);

    sim.outage = None;
    assert_eq!(sim.apply(CHANGE), "");
}

#[test]
fn one_slow_answer_does_not_cost_a_program_its_rollback() {
    let sim = Sim::running(Runtimes::Containerd);
    let good = sim.text(KUBELET);

    sim.kubelet_timeouts.set(1);
    let bad = "kubelet.config.providerID = 'exits'";
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_eq!(sim.seen(Component::Kubelet), good);
}

#[test]
fn a_validator_that_does_not_finish_allows_a_start_but_no_restart() {
    const CHANGE: &str = "runtime.sandbox_image = 'new'";
    let sim = running_with(Outage::Commands);
    let before = sim.text(CONTAINERD);
    assert!(sim.apply(CHANGE).starts_with("CommandTimedOut"));
    assert_eq!(sim.systemctl(), NOTHING);
    assert_eq!(sim.text(CONTAINERD), before);

    sim.control(Verb::Stop, Component::Containerd);
    sim.log();
    assert_eq!(sim.apply(CHANGE), "");
    assert_eq!(sim.systemctl(), ["start containerd.service"]);
}

#[test]
fn a_validator_that_does_not_finish_is_a_warning_of_check() {
    let sim = running_with(Outage::Commands);
    let node = NodeConfig::read(&sim, Versions::default()).unwrap();

    let finding = validate(&sim, &node, Component::Containerd).unwrap();
    assert_eq!(finding.code.as_str(), "RulesSkipped");
    assert!(!finding.is_error());
}

#[test]
fn no_file_is_rewritten_for_a_kubelet_that_fails_to_give_its_version() {
    let mut sim = Sim::new(Runtimes::Containerd);
    sim.kubelet_version = "1.26";
    assert_eq!(sim.apply(""), "");
    sim.log();

    // Going by a newer kubelet's rules, the endpoint would move from a flag to a key.
    sim.kubelet_version = "";
    sim.outage = Some(Outage::Commands);
    sim.assert_untouched("", "CommandTimedOut");
}

#[test]
fn images_that_cannot_be_listed_are_not_left_behind() {
    const MOVE: &str = "runtime.docker.config.data-root = '/data'";
    let mut sim = running_with(Outage::Listing("/var/lib/docker"));
    sim.assert_untouched(MOVE, "NeedsDrain");
    assert_eq!(sim.apply(RESTARTS_DOCKER), "");

    sim.drained = true;
    assert_eq!(sim.apply(MOVE), "");
}
