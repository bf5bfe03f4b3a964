//! Orders package versions by Debian's rules.
//!
//! <https://www.debian.org/doc/debian-policy/ch-controlfields.html#version>

use std::cmp::Ordering;

/// `[epoch:]upstream[-revision]`.
pub fn compare(ours: &str, theirs: &str) -> Ordering {
    let parts = parts(ours).into_iter().zip(parts(theirs));
    parts
        .map(|(ours, theirs)| compare_part(ours, theirs))
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// `1.0-1` of `2:1.0-1`.
pub fn without_epoch(version: &str) -> &str {
    version.split_once(':').map_or(version, |(_, rest)| rest)
}

fn parts(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

fn compare_part(mut ours: &str, mut theirs: &str) -> Ordering {
    while !ours.is_empty() || !theirs.is_empty() {
        let order = take_run(&mut ours).cmp(&take_run(&mut theirs));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// The weights of the leading non-digits, then the number after them as its length and digits.
fn take_run<'a>(text: &mut &'a str) -> (Vec<i64>, usize, &'a str) {
    let letters = take_until(text, |c| c.is_ascii_digit());
    let digits = take_until(text, |c| !c.is_ascii_digit()).trim_start_matches('0');

    // The end of the letters weighs 0: more than `~`, and less than anything else.
    let weights = letters.chars().map(weight).chain([0]).collect();
    (weights, digits.len(), digits)
}

fn take_until<'a>(text: &mut &'a str, is_end: fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn weight(c: char) -> i64 {
    match c {
        '~' => -1,
        _ if c.is_ascii_alphabetic() => i64::from(u32::from(c)),
        _ => i64::from(u32::from(c)) + 256,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_ordered_as_dpkg_orders_them() {
        let rising = [
            "1.0~rc1", "1.0", "1.0-1", "1.0-1+b1", "1.0a", "1.0+git", "1.9", "1.10", "1:0.1",
        ];
        for pair in rising.windows(2) {
            assert!(super::compare(pair[0], pair[1]).is_lt(), "{pair:?}");
        }
        assert!(super::compare("0:1.01", "1.1").is_eq());
    }
}
