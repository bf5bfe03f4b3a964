//! Installs the key that signs an apt repository, without `apt-key` or `gpg`.

use std::path::PathBuf;
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::Reason;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, Attributes, ContentSource, Machine, missing_parents};
use serde_json::{Map, Value as Json};

use super::apt_source::AptSource;
use crate::error::{Result, bail};
use crate::states::file_source::FileSource;
use crate::states::plan::PlanBuilder;
use crate::states::{DeclaredState, RunResult};
use crate::tree::Tree;

/// For each state, a hash of the key's text or address when it was last installed.
const RECORD: &str = "repository-keys";

/// A state's `key_url` or `key_text`.
pub struct SigningKey {
    tree: Rc<Tree>,
    state_id: Rc<str>,
    origin: KeyOrigin,
}

enum KeyOrigin {
    Url(FileSource),
    Text(String),
}

impl SigningKey {
    /// `None` if the state gives no key.
    pub fn read(state: &mut DeclaredState<'_, '_>) -> Result<Option<Self>> {
        let params = state.params;
        let url = params.nonempty("key_url").or(params.nonempty("gpgkey"));

        let origin = match (url, params.nonempty("key_text")) {
            (Some(_), Some(_)) => bail!("give `key_url` or `key_text`, not both"),
            (Some(url), None) => KeyOrigin::Url(FileSource::unverified(state, &url.into())?),
            (None, Some(text)) => KeyOrigin::Text(text),
            (None, None) => return Ok(None),
        };
        Ok(Some(Self {
            tree: state.tree.clone(),
            state_id: state.chunk.id.clone(),
            origin,
        }))
    }

    /// Installs the key if its file is missing, the repository's line changes, or the state gives
    /// another key than last time. So a quiet pass downloads nothing, and two states that share a
    /// file do not take turns. Gives the action that records the key, if the record is out of date.
    pub fn plan(
        &self,
        context: &PlanContext<'_>,
        repository: &AptSource,
        line_changes: bool,
        plan: &mut PlanBuilder,
    ) -> RunResult<Option<Action>> {
        let machine = context.machine;
        let path = keyring_path(repository);
        let installed = machine.read(&path)?;

        let (identity, is_download) = self.identity(machine)?;
        let mut record = match machine.record(RECORD)? {
            Some(Json::Object(record)) => record,
            _ => Map::new(),
        };
        let entry = short_hash(format!("{} {}", self.state_id, path.display()).as_bytes());
        let last = record.insert(entry, identity.clone().into());
        let is_recorded = last.as_ref().is_some_and(|last| *last == identity);

        // With no record, a download is taken to be the key that is there.
        let is_new = !is_recorded && (last.is_some() || !is_download);
        if installed.is_none() || line_changes || is_new {
            // A dry run fetches nothing, and never performs the write.
            let contents = if is_download && context.dry_run {
                Vec::new()
            } else {
                self.load(machine)?
            };

            match &installed {
                Some(installed) if unarmored(installed).ok() == Some(unarmored(&contents)?) => {}
                Some(_) if !self.tree.notes.allows_newer_rule() => return Ok(None),
                _ => write_key(machine, path, contents, plan)?,
            }
        }

        Ok((!is_recorded).then(|| Action::Remember {
            name: RECORD,
            record: record.into(),
        }))
    }

    /// What tells this key from another without a download, and whether it needs one.
    fn identity(&self, machine: &dyn Machine) -> RunResult<(String, bool)> {
        if let KeyOrigin::Url(source) = &self.origin {
            match source.source(machine) {
                Ok(ContentSource::Download(url)) => {
                    return Ok((short_hash(url.address.as_bytes()), true));
                }
                // An earlier state may be about to make the file.
                Err(failure) if failure.reason == Reason::SourceNotFound => {
                    return Ok((String::new(), true));
                }
                _ => {}
            }
        }
        Ok((short_hash(&self.load(machine)?), false))
    }

    fn load(&self, machine: &dyn Machine) -> RunResult<Vec<u8>> {
        match &self.origin {
            KeyOrigin::Url(source) => machine.sources()?.load(source.source(machine)?),
            KeyOrigin::Text(text) => Ok(text.clone().into_bytes()),
        }
    }
}

/// Plans the writing of a keyring, in the form that apt expects of its name.
pub fn write_key(
    machine: &dyn Machine,
    path: PathBuf,
    mut contents: Vec<u8>,
    plan: &mut PlanBuilder,
) -> RunResult<()> {
    // apt reads an armored key only from a file named `.asc`.
    if path.extension().is_none_or(|extension| extension != "asc") {
        contents = unarmored(&contents)?;
    }

    let name = path.display().to_string();
    let mut actions = missing_parents(machine, &path, Attributes::default())?;
    actions.push(Action::Write {
        path: machine.resolve(&path)?,
        contents,
        attributes: Attributes::mode(0o644),
    });
    plan.add("key", name, actions);
    Ok(())
}

/// The key in binary, whichever form it came in.
pub fn unarmored(key: &[u8]) -> Result<Vec<u8>> {
    if key.trim_ascii_start().starts_with(b"-----") {
        dearmor(&String::from_utf8_lossy(key))
    } else {
        Ok(key.to_vec())
    }
}

fn short_hash(bytes: &[u8]) -> String {
    Algorithm::Sha256.hex(bytes)[..12].to_owned()
}

/// The line's `signed-by`, or else a file named for the repository among those that apt trusts.
pub fn keyring_path(repository: &AptSource) -> PathBuf {
    if let Some(path) = repository.signed_by() {
        return path.into();
    }

    let digest = short_hash(repository.uri.as_bytes());
    format!("/etc/apt/trusted.gpg.d/plimsoll-{digest}.gpg").into()
}

/// As `gpg --dearmor`, for each block of the text.
fn dearmor(text: &str) -> Result<Vec<u8>> {
    let mut keyring = Vec::new();
    for block in text.split("-----BEGIN").skip(1) {
        // The data is all but the markers, the checksum and the headers.
        let is_data = |line: &&str| !line.starts_with(['-', '=']) && !line.contains(':');
        let data: String = block
            .lines()
            .skip(1)
            .map(str::trim)
            .filter(is_data)
            .collect();

        let Ok(packets) = BASE64_STANDARD.decode(data) else {
            bail!("the repository's key is not an OpenPGP key");
        };
        keyring.extend(packets);
    }
    Ok(keyring)
}
