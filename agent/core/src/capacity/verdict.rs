//! Holds what was measured against what was expected. A healthy machine always shows less memory
//! than was installed, so sizes have an allowance; it is kept below one DIMM in forty-eight.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CapacityPolicy, Hardware, HardwarePart, OnShortfall, PartAmounts};
use crate::{Failure, Observed, Reason};

/// Whether a machine has all that is expected of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HardwareVerdict {
    pub outcome: HardwareOutcome,
    /// Names every shortfall; empty if there is none.
    pub message: String,
    /// One for each part of which something is expected.
    pub comparisons: Vec<PartComparison>,
    /// Why a record of what is expected could not be read. More may then be missing than is named.
    #[serde(skip)]
    pub unread_record: Option<Failure>,
}

/// What the verdict means for the machine's join.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HardwareOutcome {
    /// Nothing that was expected is missing.
    #[default]
    Complete,
    /// Something is missing, and the machine joins anyway.
    Degraded,
    /// Something is missing, and the join fails.
    Refused,
}

/// One part, as expected and as measured. Amounts are counts, or bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PartComparison {
    pub part: HardwarePart,
    pub expected: u64,
    pub measured: u64,
    /// How far it may fall short and still count as whole.
    pub allowance: u64,
    pub source: ExpectationSource,
    pub short: bool,
}

/// Who expects an amount, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExpectationSource {
    Config,
    Input,
    FirstBoot,
}

impl HardwareVerdict {
    /// Judges by the records that could be read. `inputs` is the deployment's object of names and
    /// values, or null. It fails only on a malformed input.
    pub fn reach(
        hardware: &Hardware,
        policy: &CapacityPolicy,
        inputs: &Observed<Value>,
        first_boot: &Observed<PartAmounts>,
    ) -> Result<Self, Failure> {
        let mut verdict = Self::default();
        let inputs = match inputs {
            Observed::Known(inputs) => inputs,
            Observed::Unknown(failure) => {
                verdict.unread_record = Some(failure.clone());
                &Value::Null
            }
        };
        let first_boot = match first_boot {
            _ if !policy.first_boot => None,
            Observed::Known(amounts) => Some(amounts),
            Observed::Unknown(failure) => {
                verdict.unread_record = Some(failure.clone());
                None
            }
        };

        let mut shortfalls = Vec::new();
        for part in HardwarePart::ALL {
            let Some((source, expected)) = expectation(part, policy, inputs, first_boot)? else {
                continue;
            };

            let comparison = PartComparison::new(part, hardware, expected, source, policy);
            if comparison.short {
                shortfalls.push(comparison.to_string());
            }
            verdict.comparisons.push(comparison);
        }

        verdict.message = shortfalls.join("; ");
        verdict.outcome = match policy.on_shortfall.or(on_shortfall_input(inputs)?) {
            _ if shortfalls.is_empty() => HardwareOutcome::Complete,
            Some(OnShortfall::Fail | OnShortfall::Block) => HardwareOutcome::Refused,
            Some(OnShortfall::Join) | None => HardwareOutcome::Degraded,
        };
        Ok(verdict)
    }

    /// A finding that names what is missing, if anything is.
    pub fn shortfall(&self) -> Option<Failure> {
        if self.outcome == HardwareOutcome::Complete {
            return None;
        }

        let message = format!("hardware is missing: {}", self.message);
        Some(Failure::new(Reason::HardwareShortfall, message))
    }

    /// Why the join must fail, if it must.
    pub fn refusal(&self) -> Option<Failure> {
        self.shortfall()
            .filter(|_| self.outcome == HardwareOutcome::Refused)
    }
}

impl PartComparison {
    fn new(
        part: HardwarePart,
        hardware: &Hardware,
        expected: u64,
        source: ExpectationSource,
        policy: &CapacityPolicy,
    ) -> Self {
        let measured = part.measured(hardware);
        let allowance = allowance(part, expected, source, policy);

        Self {
            part,
            expected,
            measured,
            allowance,
            source,
            short: measured.saturating_add(allowance) < expected,
        }
    }
}

impl fmt::Display for PartComparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = self.part.name();
        let measured = self.part.spell(self.measured);
        let expected = self.part.spell(self.expected);
        let source = match self.source {
            ExpectationSource::Config => "configured",
            ExpectationSource::Input => "in the deployment",
            ExpectationSource::FirstBoot => "at first boot",
        };

        write!(out, "{part} {measured} of {expected} {source}")
    }
}

/// The first source that has an amount decides. If that amount is 0, nothing is expected.
fn expectation(
    part: HardwarePart,
    policy: &CapacityPolicy,
    inputs: &Value,
    first_boot: Option<&PartAmounts>,
) -> Result<Option<(ExpectationSource, u64)>, Failure> {
    // A malformed input is refused even where the configuration outranks it.
    let from_input = expected_input(inputs, part)?;

    let (source, expected) = if let Some(amount) = policy.expected.get(&part) {
        (ExpectationSource::Config, *amount)
    } else if let Some(amount) = from_input {
        (ExpectationSource::Input, amount)
    } else if let Some(amount) = first_boot.and_then(|amounts| amounts.get(&part)) {
        (ExpectationSource::FirstBoot, *amount)
    } else {
        return Ok(None);
    };
    Ok((expected > 0).then_some((source, expected)))
}

fn expected_input(inputs: &Value, part: HardwarePart) -> Result<Option<u64>, Failure> {
    let name = format!("expected_{}", part.name());
    let Some(value) = given_input(inputs, &name) else {
        return Ok(None);
    };

    let amount = part.parse_amount(value);
    amount
        .map(Some)
        .map_err(|problem| bad_input(&name, &problem))
}

