//! The report in Prometheus' text format, in base units: CPUs, bytes and ratios.

use plimsoll_core::capacity::{Gauge, Hardware, Part, Resource, Resources, Usage};

use super::Report;

type Series = (String, f64);

pub fn render(report: &Report) -> String {
    let mut out = String::new();
    let mut family = |name: &str, help: &str, series: Vec<Series>| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        if !series.is_empty() {
            out += &format!("# HELP plimsoll_{name} {help}\n# TYPE plimsoll_{name} {kind}\n");
            out.extend(
                series
                    .iter()
                    .map(|(labels, value)| format!("plimsoll_{name}{labels} {value}\n")),
            );
        }
    };
    let hardware = &report.hardware;
    let of_part = |part: Part, value: u64| series("part", part.name(), value as f64);
    let compared = || report.verdict.comparisons.iter();
    let speeds = hardware
        .nics
        .iter()
        .filter_map(|nic| Some(series("nic", &nic.name, nic.speed_mbps? as f64 * 125e3)));
    let errors = hardware.memory_errors.iter().flat_map(|errors| {
        [
            series("kind", "corrected", errors.corrected as f64),
            series("kind", "uncorrected", errors.uncorrected as f64),
        ]
    });
    family(
        "machine_info",
        "What the machine is.",
        vec![(identity(hardware), 1.0)],
    );
    family(
        "capacity",
        "What the machine has, in CPUs, bytes or pods.",
        resources(&report.capacity),
    );
    family(
        "allocatable",
        "What the kubelet offers to pods.",
        resources(&report.allocatable),
    );
    family(
        "hardware_measured",
        "A count, or bytes.",
        Part::ALL
            .map(|it| of_part(it, it.measured(hardware)))
            .into(),
    );
    family(
        "hardware_expected",
        "A count, or bytes.",
        compared().map(|it| of_part(it.part, it.expected)).collect(),
    );
    family(
        "hardware_shortfall",
        "1 if short.",
        compared()
            .map(|it| of_part(it.part, it.short.into()))
            .collect(),
    );
    family(
        "nic_speed_bytes",
        "Link speed, in bytes a second.",
        speeds.collect(),
    );
    family(
        "memory_errors_total",
        "EDAC's count since boot.",
        errors.collect(),
    );
    family(
        "capacity_findings",
        "Findings, by reason.",
        findings(report),
    );
    let (used, pressure) = report.usage.as_ref().map(usage).unwrap_or_default();
    family("usage", "In use, over the window, in CPUs or bytes.", used);
    family(
        "pressure_ratio",
        "The share of time in which some task waited, over the window.",
        pressure,
    );
    out
}

fn identity(hardware: &Hardware) -> String {
    let known = [
        ("architecture", &hardware.architecture),
        ("kernel", &hardware.kernel),
        ("vendor", &hardware.identity.vendor),
        ("product", &hardware.identity.product),
    ];
    labels(&known.map(|(name, value)| (name, value.as_deref().unwrap_or_default())))
}

fn resources(resources: &Resources) -> Vec<Series> {
    let divisor = |resource| {
        if resource == Resource::Cpu {
            1000.0
        } else {
            1.0
        }
    };
    let reserved = Resource::ALL
        .into_iter()
        .filter_map(|it| Some((it.name(), resources.of(it)? as f64 / divisor(it))));
    let huge_pages = resources
        .huge_pages_bytes
        .iter()
        .map(|(name, bytes)| (name.as_str(), *bytes as f64));
    let all = reserved
        .chain(huge_pages)
        .chain([("pods", resources.pods as f64)]);
    all.map(|(name, value)| series("resource", name, value))
        .collect()
}

fn findings(report: &Report) -> Vec<Series> {
    let mut reasons: Vec<&str> = report
        .findings
        .iter()
        .map(|finding| finding.reason.as_str())
        .collect();
    reasons.sort_unstable();
    reasons
        .chunk_by(PartialEq::eq)
        .map(|same| series("reason", same[0], same.len() as f64))
        .collect()
}

fn usage(usage: &Usage) -> (Vec<Series>, Vec<Series>) {
    let (mut used, mut pressure) = (Vec::new(), Vec::new());
    for (gauge, spread) in &usage.gauges {
        let (family, resource, divisor) = match gauge {
            Gauge::CpuMillis => (&mut used, "cpu", 1000.0),
            Gauge::MemoryBytes => (&mut used, "memory", 1.0),
            Gauge::EphemeralStorageBytes => (&mut used, "ephemeral-storage", 1.0),
            Gauge::CpuPressurePercent => (&mut pressure, "cpu", 100.0),
            Gauge::MemoryPressurePercent => (&mut pressure, "memory", 100.0),
            Gauge::IoPressurePercent => (&mut pressure, "io", 100.0),
        };
        for (statistic, value) in [
            ("last", spread.last),
            ("mean", spread.mean),
            ("peak", spread.peak),
        ] {
            family.push((
                labels(&[("resource", resource), ("statistic", statistic)]),
                value / divisor,
            ));
        }
    }
    (used, pressure)
}

fn series(label: &str, text: &str, value: f64) -> Series {
    (labels(&[(label, text)]), value)
}

/// The format has no spelling for most control characters, so they become spaces.
fn labels(pairs: &[(&str, &str)]) -> String {
    let quoted = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace(char::is_control, " ")
    };
    let pairs: Vec<_> = pairs
        .iter()
        .map(|(name, text)| format!("{name}=\"{}\"", quoted(text)))
        .collect();
    format!("{{{}}}", pairs.join(","))
}
