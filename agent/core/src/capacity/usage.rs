//! Live usage and pressure over the last samples. The window never allocates, so it cannot grow in
//! a daemon that runs for a year.

use std::collections::BTreeMap;

use heapless::HistoryBuf;
use serde::Serialize;

const SAMPLES: usize = 60;

/// What is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gauge {
    CpuMillis,
    MemoryBytes,
    EphemeralStorageBytes,
    /// The share of the last ten seconds in which some task waited for it.
    CpuPressurePercent,
    MemoryPressurePercent,
    IoPressurePercent,
}

/// In the order of [`Gauge::ALL`]; `None` where the kernel does not say.
pub type UsageSample = [Option<f64>; Gauge::ALL.len()];

/// The last 60 samples.
#[derive(Debug, Default)]
pub struct UsageWindow(HistoryBuf<UsageSample, SAMPLES>);

/// A window, summed up. A gauge that no sample has is left out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub samples: usize,
    #[serde(flatten)]
    pub gauges: BTreeMap<Gauge, GaugeSummary>,
}

/// One gauge over a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct GaugeSummary {
    pub last: f64,
    pub mean: f64,
    pub peak: f64,
}

impl Gauge {
    /// In the order of a [`UsageSample`].
    pub const ALL: [Self; 6] = [
        Self::CpuMillis,
        Self::MemoryBytes,
        Self::EphemeralStorageBytes,
        Self::CpuPressurePercent,
        Self::MemoryPressurePercent,
        Self::IoPressurePercent,
    ];
}

impl UsageWindow {
    /// In a full window it takes the place of the oldest.
    pub fn push(&mut self, sample: UsageSample) {
        self.0.write(sample);
    }

    /// Sums up the samples that the window holds now.
    pub fn usage(&self) -> Usage {
        let mut gauges = BTreeMap::new();
        for (index, gauge) in Gauge::ALL.into_iter().enumerate() {
            if let Some(summary) = self.summary(index) {
                gauges.insert(gauge, summary);
            }
        }

        Usage {
            samples: self.0.len(),
            gauges,
        }
    }

    fn summary(&self, index: usize) -> Option<GaugeSummary> {
        let values = || self.0.oldest_ordered().filter_map(|sample| sample[index]);
        let last = values().next_back()?;
        let mean = values().sum::<f64>() / values().count() as f64;

        Some(GaugeSummary {
            last,
            mean: (mean * 100.0).round() / 100.0,
            peak: values().fold(0.0, f64::max),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_samples_leave_the_window_and_unknown_gauges_are_left_out() {
        let mut window = UsageWindow::default();
        for value in (1..=100).rev() {
            window.push([Some(f64::from(value)), None, None, None, None, None]);
        }

        let cpu = GaugeSummary {
            last: 1.0,
            mean: 30.5,
            peak: 60.0,
        };
        let usage = window.usage();
        assert_eq!(usage.samples, 60);
        assert_eq!(usage.gauges, BTreeMap::from([(Gauge::CpuMillis, cpu)]));
    }
}
