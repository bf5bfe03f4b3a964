//! The steps between releases that their makers do not support. Each rule gives the reason.

use crate::node::Version;

/// The only steps that containerd supports beside one minor to the next: into 2.0, and from one
/// long-term release to the next. See "Upgrade Path" in
/// <https://github.com/containerd/containerd/blob/v2.3.4/RELEASES.md>.
const CONTAINERD_LEAPS: [(Version, Version); 4] = [
    (Version(1, 6), Version(2, 0)),
    (Version(1, 7), Version(2, 0)),
    (Version(1, 7), Version(2, 3)),
    (Version(2, 0), Version(2, 3)),
];
/// See <https://kubernetes.io/releases/version-skew-policy/#kubelet>.
const MAX_MINORS_BEHIND: u32 = 3;

/// For a containerd that has data. The way back is allowed wherever the way there is.
pub(in crate::node) fn containerd_jump(from: Version, to: Version) -> Option<String> {
    let (older, newer) = (from.min(to), from.max(to));
    let is_adjacent = older.0 == newer.0 && newer.1 - older.1 <= 1;
    if is_adjacent || CONTAINERD_LEAPS.contains(&(older, newer)) {
        return None;
    }

    Some(format!(
        "containerd does not support the step from {from} to {to}, \
         but only one minor at a time, or one long-term release to the next"
    ))
}

pub(in crate::node) fn kubelet_skew(kubelet: Version, api_server: Version) -> Option<String> {
    let oldest = Version(api_server.0, api_server.1.saturating_sub(MAX_MINORS_BEHIND));
    let problem = if kubelet > api_server {
        "newer"
    } else if kubelet < oldest {
        "more than three minors older"
    } else {
        return None;
    };

    Some(format!(
        "kubelet {kubelet} would be {problem} than its API server, which is {api_server}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn containerd_goes_one_minor_or_one_long_term_release_at_a_time() {
        for (from, to, is_supported) in [
            ("1.6", "1.7", true),
            ("1.7", "2.0", true),
            ("1.7", "2.3", true),
            ("2.3", "1.7", true),
            ("2.1", "2.2", true),
            ("1.7", "2.1", false),
            ("1.6", "2.3", false),
            ("2.0", "2.2", false),
            ("2.3", "2.1", false),
        ] {
            let objection = containerd_jump(version(from), version(to));
            assert_eq!(objection.is_none(), is_supported, "{from} to {to}");
        }
    }

    #[test]
    fn a_kubelet_is_at_most_three_minors_behind_and_never_ahead() {
        for (kubelet, is_supported) in [
            ("1.30", false),
            ("1.31", true),
            ("1.34", true),
            ("1.35", false),
        ] {
            let objection = kubelet_skew(version(kubelet), version("1.34"));
            assert_eq!(objection.is_none(), is_supported, "{kubelet}");
        }
    }
}
