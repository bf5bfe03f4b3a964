//! What to ask of apt or dnf, and whether a version is the one wanted.

use std::path::Path;
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::machine::{Command, Machine};

use crate::python::glob;
use crate::version;

type Outcome<T> = Result<T, Failure>;

const TIME_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Apt,
    Dnf,
}

/// States may share a transaction only if these are equal.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options {
    pub repository: Option<String>,
    pub enabled_repositories: Option<String>,
    pub disabled_repositories: Option<String>,
    pub ignored_excludes: Option<String>,
    pub unverified: bool,
    pub without_recommends: bool,
    pub moves_holds: bool,
    pub takes_new_configuration: bool,
}

/// Whether a version meets `1.2-3`, `1.2*`, or `>=1.2,<2`. An epoch counts only if the demand has one.
pub fn meets(manager: Manager, found: &str, demand: &str) -> bool {
    demand.split(',').map(str::trim).all(|demand| {
        let wanted = demand.trim_start_matches(['<', '>', '=', '!']);
        let (operator, wanted) = (&demand[..demand.len() - wanted.len()], wanted.trim());
        let found = if wanted.contains(':') { found } else { version::without_epoch(found) };
        let found = found
            .rsplit_once('-')
            .filter(|_| manager == Manager::Dnf && !wanted.contains('-'))
            .map_or(found, |(upstream, _)| upstream);
        let order =
            if glob::matches(wanted, found) { std::cmp::Ordering::Equal } else { version::compare(found, wanted) };
        match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "!=" => order.is_ne(),
            _ => order.is_eq(),
        }
    })
}

impl Manager {
    pub fn of(machine: &dyn Machine) -> Outcome<Self> {
        Ok(if machine.inspect(Path::new("/var/lib/dpkg/status"))?.is_some() { Self::Apt } else { Self::Dnf })
    }

    fn command(self, program: &str, arguments: impl IntoIterator<Item = String>) -> Command {
        let quiet = [
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("APT_LISTCHANGES_FRONTEND", "none"),
            ("UCF_FORCE_CONFFOLD", "1"),
            ("LC_ALL", "C"),
        ];
        Command {
            environment: quiet.map(|(name, value)| (name.into(), value.into())).into(),
            time_limit: TIME_LIMIT,
            ..Command::new(program, arguments)
        }
    }

    fn line(self, apt: &str, dnf: &str, more: impl IntoIterator<Item = String>) -> Command {
        let mut words = if self == Self::Apt { apt } else { dnf }.split(' ');
        self.command(words.next().unwrap_or_default(), words.map(str::to_owned).chain(more))
    }

    fn ask(
        self,
        machine: &dyn Machine,
        apt: &str,
        dnf: &str,
        more: impl IntoIterator<Item = String>,
    ) -> Outcome<String> {
        let command = self.line(apt, dnf, more);
        machine.query(&command)?.or_failure("PackageFailed", "ask", &command.program)
    }

    pub fn refresh(self) -> Command {
        self.line("apt-get -q update", "dnf -q clean expire-cache", [])
    }

    fn flags(self, options: &Options) -> Vec<String> {
        let valued = |flag: &str, value: &Option<String>| value.as_ref().map(|value| format!("{flag}={value}"));
        let set = |wanted: bool, flag: &str| wanted.then(|| flag.to_owned());
        let flags = match self {
            Self::Apt => vec![
                valued("--target-release", &options.repository),
                set(options.unverified, "--allow-unauthenticated"),
                set(options.without_recommends, "--no-install-recommends"),
                set(options.moves_holds, "--allow-change-held-packages"),
                set(options.takes_new_configuration, "-oDPkg::Options::=--force-confnew"),
                set(!options.takes_new_configuration, "-oDPkg::Options::=--force-confold"),
            ],
            Self::Dnf => vec![
                valued("--repo", &options.repository),
                valued("--disablerepo", &options.disabled_repositories),
                valued("--enablerepo", &options.enabled_repositories),
                valued("--disableexcludes", &options.ignored_excludes),
                set(options.unverified, "--nogpgcheck"),
                set(options.without_recommends, "--setopt=install_weak_deps=False"),
                set(options.moves_holds, "--disableplugin=versionlock"),
            ],
        };
        flags.into_iter().flatten().collect()
    }

