//! What to ask of apt or dnf, and how to read their answers. A change comes back as a [`Command`]
//! for the caller to perform.
//!
//! The flags are those of:
//! - <https://manpages.debian.org/bookworm/apt/apt-get.8.en.html>
//! - <https://manpages.debian.org/bookworm/apt/apt-mark.8.en.html>
//! - <https://man7.org/linux/man-pages/man8/dnf.8.html>
//! - <https://dnf-plugins-core.readthedocs.io/en/latest/versionlock.html>

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::{Command, Files, Machine};
use crate::{Failure, Reason};

const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// Nothing asks a question, and answers are in English.
const ENVIRONMENT: [(&str, &str); 4] = [
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("APT_LISTCHANGES_FRONTEND", "none"),
    ("UCF_FORCE_CONFFOLD", "1"),
    ("LC_ALL", "C"),
];

/// The tool that installs a machine's packages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PackageManager {
    Apt,
    Dnf,
}

/// How to install. States may share a transaction only if these are equal.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct InstallOptions {
    /// apt's target release, or dnf's only repository.
    pub repository: Option<String>,
    /// For dnf only, as are the next two.
    pub enabled_repositories: Option<String>,
    pub disabled_repositories: Option<String>,
    pub ignored_excludes: Option<String>,
    /// Takes packages without a good signature.
    pub unverified: bool,
    pub without_recommends: bool,
    /// For apt only: takes them even where its configuration says not to.
    pub with_recommends: bool,
    /// Changes the version of a package that is held.
    pub moves_holds: bool,
    /// For apt only: a package's configuration file replaces one that was edited.
    pub takes_new_configuration: bool,
    /// For apt only: fails rather than remove a package that is in the way.
    pub removes_nothing: bool,
}

/// One of the versions of a package that rpm keeps side by side, as it does with kernels.
pub struct InstalledRpm {
    pub version: String,
    /// What names it, and none of the others, to dnf.
    pub full_name: String,
}

impl PackageManager {
    /// apt where there is a dpkg database, and dnf anywhere else.
    pub fn of(machine: &dyn Files) -> Result<Self, Failure> {
        match machine.inspect(Path::new("/var/lib/dpkg/status"))? {
            Some(_) => Ok(Self::Apt),
            None => Ok(Self::Dnf),
        }
    }

    /// Versions by name. Each is listed with its architecture too, as the manager would take it.
    pub fn installed(self, machine: &dyn Machine) -> Result<BTreeMap<String, String>, Failure> {
        let separator = self.either(":", ".");

        let mut versions = BTreeMap::new();
        for line in self.database(machine)?.lines() {
            let fields: Vec<&str> = line.split(' ').collect();
            if let [status, name, architecture, version] = fields[..]
                && matches!(
                    status,
                    "installed" | "triggers-awaited" | "triggers-pending"
                )
            {
                versions.insert(name.to_owned(), version.to_owned());
                versions.insert(
                    format!("{name}{separator}{architecture}"),
                    version.to_owned(),
                );
            }
        }
        Ok(versions)
    }

    /// Every version of one package, of which [`Self::installed`] gives only the last.
    pub fn installed_rpms(
        machine: &dyn Machine,
        wanted: &str,
    ) -> Result<Vec<InstalledRpm>, Failure> {
        let mut found = Vec::new();
        for line in Self::Dnf.database(machine)?.lines() {
            let fields: Vec<&str> = line.split(' ').collect();
            if let [_, name, architecture, version] = fields[..]
                && (wanted == name || wanted == format!("{name}.{architecture}"))
            {
                found.push(InstalledRpm {
                    version: version.to_owned(),
                    full_name: format!("{name}-{version}.{architecture}"),
                });
            }
        }
        Ok(found)
    }

    /// Packages that are gone but for their configuration files.
    pub fn residues(self, machine: &dyn Machine) -> Result<Vec<String>, Failure> {
        let mut names = Vec::new();
        for line in self.database(machine)?.lines() {
            if let Some(rest) = line.strip_prefix("config-files ") {
                names.extend(rest.split(' ').next().map(str::to_owned));
            }
        }
        Ok(names)
    }

    /// The versions that the repositories offer.
    pub fn offered(
        self,
        machine: &dyn Machine,
        options: &InstallOptions,
        name: &str,
    ) -> Result<Vec<String>, Failure> {
        let mut arguments = match self {
            Self::Apt => Vec::new(),
            Self::Dnf => self.flags(options),
        };
        arguments.push(name.to_owned());

        // dnf is made to print the version where apt does: after the first `|`.
        let line = self.either(
            "apt-cache madison",
            "dnf -qy repoquery --queryformat=|%{evr}|\n",
        );
        let listed = ask(machine, line, arguments)?;

        let binaries = listed.lines().filter(|row| !row.ends_with("Sources"));
        let versions = binaries.filter_map(|row| row.split('|').nth(1));
        Ok(versions.map(|version| version.trim().to_owned()).collect())
    }

    /// The version that an upgrade would bring, by apt's pins.
    pub fn apt_candidate(
        machine: &dyn Machine,
        options: &InstallOptions,
        name: &str,
    ) -> Result<Option<String>, Failure> {
        let mut arguments = Vec::new();
        arguments.extend(valued_flag("--target-release", &options.repository));
        arguments.push(name.to_owned());
        let policy = ask(machine, "apt-cache policy", arguments)?;

        let candidate = policy
            .lines()
            .find_map(|line| line.trim().strip_prefix("Candidate: "));
        match candidate {
            None | Some("(none)") => Ok(None),
            Some(version) => Ok(Some(version.to_owned())),
        }
    }

