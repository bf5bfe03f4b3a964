//! What operators, peers and bad luck do to a node. A hint is lost as often as not.

use std::time::Duration;

use jiff::SignedDuration;

use super::shell::fault;
use super::world::BundleKind;
use super::{Simulation, Violation};
use crate::agent::{Event, PauseRecord};
use crate::heat::test_deployment;

const BUNDLE_KINDS: [BundleKind; 8] = [
    BundleKind::Ordinary,
    BundleKind::Ordinary,
    BundleKind::NeedsDrain,
    BundleKind::NeedsReboot,
    BundleKind::UpgradesAgent,
    BundleKind::HasFailingState,
    BundleKind::ChangesNothing,
    BundleKind::DoesNotCompile,
];

impl Simulation {
    pub fn disturb(&mut self) -> Result<(), Violation> {
        match self.dice.below(40) {
            0..=5 => self.publish_bundle(),
            6..=8 => self.deploy("UPDATE"),
            9 => self.deploy("DELETE"),
            10..=13 => return self.pause(),
            14..=21 => return self.set_pause(None),
            22..=24 => return self.crash(),
            25 => self.step_clock(),
            26 | 27 => return self.cut_off_api_server(),
            28..=30 => self.world.is_api_server_down = false,
            31 | 32 => return self.edit_configuration(),
            33 | 34 => self.world.has_edit_needing_drain = true,
            35 => self.world.is_shutting_down = self.dice.one_in(3),
            36 => return self.deliver(Event::PassRequested),
            37 => self.world.is_kubelet_running = false,
            _ => return self.deliver(Event::Touched("/file".into())),
        }
        Ok(())
    }

    /// Mends whatever only a person can, and publishes a bundle that can be used.
    pub fn calm_down(&mut self) -> Result<(), Violation> {
        self.is_calm = true;
        self.world.is_api_server_down = false;
        self.world.is_shutting_down = false;
        self.world.disk.pause = None;

        let serial = self.world.next_number();
        let mut kinds = vec![BundleKind::Ordinary, BundleKind::UpgradesAgent];
        if self.world.policy.controller_paces_rollouts {
            kinds.push(BundleKind::NeedsReboot);
        }
        self.world.bundles.insert(serial, self.dice.pick(&kinds));
        self.world.policy.bundle_poll = Some(Duration::from_secs(30));

        // An agent that may not change the node forgets a leave, and only a new one reads the
        // record again.
        if !self.world.policy.manage || self.rules.has_been_unmanaged {
            self.world.policy.manage = true;
            return self.crash();
        }
        self.deliver(Event::Reload(self.world.policy))
    }

    fn publish_bundle(&mut self) {
        let kind = self.dice.pick(&BUNDLE_KINDS);
        let serial = self.world.next_number();
        self.world.bundles.insert(serial, kind);
    }

    /// Heat lists only the newest deployment of each resource.
    fn deploy(&mut self, action: &str) {
        let resource = if action == "DELETE" { "leave" } else { "join" };
        let id = self.world.next_number().to_string();

        self.world
            .deployments
            .retain(|listed| listed.resource != resource);
        self.world
            .deployments
            .push(test_deployment(&id, action, resource));
        self.rules.note_listing(&self.world);
    }

    fn pause(&mut self) -> Result<(), Violation> {
        let length = Duration::from_secs(self.dice.below(60).into());
        self.set_pause(Some(PauseRecord::lasting(length, self.world.wall())))
    }

    fn set_pause(&mut self, pause: Option<PauseRecord>) -> Result<(), Violation> {
        self.world.disk.pause = pause;
        if self.dice.one_in(2) {
            return Ok(());
        }
        self.deliver(Event::PauseTouched)
    }

    fn step_clock(&mut self) {
        let minutes = i64::from(self.dice.below(60)) - 20;
        self.world.clock_error += SignedDuration::from_mins(minutes);
        self.rules.note_clock_step();
    }

    /// The controller gives up on a node that it cannot hear, and uncordons it.
    fn cut_off_api_server(&mut self) -> Result<(), Violation> {
        self.world.is_api_server_down = true;
        self.deliver(Event::NodeRead(Err(fault())))?;
        self.world.grant = None;
        Ok(())
    }

    fn edit_configuration(&mut self) -> Result<(), Violation> {
        self.world.policy.manage = !self.dice.one_in(8);
        self.world.policy.bundle_poll = Some(Duration::from_secs(30));
        self.rules.has_been_unmanaged |= !self.world.policy.manage;

        if self.dice.one_in(2) {
            return Ok(());
        }
        self.deliver(Event::Reload(self.world.policy))
    }
}
