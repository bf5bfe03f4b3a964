//! Samples the running machine's usage and pressure.

use std::path::Path;

use plimsoll_core::capacity::{Gauge, Hardware, Sample};
use sysinfo::{MemoryRefreshKind, System};

use super::filesystems;
use super::sysroot::Sysroot;

pub struct Sampler {
    system: Option<System>,
}

impl Sampler {
    /// CPU use is counted from here to the first sample, and then between samples.
    pub fn start() -> Self {
        let mut system = System::new().ok();
        system.iter_mut().for_each(System::refresh_cpu_usage);
        Self { system }
    }

    pub fn sample(&mut self, hardware: &Hardware, root: Option<&Path>) -> Sample {
        if let Some(system) = &mut self.system {
            system.refresh_cpu_usage();
            system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        }
        let (system, filesystem) = (self.system.as_ref(), hardware.filesystems.kubelet.as_ref());
        Gauge::ALL.map(|gauge| match gauge {
            Gauge::CpuMillis => Some(
                (f64::from(system?.global_cpu_usage()) * 10.0 * hardware.cpus.threads as f64)
                    .round(),
            ),
            Gauge::MemoryBytes => Some(system?.used_memory() as f64),
            Gauge::EphemeralStorageBytes => {
                Some(filesystems::used_bytes(root, filesystem?)? as f64)
            }
            Gauge::CpuPressurePercent => pressure("cpu"),
            Gauge::MemoryPressurePercent => pressure("memory"),
            Gauge::IoPressurePercent => pressure("io"),
        })
    }
}

fn pressure(resource: &str) -> Option<f64> {
    let text = Sysroot::new(None).text(&format!("proc/pressure/{resource}"))?;
    text.strip_prefix("some avg10=")?
        .split(' ')
        .next()?
        .parse()
        .ok()
}
