//! The operator's part in a history: one `group resize` after another, which may be interrupted,
//! killed or typed again. A command must send nothing undrained, and say truly whether it sent
//! anything.

use super::cloud::{Cloud, Machine, MachinePhase, NAMES};
use super::history::{Crash, History, RuleCheck};
use crate::group::{
    Cluster, ClusterRecord, ControllerAction, Driver, Duty, OrderStatus, Resize, ResizeOptions,
    ResizeOrder, ResizeOutcome, SendFailure,
};
use crate::{Failure, Reason};

/// A running `group resize`.
pub struct Command {
    group: usize,
    options: ResizeOptions,
    order: ResizeOrder,
    /// Magnum may have had a request from it.
    has_sent: bool,
}

impl Command {
    fn new(group: usize, options: ResizeOptions) -> Self {
        Self {
            group,
            order: ResizeOrder::new(NAMES[group].into(), options.clone()),
            options,
            has_sent: false,
        }
    }

    pub fn to_size(group: usize, size: u32, fence: bool) -> Self {
        Self::new(
            group,
            ResizeOptions {
                to: Some(size),
                fence,
                ..ResizeOptions::default()
            },
        )
    }
}

impl History<'_> {
    /// Starts a command, or now and then interrupts the one that runs, and perhaps types it again.
    pub fn operator_acts(&mut self, group: usize) -> RuleCheck {
        if self.command.is_none() {
            let options = self.choose_options(group);
            self.start_command(group, options);
        } else if self.dice.one_in(if self.setup.is_contest { 40 } else { 6 })
            && let Some(mut command) = self.command.take()
        {
            command.order.give_up("interrupted");
            self.check_ending(&command)?;

            if self.dice.one_in(2) {
                self.start_command(command.group, command.options);
            }
        }
        Ok(())
    }

    fn start_command(&mut self, group: usize, options: ResizeOptions) {
        self.say(|| {
            format!(
                "the operator resizes {} to {:?}, removing {:?}",
                NAMES[group], options.to, options.remove
            )
        });
        self.command = Some(Command::new(group, options));
    }

    fn choose_options(&mut self, group: usize) -> ResizeOptions {
        let pool = &self.cloud.pools[group];
        let size = (pool.node_count + self.dice.below(6)).saturating_sub(2);

        // A name that no machine has stands for a typing mistake. Indices and servers are both
        // small numbers here, so a name may also be ambiguous, or mean another member.
        let victim = pool.machines.get(self.dice.index_below(4));
        let name = victim
            .and_then(|machine| self.cloud.name_of(machine))
            .unwrap_or(u32::MAX);

        let (to, remove) = match self.dice.below(5) {
            0 | 1 => (Some(size), vec![]),
            2 | 3 => (None, vec![name.to_string()]),
            _ => (Some(size), vec![name.to_string()]),
        };
        ResizeOptions {
            to,
            remove,
            partial: self.dice.one_in(2),
            drain: self.dice.one_in(2),
            strict: false,
            fence: self.setup.has_fence,
            dry_run: self.dice.one_in(10),
        }
    }

    /// One turn of the running command, on a read that may be old.
    pub fn step_command(&mut self, seen: &Cloud) -> RuleCheck {
        let Some(mut command) = self.command.take() else {
            return Ok(());
        };
        let crash = self.roll_crash();
        if crash == Crash::BeforeStoring {
            return Ok(());
        }

        let mut record = self.record.clone();
        let mut cluster = seen.read();
        record.inform(&mut cluster, &self.policy, self.time());
        let action = self.step_and_drain(&mut command, &mut record, &cluster)?;
        let resize = match &action {
            Some(ControllerAction::Resize { resize, .. }) => Some(resize),
            _ => None,
        };

        if let Some(resize) = resize {
            if !command.order.is_sent() {
                check_choice(&command, seen, resize)?;
            }
            self.doom_those_allowed(&command.options, resize);
        }
        if !command.options.dry_run {
            self.record = record;
        }
        if crash == Crash::BeforeSending {
            return Ok(());
        }

        if let Some(resize) = resize {
            self.send_for(&mut command, seen, resize)?;
        }
        if let Some(ControllerAction::MoveFence { group, max }) = &action
            && !self.write_max(group, *max)
        {
            let conflict = SendFailure {
                cause: Failure::new(Reason::Conflict, ""),
                status: Some(409),
                may_have_acted: false,
                is_transient: false,
            };
            command.order.fence_failed(&mut self.record, &conflict);
        }
        self.say(|| format!("the command reads {seen} {:?}", command.order.status()));

        let is_waiting = matches!(command.order.status(), OrderStatus::Waiting(_));
        if is_waiting && !command.options.dry_run {
            self.command = Some(command);
            return Ok(());
        }

        if !command.options.dry_run && self.record.has_loose_fence(NAMES[command.group]) {
            self.lift_fence(command.group);
        }
        self.check_ending(&command)
    }

    /// Gives the write that the command is to make.
    fn step_and_drain(
        &mut self,
        command: &mut Command,
        record: &mut ClusterRecord,
        cluster: &Cluster,
    ) -> Result<Option<ControllerAction>, String> {
        let order = &mut command.order;
        let is_repeat = order.is_sent();
        let mut is_drained = false;
        order.read_anew(None);

        loop {
            let action = record
                .step(cluster, Duty::Resize(order), self.time())
                .action;
            if action.is_some() && command.options.dry_run {
                return Err(format!("a dry run asked for {action:?}"));
            }

            match action {
                None => return Ok(None),
                Some(ControllerAction::Drain { nodes, .. }) if !is_drained => {
                    let is_blocked = !self.is_calm && self.dice.one_in(3);
                    let obstacles = Vec::from_iter(is_blocked.then(|| "a pod".to_owned()));
                    is_drained = order.drained(nodes, Ok(obstacles));
                    if !is_drained {
                        return Ok(None);
                    }
                }
                Some(ControllerAction::MoveFence { .. }) => return Ok(action),
                Some(ControllerAction::Resize { .. })
                    if is_drained || is_repeat || !command.options.drain =>
                {
                    return Ok(action);
                }
                Some(action) => return Err(format!("a command asked out of turn for {action:?}")),
            }
        }
    }

    /// A size alone leaves the choice of members to plimsoll. With `--remove`, only those named may
    /// go.
    fn doom_those_allowed(&mut self, options: &ResizeOptions, resize: &Resize) {
        for victim in resize.remove.iter().chain(&resize.at_risk) {
            let Some(server) = &victim.server_id else {
                continue;
            };

            let is_named = options.remove.contains(&victim.id) || options.remove.contains(server);
            if is_named || options.remove.is_empty() {
                self.doomed.push(server.parse().unwrap());
            }
        }
    }

    /// Magnum may turn the request away, or take it and let the answer get lost.
    fn send_for(&mut self, command: &mut Command, seen: &Cloud, resize: &Resize) -> RuleCheck {
        let status = if self.refusal_of(NAMES[command.group], resize).is_some() {
            400
        } else if self.is_calm {
            202
        } else {
            self.dice.pick(&[429, 400, 504, 202, 202, 202, 202, 202])
        };
        let may_have_acted = matches!(status, 202 | 504);

        command.order.sending(&self.record);
        if may_have_acted {
            command.has_sent = true;
            self.send(seen, NAMES[command.group], resize)?;
        }

        let reason = if status == 429 {
            Reason::RateLimited
        } else {
            Reason::RequestRejected
        };
        let answer = match status {
            202 => Ok(()),
            _ => Err(SendFailure {
                cause: Failure::new(reason, ""),
                status: Some(status),
                may_have_acted,
                is_transient: status != 400,
            }),
        };
        command
            .order
            .answered(&mut self.record, resize, answer.as_ref().copied());
        Ok(())
    }

    fn check_ending(&mut self, command: &Command) -> RuleCheck {
        let status = command.order.status();
        let claims_nothing_sent = matches!(
            status,
            OrderStatus::Aborted(_)
                | OrderStatus::Ended(ResizeOutcome::Refused | ResizeOutcome::Unchanged, _)
        );
        if claims_nothing_sent && (command.has_sent || command.order.keeps_cordons()) {
            return Err(format!("a command that had sent ended as {status:?}"));
        }

        if command.has_sent && matches!(status, OrderStatus::Ended(ResizeOutcome::Resized, _)) {
            self.totals.commands_resized += 1;
        }
        Ok(())
    }
}

/// Under Heat, a size alone must not take a healthy member and leave a degraded one.
fn check_choice(command: &Command, seen: &Cloud, resize: &Resize) -> RuleCheck {
    if seen.driver != Driver::Heat || !command.options.remove.is_empty() {
        return Ok(());
    }

    let pool = &seen.pools[command.group];
    let running = pool.staying().filter(|it| it.phase == MachinePhase::Active);
    let ids = resize.nodes_to_remove();
    let (going, staying): (Vec<&Machine>, Vec<&Machine>) =
        running.partition(|machine| ids.contains(&machine.index.to_string().as_str()));

    if going.iter().any(|it| !it.is_flaky) && staying.iter().any(|it| it.is_flaky) {
        return Err(format!(
            "a degraded member outlives a healthy one: {resize:?}"
        ));
    }
    Ok(())
}
