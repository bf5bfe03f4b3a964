//! `group resize`: gives the controller one order, and says what became of it.

use clap::{ArgGroup, Args};
use plimsoll_core::group::{ControllerPolicy, ResizeOptions, ResizeOutcome, ResizeReport};

use super::target::{GroupArguments, command_error};
use super::workload::WorkloadArguments;
use crate::config::GlobalArgs;
use crate::controller::group::hints_for;
use crate::controller::group::resize::Resizer;
use crate::controller::group::warn_of_unknown_names;
use crate::controller::store::RecordStore;
use crate::exit::{CommandError, Exit};

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Arguments {
    /// The final size
    #[arg(long, value_name = "N", group = "change")]
    to: Option<u32>,
    /// A member to remove, by stack index, server UUID, provider ID or node name; repeatable
    #[arg(long, value_name = "ID", group = "change")]
    remove: Vec<String>,
    /// Grant what fits, rather than all or nothing
    #[arg(long)]
    partial: bool,
    /// Refuse if a name given to --remove is no member of the group
    #[arg(long)]
    strict: bool,
    /// Do not ask before a running member is removed undrained
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    workload: WorkloadArguments,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    wait: u64,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: GroupArguments,
}

impl Arguments {
    fn options(&self, drain: bool, policy: &ControllerPolicy) -> ResizeOptions {
        ResizeOptions {
            to: self.to,
            remove: self.remove.clone(),
            partial: self.partial,
            drain,
            fence: policy.fence,
            strict: self.strict,
            dry_run: self.dry_run,
        }
    }
}

/// Prints the document of every order that could be judged, refused ones included.
pub async fn run(
    arguments: &Arguments,
    policy: &ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let kube = arguments.workload.kube()?;
    let (cloud, group) = arguments.target.open().await?;
    warn_of_unknown_names(&cloud, policy).await;

    let store = arguments
        .workload
        .store(&cloud, kube.as_ref(), global)
        .await?;
    let is_shared = matches!(store, RecordStore::ConfigMap(_));

    let kube = kube.as_deref();
    let options = arguments.options(kube.is_some(), policy);
    let mut resizer = Resizer::new(&cloud, kube, group.clone(), options, policy, store);
    if is_shared {
        resizer
            .recall_marks(&RecordStore::file(global, cloud.uuid()))
            .await;
    }
    if arguments.yes {
        resizer.assume_yes();
    }
    let mut report = resizer
        .run(super::wait(arguments.wait))
        .await
        .map_err(command_error)?;

    add_remarks(&mut report, kube.is_some());
    for hint in hints_for(&report.not_members, &cloud, &group, kube).await {
        report.explanation.message += &format!("; {hint}");
    }
    global
        .output
        .print(&report, |report| report.explanation.message.clone());

    Ok(match report.outcome {
        ResizeOutcome::Resized | ResizeOutcome::Unchanged => Exit::Holds,
        ResizeOutcome::Refused | ResizeOutcome::Failed => Exit::Failed,
        ResizeOutcome::Progressing => Exit::Progressing,
    })
}

/// The table is the message alone, so it must say what the other fields do.
fn add_remarks(report: &mut ResizeReport, can_drain: bool) {
    let ResizeReport {
        requested, granted, ..
    } = *report;
    let message = &mut report.explanation.message;

    let is_trimmed = report.outcome != ResizeOutcome::Refused && granted < requested;
    if is_trimmed && !report.limited_by.is_empty() {
        let limits = report.limited_by.join(", ");
        *message += &format!("; granted {granted} of {requested}, limited by {limits}");
    }

    if !report.not_members.is_empty() {
        *message += &format!("; not members: {}", report.not_members.join(", "));
    }

    if !report.removed.is_empty() && !can_drain {
        *message += "; nothing is drained without --kubeconfig";
    }
}
