//! What to ask of apt or dnf, and how to read their answers.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::{Command, Files, Machine};
use crate::{Failure, Reason};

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
    pub removes_nothing: bool,
}

impl Manager {
    pub fn of(machine: &dyn Files) -> Outcome<Self> {
        Ok(
            if machine
                .inspect(Path::new("/var/lib/dpkg/status"))?
                .is_some()
            {
                Self::Apt
            } else {
                Self::Dnf
            },
        )
    }

    fn command(self, program: &str, arguments: impl IntoIterator<Item = String>) -> Command {
        let quiet = [
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("APT_LISTCHANGES_FRONTEND", "none"),
            ("UCF_FORCE_CONFFOLD", "1"),
            ("LC_ALL", "C"),
        ];
        Command {
            environment: quiet
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            time_limit: TIME_LIMIT,
            ..Command::new(program, arguments)
        }
    }

    fn line(self, apt: &str, dnf: &str, more: impl IntoIterator<Item = String>) -> Command {
        let mut words = if self == Self::Apt { apt } else { dnf }.split(' ');
        self.command(
            words.next().unwrap_or_default(),
            words.map(str::to_owned).chain(more),
        )
    }

    fn ask(
        self,
        machine: &dyn Machine,
        apt: &str,
        dnf: &str,
        more: impl IntoIterator<Item = String>,
    ) -> Outcome<String> {
        let command = self.line(apt, dnf, more);
        machine
            .query(&command)?
            .or_failure(Reason::PackageFailed, "ask", &command.program)
    }

    /// Each package's status, name, architecture and version.
    fn database(self, machine: &dyn Machine) -> Outcome<String> {
        let format = match self {
            Self::Apt => "--showformat=${db:Status-Status} ${Package} ${Architecture} ${Version}\n",
            Self::Dnf => "--queryformat=installed %{NAME} %{ARCH} %{EVR}\n",
        };
        self.ask(
            machine,
            "dpkg-query --show",
            "rpm --query --all",
            [format.to_owned()],
        )
    }

    /// Versions by name. Each is listed with its architecture too, as the manager would take it.
    pub fn installed(self, machine: &dyn Machine) -> Outcome<BTreeMap<String, String>> {
        let (joint, mut versions) = (if self == Self::Apt { ':' } else { '.' }, BTreeMap::new());
        for line in self.database(machine)?.lines() {
            if let [
                "installed" | "triggers-awaited" | "triggers-pending",
                name,
                architecture,
                version,
            ] = line.split(' ').collect::<Vec<_>>()[..]
            {
                versions.insert(name.to_owned(), version.to_owned());
                versions.insert(format!("{name}{joint}{architecture}"), version.to_owned());
            }
        }
        Ok(versions)
    }

    pub fn refresh(self) -> Command {
        self.line("apt-get -q update", "dnf -q clean expire-cache", [])
    }

    fn flags(self, options: &Options) -> Vec<String> {
        let valued = |flag: &str, value: &Option<String>| {
            value.as_ref().map(|value| format!("{flag}={value}"))
        };
        let set = |wanted: bool, flag: &str| wanted.then(|| flag.to_owned());
        let flags = match self {
            Self::Apt => vec![
                valued("--target-release", &options.repository),
                set(options.unverified, "--allow-unauthenticated"),
                set(options.removes_nothing, "--no-remove"),
                set(options.without_recommends, "--no-install-recommends"),
                set(options.moves_holds, "--allow-change-held-packages"),
                set(
                    options.takes_new_configuration,
                    "-oDPkg::Options::=--force-confnew",
                ),
                set(
                    !options.takes_new_configuration,
                    "-oDPkg::Options::=--force-confold",
                ),
            ],
            Self::Dnf => vec![
                valued("--repo", &options.repository),
                valued("--disablerepo", &options.disabled_repositories),
                valued("--enablerepo", &options.enabled_repositories),
                valued("--disableexcludes", &options.ignored_excludes),
                set(options.unverified, "--nogpgcheck"),
                set(
                    options.without_recommends,
                    "--setopt=install_weak_deps=False",
                ),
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
        format!(
            "{name}{}{version}",
            if self == Self::Apt { '=' } else { '-' }
        )
    }

    pub fn remove(self, purge: bool, names: Vec<String>) -> Command {
        self.line(
            &format!(
                "apt-get -qy -oDPkg::Lock::Timeout=300 {}",
                if purge { "purge" } else { "remove" }
            ),
            "dnf -y remove",
            names,
        )
    }

    /// The versions that the repositories offer.
    pub fn offered(
        self,
        machine: &dyn Machine,
        options: &Options,
        name: &str,
    ) -> Outcome<Vec<String>> {
        let flags = if self == Self::Dnf {
            self.flags(options)
        } else {
            Vec::new()
        };
        let listed = self.ask(
            machine,
            "apt-cache madison",
            "dnf -qy repoquery --queryformat=|%{evr}|\n",
            flags.into_iter().chain([name.to_owned()]),
        )?;
        let rows = listed.lines().filter(|row| !row.ends_with("Sources"));
        Ok(rows
            .filter_map(|row| Some(row.split('|').nth(1)?.trim().to_owned()))
            .collect())
    }

    /// The version that an upgrade would bring, by apt's pins.
    pub fn apt_candidate(
        machine: &dyn Machine,
        options: &Options,
        name: &str,
    ) -> Outcome<Option<String>> {
        let release = options
            .repository
            .iter()
            .map(|release| format!("--target-release={release}"));
        let policy = Self::Apt.ask(
            machine,
            "apt-cache policy",
            "",
            release.chain([name.to_owned()]),
        )?;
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
        let listed = self.database(machine)?;
        let names = listed
            .lines()
            .filter_map(|line| line.strip_prefix("config-files ")?.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }
}
