//! A pass with the machine's capacity, as `run --once` and the agent make it.

use plimsoll_core::status::{MeasuredCapacity, PassReport};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::capacity::DeviceProbes;
use serde_json::{Value, json};

use super::{Caller, PassRequest};
use crate::capacity::{CapacityReport, CapacitySurvey};
use crate::config::DesiredState;
use crate::exit::CommandError;

/// Makes one pass, and measures the machine as that left it. Missing hardware may fail the pass.
pub fn run_measured(
    desired: &DesiredState,
    request: PassRequest<'_>,
) -> Result<(PassReport, CapacityReport), CommandError> {
    // Bad expectations are bad input, so they must show before anything is changed.
    measure(desired).map_err(CommandError::bad_input)?;

    let mut report = super::run_for(Caller::Agent, desired, request)?;
    let mut measured = measure(desired).map_err(CommandError::failed)?;

    // The agent finds them at its own ticks.
    if request.order.is_none() {
        let survey = CapacitySurvey::lenient(desired.target.sysroot(), desired.target.root());
        let mut probes = DeviceProbes::default();
        measured.faults =
            (survey.faults(Some(&measured), &desired.state, &mut probes, false)).faults;
    }

    if measured.verdict.refusal().is_some() {
        report.error = Some(Failure::new(
            Reason::HardwareShortfall,
            &measured.verdict.message,
        ));
    }
    report.capacity = Some(MeasuredCapacity {
        capacity: measured.capacity.clone(),
        allocatable: measured.allocatable.clone(),
        hardware: json!(measured.hardware),
    });
    Ok((report, measured))
}

fn measure(desired: &DesiredState) -> Result<CapacityReport, Failure> {
    let sysroot = desired.target.sysroot();
    let root = desired.target.root();

    let mut report =
        match CapacitySurvey::begin(sysroot, root, None).and_then(|survey| survey.report()) {
            Ok(report) => report,
            // A kubelet configuration that cannot be read is the pass's to report. The kubelet's
            // defaults serve here.
            Err(unreadable) => {
                let mut report =
                    CapacityReport::new(CapacitySurvey::measure(sysroot, root)?, &Value::Null)?;
                report.findings.push(unreadable);
                report
            }
        };

    report.judge(&desired.config.capacity, &desired.state, sysroot)?;
    Ok(report)
}
