//! These resources and the engine together, on a machine in memory.

use std::path::Path;

use super::{File, Packages, Service};
use crate::Failure;
use crate::engine::{
    Graph, GraphReport, GraphStep, Mode, PlanContext, Requisite, Resource, ResourcePlan, converge,
};
use crate::machine::fake::FakeMachine;
use crate::machine::{Action, Attributes, Command, StepLabel, UnitName, Verb};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-extra.conf";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// Runs its command every time.
struct Run(Command);

impl Resource for Run {
    fn plan(&self, _: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let actions = vec![Action::Run(self.0.clone())];
        Ok(ResourcePlan::change("run".into(), [], actions))
    }
}

fn step(state: &str, id: &str, resource: impl Resource + 'static) -> GraphStep {
    GraphStep::new(StepLabel::new("test", id, state, id), resource)
}

fn command(line: &str) -> GraphStep {
    step("cmd.run", line, Run(Command::shell(line)))
}

fn package(name: &str) -> GraphStep {
    let names = vec![name.try_into().unwrap()];
    step("pkg.installed", name, Packages { names })
}

fn file(path: &str) -> GraphStep {
    let file = File {
        path: path.into(),
        contents: "new\n".into(),
        attributes: Attributes::default(),
        parents: Some(Attributes::default()),
        secret: false,
    };
    step("file.managed", path, file)
}

fn kubelet_watching_two_files() -> Graph {
    let mut graph = Graph::default();
    let watched = [DROP_IN, CONFIG].map(|path| graph.add(file(path)));

    let service = Service {
        unit: UnitName::known("kubelet.service"),
        running: Some(true),
        enabled: Some(true),
        on_change: Verb::Restart,
    };
    graph.add(step("service.running", "kubelet", service).after(Requisite::Watch, watched));
    graph
}

fn running_kubelet() -> FakeMachine {
    let mut machine = FakeMachine::with(&[
        ("/lib/systemd/system/kubelet.service", "[Service]\n"),
        (CONFIG, "old\n"),
    ]);
    machine.start("kubelet");
    machine
}

fn apply(graph: &Graph, machine: &mut FakeMachine) -> GraphReport {
    converge(graph, machine, Mode::Apply).unwrap()
}

/// For each step, whether it succeeded and whether it changed.
fn results(report: &GraphReport) -> Vec<(bool, bool)> {
    report
        .steps
        .iter()
        .map(|step| (step.result().unwrap(), step.changed()))
        .collect()
}

#[test]
fn many_changes_cause_one_reload_and_one_restart_and_a_second_pass_does_nothing() {
    let graph = kubelet_watching_two_files();
    let mut machine = running_kubelet();

    assert_eq!(apply(&graph, &mut machine).changed(), 3);
    assert_eq!(
        machine.take_systemctl(),
        ["daemon-reload", "restart kubelet.service"]
    );

    assert_eq!(apply(&graph, &mut machine).changed(), 0);
    assert_eq!(machine.log, [""; 0]);
}

#[test]
fn a_dry_run_shows_diffs_and_the_restart_and_touches_nothing() {
    let mut machine = running_kubelet();

    let report = converge(&kubelet_watching_two_files(), &mut machine, Mode::DryRun).unwrap();

    assert!(report.steps.iter().all(|step| step.result().is_none()));
    assert_eq!(report.steps[1].changes["diff"], "@@ -1 +1 @@\n-old\n+new\n");
    assert_eq!(report.steps[2].comment, "would restart kubelet.service");
    assert_eq!(machine.log, [""; 0]);
}

#[test]
fn enabling_a_unit_does_not_swallow_its_restart() {
    let mut machine = running_kubelet();
    for unit in machine.units.values_mut() {
        unit.enabled = Some(false);
    }

    apply(&kubelet_watching_two_files(), &mut machine);

    assert_eq!(
        machine.take_systemctl(),
        [
            "daemon-reload",
            "enable kubelet.service",
            "restart kubelet.service"
        ]
    );
}

#[test]
fn a_restart_is_still_owed_after_a_crash_at_any_step() {
    let graph = kubelet_watching_two_files();

    for steps in 0.. {
        let mut machine = running_kubelet();
        machine.power_left = Some(steps);
        let finished = apply(&graph, &mut machine).failed() == 0;

        machine.power_left = None;
        apply(&graph, &mut machine);

        let seen = &machine.seen_by[&UnitName::known("kubelet.service")];
        for path in [DROP_IN, CONFIG] {
            assert_eq!(seen[Path::new(path)], b"new\n", "after {steps} steps");
        }
        assert_eq!(machine.take_systemctl()[0], "daemon-reload");

        if finished {
            assert!(steps > 5);
            break;
        }
    }
}

#[test]
fn a_failure_is_one_cause_and_independent_work_goes_on() {
    const FAILED: (bool, bool) = (false, true);
    const BLOCKED: (bool, bool) = (false, false);
    const CHANGED: (bool, bool) = (true, true);
    const UNCHANGED: (bool, bool) = (true, false);

    let mut graph = Graph::default();
    let broken = graph.add(command("false"));
    let unit = graph.add(file("/unit").after(Requisite::Require, [broken]));
    let restart = graph.add(command("restart").after(Requisite::Watch, [unit]));
    graph.add(command("rescue").after(Requisite::OnFail, [broken, restart]));
    let unrelated = graph.add(package("socat"));
    graph.add(command("follow").after(Requisite::OnChanges, [unrelated]));
    let mut machine = FakeMachine::default();

    let first = apply(&graph, &mut machine);
    assert_eq!(
        results(&first),
        [FAILED, BLOCKED, BLOCKED, CHANGED, CHANGED, CHANGED]
    );
    assert_eq!(first.blocked_by(0), 2);
    assert_eq!(first.blocked_by(1), 0);

    let second = apply(&graph, &mut machine);
    assert_eq!(results(&second)[4..], [UNCHANGED, UNCHANGED]);
}

#[test]
fn a_disk_that_takes_no_writes_loses_no_file_and_restarts_nothing() {
    let graph = kubelet_watching_two_files();
    let mut machine = running_kubelet();

    machine.power_left = Some(0);
    let report = apply(&graph, &mut machine);
    assert_eq!(report.failed(), 3);
    assert_eq!(report.blocked_by(1), 1);
    assert_eq!(machine.text(CONFIG), "old\n");
    assert_eq!(machine.log, [""; 0]);

    machine.power_left = None;
    assert_eq!(apply(&graph, &mut machine).changed(), 3);
}
