//! Settings that the kubelet refuses together, though each is good by itself.
//!
//! See `ValidateKubeletConfiguration` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.37.3/pkg/kubelet/apis/config/validation/validation.go>.

use jiff::SignedDuration;

use super::kubelet_release::Kubelet;
use super::kubelet_values::{first_repeated, lacks_gate};
use crate::node::Finding;
use crate::node::key::texts_in;

const ENFORCE: &str = "enforceNodeAllocatable";
const SHUTDOWN: &str = "shutdownGracePeriod";
const CRITICAL_SHUTDOWN: &str = "shutdownGracePeriodCriticalPods";

/// Each reservation that can be enforced, and the key that names its cgroup.
const RESERVED_CGROUPS: [(&str, &str); 2] = [
    ("system-reserved", "systemReservedCgroup"),
    ("kube-reserved", "kubeReservedCgroup"),
];

pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let rules = [
        image_ages_out_of_order,
        parallel_but_serial_pulls,
        bad_enforcement,
        reserved_cpus_beside_cgroup,
        bad_system_cgroup,
        bad_shutdown_periods,
        allowlist_without_policy,
        log_query_without_handler,
        no_burst,
        run_once,
        gate_without_default,
    ];
    rules.iter().filter_map(|rule| rule(kubelet)).collect()
}

pub(super) fn image_gc_out_of_order(kubelet: Kubelet<'_>) -> Option<Finding> {
    const LOW: &str = "imageGCLowThresholdPercent";
    const HIGH: &str = "imageGCHighThresholdPercent";

    let low = kubelet.number(LOW)?;
    let high = kubelet.number(HIGH)?;
    if low < high {
        return None;
    }

    let culprit = kubelet.given(HIGH).map_or(LOW, |_| HIGH);
    let why = format!("{LOW} is {low} and {HIGH} is {high}");
    Some(kubelet.refuses(culprit, &why, "keep 0 <= low < high <= 100"))
}

fn image_ages_out_of_order(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "imageMaximumGCAge";

    let maximum = kubelet.duration(KEY);
    let is_too_short = maximum.is_positive() && maximum <= kubelet.duration("imageMinimumGCAge");

    let why = "it is not above imageMinimumGCAge, which is 2m by default";
    is_too_short.then(|| kubelet.refuses(KEY, why, "make it longer"))
}

fn parallel_but_serial_pulls(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "maxParallelImagePulls";
    kubelet.number(KEY).filter(|pulls| *pulls > 1.0)?;

    // The default is chosen from the main file alone, before any drop-in is read.
    let main = kubelet.program.main_document();
    let is_serial = match kubelet.given("serializeImagePulls") {
        Some(given) => *given == true,
        None => main.and_then(|main| main.value[KEY].as_f64()) < Some(2.0),
    };

    let why = "it is above 1, but images are pulled one at a time";
    is_serial.then(|| kubelet.refuses(KEY, why, "set `serializeImagePulls: false`"))
}

fn bad_enforcement(kubelet: Kubelet<'_>) -> Option<Finding> {
    let list = kubelet.value(ENFORCE);
    let enforced: Vec<&str> = texts_in(&list).collect();

    let has_none = enforced.contains(&"none");
    if has_none && enforced.len() > 1 {
        return Some(kubelet.refuses(ENFORCE, "`none` is not alone", "remove it, or the others"));
    }
    if kubelet.minor >= 31
        && let Some(twice) = first_repeated(&enforced)
    {
        return Some(kubelet.refuses(ENFORCE, &format!("`{twice}` is repeated"), "list it once"));
    }

    let enforces_nothing = enforced.is_empty() || (has_none && kubelet.minor >= 31);
    if !enforces_nothing && !kubelet.is_on("cgroupsPerQOS") {
        let why = "it is false, but enforceNodeAllocatable, by default [pods], needs those cgroups";
        let fix = "set `enforceNodeAllocatable: []` too";
        return Some(kubelet.refuses("cgroupsPerQOS", why, fix));
    }

    for (reservation, cgroup) in RESERVED_CGROUPS {
        let whole = enforced.contains(&reservation);
        let compressible = enforced.contains(&format!("{reservation}-compressible").as_str());

        if whole && compressible {
            let why = format!("it has both forms of {reservation}");
            return Some(kubelet.refuses(ENFORCE, &why, "keep one"));
        }
        if (whole || compressible) && kubelet.text(cgroup).is_none() {
            let why = format!("{reservation} has no cgroup to be enforced on");
            return Some(kubelet.refuses(ENFORCE, &why, &format!("set {cgroup}")));
        }
    }
    None
}

