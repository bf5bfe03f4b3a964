//! `protectKernelDefaults`, now and at the next boot. With it, the kubelet exits unless six sysctls
//! have the values that it would otherwise set itself. Those that an earlier kubelet set last only
//! until the machine stops.
//!
//! See `setupKernelTunables` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/cm/container_manager_linux.go>.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::facts::HostFacts;
use crate::capacity::KUBELET_SYSCTLS;
use crate::machine::Files;
use crate::node::Finding;
use crate::node::effective::Program;
use crate::node::effective::go::parse_integer;
use crate::{Failure, Reason};

const KEY: &str = "protectKernelDefaults";

/// Weakest first: a file hides one of the same name in an earlier directory.
const SYSCTL_DIRECTORIES: [&str; 4] = [
    "/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/etc/sysctl.d",
];

/// What a file sets a sysctl to at boot.
struct BootSetting {
    value: Option<i64>,
    /// The profile's sysctls are also set at once, before the kubelet is restarted.
    is_from_profile: bool,
}

pub(super) fn finding(
    files: &dyn Files,
    kubelet: &Program,
    facts: HostFacts<'_>,
) -> Result<Option<Finding>, Failure> {
    if kubelet.settings.switch(&[KEY]) != Some(true) {
        return Ok(None);
    }
    let at_boot = boot_settings(files)?;

    let mut unmet = Vec::new();
    let mut is_wrong_now = false;
    let mut is_seen_now = false;
    for sysctl in KUBELET_SYSCTLS {
        let setting = at_boot.get(sysctl.name);
        let is_right_at_boot = match setting {
            Some(setting) => setting.value == Some(sysctl.value),
            None => sysctl.is_kernels_default,
        };

        // An offline root's kubelet starts after a boot.
        let will_be_set = setting.is_some_and(|it| it.is_from_profile || !facts.live);
        let now = facts.hardware.kubelet_sysctls.get(sysctl.name);
        let now = now.filter(|_| facts.hardware_is_the_nodes && !will_be_set);
        let differs = now.is_some_and(|now| *now != sysctl.value);

        if differs || !is_right_at_boot {
            unmet.push(format!("{} = {}", sysctl.name, sysctl.value));
            is_wrong_now |= differs;
            is_seen_now |= now.is_some();
        }
    }
    if unmet.is_empty() {
        return Ok(None);
    }

    // A value that is right now may have been set by a script, and then will be again.
    let has_other_setter =
        kubelet.has_step_before_start() || files.exists("/etc/tuned".as_ref())?;
    let fails_at_first_boot = !facts.live && !is_seen_now && !has_other_setter;
    let fails_now = is_wrong_now && !kubelet.has_step_before_start();

    let at = kubelet.place_of(&[KEY]);
    let message = format!(
        "with {KEY} the kubelet starts only if these hold, now and after a reboot: {}",
        unmet.join(", ")
    );
    let fix =
        "set them in [kernel.sysctl], or in a file in /etc/sysctl.d and in the running kernel";
    let finding = Finding::error(Reason::KernelDefaultsUnmet, &at, message, fix);
    Ok(Some(finding.error_if(fails_now || fails_at_first_boot)))
}

/// As <https://www.freedesktop.org/software/systemd/man/latest/sysctl.d.html> has it.
fn boot_settings(files: &dyn Files) -> Result<BTreeMap<String, BootSetting>, Failure> {
    // Most systems read this one through a link named 99-sysctl.conf, and the rest not at all.
    let mut paths = BTreeMap::from([(String::new(), PathBuf::from("/etc/sysctl.conf"))]);
    for directory in SYSCTL_DIRECTORIES.map(Path::new) {
        for name in files.list(directory)? {
            if name.ends_with(".conf") {
                paths.insert(name.clone(), directory.join(name));
            }
        }
    }

    let mut settings = BTreeMap::new();
    for (file_name, path) in paths {
        // A file is masked by a link to /dev/null.
        if files.resolve(&path)?.starts_with("/dev") {
            continue;
        }

        let bytes = files.read(&path)?.unwrap_or_default();
        for line in String::from_utf8_lossy(&bytes).lines() {
            if let Some((name, value)) = line.split_once('=') {
                let name = name.trim().trim_start_matches('-').replace('/', ".");
                let setting = BootSetting {
                    value: value.split_whitespace().next().and_then(parse_integer),
                    is_from_profile: file_name.ends_with("-plimsoll.conf"),
                };
                settings.insert(name, setting);
            }
        }
    }
    Ok(settings)
}
