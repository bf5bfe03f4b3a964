//! Live usage and pressure over the last samples. The window never allocates, so it cannot grow in a
//! daemon that runs for a year.

use std::collections::BTreeMap;

use heapless::HistoryBuf;
use serde::Serialize;

const SAMPLES: usize = 60;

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
pub type Sample = [Option<f64>; Gauge::ALL.len()];

#[derive(Debug, Default)]
pub struct Window(HistoryBuf<Sample, SAMPLES>);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub samples: usize,
    #[serde(flatten)]
    pub gauges: BTreeMap<Gauge, Spread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub last: f64,
    pub mean: f64,
    pub peak: f64,
}

impl Gauge {
    pub const ALL: [Self; 6] = [
        Self::CpuMillis,
        Self::MemoryBytes,
        Self::EphemeralStorageBytes,
        Self::CpuPressurePercent,
        Self::MemoryPressurePercent,
        Self::IoPressurePercent,
    ];
}

impl Window {
    pub fn push(&mut self, sample: Sample) {
        self.0.write(sample);
    }

    pub fn usage(&self) -> Usage {
        let gauges = Gauge::ALL
            .into_iter()
            .enumerate()
            .filter_map(|(index, gauge)| Some((gauge, self.spread(index)?)));
        Usage {
            samples: self.0.len(),
            gauges: gauges.collect(),
        }
    }

    fn spread(&self, index: usize) -> Option<Spread> {
        let values = || self.0.oldest_ordered().filter_map(|sample| sample[index]);
        let mean = values().sum::<f64>() / values().count() as f64;
        Some(Spread {
            last: values().next_back()?,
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
        let mut window = Window::default();
        for value in (1..=100).rev() {
            window.push([Some(f64::from(value)), None, None, None, None, None]);
        }
        let gauges = BTreeMap::from([(
            Gauge::CpuMillis,
            Spread {
                last: 1.0,
                mean: 30.5,
                peak: 60.0,
            },
        )]);
        assert_eq!(
            window.usage(),
            Usage {
                samples: 60,
                gauges
            }
        );
    }
}
