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

pub(super) fn installed() -> Result<BTreeMap<String, String>, Failure> {
    let query = match uses_dpkg() {
        true => Command::new("dpkg-query", ["--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"]),
        false => Command::new("rpm", ["--query", "--all", "--queryformat=installed %{NAME} %{EVR}\n"]),
    };
    let listed = process::run(&query)?.or_failure("PackageFailed", "list", "the installed packages")?;
    let pairs = listed.lines().filter_map(|line| line.strip_prefix("installed ")?.split_once(' '));
    Ok(pairs.map(|(name, version)| (name.to_owned(), version.to_owned())).collect())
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
