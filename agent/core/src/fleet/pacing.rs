//! The operator's limits on a rollout: when nodes may begin, and how many may be down.

use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY_MINUTES: i64 = 24 * 60;
/// The place in `DAYS` of the first of January 1970.
const FIRST_DAY: i64 = 3;

/// How fast a rollout may go.
#[derive(Clone, Debug)]
pub struct RolloutPolicy {
    /// How many nodes may be changing at once, after the canary.
    pub max_unavailable: usize,
    /// For a drain, and again for the change.
    pub node_timeout: SignedDuration,
    /// In its place, for a change that reboots the node.
    pub reboot_timeout: SignedDuration,
    /// The operator says that Cluster API's health check will outwait a reboot.
    pub reboots_cluster_api_nodes: bool,
    /// For how long a canary must stay well, back in service, before it proves a change.
    pub soak: SignedDuration,
    /// With none, any time will do.
    pub windows: Vec<MaintenanceWindow>,
    pub budget: Option<DownBudget>,
}

impl RolloutPolicy {
    /// Whether a node may be drained, or begin its change, at this time.
    pub(super) fn is_open(&self, now: Timestamp) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.contains(now))
    }
}

/// How many nodes may be down at once, for any reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DownBudget {
    Count(usize),
    Percent(usize),
}

impl DownBudget {
    /// A percentage is rounded up, as in a PodDisruptionBudget, so that a small fleet can move.
    pub(super) fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }
}

impl FromStr for DownBudget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').unwrap_or(text).trim().parse();
        match (number, text.ends_with('%')) {
            (Ok(percent @ 1..=100), true) => Ok(Self::Percent(percent)),
            (Ok(count @ 1..), false) => Ok(Self::Count(count)),
            _ => Err("write a number of nodes from 1 up, or a percentage such as 10%"),
        }
    }
}

/// A span of hours that comes back each week, such as `Mon-Fri 22:00-04:00 +01:00`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaintenanceWindow {
    /// The days on which it opens, from Monday on.
    days: [bool; 7],
    /// In minutes after midnight.
    opens: i64,
    /// The same. It is past a whole day if the window spans midnight.
    closes: i64,
    /// In minutes ahead of UTC.
    offset: i64,
}

impl MaintenanceWindow {
    fn contains(&self, now: Timestamp) -> bool {
        let local = now.as_second().div_euclid(60) + self.offset;
        let today = local.div_euclid(DAY_MINUTES);

        [today, today - 1].into_iter().any(|day| {
            let weekday = (day + FIRST_DAY).rem_euclid(7) as usize;
            let minute = local - day * DAY_MINUTES;
            self.days[weekday] && (self.opens..self.closes).contains(&minute)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        // The hours begin at the first digit.
        let (days, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
        let (hours, zone) = rest.trim().split_once(' ').unwrap_or((rest.trim(), ""));
        let (opens, closes) = hours.split_once('-')?;

        let opens = minutes(opens).filter(|it| *it < DAY_MINUTES)?;
        let closes = minutes(closes).filter(|it| *it != opens)?;
        let offset = match zone.trim() {
            "" | "UTC" => 0,
            zone if zone.starts_with('-') => -minutes(&zone[1..])?,
            zone => minutes(zone.strip_prefix('+')?)?,
        };

        Some(Self {
            days: parse_days(days.trim())?,
            opens,
            closes: closes + if closes < opens { DAY_MINUTES } else { 0 },
            offset,
        })
    }
}

impl FromStr for MaintenanceWindow {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or(
            "write a window like \"Mon-Fri 22:00-04:00\" or \"Sat,Sun 01:00-05:00 +02:00\"; \
             without an offset it is in UTC",
        )
    }
}

/// From `HH:MM`, up to 24:00.
fn minutes(text: &str) -> Option<i64> {
    let (hours, minutes) = text.split_once(':')?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);

    let total = i64::from(hours) * 60 + i64::from(minutes);
    (minutes < 60 && total <= DAY_MINUTES).then_some(total)
}

/// None means every day. A range may run over the weekend, as `Fri-Mon` does.
fn parse_days(text: &str) -> Option<[bool; 7]> {
    let mut days = [text.is_empty(); 7];
    for part in text.split_terminator(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last].map(|name| {
            let mut names = DAYS.iter();
            names.position(|day| name.trim().eq_ignore_ascii_case(day))
        });

        let (first, last) = (first?, last?);
        for step in 0..=(last + 7 - first) % 7 {
            days[(first + step) % 7] = true;
        }
    }
    Some(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        // The first of January 2027 is a Friday.
        for (window, time, is_open) in [
            ("Mon-Fri 22:00-04:00", "2027-01-01T21:59Z", false),
            ("Mon-Fri 22:00-04:00", "2027-01-01T22:00Z", true),
            ("Mon-Fri 22:00-04:00", "2027-01-02T03:59Z", true),
            ("Mon-Fri 22:00-04:00", "2027-01-02T04:00Z", false),
            ("Mon-Fri 22:00-04:00", "2027-01-04T01:00Z", false),
            ("sat, sun 00:00-24:00", "2027-01-03T23:59Z", true),
            ("Sun-Mon 9:00-10:00", "2027-01-04T09:30Z", true),
            ("Sat 01:00-02:00 +02:00", "2027-01-01T23:30Z", true),
            ("Fri 20:00-21:00 -05:00", "2027-01-02T01:30Z", true),
            ("12:00-13:00", "2027-01-06T12:00Z", true),
        ] {
            let parsed: MaintenanceWindow = window.parse().unwrap();
            assert_eq!(
                parsed.contains(time.parse().unwrap()),
                is_open,
                "{window} {time}"
            );
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for window in [
            "",
            "Mon",
            "Moon 1:00-2:00",
            "1-2",
            "1:00-1:00",
            "1:00-25:00",
            "1:00-2:00 CET",
        ] {
            assert!(window.parse::<MaintenanceWindow>().is_err(), "{window}");
        }
        for budget in ["", "0", "0%", "101%", "-1", "1.5", "%"] {
            assert!(budget.parse::<DownBudget>().is_err(), "{budget}");
        }
    }
}
