//! Holds what was measured against what was expected. A healthy machine always shows less memory than
//! was installed, so sizes have an allowance; it is kept below one DIMM in forty-eight.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hardware, OnShortfall, Part, Parts, Policy};
use crate::{Failure, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    /// Names every shortfall; empty if there is none.
    pub message: String,
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Nothing that was expected is missing.
    #[default]
    Complete,
    /// Something is missing, and the machine joins anyway.
    Degraded,
    /// Something is missing, and the join fails.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Comparison {
    pub part: Part,
    pub expected: u64,
    pub measured: u64,
    pub allowance: u64,
    pub source: Source,
    pub short: bool,
}

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Config,
    Input,
    FirstBoot,
}

impl Verdict {
    /// `inputs` is the deployment's object of names and values, or null.
    pub fn reach(
        hardware: &Hardware,
        policy: &Policy,
        inputs: &Value,
        first_boot: &Parts,
    ) -> Result<Self, Failure> {
        let mut comparisons = Vec::new();
        for part in Part::ALL {
            let sources = [
                (Source::Config, policy.expected.get(&part).copied()),
                (
                    Source::Input,
                    input(inputs, &format!("expected_{}", part.name()), |value| {
                        part.read(value)
                    })?,
                ),
                (
                    Source::FirstBoot,
                    first_boot.get(&part).copied().filter(|_| policy.first_boot),
                ),
            ];
            let expectation = sources
                .into_iter()
                .find_map(|(source, expected)| Some((source, expected?)));
            let Some((source, expected)) = expectation.filter(|(_, expected)| *expected > 0) else {
                continue;
            };
            let (measured, allowance) = (
                part.measured(hardware),
                allowance(part, expected, source, policy),
            );
            let short = measured.saturating_add(allowance) < expected;
            comparisons.push(Comparison {
                part,
                expected,
                measured,
                allowance,
                source,
                short,
            });
        }
        let asked = input(inputs, "on_shortfall", |value| {
            OnShortfall::deserialize(value).map_err(|e| e.to_string())
        })?;
        let shortfalls: Vec<_> = comparisons
            .iter()
            .filter(|it| it.short)
            .map(Comparison::to_string)
            .collect();
        let outcome = match policy.on_shortfall.or(asked) {
            _ if shortfalls.is_empty() => Outcome::Complete,
            Some(OnShortfall::Fail) => Outcome::Refused,
            Some(OnShortfall::Join) | None => Outcome::Degraded,
        };
        Ok(Self {
            outcome,
            message: shortfalls.join("; "),
            comparisons,
        })
    }

    pub fn shortfall(&self) -> Option<Failure> {
        let message = format!("hardware is missing: {}", self.message);
        (self.outcome != Outcome::Complete)
            .then(|| Failure::new(Reason::HardwareShortfall, message))
    }

    /// Why the join must fail, if it must.
    pub fn refusal(&self) -> Option<Failure> {
        self.shortfall()
            .filter(|_| self.outcome == Outcome::Refused)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.source {
            Source::Config => "configured",
            Source::Input => "in the deployment",
            Source::FirstBoot => "at first boot",
        };
        let [measured, expected] =
            [self.measured, self.expected].map(|amount| self.part.spell(amount));
        write!(
            out,
            "{} {measured} of {expected} {source}",
            self.part.name()
        )
    }
}

/// Heat sends an input that was given no value as null or as empty text.
fn input<T>(
    inputs: &Value,
    name: &str,
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<Option<T>, Failure> {
    let given = inputs
        .get(name)
        .filter(|value| !value.is_null() && *value != "");
    given
        .map(read)
        .transpose()
        .map_err(|problem| Failure::cannot(Reason::InvalidInput, "use the input", name, problem))
}

fn allowance(part: Part, expected: u64, source: Source, policy: &Policy) -> u64 {
    match (part, source) {
        // The record is of usable memory already. Another kernel or firmware keeps a little more or less.
        (Part::Memory, Source::FirstBoot) => expected / 100 + (64 << 20),
        // The kernel's page descriptors take 1.6%; firmware and the kernel's image take the rest.
        (Part::Memory, _) => policy
            .memory_allowance
            .unwrap_or(expected / 40 + (expected / 10).min(1 << 30)),
        (Part::DiskSize, _) => expected / 100,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn verdict(hardware: &Hardware, policy: &str, inputs: Value, first_boot: &Parts) -> Verdict {
        Verdict::reach(
            hardware,
            &toml_edit::de::from_str(policy).unwrap(),
            &inputs,
            first_boot,
        )
        .unwrap()
    }

    fn memory_is_short(usable_bytes: u64, installed_gib: u64) -> bool {
        let inputs = json!({"expected_memory": format!("{installed_gib}Gi")});
        verdict(&Hardware::sized(1, usable_bytes), "", inputs, &Parts::new())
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
        let dumping = Hardware {
            crash_kernel_bytes: GIB,
            ..Hardware::sized(1, 14 * GIB)
        };
        assert_eq!(
            verdict(
                &dumping,
                "expected.memory = '16Gi'",
                Value::Null,
                &Parts::new()
            )
            .outcome,
            Outcome::Complete
        );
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
        let first_boot = Parts::from([
            (Part::Cpus, 9),
            (Part::Memory, 99 * GIB),
            (Part::Disks, 2),
            (Part::Nics, 2),
        ]);
        let inputs = json!({"expected_cpus": "7", "expected_memory": "16Gi", "expected_disks": "", "on_shortfall": "fail"});
        let found = verdict(
            &Hardware::sized(4, 8 * GIB),
            "expected = {cpus = 8, nics = 0}",
            inputs,
            &first_boot,
        );
        assert_eq!(
            found.refusal().unwrap().message,
            "hardware is missing: cpus 4 of 8 configured; memory 8 GiB of 16 GiB in the deployment; \
             disks 0 of 2 at first boot"
        );
    }

    #[test]
    fn a_shortfall_joins_unless_told_otherwise_and_more_is_never_one() {
        let first_boot = Part::all_measured(&Hardware::sized(4, 8 * GIB));
        let outcome = |cpus, policy| {
            verdict(
                &Hardware::sized(cpus, 8 * GIB - (40 << 20)),
                policy,
                Value::Null,
                &first_boot,
            )
            .outcome
        };
        assert_eq!(outcome(3, ""), Outcome::Degraded);
        assert_eq!(outcome(3, "on_shortfall = 'fail'"), Outcome::Refused);
        assert_eq!(outcome(3, "first_boot = false"), Outcome::Complete);
        assert_eq!(outcome(5, "on_shortfall = 'fail'"), Outcome::Complete);
    }

    #[test]
    fn a_size_without_its_unit_is_refused() {
        let inputs = json!({"expected_memory": 262_144});
        let failure = Verdict::reach(
            &Hardware::default(),
            &Policy::default(),
            &inputs,
            &Parts::new(),
        )
        .unwrap_err();
        assert!(
            failure
                .message
                .contains("expected_memory: `262144` would be only that many bytes"),
            "{failure}"
        );
    }
}