fn reserved_cpus_beside_cgroup(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "reservedSystemCPUs";
    kubelet.text(KEY)?;

    let mut cgroups = RESERVED_CGROUPS.into_iter().map(|(_, cgroup)| cgroup);
    let cgroup = cgroups.find(|cgroup| kubelet.text(cgroup).is_some())?;
    let why = format!("{cgroup} is set too");
    Some(kubelet.refuses(KEY, &why, "remove one of the two"))
}

fn bad_system_cgroup(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "systemCgroups";

    if kubelet.text(KEY)? == "/" {
        return Some(kubelet.refuses(KEY, "it is the root", "name one such as /system.slice"));
    }
    let lacks_root = kubelet.text("cgroupRoot").is_none();
    lacks_root.then(|| kubelet.refuses(KEY, "cgroupRoot is not set", "set `cgroupRoot: /`"))
}

fn bad_shutdown_periods(kubelet: Kubelet<'_>) -> Option<Finding> {
    let whole = kubelet.duration(SHUTDOWN);
    let critical = kubelet.duration(CRITICAL_SHUTDOWN);
    if whole.is_zero() && critical.is_zero() {
        return None;
    }

    // With the gate off, all that counts is whether a period is asked for.
    let is_asked_for = whole.is_positive() || critical.is_positive();
    if let Some(gate_is_off) = lacks_gate(kubelet, SHUTDOWN, "GracefulNodeShutdown") {
        return is_asked_for.then_some(gate_is_off);
    }

    for (key, period) in [(SHUTDOWN, whole), (CRITICAL_SHUTDOWN, critical)] {
        if !period.is_zero() && period < SignedDuration::from_secs(1) {
            return Some(kubelet.refuses(key, "it is below a second", "use 1s or more, or 0s"));
        }
    }
    if critical > whole {
        let why = "it is a part of shutdownGracePeriod, but is longer";
        return Some(kubelet.refuses(CRITICAL_SHUTDOWN, why, "lengthen shutdownGracePeriod"));
    }

    let by_priority = kubelet.items("shutdownGracePeriodByPodPriority");
    let why = "shutdownGracePeriodByPodPriority is set too";
    (!by_priority.is_empty()).then(|| kubelet.refuses(SHUTDOWN, why, "remove one of the two"))
}

fn allowlist_without_policy(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "preloadedImagesVerificationAllowlist";
    const POLICY: &str = "NeverVerifyAllowlistedImages";

    let policy = kubelet.text("imagePullCredentialsVerificationPolicy");
    if kubelet.items(KEY).is_empty() || policy == Some(POLICY) {
        return None;
    }

    let fix = format!("set `imagePullCredentialsVerificationPolicy: {POLICY}`");
    Some(kubelet.refuses(KEY, "the policy uses no such list", &fix))
}

fn log_query_without_handler(kubelet: Kubelet<'_>) -> Option<Finding> {
    const KEY: &str = "enableSystemLogQuery";

    let lacks_handler = kubelet.is_on(KEY) && !kubelet.is_on("enableSystemLogHandler");
    lacks_handler.then(|| kubelet.refuses(KEY, "enableSystemLogHandler is false", "make it true"))
}

/// Only a flag can set a burst of zero. The API client refuses it beside a rate.
fn no_burst(kubelet: Kubelet<'_>) -> Option<Finding> {
    kubelet.program.flag_value("kubeconfig")?;

    let limits = [
        ("kubeAPIBurst", "kubeAPIQPS"),
        ("eventBurst", "eventRecordQPS"),
    ];
    let (burst, _) = limits.into_iter().find(|(burst, rate)| {
        kubelet.number(burst) == Some(0.0) && kubelet.number(rate) != Some(0.0)
    })?;
    Some(kubelet.refuses(burst, "0 lets no request through", "use 1 or more"))
}

fn run_once(kubelet: Kubelet<'_>) -> Option<Finding> {
    let is_refused = kubelet.minor >= 32 && kubelet.is_on("runOnce");
    is_refused.then(|| kubelet.refuses("runOnce", "Kubernetes 1.32 removed that mode", "remove it"))
}

/// These gates bring a default with them. A kubelet with only flags has chosen its defaults before
/// it reads its gates, and then refuses the result.
fn gate_without_default(kubelet: Kubelet<'_>) -> Option<Finding> {
    let program = kubelet.program;
    if program.config_path.is_some() || program.flag_value("config-dir").is_some() {
        return None;
    }

    let is_on_by_default = kubelet.minor >= 35;
    let gates = [
        "KubeletCrashLoopBackOffMax",
        "KubeletEnsureSecretPulledImages",
    ];
    let mut gates = gates.into_iter();
    let gate = gates.find(|gate| kubelet.gate(gate) == Some(!is_on_by_default))?;

    let why = format!("{gate} cannot be changed without --config");
    Some(kubelet.refuses("featureGates", &why, "give the kubelet a file"))
}