    /// Each target is a name, the result of [`Self::pinned`], or a file.
    pub fn install(self, options: &Options, targets: Vec<String>) -> Command {
        self.line(
            "apt-get -qy --allow-downgrades -oDPkg::Lock::Timeout=300 install",
            "dnf -y install",
            self.flags(options).into_iter().chain(targets),
        )
    }

    pub fn pinned(self, name: &str, version: &str) -> String {
        format!("{name}{}{version}", if self == Self::Apt { '=' } else { '-' })
    }

    pub fn remove(self, purge: bool, names: Vec<String>) -> Command {
        self.line(
            &format!("apt-get -qy -oDPkg::Lock::Timeout=300 {}", if purge { "purge" } else { "remove" }),
            "dnf -y remove",
            names,
        )
    }

    /// The versions that the repositories offer, the newest first.
    pub fn offered(self, machine: &dyn Machine, options: &Options, name: &str) -> Outcome<Vec<String>> {
        let flags = if self == Self::Dnf { self.flags(options) } else { Vec::new() };
        let listed = self.ask(
            machine,
            "apt-cache madison",
            "dnf -qy repoquery --queryformat=|%{evr}|\n",
            flags.into_iter().chain([name.to_owned()]),
        )?;
        let rows = listed.lines().filter(|row| !row.ends_with("Sources"));
        let mut versions: Vec<String> = rows.filter_map(|row| Some(row.split('|').nth(1)?.trim().to_owned())).collect();
        versions.sort_by(|a, b| version::compare(b, a));
        Ok(versions)
    }

    /// The version that an upgrade would bring, which for apt follows its pins.
    pub fn candidate(self, machine: &dyn Machine, options: &Options, name: &str) -> Outcome<Option<String>> {
        if self == Self::Dnf {
            return Ok(self.offered(machine, options, name)?.into_iter().next());
        }
        let release = options.repository.iter().map(|release| format!("--target-release={release}"));
        let policy = self.ask(machine, "apt-cache policy", "", release.chain([name.to_owned()]))?;
        Ok(policy
            .lines()
            .find_map(|line| line.trim().strip_prefix("Candidate: "))
            .filter(|version| *version != "(none)")
            .map(str::to_owned))
    }

    pub fn version_in(self, machine: &dyn Machine, file: &Path) -> Outcome<String> {
        self.ask(
            machine,
            "dpkg-deb --show --showformat=${Version}",
            "rpm --query --queryformat=%{EVR} --package",
            [file.display().to_string()],
        )
    }

    pub fn held(self, machine: &dyn Machine) -> Outcome<Vec<String>> {
        let listed = self.ask(machine, "apt-mark showhold", "dnf -q versionlock list", [])?;
        // dnf 4 prints `name-0:1.2-3.*`, and dnf 5 `Package name: name`.
        let name = |line: &str| match (self, line.strip_prefix("Package name: ")) {
            (Self::Apt, _) => line.to_owned(),
            (_, Some(name)) => name.to_owned(),
            _ => line.rsplitn(3, '-').last().unwrap_or(line).to_owned(),
        };
        Ok(listed.lines().map(name).collect())
    }

    pub fn hold(self, wanted: bool, names: Vec<String>) -> Command {
        if wanted {
            self.line("apt-mark hold", "dnf -q versionlock add", names)
        } else {
            self.line("apt-mark unhold", "dnf -q versionlock delete", names)
        }
    }

    /// Packages that are gone but for their configuration files.
    pub fn residues(self, machine: &dyn Machine) -> Outcome<Vec<String>> {
        if self == Self::Dnf {
            return Ok(Vec::new());
        }
        let listed = self.ask(machine, "dpkg-query --show --showformat=${db:Status-Status}:${Package}\n", "", [])?;
        Ok(listed.lines().filter_map(|line| line.strip_prefix("config-files:")).map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_meets_globs_ranges_and_demands_without_an_epoch() {
        for demand in ["5:24.0.7-1", "24.0.7-1", "24.0.*", ">=24,<25", "!=23.0.1-1"] {
            assert!(meets(Manager::Apt, "5:24.0.7-1", demand), "{demand}");
        }
        for demand in ["24.0.7", "4:24.0.7-1", "24.1*", ">=24,<24.0.7"] {
            assert!(!meets(Manager::Apt, "5:24.0.7-1", demand), "{demand}");
        }
        assert!(meets(Manager::Dnf, "3:24.0.7-1.el9", "24.0.7"));
    }
}
