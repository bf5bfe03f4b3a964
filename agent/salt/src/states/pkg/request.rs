//! One package that a state asks for: whether the machine has it, and how to install it.
//!
//! Copies `_find_install_targets` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkg.py>

use std::rc::Rc;

use plimsoll_core::machine::packages::{InstallOptions, PackageManager};
use plimsoll_core::machine::{
    Action, Attachment, Command, ContentSource, Contents, Machine, PackageName, Url,
};
use plimsoll_core::{Failure, Reason};

use super::versions::{OPERATOR_CHARACTERS, available, candidate, satisfies};
use super::{InstalledVersions, listed_packages};
use crate::error::{Result, bail};
use crate::functions::package_version;
use crate::python::Value;
use crate::states::file_source::FileSource;
use crate::states::{DeclaredState, RunResult};

const MAX_VERSIONS_SHOWN: usize = 5;

#[derive(Clone)]
pub struct PackageRequest {
    pub name: String,
    pub version: DesiredVersion,
}

#[derive(Clone)]
pub enum DesiredVersion {
    Any,
    /// Such as `1.2*` or `>=1.2,<2`.
    Constraint(String),
    Latest,
    /// That of a package file, under `sources`.
    OfFile(Rc<FileSource>),
}

impl PackageRequest {
    /// Those under `sources` or `pkgs`, or else the one that the state names.
    pub fn read_all(state: &mut DeclaredState<'_, '_>) -> Result<Vec<Self>> {
        let from_files = state.params.take("sources").is_true();
        let allow_updates = state.params.flag("allow_updates", false);
        let key = if from_files { "sources" } else { "pkgs" };

        let mut requests = Vec::new();
        for (name, detail) in listed_packages(state, key) {
            let version = if from_files {
                DesiredVersion::OfFile(Rc::new(FileSource::unverified(state, &detail)?))
            } else if state.function() == "latest" {
                DesiredVersion::Latest
            } else {
                DesiredVersion::parse(&detail, allow_updates)
            };

            if name.ends_with('-') {
                bail!("`{name}` is no package's name; apt would take it as an order to remove one");
            }
            requests.push(Self {
                name: PackageName::try_from(name)?.to_string(),
                version,
            });
        }
        Ok(requests)
    }
}

impl DesiredVersion {
    fn parse(written: &Value, allow_updates: bool) -> Self {
        let text = written.given().map(Value::to_string).unwrap_or_default();
        match text.as_str() {
            "" => Self::Any,
            "latest" => Self::Latest,
            _ if allow_updates && !text.starts_with(OPERATOR_CHARACTERS) => {
                Self::Constraint(format!(">={text}"))
            }
            _ => Self::Constraint(text),
        }
    }
}

/// The machine's package manager, with one state's options.
pub struct Installer<'a> {
    pub machine: &'a dyn Machine,
    pub manager: PackageManager,
    pub options: &'a InstallOptions,
}

impl Installer<'_> {
    /// The requests that what is installed does not satisfy.
    pub fn unmet<'r>(
        &self,
        requests: &'r [PackageRequest],
        installed: &InstalledVersions,
    ) -> RunResult<Vec<&'r PackageRequest>> {
        let mut unmet = Vec::new();
        for request in requests {
            match installed.get(&request.name) {
                Some(version) if self.is_met_by(request, version)? => {}
                _ => unmet.push(request),
            }
        }
        Ok(unmet)
    }

    fn is_met_by(&self, request: &PackageRequest, installed: &str) -> RunResult<bool> {
        Ok(match &request.version {
            DesiredVersion::Any => true,
            DesiredVersion::Constraint(constraint) => {
                satisfies(self.manager, installed, constraint)
                    || self.has_other_version(&request.name, constraint)?
            }
            DesiredVersion::Latest => match self.candidate(&request.name)? {
                Some(latest) => {
                    package_version::compare(installed, &latest).is_ge()
                        || self.has_other_version(&request.name, &latest)?
                }
                None => true,
            },
            DesiredVersion::OfFile(source) => match source.local_path(self.machine)? {
                Some(file) => self.manager.version_in(self.machine, &file)? == installed,
                // A download is not fetched only to learn its version.
                None => true,
            },
        })
    }

    /// rpm may hold several versions, and as in Salt any of them will do.
    fn has_other_version(&self, name: &str, constraint: &str) -> RunResult<bool> {
        if self.manager != PackageManager::Dnf {
            return Ok(false);
        }

        let installed = PackageManager::installed_rpms(self.machine, name)?;
        Ok(installed
            .iter()
            .any(|rpm| satisfies(self.manager, &rpm.version, constraint)))
    }

    /// One command for each download, and then one for all the rest.
    pub fn install(&self, requests: &[&PackageRequest]) -> RunResult<Vec<Action>> {
        let mut actions = Vec::new();
        let mut targets = Vec::new();
        for PackageRequest { name, version } in requests {
            match version {
                DesiredVersion::Any => targets.push(name.clone()),
                DesiredVersion::Latest => {
                    let latest = self
                        .candidate(name)?
                        .ok_or_else(|| not_offered(name, "it"))?;
                    targets.push(self.manager.pinned(name, &latest));
                }
                DesiredVersion::Constraint(constraint) => {
                    targets.push(self.newest_that_satisfies(name, constraint)?)
                }
                DesiredVersion::OfFile(source) => match source.source(self.machine)? {
                    ContentSource::Inside(file) | ContentSource::Outside(file) => {
                        targets.push(file.display().to_string())
                    }
                    ContentSource::Download(url) => {
                        actions.extend(self.install_download(url, source.extension()))
                    }
                },
            }
        }

        if !targets.is_empty() {
            actions.push(Action::Tool(self.manager.install(self.options, targets)));
        }
        Ok(actions)
    }

    fn candidate(&self, name: &str) -> RunResult<Option<String>> {
        candidate(self.machine, self.manager, self.options, name)
    }

    /// The name pinned to that version, as the package manager writes it.
    fn newest_that_satisfies(&self, name: &str, constraint: &str) -> RunResult<String> {
        let mut versions = available(self.machine, self.manager, self.options, name)?;
        if let Some(version) = versions
            .iter()
            .find(|version| satisfies(self.manager, version, constraint))
        {
            return Ok(self.manager.pinned(name, version));
        }

        versions.truncate(MAX_VERSIONS_SHOWN);
        let wanted = format!("{constraint}, only [{}]", versions.join(", "));
        Err(not_offered(name, &wanted))
    }

    /// A package manager takes a file only by a name with the right extension, so the download is
    /// attached to the command, and a shell adds the attachment's name to its arguments.
    fn install_download(&self, url: &Url, extension: String) -> [Action; 3] {
        let install = self.manager.install(self.options, Vec::new());
        let script = format!("exec \"$0\" \"$@\" \"${}\"", Attachment::VARIABLE);
        let mut arguments = vec!["-c".to_owned(), script, install.program];
        arguments.extend(install.arguments);

        let attachment = Attachment {
            contents: Contents::Of(ContentSource::Download(url.clone())),
            directory: None,
            suffix: extension,
            owner: None,
        };
        let command = Command {
            program: "/bin/sh".into(),
            arguments,
            attachment: Some(attachment),
            ..install
        };

        [
            Action::Download(url.clone()),
            Action::Tool(command),
            Action::DiscardDownload(url.clone()),
        ]
    }
}

fn not_offered(name: &str, what: &str) -> Failure {
    let cause = format!("no repository offers {what}");
    Failure::cannot(Reason::PackageNotFound, "install", name, cause)
}
