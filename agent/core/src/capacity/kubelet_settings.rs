//! The part of a KubeletConfiguration that decides allocatable, with the kubelet's defaults and its
//! refusals. Setting one hard eviction threshold drops the defaults of all the others.
//!
//! The configuration is read by key, and not into a struct, so that a refusal can name its key.

use serde_json::{Map, Value};

use super::{CpuSet, Hardware, Quantity, Resource};
use crate::{Failure, Reason};

/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/apis/config/v1beta1/defaults.go#L194>
const DEFAULT_MAX_PODS: u64 = 110;

/// The defaults that lower allocatable, out of:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/defaults_linux.go>
const DEFAULT_THRESHOLDS: [(&str, &str); 2] =
    [("memory.available", "100Mi"), ("nodefs.available", "10%")];

/// The eviction signals that leave allocatable alone, out of:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/helpers.go#L99>
const OTHER_SIGNALS: [&str; 7] = [
    "allocatableMemory.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

/// Set to true in a configuration whose `maxPods` is a flag's. A file's 0 stands for the default,
/// but a flag's stays 0.
pub const MAX_PODS_FLAG: &str = "--max-pods";

const RESERVED_CPUS: &str = "reservedSystemCPUs";

/// A value that the kubelet would refuse to start with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", keys.join("."))]
pub struct BadKubeletSetting {
    /// From the top of the configuration down: `["kubeReserved", "cpu"]`.
    pub keys: Vec<String>,
    pub problem: String,
}

impl BadKubeletSetting {
    fn new(keys: &[&str], problem: &str) -> Self {
        Self {
            keys: keys.iter().map(ToString::to_string).collect(),
            problem: problem.to_owned(),
        }
    }
}

impl From<BadKubeletSetting> for Failure {
    fn from(bad: BadKubeletSetting) -> Self {
        Self::new(Reason::InvalidKubeletConfig, bad.to_string())
    }
}

/// The settings, checked and with their defaults filled in.
pub(super) struct KubeletSettings {
    pub deductions: Vec<Deduction>,
    pub reserved_cpus: CpuSet,
    pub max_pods: u64,
    /// 0 sets no limit.
    pub pods_per_core: u64,
    pub offers_storage: bool,
}

/// Something that is kept back from pods: a reservation, or a hard eviction threshold.
pub(super) struct Deduction {
    pub resource: Resource,
    /// The setting that asks for it, as reports name it.
    pub setting: String,
    pub size: DeductionSize,
}

#[derive(Clone, Copy)]
pub(super) enum DeductionSize {
    Fixed(Quantity),
    /// Of capacity, from 0 to 1.
    Share(f32),
}

impl DeductionSize {
    /// The kubelet holds a share in 32 bits and multiplies in 64, so 10% is a little over a tenth:
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/api/types.go#L111>
    pub fn out_of(self, capacity: Quantity) -> Quantity {
        match self {
            Self::Fixed(quantity) => quantity,
            Self::Share(share) => {
                Quantity::from_value((capacity.value() as f64 * f64::from(share)) as u64)
            }
        }
    }
}

impl KubeletSettings {
    /// Null stands for the kubelet's defaults.
    pub fn read(config: &Value) -> Result<Self, BadKubeletSetting> {
        let reserved_cpus = reserved_cpus(config)?;
        let mut deductions = reservations(config, &reserved_cpus)?;
        deductions.extend(thresholds(config)?);

        let max_pods = match count(config, "maxPods")? {
            0 if config[MAX_PODS_FLAG] != true => DEFAULT_MAX_PODS,
            given => given,
        };

        Ok(Self {
            deductions,
            reserved_cpus,
            max_pods,
            pods_per_core: count(config, "podsPerCore")?,
            offers_storage: switch(config, "localStorageCapacityIsolation")?.unwrap_or(true),
        })
    }
}

/// The memory that the reservations and the hard eviction threshold keep from pods.
pub fn memory_kept_back(
    hardware: &Hardware,
    config: &Value,
) -> Result<Quantity, BadKubeletSetting> {
    let capacity = Quantity::from_value(hardware.memory_bytes);

    let mut sum = Quantity::default();
    for deduction in KubeletSettings::read(config)?.deductions {
        if deduction.resource == Resource::Memory {
            sum = sum.plus(deduction.size.out_of(capacity));
        }
    }
    Ok(sum)
}

/// Whether a threshold can be set on it.
pub fn is_eviction_signal(name: &str) -> bool {
    OTHER_SIGNALS.contains(&name) || DEFAULT_THRESHOLDS.iter().any(|(signal, _)| *signal == name)
}

/// False if the value switches a threshold off.
pub fn threshold_is_in_use(value: &str) -> Result<bool, BadKubeletSetting> {
    Ok(threshold("", "memory.available", value)?.is_some())
}

fn reserved_cpus(config: &Value) -> Result<CpuSet, BadKubeletSetting> {
    let value = &config[RESERVED_CPUS];
    if value.is_null() {
        return Ok(CpuSet::default());
    }

    text(value, &[RESERVED_CPUS])?
        .parse::<CpuSet>()
        .map_err(|bad| BadKubeletSetting::new(&[RESERVED_CPUS], &bad.to_string()))
}

/// Reserved CPUs take the place of the `cpu` in both sections:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubelet/app/server.go#L794>
fn reservations(
    config: &Value,
    reserved_cpus: &CpuSet,
) -> Result<Vec<Deduction>, BadKubeletSetting> {
    let mut deductions = Vec::new();
    if !reserved_cpus.is_empty() {
        deductions.push(Deduction {
            resource: Resource::Cpu,
            setting: RESERVED_CPUS.into(),
            size: DeductionSize::Fixed(Quantity::from_value(reserved_cpus.len() as u64)),
        });
    }

    for section in ["kubeReserved", "systemReserved"] {
        for (name, value) in mapping(config, section)?.into_iter().flatten() {
            if name != "cpu" || reserved_cpus.is_empty() {
                deductions.extend(reservation(section, name, value)?);
            }
        }
    }
    Ok(deductions)
}

/// `None` for `pid`, which is allowed but is no part of allocatable. As `parseResourceList`:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubelet/app/server.go#L1331>
fn reservation(
    section: &str,
    name: &str,
    value: &Value,
) -> Result<Option<Deduction>, BadKubeletSetting> {
    let keys = [section, name];

    let resource = Resource::named(name);
    if resource.is_none() && name != "pid" {
        let problem = "only cpu, memory, ephemeral-storage and pid can be reserved";
        return Err(BadKubeletSetting::new(&keys, problem));
    }

    let quantity = quantity(text(value, &keys)?, &keys)?;
    if quantity.is_negative() {
        return Err(BadKubeletSetting::new(
            &keys,
            "a reservation cannot be negative",
        ));
    }

    Ok(resource.map(|resource| Deduction {
        resource,
        setting: section.into(),
        size: DeductionSize::Fixed(quantity),
    }))
}

/// The defaults apply if no threshold is given, or if they are asked for:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubelet/app/server.go#L458>
fn thresholds(config: &Value) -> Result<Vec<Deduction>, BadKubeletSetting> {
    let given = mapping(config, "evictionHard")?;
    let merges = switch(config, "mergeDefaultEvictionSettings")?.unwrap_or(false);

    let mut deductions = Vec::new();
    for (signal, value) in given.into_iter().flatten() {
        let value = text(value, &["evictionHard", signal])?;
        deductions.extend(threshold("evictionHard", signal, value)?);
    }

    for (signal, value) in DEFAULT_THRESHOLDS {
        if given.is_none_or(|given| merges && !given.contains_key(signal)) {
            deductions.extend(threshold("default evictionHard", signal, value)?);
        }
    }
    Ok(deductions)
}

/// `None` if it is switched off, or leaves allocatable alone. As `parseThresholdStatement`:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/eviction/helpers.go#L381>
fn threshold(
    origin: &str,
    signal: &str,
    value: &str,
) -> Result<Option<Deduction>, BadKubeletSetting> {
    let keys = ["evictionHard", signal];
    let resource = match signal {
        "memory.available" => Some(Resource::Memory),
        "nodefs.available" => Some(Resource::EphemeralStorage),
        _ if OTHER_SIGNALS.contains(&signal) => None,
        _ => {
            let problem =
                "not an eviction signal; use one such as memory.available or nodefs.available";
            return Err(BadKubeletSetting::new(&keys, problem));
        }
    };

    // Only these two spellings switch a threshold off: `100.0%` takes everything.
    if matches!(value, "0%" | "100%") {
        return Ok(None);
    }

    let size = threshold_size(value, &keys)?;
    Ok(resource.map(|resource| Deduction {
        resource,
        setting: format!("{origin} {signal}<{value}"),
        size,
    }))
}

fn threshold_size(value: &str, keys: &[&str]) -> Result<DeductionSize, BadKubeletSetting> {
    if value.ends_with('%') {
        let percent = value.trim_end_matches('%').parse::<f32>();
        return match percent.map(|percent| percent / 100.0) {
            Ok(share) if (0.0..=1.0).contains(&share) => Ok(DeductionSize::Share(share)),
            _ => {
                let problem = format!("`{value}` is not a percentage from 0% to 100%");
                Err(BadKubeletSetting::new(keys, &problem))
            }
        };
    }

    let quantity = quantity(value, keys)?;
    if quantity.is_negative() || quantity.is_zero() {
        let problem = "a threshold must be above zero; write 0% to switch it off";
        return Err(BadKubeletSetting::new(keys, problem));
    }
    Ok(DeductionSize::Fixed(quantity))
}

fn quantity(text: &str, keys: &[&str]) -> Result<Quantity, BadKubeletSetting> {
    text.parse::<Quantity>()
        .map_err(|bad| BadKubeletSetting::new(keys, &bad.to_string()))
}

fn mapping<'a>(
    config: &'a Value,
    key: &str,
) -> Result<Option<&'a Map<String, Value>>, BadKubeletSetting> {
    match &config[key] {
        Value::Null => Ok(None),
        Value::Object(entries) => Ok(Some(entries)),
        _ => {
            let problem = "must be a mapping, with one `name: value` to a line";
            Err(BadKubeletSetting::new(&[key], problem))
        }
    }
}

