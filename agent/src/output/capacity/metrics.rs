//! The report in Prometheus' text format, in base units: CPUs, bytes and ratios.

use plimsoll_core::Failure;
use plimsoll_core::capacity::{
    Fault, Gauge, Hardware, HardwarePart, PartComparison, Resource, Resources, Usage,
};

use crate::capacity::CapacityReport;
use crate::output::prometheus::{MetricsPage, Sample};

const BYTES_IN_A_MEGABIT: f64 = 125_000.0;

/// The metrics, whose names start with `plimsoll_`. One that has no value is left out.
pub fn prometheus(report: &CapacityReport) -> String {
    let hardware = &report.hardware;
    let mut page = MetricsPage::new("plimsoll");

    page.add(
        "machine_info",
        "What the machine is.",
        &[machine_info(hardware)],
    );
    page.add(
        "capacity",
        "What the machine has, in CPUs, bytes or pods.",
        &resources(&report.capacity),
    );
    page.add(
        "allocatable",
        "What the kubelet offers to pods.",
        &resources(&report.allocatable),
    );

    add_parts(&mut page, hardware, &report.verdict.comparisons);
    page.add(
        "nic_speed_bytes",
        "Link speed, in bytes a second.",
        &nic_speeds(hardware),
    );
    page.add(
        "memory_errors_total",
        "EDAC's count since boot.",
        &memory_errors(hardware),
    );
    page.add(
        "capacity_findings",
        "Findings, by reason.",
        &findings_by_reason(&report.findings),
    );

    if let Some(usage) = &report.usage {
        add_usage(&mut page, usage);
    }
    page.into_text() + &fault_metrics(&report.faults)
}

/// The part of [`prometheus`] that needs no report.
pub fn fault_metrics(faults: &[Fault]) -> String {
    let mut samples = Vec::new();
    for fault in faults {
        let (kind, effect) = (fault.kind.as_str(), fault.effect.name());
        let labels = [("kind", kind), ("part", &fault.part), ("effect", effect)];

        // Prometheus refuses a page that has one series twice.
        let mut alike = faults.iter();
        if alike.find(|it| it.kind == fault.kind && it.part == fault.part) == Some(fault) {
            samples.push(Sample::new(&labels, 1.0));
        }
    }

    let mut page = MetricsPage::new("plimsoll");
    page.add_one(
        "hardware_faults",
        "How many there are.",
        faults.len() as f64,
    );
    page.add(
        "hardware_fault",
        "1 for each part that has failed.",
        &samples,
    );
    page.into_text()
}

fn machine_info(hardware: &Hardware) -> Sample {
    let facts = [
        ("architecture", &hardware.architecture),
        ("kernel", &hardware.kernel),
        ("vendor", &hardware.identity.vendor),
        ("product", &hardware.identity.product),
    ];

    // To Prometheus, an empty label is no label. Firmware may put anything in its strings.
    let facts = facts.map(|(name, fact)| (name, fact.as_deref().unwrap_or("").replace('\n', " ")));
    let labels = facts.each_ref().map(|(name, fact)| (*name, fact.as_str()));
    Sample::new(&labels, 1.0)
}

fn resources(resources: &Resources) -> Vec<Sample> {
    let mut samples = Vec::new();
    for resource in Resource::ALL {
        let value = match resources.of(resource) {
            Some(millis) if resource == Resource::Cpu => millis as f64 / 1000.0,
            Some(bytes) => bytes as f64,
            None => continue,
        };
        samples.push(labelled("resource", resource.name(), value));
    }

    for (name, bytes) in &resources.huge_pages_bytes {
        samples.push(labelled("resource", name, *bytes as f64));
    }
    samples.push(labelled("resource", "pods", resources.pods as f64));
    samples
}

fn add_parts(page: &mut MetricsPage, hardware: &Hardware, comparisons: &[PartComparison]) {
    let measured = HardwarePart::ALL.map(|part| of_part(part, part.measured(hardware)));

    let mut expected = Vec::new();
    let mut short = Vec::new();
    for comparison in comparisons {
        expected.push(of_part(comparison.part, comparison.expected));
        short.push(of_part(comparison.part, comparison.short.into()));
    }

    page.add("hardware_measured", "A count, or bytes.", &measured);
    page.add("hardware_expected", "A count, or bytes.", &expected);
    page.add("hardware_shortfall", "1 if short.", &short);
}

fn nic_speeds(hardware: &Hardware) -> Vec<Sample> {
    let mut samples = Vec::new();
    for nic in &hardware.nics {
        if let Some(megabits) = nic.speed_mbps {
            samples.push(labelled(
                "nic",
                &nic.name,
                megabits as f64 * BYTES_IN_A_MEGABIT,
            ));
        }
    }
    samples
}

fn memory_errors(hardware: &Hardware) -> Vec<Sample> {
    let Some(errors) = hardware.memory_errors else {
        return Vec::new();
    };

    vec![
        labelled("kind", "corrected", errors.corrected as f64),
        labelled("kind", "uncorrected", errors.uncorrected as f64),
    ]
}

fn findings_by_reason(findings: &[Failure]) -> Vec<Sample> {
    let mut reasons: Vec<&str> = findings
        .iter()
        .map(|finding| finding.reason.as_str())
        .collect();
    reasons.sort_unstable();

    reasons
        .chunk_by(PartialEq::eq)
        .map(|same| labelled("reason", same[0], same.len() as f64))
        .collect()
}

fn add_usage(page: &mut MetricsPage, usage: &Usage) {
    let mut used = Vec::new();
    let mut pressure = Vec::new();

    for (gauge, summary) in &usage.gauges {
        let (samples, resource, divisor) = match gauge {
            Gauge::CpuMillis => (&mut used, "cpu", 1000.0),
            Gauge::MemoryBytes => (&mut used, "memory", 1.0),
            Gauge::EphemeralStorageBytes => (&mut used, "ephemeral-storage", 1.0),
            Gauge::CpuPressurePercent => (&mut pressure, "cpu", 100.0),
            Gauge::MemoryPressurePercent => (&mut pressure, "memory", 100.0),
            Gauge::IoPressurePercent => (&mut pressure, "io", 100.0),
        };

        for (statistic, value) in [
            ("last", summary.last),
            ("mean", summary.mean),
            ("peak", summary.peak),
        ] {
            let labels = [("resource", resource), ("statistic", statistic)];
            samples.push(Sample::new(&labels, value / divisor));
        }
    }

    page.add("usage", "In use, over the window, in CPUs or bytes.", &used);
    page.add(
        "pressure_ratio",
        "The share of time in which some task waited, over the window.",
        &pressure,
    );
}

fn of_part(part: HardwarePart, amount: u64) -> Sample {
    labelled("part", part.name(), amount as f64)
}

fn labelled(label: &str, text: &str, value: f64) -> Sample {
    Sample::new(&[(label, text)], value)
}
