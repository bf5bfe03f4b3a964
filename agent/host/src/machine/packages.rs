//! The system's packages, through dpkg and apt, or rpm and dnf.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::machine::Command;
use plimsoll_core::resource::PackageName;

use super::process;

fn uses_dpkg() -> bool {
    Path::new("/var/lib/dpkg/status").exists()
}

/// Each is listed with its architecture too, as a package manager would take it.
pub(super) fn installed() -> Result<BTreeMap<String, String>, Failure> {
    let query = match uses_dpkg() {
        true => Command::new(
            "dpkg-query",
            ["--show", "--showformat=${db:Status-Status} ${Package} ${Architecture} ${Version}\n"],
        ),
        false => Command::new("rpm", ["--query", "--all", "--queryformat=installed %{NAME} %{ARCH} %{EVR}\n"]),
    };
    let listed = process::run(&query)?.or_failure("PackageFailed", "list", "the installed packages")?;
    let joint = if uses_dpkg() { ':' } else { '.' };
    let mut versions = BTreeMap::new();
    for line in listed.lines() {
        if let ["installed", name, architecture, version] = line.split(' ').collect::<Vec<_>>()[..] {
            versions.extend(
                [name.to_owned(), format!("{name}{joint}{architecture}")].map(|name| (name, version.to_owned())),
            );
        }
    }
    Ok(versions)
}

pub(super) fn install(packages: &[PackageName]) -> Result<(), Failure> {
    let names: Vec<&str> = packages.iter().map(PackageName::as_str).collect();
    let run = |program, options: &[&str], names: &[&str]| {
        let environment = vec![("DEBIAN_FRONTEND".into(), "noninteractive".into())];
        let command = Command::new(program, options.iter().chain(names).copied());
        process::run(&Command { environment, time_limit: Duration::from_secs(1800), ..command })
    };
    let finished = if uses_dpkg() {
        // Stale lists may still hold the packages, so only the install's own result counts.
        run("apt-get", &["-q", "update"], &[])?;
        let options =
            ["-qy", "--no-remove", "-oDPkg::Lock::Timeout=300", "-oDPkg::Options::=--force-confold", "install"];
        run("apt-get", &options, &names)?
    } else {
        run("dnf", &["-y", "install"], &names)?
    };
    finished.or_failure("PackageFailed", "install", &names.join(", ")).map(drop)
}