fn text<'a>(value: &'a Value, keys: &[&str]) -> Result<&'a str, BadKubeletSetting> {
    let problem = match value {
        Value::String(text) => return Ok(text),
        Value::Number(number) => {
            format!("the kubelet refuses a bare number here; write \"{number}\" in quotes")
        }
        other => format!("must be text, not {other}"),
    };
    Err(BadKubeletSetting::new(keys, &problem))
}

/// A key that is not set counts as 0, as in Go.
fn count(config: &Value, key: &str) -> Result<u64, BadKubeletSetting> {
    let value = &config[key];
    if value.is_null() {
        return Ok(0);
    }

    let allowed = 0.0..=f64::from(i32::MAX);
    match value.as_f64() {
        Some(number) if number.fract() == 0.0 && allowed.contains(&number) => Ok(number as u64),
        _ => {
            let problem = format!("must be a whole number from 0 up, without quotes, not {value}");
            Err(BadKubeletSetting::new(&[key], &problem))
        }
    }
}

fn switch(config: &Value, key: &str) -> Result<Option<bool>, BadKubeletSetting> {
    match &config[key] {
        Value::Null => Ok(None),
        Value::Bool(on) => Ok(Some(*on)),
        other => {
            let problem = format!("must be true or false, without quotes, not {other}");
            Err(BadKubeletSetting::new(&[key], &problem))
        }
    }
}
