//! Puts several causes in one line, grouped by reason, short enough for systemd, Heat and a Node.

use crate::text::counted;
use crate::{Failure, Reason};

const MAX_LISTED: usize = 20;
const MAX_CAUSE_CHARS: usize = 1000;

/// `skipped` counts the states that did not run because of these causes.
pub(super) fn summarise(causes: &[Failure], skipped: usize) -> Option<Failure> {
    let mut distinct: Vec<&Failure> = Vec::new();
    for cause in causes {
        if !distinct.contains(&cause) {
            distinct.push(cause);
        }
    }

    let mut summary = match distinct[..] {
        [] => return None,
        [only] => Failure::new(only.reason.clone(), one_line(&only.message)),
        _ => several(distinct),
    };
    if skipped > 0 {
        summary.message += &format!(" ({} skipped as a result)", counted(skipped, "state"));
    }
    Some(summary)
}

fn several(mut causes: Vec<&Failure>) -> Failure {
    causes.sort_by_key(|cause| &cause.reason);
    let groups: Vec<_> = causes
        .chunk_by(|one, other| one.reason == other.reason)
        .collect();

    // Every reason gets a share, so that a flood of one kind hides no other.
    let share = (MAX_LISTED / groups.len()).max(1);
    let listed: Vec<String> = groups
        .iter()
        .map(|group| describe_group(group, share))
        .collect();

    let reason = match groups.len() {
        1 => causes[0].reason.clone(),
        _ => Reason::MultipleErrors,
    };
    let message = format!(
        "{} errors are preventing progress: {}",
        causes.len(),
        listed.join(" ")
    );
    Failure::new(reason, message)
}

/// Spells out up to `share` of the causes, which all have one reason.
fn describe_group(group: &[&Failure], share: usize) -> String {
    let mut messages: Vec<String> = group
        .iter()
        .take(share)
        .map(|cause| one_line(&cause.message))
        .collect();
    if group.len() > share {
        messages.push(format!("and {} more", group.len() - share));
    }
    format!("[{}] {}", group[0].reason, messages.join("; "))
}

/// Keeps both ends of a long message: the action comes first, and a program's last words last.
fn one_line(message: &str) -> String {
    let words: Vec<&str> = message.split_whitespace().collect();
    let line: Vec<char> = words.join(" ").chars().collect();
    if line.len() <= MAX_CAUSE_CHARS {
        return String::from_iter(line);
    }

    let start = String::from_iter(&line[..MAX_CAUSE_CHARS / 2]);
    let end = String::from_iter(&line[line.len() - MAX_CAUSE_CHARS / 2..]);
    format!("{start} ... {end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_are_grouped_by_reason_and_consequences_counted() {
        let causes = [
            (Reason::SystemdFailed, "docker"),
            (Reason::ReadFailed, "a\nfile"),
            (Reason::SystemdFailed, "kubelet"),
        ];
        let causes = causes.map(|(reason, message)| Failure::new(reason, message));

        let summary = summarise(&causes, 5).unwrap();

        assert_eq!(summary.reason, Reason::MultipleErrors);
        assert_eq!(
            summary.message,
            "3 errors are preventing progress: [ReadFailed] a file [SystemdFailed] docker; kubelet \
             (5 states skipped as a result)"
        );
        assert_eq!(
            summarise(&[causes[0].clone(), causes[2].clone()], 0)
                .unwrap()
                .reason,
            Reason::SystemdFailed
        );
        assert_eq!(
            summarise(&[causes[0].clone(), causes[0].clone()], 0).as_ref(),
            Some(&causes[0])
        );
    }

    #[test]
    fn a_flood_is_bounded_and_hides_no_other_reason() {
        let mut causes: Vec<_> = (0..500)
            .map(|n| Failure::new(Reason::from("Flood"), format!("{n}{}", "é".repeat(2000))))
            .collect();
        causes.push(Failure::new(Reason::from("Rare"), "this one"));

        let message = summarise(&causes, 0).unwrap().message;

        assert!(
            message.ends_with("and 490 more [Rare] this one") && message.chars().count() < 11_000
        );
    }
}
