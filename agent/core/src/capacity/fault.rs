//! Decides which of a machine's parts have failed, and whether it can still work.
//! A fault that says "cannot work" can get the machine replaced, so in doubt it says the other.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::health::{DiskReading, DiskTrouble, HealthReadings, Port, PortLink, RaidArray};
use super::verdict::ExpectationSource;
use super::{Hardware, HardwarePart, HardwareVerdict, rounded_size};
use crate::kubernetes::NodeObject;
use crate::{Failure, Reason};

/// The Node's condition that sums the faults up.
pub const FAULT_CONDITION: &str = "HardwareFault";
/// The annotation that lists them. A sound machine's Node has none.
pub(super) const FAULTS_ANNOTATION: &str = "plimsoll/faults";
const FORMAT: u64 = 1;
/// A failing bus can take hundreds of devices with it.
const MAX_PUBLISHED: usize = 16;

/// The bits of "Critical Warning", lowest first: see "SMART / Health Information" in
/// <https://nvmexpress.org/specification/nvm-express-base-specification/>.
const NVME_WARNINGS: [&str; 6] = [
    "its spare blocks are running out",
    "its temperature is past a threshold",
    "it is no longer reliable",
    "it has become read-only",
    "the backup of its cache has failed",
    "its persistent memory has become read-only",
];
const NVME_TEMPERATURE: u8 = 1 << 1;

/// One part that has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: Reason,
    /// The device's name.
    pub part: String,
    pub message: String,
    pub effect: FaultEffect,
}

/// What a fault means for the node. The worse sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultEffect {
    CannotWork,
    /// It goes on working, with less to spare.
    LostRedundancy,
}

/// All that one look at a machine found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultReport {
    /// The worst first.
    pub faults: Vec<Fault>,
    /// Why there may be more.
    pub unread: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
struct FaultsAnnotation {
    format: u64,
    faults: Vec<Fault>,
}

impl Fault {
    fn new(kind: Reason, part: &str, message: String, effect: FaultEffect) -> Self {
        Self {
            kind,
            part: part.into(),
            message,
            effect,
        }
    }

    /// For a measurement that does not end. No read says which device it waits for.
    pub fn hanging_read() -> Self {
        let message = "a read of the machine's devices, or of the kubelet's files, hangs";
        Self::new(
            Reason::ReadHangs,
            "machine",
            message.into(),
            FaultEffect::CannotWork,
        )
    }

    /// What the Node's agent has published. An annotation that cannot be read lists none.
    pub fn published_on(node: &NodeObject) -> Vec<Self> {
        let parsed = node.annotation(FAULTS_ANNOTATION).map(serde_json::from_str);
        match parsed {
            Some(Ok(FaultsAnnotation {
                format: FORMAT,
                faults,
            })) => faults,
            _ => Vec::new(),
        }
    }
}

impl FaultEffect {
    /// As the JSON and the metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CannotWork => "cannot_work",
            Self::LostRedundancy => "lost_redundancy",
        }
    }

    fn unless_spared(is_spared: bool) -> Self {
        if is_spared {
            Self::LostRedundancy
        } else {
            Self::CannotWork
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} on {}: {}", self.kind, self.part, self.message)
    }
}

impl FaultReport {
    /// `measured` is `None` if the inventory failed. `pod_failure` is why the last throw-away pod
    /// did not start.
    pub fn find(
        readings: &HealthReadings,
        measured: Option<(&Hardware, &HardwareVerdict)>,
        pod_failure: Option<Failure>,
    ) -> Self {
        let mut faults = Vec::new();

        for filesystem in &readings.unwritable {
            let message = format!(
                "the filesystem of {} {}",
                filesystem.directory, filesystem.why
            );
            let (kind, effect) = (Reason::FilesystemUnwritable, FaultEffect::CannotWork);
            faults.push(Fault::new(kind, &filesystem.device, message, effect));
        }
        faults.extend(readings.disks.iter().map(|it| disk(it, &readings.arrays)));
        faults.extend(readings.arrays.iter().filter_map(array));
        faults.extend(counted_errors(readings));
        faults.extend(
            readings
                .ports
                .iter()
                .filter_map(|it| port(it, &readings.ports)),
        );

        if let Some((hardware, verdict)) = measured {
            faults.extend(missing_parts(hardware, verdict, &readings.arrays));
        }
        if let Some(Failure { message, .. }) = pod_failure {
            let effect = FaultEffect::CannotWork;
            faults.push(Fault::new(
                Reason::PodDoesNotStart,
                "runtime",
                message,
                effect,
            ));
        }

        let is_worse = |fault: &Fault| fault.effect == FaultEffect::CannotWork;
        let (mut faults, lesser): (Vec<_>, Vec<_>) = faults.into_iter().partition(is_worse);
        faults.extend(lesser);
        Self {
            faults,
            unread: readings.unread.clone(),
        }
    }

    /// Those that go on the Node.
    pub(super) fn published(&self) -> &[Fault] {
        &self.faults[..self.faults.len().min(MAX_PUBLISHED)]
    }

    /// `None` for a machine that has no fault.
    pub(super) fn annotation(&self) -> Option<String> {
        let annotation = FaultsAnnotation {
            format: FORMAT,
            faults: self.published().to_vec(),
        };
        let text = serde_json::to_string(&annotation).ok();
        text.filter(|_| !self.faults.is_empty())
    }
}

