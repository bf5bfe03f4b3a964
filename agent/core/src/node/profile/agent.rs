//! The files that make the agent's own unit run the release in `[programs.plimsoll]`.
//!
//! A running agent is first replaced on trial, by one drop-in. If the new agent fails, or ends no
//! pass in time, systemd renames that drop-in and starts the old one. This needs no working plimsoll,
//! and holds across a power cut.

use std::path::Path;

use super::edit::FileEdit;
use super::graph::{keep_link, write_file};
use super::releases::LinkEdit;
use super::units::{HEADER, starting};
use crate::engine::{Graph, GraphStep, Requisite};
use crate::machine::{Files, Overlay};
use crate::node::programs::{Build, ProgramName};
use crate::systemd::{Invocation, Unit, UnitName};
use crate::{Failure, Reason};

const DROP_IN: &str = "/etc/systemd/system/plimsoll.service.d/90-plimsoll.conf";
pub(in crate::node) const TRIAL: &str = "/etc/systemd/system/plimsoll.service.d/95-trial.conf";
/// What systemd leaves of a trial that has failed. It reads only `*.conf`.
pub(in crate::node) const FAILED_TRIAL: &str =
    "/etc/systemd/system/plimsoll.service.d/95-trial.failed";
/// Tells the end of the new agent from that of the old one, which stops under the same drop-in.
const HAS_STARTED: &str = "/run/plimsoll-trial";
pub(in crate::node) const TRIAL_SECONDS: u32 = 600;

/// `plimsoll.service`, as it would be with none of these files.
pub(in crate::node) struct AgentUnit {
    /// `None` if there is no such unit.
    pub invocation: Option<Invocation>,
}

impl AgentUnit {
    pub fn name() -> UnitName {
        UnitName::known("plimsoll.service")
    }

    /// Fails for a unit whose program cannot be replaced.
    pub fn read(files: &dyn Files) -> Result<Self, Failure> {
        let mut baseline = Overlay::new(files);
        for path in [DROP_IN, TRIAL] {
            baseline.put(Path::new(path), None)?;
        }

        let invocation = match Unit::load(&baseline, &Self::name())? {
            Some(unit) => Invocation::of(&baseline, &unit, "plimsoll")?,
            None => None,
        };
        if invocation.as_ref().is_some_and(|it| it.program.is_none()) {
            let message = "plimsoll.service starts the agent through a shell or a container, \
                           so [programs.plimsoll] would have no effect; upgrade it there";
            return Err(Failure::new(Reason::CannotPassFlag, message));
        }
        Ok(Self { invocation })
    }

    /// Makes `build` the agent for good, or with `None` goes back to the unit's own. Any trial ends.
    pub fn keep(&self, files: &dyn Files, build: Option<&Build>) -> Result<Graph, Failure> {
        let name = ProgramName::Plimsoll;
        let start = self.exec_start(&name.current_executable());
        let drop_in = build
            .and(start)
            .map(|it| format!("{HEADER}[Service]\n{it}"));

        let links = LinkEdit::switch(files, name, build)?;
        let mut steps: Vec<GraphStep> = links.iter().map(keep_link).collect();
        steps.extend([write(DROP_IN, drop_in), write(TRIAL, None)]);

        // At no moment may the unit name a link that is not there.
        if build.is_none() {
            steps.rotate_left(links.len());
        }
        Ok(in_turn(steps))
    }

    /// Has the unit's next start run `build`, and the one after that the old agent again.
    pub fn trial(&self, build: &Build) -> Graph {
        let start = self.exec_start(&build.executable()).unwrap_or_default();
        let drop_in = format!(
            "{HEADER}[Service]\n\
             {start}\
             RuntimeMaxSec={TRIAL_SECONDS}\n\
             ExecStartPre=/bin/sh -c ': >{HAS_STARTED}'\n\
             ExecStopPost=/bin/sh -c 'if [ $$SERVICE_RESULT != success -a -e {HAS_STARTED} ]; \
             then mv {TRIAL} {FAILED_TRIAL} && sync && systemctl daemon-reload; fi'\n"
        );

        in_turn(vec![write(HAS_STARTED, None), write(TRIAL, Some(drop_in))])
    }

    fn exec_start(&self, executable: &Path) -> Option<String> {
        let line = &self.invocation.as_ref()?.start.value;
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        let program = starting(first, executable);
        Some(format!("ExecStart=\nExecStart={program} {rest}\n"))
    }
}

fn write(path: &str, text: Option<String>) -> GraphStep {
    write_file("plimsoll", &FileEdit::new(path, text, None))
}

/// Each step runs only if the one before it has worked.
fn in_turn(steps: Vec<GraphStep>) -> Graph {
    let mut graph = Graph::default();
    let mut last = None;
    for step in steps {
        last = Some(graph.add(step.after(Requisite::Require, last)));
    }
    graph
}
