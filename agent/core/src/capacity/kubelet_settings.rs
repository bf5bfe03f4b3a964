//! The part of a KubeletConfiguration that decides allocatable, with the kubelet's defaults and its
//! refusals. Setting one hard eviction threshold drops the defaults of all the others.

use serde_json::{Map, Value};

use super::{CpuSet, Quantity, Resource};
use crate::{Failure, Reason};

const DEFAULT_MAX_PODS: u64 = 110;
const DEFAULT_THRESHOLDS: [(&str, &str); 2] =
    [("memory.available", "100Mi"), ("nodefs.available", "10%")];
const OTHER_SIGNALS: [&str; 7] = [
    "allocatableMemory.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

/// A value that the kubelet would refuse to start with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", keys.join("."))]
pub struct BadSetting {
    /// From the top of the configuration down: `["kubeReserved", "cpu"]`.
    pub keys: Vec<String>,
    pub problem: String,
}

impl BadSetting {
    fn new(keys: &[&str], problem: impl ToString) -> Self {
        Self {
            keys: keys.iter().map(ToString::to_string).collect(),
            problem: problem.to_string(),
        }
    }
}

impl From<BadSetting> for Failure {
    fn from(bad: BadSetting) -> Self {
        Self::new(Reason::InvalidKubeletConfig, bad.to_string())
    }
}

pub(super) struct Settings {
    pub claims: Vec<Claim>,
    pub reserved_cpus: CpuSet,
    pub max_pods: u64,
    pub pods_per_core: u64,
    pub offers_storage: bool,
}

/// Something that is kept back from pods.
pub(super) struct Claim {
    pub resource: Resource,
    pub setting: String,
    pub amount: Amount,
}

#[derive(Clone, Copy)]
pub(super) enum Amount {
    Fixed(Quantity),
    Share(f32),
}

impl Amount {
    pub fn of(self, capacity: Quantity) -> Quantity {
        match self {
            Self::Fixed(quantity) => quantity,
            // The kubelet holds the share in 32 bits and multiplies in 64, so 10% is a little over a tenth.
            Self::Share(share) => {
                Quantity::from_value((capacity.value() as f64 * f64::from(share)) as u64)
            }
        }
    }
}

impl Settings {
    pub fn read(config: &Value) -> Result<Self, BadSetting> {
        let key = "reservedSystemCPUs";
        let cpu_list = if config[key].is_null() {
            ""
        } else {
            text(&config[key], &[key])?
        };
        let reserved_cpus: CpuSet = cpu_list
            .parse()
            .map_err(|bad| BadSetting::new(&[key], bad))?;
        let mut claims = Vec::new();
        if !reserved_cpus.is_empty() {
            let amount = Amount::Fixed(Quantity::from_value(reserved_cpus.len() as u64));
            claims.push(Claim {
                resource: Resource::Cpu,
                setting: key.into(),
                amount,
            });
        }
        for section in ["kubeReserved", "systemReserved"] {
            for (name, value) in mapping(config, section)?.into_iter().flatten() {
                if name != "cpu" || reserved_cpus.is_empty() {
                    claims.extend(reservation(section, name, value)?);
                }
            }
        }
        claims.extend(thresholds(config)?);
        Ok(Self {
            claims,
            reserved_cpus,
            max_pods: Some(count(config, "maxPods")?)
                .filter(|pods| *pods > 0)
                .unwrap_or(DEFAULT_MAX_PODS),
            pods_per_core: count(config, "podsPerCore")?,
            offers_storage: switch(config, "localStorageCapacityIsolation")?.unwrap_or(true),
        })
    }
}

fn reservation(section: &str, name: &str, value: &Value) -> Result<Option<Claim>, BadSetting> {
    let keys = [section, name];
    let resource = Resource::ALL
        .into_iter()
        .find(|resource| resource.name() == name);
    if resource.is_none() && name != "pid" {
        return Err(BadSetting::new(
            &keys,
            "only cpu, memory, ephemeral-storage and pid can be reserved",
        ));
    }
    let quantity: Quantity = text(value, &keys)?
        .parse()
        .map_err(|bad| BadSetting::new(&keys, bad))?;
    if quantity.is_negative() {
        return Err(BadSetting::new(&keys, "a reservation cannot be negative"));
    }
    Ok(resource.map(|resource| Claim {
        resource,
        setting: section.into(),
        amount: Amount::Fixed(quantity),
    }))
}

fn thresholds(config: &Value) -> Result<Vec<Claim>, BadSetting> {
    let given = mapping(config, "evictionHard")?;
    let merges = switch(config, "mergeDefaultEvictionSettings")?.unwrap_or(false);
    let mut claims = Vec::new();
    for (signal, value) in given.into_iter().flatten() {
        claims.extend(threshold(
            "evictionHard",
            signal,
            text(value, &["evictionHard", signal])?,
        )?);
    }
    for (signal, value) in DEFAULT_THRESHOLDS {
        if given.is_none_or(|given| merges && !given.contains_key(signal)) {
            claims.extend(threshold("default evictionHard", signal, value)?);
        }
    }
    Ok(claims)
}

fn threshold(origin: &str, signal: &str, value: &str) -> Result<Option<Claim>, BadSetting> {
    let bad = |problem: String| BadSetting::new(&["evictionHard", signal], problem);
    let resource = match signal {
        "memory.available" => Some(Resource::Memory),
        "nodefs.available" => Some(Resource::EphemeralStorage),
        _ if OTHER_SIGNALS.contains(&signal) => None,
        _ => {
            return Err(bad(
                "not an eviction signal; use one such as memory.available or nodefs.available"
                    .into(),
            ));
        }
    };
    let amount = match value {
        // Only these two spellings switch a threshold off: `100.0%` takes everything.
        "0%" | "100%" => return Ok(None),
        _ if value.ends_with('%') => {
            let share = value
                .trim_end_matches('%')
                .parse::<f32>()
                .map(|percent| percent / 100.0)
                .ok();
            let share = share.filter(|share| (0.0..=1.0).contains(share));
            Amount::Share(
                share
                    .ok_or_else(|| bad(format!("`{value}` is not a percentage from 0% to 100%")))?,
            )
        }
        _ => match value
            .parse::<Quantity>()
            .map_err(|error| bad(error.to_string()))?
        {
            quantity if quantity > Quantity::default() => Amount::Fixed(quantity),
            _ => {
                return Err(bad(
                    "a threshold must be above zero; write 0% to switch it off".into(),
                ));
            }
        },
    };
    Ok(resource.map(|resource| Claim {
        resource,
        setting: format!("{origin} {signal}<{value}"),
        amount,
    }))
}

fn mapping<'a>(config: &'a Value, key: &str) -> Result<Option<&'a Map<String, Value>>, BadSetting> {
    match &config[key] {
        Value::Null => Ok(None),
        Value::Object(entries) => Ok(Some(entries)),
        _ => Err(BadSetting::new(
            &[key],
            "must be a mapping, with one `name: value` to a line",
        )),
    }
}

fn text<'a>(value: &'a Value, keys: &[&str]) -> Result<&'a str, BadSetting> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Err(BadSetting::new(
            keys,
            format!("the kubelet refuses a bare number here; write \"{number}\" in quotes"),
        )),
        other => Err(BadSetting::new(keys, format!("must be text, not {other}"))),
    }
}

fn count(config: &Value, key: &str) -> Result<u64, BadSetting> {
    let value = &config[key];
    let whole =
        |number: &f64| number.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(number);
    let count = if value.is_null() {
        Some(0.0)
    } else {
        value.as_f64().filter(whole)
    };
    let bad = || {
        BadSetting::new(
            &[key],
            format!("must be a whole number from 0 up, without quotes, not {value}"),
        )
    };
    count.map(|count| count as u64).ok_or_else(bad)
}

fn switch(config: &Value, key: &str) -> Result<Option<bool>, BadSetting> {
    match &config[key] {
        Value::Null => Ok(None),
        Value::Bool(on) => Ok(Some(*on)),
        other => Err(BadSetting::new(
            &[key],
            format!("must be true or false, without quotes, not {other}"),
        )),
    }
}