    /// The version of the package in a `.deb` or `.rpm` file.
    pub fn version_in(self, machine: &dyn Machine, file: &Path) -> Result<String, Failure> {
        let line = self.either(
            "dpkg-deb --show --showformat=${Version}",
            "rpm --query --queryformat=%{EVR} --package",
        );
        ask(machine, line, vec![file.display().to_string()])
    }

    /// The names of the packages that are held at their version.
    pub fn held(self, machine: &dyn Machine) -> Result<Vec<String>, Failure> {
        let line = self.either("apt-mark showhold", "dnf -q versionlock list");
        let listed = ask(machine, line, Vec::new())?;

        let names = listed.lines().map(|line| match self {
            Self::Apt => line,
            Self::Dnf => name_in_versionlock(line),
        });
        Ok(names.map(str::to_owned).collect())
    }

    /// Brings the lists of what the repositories offer up to date.
    pub fn refresh(self) -> Command {
        let line = self.either("apt-get -q update", "dnf -q clean expire-cache");
        command(line, Vec::new())
    }

    /// Each target is a name, the result of [`Self::pinned`], or a file.
    pub fn install(self, options: &InstallOptions, targets: Vec<String>) -> Command {
        let line = self.either(
            "apt-get -qy --allow-downgrades -oDPkg::Lock::Timeout=300 install",
            "dnf -y install",
        );

        let mut arguments = self.flags(options);
        arguments.extend(targets);
        command(line, arguments)
    }

    /// How to ask for exactly this version.
    pub fn pinned(self, name: &str, version: &str) -> String {
        format!("{name}{}{version}", self.either("=", "-"))
    }

    /// With `purge`, apt removes their configuration files too.
    pub fn remove(self, purge: bool, names: Vec<String>) -> Command {
        let line = match self {
            Self::Apt if purge => "apt-get -qy -oDPkg::Lock::Timeout=300 purge",
            Self::Apt => "apt-get -qy -oDPkg::Lock::Timeout=300 remove",
            Self::Dnf => "dnf -y remove",
        };
        command(line, names)
    }

    /// Holds the packages at their versions, or releases them.
    pub fn hold(self, wanted: bool, names: Vec<String>) -> Command {
        let line = if wanted {
            self.either("apt-mark hold", "dnf -q versionlock add")
        } else {
            self.either("apt-mark unhold", "dnf -q versionlock delete")
        };
        command(line, names)
    }

    fn either(self, apt: &'static str, dnf: &'static str) -> &'static str {
        match self {
            Self::Apt => apt,
            Self::Dnf => dnf,
        }
    }

    /// A line for each package: its status, name, architecture and version.
    fn database(self, machine: &dyn Machine) -> Result<String, Failure> {
        let line = self.either("dpkg-query --show", "rpm --query --all");
        let format = self.either(
            "--showformat=${db:Status-Status} ${Package} ${Architecture} ${Version}\n",
            "--queryformat=installed %{NAME} %{ARCH} %{EVR}\n",
        );
        ask(machine, line, vec![format.to_owned()])
    }

    fn flags(self, options: &InstallOptions) -> Vec<String> {
        let configuration = if options.takes_new_configuration {
            "-oDPkg::Options::=--force-confnew"
        } else {
            "-oDPkg::Options::=--force-confold"
        };

        let flags = match self {
            Self::Apt => vec![
                valued_flag("--target-release", &options.repository),
                flag_if("--allow-unauthenticated", options.unverified),
                flag_if("--no-remove", options.removes_nothing),
                flag_if("--no-install-recommends", options.without_recommends),
                flag_if("--install-recommends", options.with_recommends),
                flag_if("--allow-change-held-packages", options.moves_holds),
                Some(configuration.to_owned()),
            ],
            Self::Dnf => vec![
                valued_flag("--repo", &options.repository),
                valued_flag("--disablerepo", &options.disabled_repositories),
                valued_flag("--enablerepo", &options.enabled_repositories),
                valued_flag("--disableexcludes", &options.ignored_excludes),
                flag_if("--nogpgcheck", options.unverified),
                flag_if(
                    "--setopt=install_weak_deps=False",
                    options.without_recommends,
                ),
                flag_if("--disableplugin=versionlock", options.moves_holds),
            ],
        };
        flags.into_iter().flatten().collect()
    }
}

fn valued_flag(flag: &str, value: &Option<String>) -> Option<String> {
    value.as_ref().map(|value| format!("{flag}={value}"))
}

fn flag_if(flag: &str, wanted: bool) -> Option<String> {
    wanted.then(|| flag.to_owned())
}

/// `line` is a program and its first arguments, which are split at spaces. `more` are not.
fn command(line: &str, more: Vec<String>) -> Command {
    let mut words = line.split(' ');
    let program = words.next().unwrap_or_default();

    let mut command = Command::new(program, words);
    command.arguments.extend(more);
    command.time_limit = TIME_LIMIT;
    for (name, value) in ENVIRONMENT {
        command.environment.push((name.into(), value.into()));
    }
    command
}

/// The output of a [`command`] that only looks, and must succeed.
fn ask(machine: &dyn Machine, line: &str, more: Vec<String>) -> Result<String, Failure> {
    let command = command(line, more);
    let output = machine.query(&command)?;
    output.or_failure(Reason::PackageFailed, "ask", &command.program)
}

/// dnf 4 prints `name-0:1.2-3.*`, and dnf 5 `Package name: name`.
fn name_in_versionlock(line: &str) -> &str {
    match line.strip_prefix("Package name: ") {
        Some(name) => name,
        None => line.rsplitn(3, '-').last().unwrap_or(line),
    }
}