fn disk(disk: &DiskReading, arrays: &[RaidArray]) -> Fault {
    // A dead member leaves its array's list when it is removed, which is the first step to mend it.
    let covers =
        |it: &RaidArray| it.missing > 0 || it.members.iter().any(|it| is_on(it, &disk.name));
    let mut sparing = arrays.iter().filter(|it| it.survives(it.missing.max(1)));
    let mut is_spared = sparing.any(covers);

    let message = match &disk.trouble {
        DiskTrouble::State(state) => {
            // An administrator can set this too. A filesystem that needs the disk fails by itself.
            is_spared |= state == "offline";
            format!("its driver calls it {state}")
        }
        DiskTrouble::CriticalWarning(bits) => {
            // Another machine in the same room would be as hot.
            is_spared |= *bits == NVME_TEMPERATURE;

            let mut message = format!("critical warning {bits:#04x}");
            for (bit, meaning) in NVME_WARNINGS.iter().enumerate() {
                if bits >> bit & 1 == 1 {
                    message += &format!("; {meaning}");
                }
            }
            message
        }
    };
    let effect = FaultEffect::unless_spared(is_spared);
    Fault::new(Reason::DiskFailing, &disk.name, message, effect)
}

/// `sda1` is on `sda`, and `nvme1n1p2` on `nvme1`. `sdaa` and `nvme10n1` are on neither.
fn is_on(device: &str, disk: &str) -> bool {
    let is_numbered = disk.ends_with(|c: char| c.is_ascii_digit());
    let rest = device.strip_prefix(disk).map(|rest| rest.chars().next());
    rest.is_some_and(|next| next.is_none_or(|next| next.is_ascii_digit() != is_numbered))
}

impl RaidArray {
    /// Whether it keeps its data without so many members. RAID 10 depends on which they are, and the
    /// kernel calls it broken if they are the wrong ones.
    fn survives(&self, missing: u64) -> bool {
        let most = match self.level.as_str() {
            "raid0" | "linear" => 0,
            "raid4" | "raid5" => 1,
            "raid6" => 2,
            _ if self.size == 0 => u64::MAX,
            _ => self.size - 1,
        };
        missing <= most && !self.is_broken
    }
}

fn array(array: &RaidArray) -> Option<Fault> {
    let works = array.survives(array.missing);
    let message = match array.missing {
        0 if works => return None,
        0 => "the array has lost a member that it cannot do without".into(),
        missing => format!("the array lacks {missing} of its members"),
    };

    let effect = FaultEffect::unless_spared(works);
    Some(Fault::new(
        Reason::RaidDegraded,
        &array.name,
        message,
        effect,
    ))
}

fn counted_errors(readings: &HealthReadings) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (kind, counts, what) in [
        (
            Reason::MemoryErrors,
            &readings.uncorrected_memory_errors,
            "uncorrected",
        ),
        (Reason::PcieErrors, &readings.fatal_pcie_errors, "fatal"),
    ] {
        for errors in counts.iter().filter(|it| it.count > 0) {
            let message = format!("{what} errors since boot: {}", errors.count);
            // The kernel resets the link after a fatal error, and the device often comes back.
            let effect =
                FaultEffect::unless_spared(kind == Reason::PcieErrors && errors.count == 1);
            faults.push(Fault::new(kind.clone(), &errors.device, message, effect));
        }
    }

    // The kernel also retires pages ahead of time, for errors that were corrected.
    if readings.corrupted_bytes > 0 {
        let size = rounded_size(readings.corrupted_bytes);
        let message = format!("the kernel has taken {size} of bad memory out of use");
        let effect = FaultEffect::LostRedundancy;
        faults.push(Fault::new(Reason::MemoryErrors, "memory", message, effect));
    }
    faults
}

/// Nothing says what a port outside a bond is for, so any other that is up may stand in for it.
fn port(port: &Port, all: &[Port]) -> Option<Fault> {
    if port.link != PortLink::Lost {
        return None;
    }

    let mut others = all.iter().filter(|it| it.link == PortLink::Up);
    let is_spared = others.any(|it| port.bond.is_none() || it.bond == port.bond);
    let message = match &port.bond {
        Some(bond) => format!("this member of {bond} has no link"),
        None => "the port has lost its link".into(),
    };

    let effect = FaultEffect::unless_spared(is_spared);
    Some(Fault::new(Reason::LinkDown, &port.name, message, effect))
}

fn missing_parts(
    hardware: &Hardware,
    verdict: &HardwareVerdict,
    arrays: &[RaidArray],
) -> Vec<Fault> {
    let is_mirrored = arrays.iter().any(|it| it.survives(it.missing.max(1)));

    let mut faults = Vec::new();
    for comparison in verdict.comparisons.iter().filter(|it| it.short) {
        let is_spared = match comparison.part {
            // What the first boot counted may have been a volume, which has moved with its pod.
            HardwarePart::Disks | HardwarePart::DiskSize => {
                is_mirrored || comparison.source == ExpectationSource::FirstBoot
            }
            // Someone may only have switched them off, as `nosmt` does.
            HardwarePart::Cpus | HardwarePart::Sockets => !hardware.cpus.offline.is_empty(),
            // One that is given to a pod is not seen either.
            HardwarePart::Nics => true,
            _ => false,
        };

        let (part, effect) = (
            comparison.part.name(),
            FaultEffect::unless_spared(is_spared),
        );
        faults.push(Fault::new(
            Reason::PartMissing,
            part,
            comparison.to_string(),
            effect,
        ));
    }
    faults
}
