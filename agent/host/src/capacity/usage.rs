//! Samples the running machine's usage and pressure.

use std::path::Path;

use plimsoll_core::capacity::{Gauge, Hardware, UsageSample};
use sysinfo::{MemoryRefreshKind, System};

use super::filesystems;
use super::sysroot::Sysroot;

/// Holds the CPU times of the last sample, from which the next one is counted.
pub struct UsageSampler {
    system: Option<System>,
}

impl UsageSampler {
    /// CPU use is counted from here to the first sample, and then between samples.
    pub fn start() -> Self {
        let mut system = System::new().ok();
        system.iter_mut().for_each(System::refresh_cpu_usage);
        Self { system }
    }

    /// Reads every gauge once. One that cannot be read is `None`.
    pub fn sample(&mut self, hardware: &Hardware, root: Option<&Path>) -> UsageSample {
        if let Some(system) = &mut self.system {
            system.refresh_cpu_usage();
            system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        }

        Gauge::ALL.map(|gauge| match gauge {
            Gauge::CpuMillis => self.cpu_millis(hardware.cpus.threads),
            Gauge::MemoryBytes => self.memory_bytes(),
            Gauge::EphemeralStorageBytes => storage_bytes(hardware, root),
            Gauge::CpuPressurePercent => pressure_percent("cpu"),
            Gauge::MemoryPressurePercent => pressure_percent("memory"),
            Gauge::IoPressurePercent => pressure_percent("io"),
        })
    }

    fn cpu_millis(&self, threads: u64) -> Option<f64> {
        // sysinfo tells of a failed read only by listing no CPUs.
        let system = self
            .system
            .as_ref()
            .filter(|system| !system.cpus().is_empty())?;
        let millis_of_each = f64::from(system.global_cpu_usage()) * 10.0;
        Some((millis_of_each * threads as f64).round())
    }

    fn memory_bytes(&self) -> Option<f64> {
        // Here it tells of one by a total of zero.
        let system = self
            .system
            .as_ref()
            .filter(|system| system.total_memory() > 0)?;
        Some(system.used_memory() as f64)
    }
}

fn storage_bytes(hardware: &Hardware, root: Option<&Path>) -> Option<f64> {
    let filesystem = hardware.filesystems.kubelet.as_ref()?;
    Some(filesystems::used_bytes(root, filesystem)? as f64)
}

/// From a line such as `some avg10=0.12 avg60=…`: <https://docs.kernel.org/accounting/psi.html>
fn pressure_percent(resource: &str) -> Option<f64> {
    let text = Sysroot::new(None).detail(&format!("proc/pressure/{resource}"))?;
    let averages = text.strip_prefix("some avg10=")?;
    averages.split(' ').next()?.parse().ok()
}
