//! The report for people: the machine, then each resource as a sum that can be checked by hand.

use plimsoll_core::capacity::{
    Fault, Gauge, GaugeSummary, PartComparison, Resource, rounded_size, spell_bytes,
};

use super::inventory;
use crate::capacity::CapacityReport;

/// The width of the column of headings.
const HEADING_WIDTH: usize = 13;

/// The whole report. A section that has nothing to show is left out.
pub fn table(report: &CapacityReport) -> String {
    let mut lines = Vec::new();

    for (heading, rows) in inventory::sections(&report.hardware) {
        lines.extend(section(heading, &rows));
    }
    lines.push(String::new());

    for resource in Resource::ALL {
        lines.extend(sum(report, resource));
    }
    for (name, bytes) in &report.capacity.huge_pages_bytes {
        if *bytes > 0 {
            lines.push(unreserved(name, &spell_bytes(*bytes)));
        }
    }
    lines.push(unreserved("pods", &report.capacity.pods.to_string()));
    lines.push(String::new());

    let comparisons: Vec<_> = report.verdict.comparisons.iter().map(comparison).collect();
    let gauges: Vec<_> = report
        .usage
        .iter()
        .flat_map(|usage| &usage.gauges)
        .map(gauge)
        .collect();
    let faults: Vec<_> = report.faults.iter().map(fault).collect();
    for (heading, rows) in [
        ("Expected", comparisons),
        ("Faults", faults),
        ("Usage", gauges),
    ] {
        if let Some(section) = section(heading, &rows) {
            lines.extend([section, String::new()]);
        }
    }

    for finding in &report.findings {
        lines.push(format!("{}: {finding}", finding.reason));
    }
    lines.join("\n")
}

/// The heading beside the first row, and the other rows under that one.
fn section(heading: &str, rows: &[String]) -> Option<String> {
    let stacked = rows.join(&format!("\n{:HEADING_WIDTH$}", ""));
    (!stacked.is_empty()).then(|| format!("{heading:<HEADING_WIDTH$}{stacked}"))
}

fn comparison(comparison: &PartComparison) -> String {
    let mark = if comparison.short { "SHORT" } else { "ok" };
    format!("{mark:<7}{comparison}")
}

fn fault(fault: &Fault) -> String {
    format!("{fault} ({})", fault.effect.name().replace('_', " "))
}

fn gauge((gauge, summary): (&Gauge, &GaugeSummary)) -> String {
    let name = match gauge {
        Gauge::CpuMillis => "cpu",
        Gauge::MemoryBytes => "memory",
        Gauge::EphemeralStorageBytes => "ephemeral-storage",
        Gauge::CpuPressurePercent => "cpu pressure",
        Gauge::MemoryPressurePercent => "memory pressure",
        Gauge::IoPressurePercent => "io pressure",
    };

    format!(
        "{name}: {}, mean {}, peak {}",
        reading(*gauge, summary.last),
        reading(*gauge, summary.mean),
        reading(*gauge, summary.peak)
    )
}

fn reading(gauge: Gauge, value: f64) -> String {
    match gauge {
        Gauge::CpuMillis => format!("{value:.0}m"),
        Gauge::MemoryBytes | Gauge::EphemeralStorageBytes => rounded_size(value as u64),
        Gauge::CpuPressurePercent | Gauge::MemoryPressurePercent | Gauge::IoPressurePercent => {
            format!("{value:.1}%")
        }
    }
}

/// Capacity, each subtraction, and allocatable.
fn sum(report: &CapacityReport, resource: Resource) -> Vec<String> {
    let name = resource.name();
    let figures = report
        .capacity
        .of(resource)
        .zip(report.allocatable.of(resource));
    let Some((capacity, allocatable)) = figures else {
        let why = match report.hardware.filesystems.kubelet {
            Some(_) => "not offered",
            None => "not recorded",
        };
        return vec![row(name, ' ', "-", "", why)];
    };

    let mut lines = vec![term(resource, name, ' ', capacity, "capacity")];
    for subtraction in &report.subtractions {
        if subtraction.resource == resource {
            lines.push(term(
                resource,
                "",
                '-',
                subtraction.amount,
                &subtraction.cause,
            ));
        }
    }
    lines.push(term(resource, "", '=', allocatable, "allocatable"));
    lines
}

fn term(resource: Resource, label: &str, sign: char, amount: u64, cause: &str) -> String {
    let rounded = match resource {
        Resource::Cpu => String::new(),
        Resource::Memory | Resource::EphemeralStorage => rounded_size(amount),
    };
    row(label, sign, &resource.spell(amount), &rounded, cause)
}

/// A resource of which nothing is kept back.
fn unreserved(name: &str, amount: &str) -> String {
    row(name, ' ', amount, "", "capacity and allocatable")
}

fn row(label: &str, sign: char, exact: &str, rounded: &str, cause: &str) -> String {
    format!("{label:<18}{sign}{exact:>14}{rounded:>12}  {cause}")
}
