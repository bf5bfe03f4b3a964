//! Whether systemd would start a program's unit at all.
//!
//! See `ExecStart=` in <https://www.freedesktop.org/software/systemd/man/systemd.service.html>, and
//! `EnvironmentFile=` in <https://www.freedesktop.org/software/systemd/man/systemd.exec.html>.

use crate::Reason;
use crate::node::effective::{Program, exec_start_origin};
use crate::node::{Finding, Origin};
use crate::systemd::{EnvironmentFileFault, UnitName};

/// Unless the machine is `live`, a program that is missing may yet be installed.
pub(super) fn findings(program: &Program, live: bool) -> Vec<Finding> {
    let Some(invocation) = &program.invocation else {
        return Vec::new();
    };
    let at = exec_start_origin(invocation);
    let name = program.component.unit();

    let mut findings = Vec::new();
    for fault in &invocation.environment_file_faults {
        findings.push(bad_environment_file(fault, &name, &at, live));
    }

    if let Some(unit) = &program.unit
        && !unit.masked
        && unit.has_too_many_exec_starts()
    {
        let message = format!("systemd refuses {name}, which has more than one `ExecStart=`");
        let fix = "put an empty `ExecStart=` before this one";
        findings.push(Finding::error(Reason::MalformedFile, &at, message, fix));
    }

    if let Some(path) = &invocation.program
        && live
        && program.binary.is_none()
    {
        let message = format!("{name} starts {path}, which does not exist");
        let fix = "install it, for example by naming its package in `packages` of [runtime]";
        findings.push(Finding::error(Reason::ProgramMissing, &at, message, fix));
    }

    if !invocation.complete {
        let message = format!(
            "{name} starts {} through a script, so its flags were not checked",
            program.component
        );
        let fix = "start the program straight from `ExecStart=`";
        findings.push(Finding::warning(Reason::RulesSkipped, &at, message, fix));
    }
    findings
}

fn bad_environment_file(
    fault: &EnvironmentFileFault,
    unit: &UnitName,
    exec_start: &Origin,
    live: bool,
) -> Finding {
    match fault {
        EnvironmentFileFault::Missing(path) => {
            // An image's /run is empty, and another unit may fill it at boot.
            let certain = live || !(path.starts_with("/run") || path.starts_with("/var/run"));
            let path = path.display();
            let message = format!("{unit} does not start without the environment file {path}");
            let fix = "create it, or write `EnvironmentFile=-` to make it optional";
            Finding::error(Reason::MissingFile, exec_start, message, fix).error_if(certain)
        }
        EnvironmentFileFault::Exported(path, line) => {
            let at = Origin::line(path, *line);
            let message = "systemd ignores a line that starts with `export`";
            Finding::warning(Reason::MalformedFile, &at, message, "remove that word")
        }
        EnvironmentFileFault::Marked(path) => {
            let message =
                "the file starts with a byte order mark, so systemd ignores its first variable";
            let fix = "save it as UTF-8 without one";
            Finding::warning(Reason::MalformedFile, &Origin::file(path), message, fix)
        }
    }
}