fn on_shortfall_input(inputs: &Value) -> Result<Option<OnShortfall>, Failure> {
    let name = "on_shortfall";
    let Some(value) = given_input(inputs, name) else {
        return Ok(None);
    };

    let choice = OnShortfall::deserialize(value);
    choice.map(Some).map_err(|error| bad_input(name, &error))
}

/// Heat sends an input that was given no value as null or as empty text.
fn given_input<'a>(inputs: &'a Value, name: &str) -> Option<&'a Value> {
    inputs
        .get(name)
        .filter(|value| !value.is_null() && *value != "")
}

fn bad_input(name: &str, problem: &dyn fmt::Display) -> Failure {
    Failure::cannot(Reason::InvalidInput, "use the input", name, problem)
}

fn allowance(
    part: HardwarePart,
    expected: u64,
    source: ExpectationSource,
    policy: &CapacityPolicy,
) -> u64 {
    match (part, source) {
        // The record is of usable memory already. Another kernel or firmware keeps a little more or
        // less.
        (HardwarePart::Memory, ExpectationSource::FirstBoot) => expected / 100 + (64 << 20),
        // The kernel's page descriptors take 1.6%; firmware and the kernel's image take the rest.
        (HardwarePart::Memory, _) => policy
            .memory_allowance
            .unwrap_or(expected / 40 + (expected / 10).min(1 << 30)),
        (HardwarePart::DiskSize, _) => expected / 100,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn verdict(
        hardware: &Hardware,
        policy: &str,
        inputs: Value,
        first_boot: &PartAmounts,
    ) -> HardwareVerdict {
        let policy = toml_edit::de::from_str(policy).unwrap();
        let inputs = Observed::Known(inputs);
        let first_boot = Observed::Known(first_boot.clone());
        HardwareVerdict::reach(hardware, &policy, &inputs, &first_boot).unwrap()
    }

    fn memory_is_short(usable_bytes: u64, installed_gib: u64) -> bool {
        let hardware = Hardware::sized(1, usable_bytes);
        let inputs = json!({"expected_memory": format!("{installed_gib}Gi")});
        verdict(&hardware, "", inputs, &PartAmounts::new())
            .shortfall()
            .is_some()
    }

    #[test]
    fn what_firmware_and_the_kernel_keep_is_no_shortfall() {
        for (usable_kib, installed_gib) in [(2_989_844, 3), (15_917_356, 16), (264_110_532, 256)] {
            assert!(
                !memory_is_short(usable_kib << 10, installed_gib),
                "{installed_gib}"
            );
        }
    }

    #[test]
    fn memory_kept_for_a_crash_kernel_is_no_shortfall() {
        let dumping = Hardware {
            crash_kernel_bytes: GIB,
            ..Hardware::sized(1, 14 * GIB)
        };
        let policy = "expected.memory = '16Gi'";

        let found = verdict(&dumping, policy, Value::Null, &PartAmounts::new());

        assert_eq!(found.outcome, HardwareOutcome::Complete);
    }

    #[test]
    fn one_dead_dimm_is_a_shortfall() {
        for (dimms, gib_each) in [(2, 8), (8, 8), (16, 16), (24, 16), (32, 64), (48, 32)] {
            let usable = (dimms - 1) * gib_each * GIB / 64 * 63;
            assert!(
                memory_is_short(usable, dimms * gib_each),
                "{dimms} of {gib_each}"
            );
        }
    }

    #[test]
    fn each_part_takes_the_first_source_that_has_it_and_zero_expects_nothing() {
        let first_boot = PartAmounts::from([
            (HardwarePart::Cpus, 9),
            (HardwarePart::Memory, 99 * GIB),
            (HardwarePart::Disks, 2),
            (HardwarePart::Nics, 2),
        ]);
        let inputs = json!({"expected_cpus": "7", "expected_memory": "16Gi", "expected_disks": "", "on_shortfall": "fail"});
        let policy = "expected = {cpus = 8, nics = 0}";

        let found = verdict(&Hardware::sized(4, 8 * GIB), policy, inputs, &first_boot);

        assert_eq!(
            found.refusal().unwrap().message,
            "hardware is missing: cpus 4 of 8 configured; memory 8 GiB of 16 GiB in the deployment; \
             disks 0 of 2 at first boot"
        );
    }

    #[test]
    fn a_shortfall_joins_unless_told_otherwise_and_more_is_never_one() {
        let first_boot = HardwarePart::all_measured(&Hardware::sized(4, 8 * GIB));
        let outcome = |cpus, policy| {
            let hardware = Hardware::sized(cpus, 8 * GIB - (40 << 20));
            verdict(&hardware, policy, Value::Null, &first_boot).outcome
        };

        assert_eq!(outcome(3, ""), HardwareOutcome::Degraded);
        assert_eq!(
            outcome(3, "on_shortfall = 'fail'"),
            HardwareOutcome::Refused
        );
        assert_eq!(outcome(3, "first_boot = false"), HardwareOutcome::Complete);
        assert_eq!(
            outcome(5, "on_shortfall = 'fail'"),
            HardwareOutcome::Complete
        );
    }

    #[test]
    fn a_size_without_its_unit_is_refused() {
        let policy = CapacityPolicy::default();
        let inputs = Observed::Known(json!({"expected_memory": 262_144}));
        let first_boot = Observed::Known(PartAmounts::new());

        let failure = HardwareVerdict::reach(&Hardware::default(), &policy, &inputs, &first_boot)
            .unwrap_err();

        let expected = "expected_memory: `262144` would be only that many bytes";
        assert!(failure.message.contains(expected), "{failure}");
    }
}
