//! Installs the key that signs an apt repository, without `apt-key` or `gpg`.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, Attributes, missing_parents};

use super::apt_source::AptSource;
use crate::error::{Result, bail};
use crate::states::file_source::FileSource;
use crate::states::plan::PlanBuilder;
use crate::states::{DeclaredState, RunResult};

/// A state's `key_url` or `key_text`.
pub enum SigningKey {
    Url(FileSource),
    Text(String),
}

impl SigningKey {
    /// `None` if the state gives no key.
    pub fn read(state: &mut DeclaredState<'_, '_>) -> Result<Option<Self>> {
        let params = state.params;
        let url = params.nonempty("key_url").or(params.nonempty("gpgkey"));

        match (url, params.nonempty("key_text")) {
            (Some(_), Some(_)) => bail!("give `key_url` or `key_text`, not both"),
            (Some(url), None) => Ok(Some(Self::Url(FileSource::unverified(state, &url.into())?))),
            (None, text) => Ok(text.map(Self::Text)),
        }
    }

    /// It is fetched only if its file is missing.
    pub fn plan(
        &self,
        context: &PlanContext<'_>,
        repository: &AptSource,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        let machine = context.machine;
        let path = keyring_path(repository);
        if machine.exists(&path)? {
            return Ok(());
        }

        let mut contents = match self {
            // A dry run fetches nothing, and never performs the write.
            Self::Url(_) if context.dry_run => Vec::new(),
            Self::Url(source) => machine.sources()?.load(source.source(machine)?)?,
            Self::Text(text) => text.clone().into_bytes(),
        };

        // apt reads an armored key only from a file named `.asc`.
        let is_armored = contents.trim_ascii_start().starts_with(b"-----");
        if is_armored && path.extension().is_none_or(|extension| extension != "asc") {
            contents = dearmor(&String::from_utf8_lossy(&contents))?;
        }

        let name = path.display().to_string();
        let mut actions = missing_parents(machine, &path, Attributes::default())?;
        actions.push(Action::Write {
            path,
            contents,
            attributes: Attributes::mode(0o644),
        });
        plan.add("key", name, actions);
        Ok(())
    }
}

/// The line's `signed-by`, or else a file named for the repository among those that apt trusts.
fn keyring_path(repository: &AptSource) -> PathBuf {
    if let Some(path) = repository.signed_by() {
        return path.into();
    }

    let digest = Algorithm::Sha256.hex(repository.uri.as_bytes());
    format!("/etc/apt/trusted.gpg.d/plimsoll-{}.gpg", &digest[..12]).into()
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
