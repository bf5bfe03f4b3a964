//! Kubernetes quantities (`250m`, `1.5Gi`, `1e9`), read exactly as `resource.ParseQuantity` reads
//! them: held to nine decimal places and rounded away from zero. `1G` is 10^9, `1m` a thousandth,
//! and `1K` an error.
//!
//! <https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/api/resource/quantity.go#L277>

use std::str::FromStr;

const NANO: i128 = 1_000_000_000;
const LARGEST: i128 = i64::MAX as i128 * NANO;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount of CPUs, bytes or anything else. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    nanos: i128,
}

/// Text that Kubernetes would not take as a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a quantity; write a number with an optional suffix, such as 250m, 500M or 1.5Gi"
)]
pub struct BadQuantity(String);

impl Quantity {
    /// From whole units: bytes, or CPUs.
    pub fn from_value(value: u64) -> Self {
        Self {
            nanos: i128::from(value) * NANO,
        }
    }

    /// From thousandths of a unit.
    pub fn from_millis(millis: u64) -> Self {
        Self {
            nanos: i128::from(millis) * 1_000_000,
        }
    }

    /// Whole units (bytes, CPUs), rounded up; 0 if negative.
    pub fn value(self) -> u64 {
        self.counted_in(NANO)
    }

    /// Thousandths, rounded up; 0 if negative.
    pub fn millis(self) -> u64 {
        self.counted_in(1_000_000)
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            nanos: self.nanos.saturating_add(other.nanos),
        }
    }

    /// The result may be negative.
    pub fn minus(self, other: Self) -> Self {
        Self {
            nanos: self.nanos.saturating_sub(other.nanos),
        }
    }

    fn counted_in(self, nanos_each: i128) -> u64 {
        let nanos = self.nanos.max(0).unsigned_abs();
        let count = nanos.div_ceil(nanos_each.unsigned_abs());
        u64::try_from(count).unwrap_or(u64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let scale = match Scale::of_suffix(suffix) {
            Some(scale) if !text.is_empty() => scale,
            _ => return Err(BadQuantity(text.to_owned())),
        };

        let mut digits: Vec<u8> = whole
            .bytes()
            .chain(fraction.bytes())
            .rev()
            .map(|digit| digit - b'0')
            .collect();
        multiply(&mut digits, 1 << scale.power_of_two);

        let exponent = i64::from(scale.power_of_ten) + 9 - fraction.len() as i64;
        let nanos = times_power_of_ten(&digits, exponent);
        Ok(Self {
            nanos: if text.starts_with('-') { -nanos } else { nanos },
        })
    }
}

/// The leading digits, and the rest.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// What a suffix multiplies by.
struct Scale {
    power_of_two: usize,
    power_of_ten: i32,
}

impl Scale {
    fn of_suffix(suffix: &str) -> Option<Self> {
        if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            return Some(Self {
                power_of_two: 10 * index,
                power_of_ten: 0,
            });
        }

        let power_of_ten = match DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
            Some(index) => 3 * index as i32 - 9,
            None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
        };
        Some(Self {
            power_of_two: 0,
            power_of_ten,
        })
    }
}

/// On decimal digits, least significant first, so that no length of number loses precision.
fn multiply(digits: &mut Vec<u8>, factor: u64) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += u64::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }

    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// The digits times 10^`exponent`, rounded up and capped.
fn times_power_of_ten(digits: &[u8], exponent: i64) -> i128 {
    let below_one = usize::try_from(-exponent).unwrap_or(0).min(digits.len());
    let (dropped, kept) = digits.split_at(below_one);

    // Forty zeros take any number but 0 past the cap.
    let zeros = std::iter::repeat_n(&0, exponent.clamp(0, 40) as usize);
    let mut whole = 0;
    for digit in kept.iter().rev().chain(zeros) {
        whole = (whole * 10 + i128::from(*digit)).min(LARGEST);
    }

    let rounds_up = dropped.iter().any(|digit| *digit != 0);
    (whole + i128::from(rounds_up)).min(LARGEST)
}

/// Exactly, with the largest binary suffix that divides it: `8Gi`, `2887444Ki`.
pub fn spell_bytes(bytes: u64) -> String {
    if bytes == 0 {
        return "0".into();
    }

    let power = bytes.trailing_zeros() / 10;
    let suffix = BINARY_SUFFIXES[power as usize];
    format!("{}{suffix}", bytes >> (10 * power))
}

/// `2`, `1650m`.
pub fn spell_millis(millis: u64) -> String {
    if millis.is_multiple_of(1000) {
        (millis / 1000).to_string()
    } else {
        format!("{millis}m")
    }
}

/// For people: `251.9 GiB`.
pub fn rounded_size(bytes: u64) -> String {
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let suffix = BINARY_SUFFIXES[power as usize];

    // Counting twentieths first rounds to the nearest tenth.
    let tenths = ((u128::from(bytes) * 20) >> (10 * power)).div_ceil(2);
    match tenths % 10 {
        0 => format!("{} {suffix}B", tenths / 10),
        tenth => format!("{}.{tenth} {suffix}B", tenths / 10),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_has_the_value_that_kubernetes_gives_it() {
        let spellings = [
            ("0", 0),
            ("007", 7),
            ("+1k", 1000),
            ("1.", 1),
            (".5Ki", 512),
            ("1.5Gi", 1_610_612_736),
            ("0.1Gi", 107_374_183),
            ("500M", 500_000_000),
            ("1e9", 1_000_000_000),
            ("12E+2", 1200),
            ("1500e-3", 2),
            ("1E", 1_000_000_000_000_000_000),
            ("1Ei", 1 << 60),
            ("100m", 1),
            ("0.000000000000000000000000000000000000000001Ei", 1),
            ("9Ei", i64::MAX as u64),
            ("0e2000000000", 0),
        ];

        for (text, value) in spellings {
            assert_eq!(read(text).value(), value, "{text}");
        }

        assert_eq!(
            ["0.1", "250m", "1500u", "1n"].map(|text| read(text).millis()),
            [100, 250, 2, 1]
        );
        assert!(read("-1m").is_negative());
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in [
            "", "1K", "1gi", "1GB", "1 Gi", " 1", "1,5Gi", "1.2.3", "1e", "1e1.5", "0x10", "--1",
            "10%", "１",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_rounded_for_people() {
        assert_eq!(
            [0, 1536, 264_110_532 << 10, 8 << 30].map(rounded_size),
            ["0 B", "1.5 KiB", "251.9 GiB", "8 GiB"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_spelt_reads_back(number in 0..1u64 << 32, shift in 0..31) {
            prop_assert_eq!(read(&spell_bytes(number << shift)).value(), number << shift);
            prop_assert_eq!(read(&spell_millis(number)).millis(), number);
        }

        #[test]
        fn a_sign_changes_nothing_else(text in "[0-9]{1,45}(\\.[0-9]{0,45})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,9})?") {
            let negative = read(&format!("-{text}"));
            prop_assert!(read(&text).plus(negative).is_zero());
        }
    }
}
