use super::*;
use crate::Failure;
use crate::machine::fake::Fake;
use crate::machine::{Action, Attributes, Command, Verb};
use crate::resource::{Context, File, Packages, Plan, Resource, Service};
use crate::systemd::UnitName;

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-extra.conf";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

fn file(path: &str) -> Step {
    let parents = Some(Attributes::default());
    let file = File {
        path: path.into(),
        contents: "new\n".into(),
        attributes: Attributes::default(),
        parents,
        secret: false,
    };
    Step::new(Label::new("test", path, "file.managed", path), file)
}

struct Run(Command);

impl Resource for Run {
    fn plan(&self, _: &Context<'_>) -> Result<Plan, Failure> {
        Ok(Plan::change(
            "run".into(),
            [],
            vec![Action::Run(self.0.clone())],
        ))
    }
}

fn command(line: &str) -> Step {
    Step::new(
        Label::new("test", line, "cmd.run", line),
        Run(Command::shell(line)),
    )
}

fn kubelet_watching_two_files() -> Graph {
    let mut graph = Graph::default();
    let watched = [DROP_IN, CONFIG].map(|path| graph.add(file(path)));
    let unit = UnitName::known("kubelet.service");
    let service = Service {
        unit,
        running: Some(true),
        enabled: Some(true),
        on_change: Verb::Restart,
    };
    graph.add(
        Step::new(
            Label::new("test", "kubelet", "service.running", "kubelet"),
            service,
        )
        .after(Relation::Watch, watched),
    );
    graph
}

fn running_kubelet() -> Fake {
    let mut machine = Fake::with(&[
        ("/lib/systemd/system/kubelet.service", "[Service]\n"),
        (CONFIG, "old\n"),
    ]);
    machine.start("kubelet");
    machine
}

#[test]
fn many_changes_cause_one_reload_and_one_restart_and_a_second_pass_does_nothing() {
    let (graph, mut machine) = (kubelet_watching_two_files(), running_kubelet());
    assert_eq!(
        converge(&graph, &mut machine, Mode::Apply)
            .unwrap()
            .changed(),
        3
    );
    assert_eq!(
        machine.take_systemctl(),
        ["daemon-reload", "restart kubelet.service"]
    );
    assert_eq!(
        converge(&graph, &mut machine, Mode::Apply)
            .unwrap()
            .changed(),
        0
    );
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
    machine
        .units
        .values_mut()
        .for_each(|unit| unit.enabled = Some(false));
    converge(&kubelet_watching_two_files(), &mut machine, Mode::Apply).unwrap();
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
        let finished = converge(&graph, &mut machine, Mode::Apply)
            .unwrap()
            .failed()
            == 0;
        machine.power_left = None;
        converge(&graph, &mut machine, Mode::Apply).unwrap();
        let seen = &machine.seen_by[&UnitName::known("kubelet.service")];
        assert!(
            [DROP_IN, CONFIG]
                .iter()
                .all(|path| seen[std::path::Path::new(path)] == b"new\n"),
            "after {steps} steps"
        );
        assert_eq!(machine.take_systemctl()[0], "daemon-reload");
        if finished {
            assert!(steps > 5);
            break;
        }
    }
}

#[test]
fn a_failure_is_one_cause_and_independent_work_goes_on() {
    let mut graph = Graph::default();
    let broken = graph.add(command("false"));
    let unit = graph.add(file("/unit").after(Relation::Require, [broken]));
    let restart = graph.add(command("restart").after(Relation::Watch, [unit]));
    graph.add(command("rescue").after(Relation::OnFail, [broken, restart]));
    let names = vec!["socat".try_into().unwrap()];
    let unrelated = graph.add(Step::new(
        Label::new("test", "socat", "pkg.installed", "socat"),
        Packages { names },
    ));
    graph.add(command("follow").after(Relation::OnChanges, [unrelated]));
    let mut machine = Fake::default();
    let mut pass = || converge(&graph, &mut machine, Mode::Apply).unwrap();
    let summary = |report: &Report| {
        report
            .steps
            .iter()
            .map(|step| (step.result().unwrap(), step.changed()))
            .collect::<Vec<_>>()
    };
    let first = pass();
    assert_eq!(
        summary(&first),
        [
            (false, true),
            (false, false),
            (false, false),
            (true, true),
            (true, true),
            (true, true)
        ]
    );
    assert_eq!((first.blocked_by(0), first.blocked_by(1)), (2, 0));
    assert_eq!(summary(&pass())[4..], [(true, false), (true, false)]);
}

#[test]
fn a_disk_that_takes_no_writes_loses_no_file_and_restarts_nothing() {
    let (graph, mut machine) = (kubelet_watching_two_files(), running_kubelet());
    machine.power_left = Some(0);
    let report = converge(&graph, &mut machine, Mode::Apply).unwrap();
    assert_eq!(
        (
            report.failed(),
            report.blocked_by(1),
            machine.text(CONFIG).as_str()
        ),
        (3, 1, "old\n")
    );
    assert_eq!(machine.log, [""; 0]);
    machine.power_left = None;
    assert_eq!(
        converge(&graph, &mut machine, Mode::Apply)
            .unwrap()
            .changed(),
        3
    );
}
