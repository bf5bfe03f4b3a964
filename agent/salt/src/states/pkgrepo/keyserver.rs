//! A repository's `keyid` and `keyserver`: fetches the keys as `gpg --recv-keys` does, without gpg.
//!
//! <https://datatracker.ietf.org/doc/draft-gallagher-openpgp-hkp/>

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{ContentSource, Machine, Url};
use plimsoll_core::{Failure, Reason};

use super::apt_key::{keyring_path, unarmored, write_key};
use super::apt_source::AptSource;
use super::openpgp::{Certificate, certificates};
use crate::error::{Result, bail};
use crate::python::Value;
use crate::states::plan::PlanBuilder;
use crate::states::{DeclaredState, RunResult};

/// The keys that a state names.
pub struct KeyserverKeys {
    /// With its scheme, which is HTTP or HTTPS.
    server: String,
    /// The end of each key's fingerprint, in lower case.
    ids: Vec<String>,
}

impl KeyserverKeys {
    /// `None` if the state has no `keyid`.
    pub fn read(state: &mut DeclaredState<'_, '_>) -> Result<Option<Self>> {
        let written = state.params.take("keyid");
        let server = state.params.nonempty("keyserver");
        if !written.is_true() {
            return Ok(None);
        }
        let Some(server) = server else {
            bail!("`keyid` needs a `keyserver`");
        };

        let mut ids = Vec::new();
        for id in written.one_or_many() {
            ids.push(key_id(&id)?);
        }
        if ids.iter().any(|id| id.len() == 8) {
            state.warn("keyid", "is short enough to forge; give the fingerprint");
        }

        let server = web_address(server.trim_end_matches('/'))?;
        Ok(Some(Self { server, ids }))
    }

    /// Adds each key that the repository's keyring lacks, so a quiet pass downloads nothing.
    pub fn plan(
        &self,
        context: &PlanContext<'_>,
        repository: &AptSource,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        let path = keyring_path(repository);
        let failure = |cause| Failure::cannot(Reason::WrongFileType, "edit", path.display(), cause);
        if path.extension().is_some_and(|extension| extension == "asc") {
            return Err(failure("`keyid` gives a binary key; name a `.gpg` file"));
        }

        let mut keyring = context.machine.read(&path)?.unwrap_or_default();
        let Some(installed) = certificates(&keyring) else {
            return Err(failure("it is no keyring that apt reads; remove it"));
        };

        let mut missing = self.ids.clone();
        missing.retain(|id| !installed.iter().any(|key| has_id(&key.fingerprints, id)));
        if missing.is_empty() {
            return Ok(());
        }

        // A dry run fetches nothing, and never performs the write.
        for id in missing.iter().filter(|_| !context.dry_run) {
            keyring.extend(self.fetch(context.machine, id)?.packets);
        }
        write_key(context.machine, path, keyring, plan)
    }

    /// Whatever else the server sends is left out, since apt would trust that too.
    fn fetch(&self, machine: &dyn Machine, id: &str) -> RunResult<Certificate> {
        let query = format!("op=get&options=mr&search=0x{}", id.to_uppercase());
        let source = ContentSource::Download(Url {
            address: format!("{}/pks/lookup?{query}", self.server),
            verify_certificate: true,
        });
        let answer = unarmored(&machine.sources()?.load(&source)?)?;

        // Anyone on the way can put a known subkey under a primary key of their own.
        let trusts_subkeys = self.server.starts_with("https:");
        let mut matching = certificates(&answer).unwrap_or_default();
        matching.retain(|key| {
            has_id(&key.fingerprints[..1], id) || (trusts_subkeys && has_id(&key.fingerprints, id))
        });

        let cause = match matching.len() {
            1 => return Ok(matching.remove(0)),
            0 => "the server sent no such key; a subkey's ID needs an `hkps://` server",
            _ => "several keys have this ID; give the fingerprint",
        };
        Err(Failure::cannot(
            Reason::SourceUnverified,
            "fetch the key",
            id,
            cause,
        ))
    }
}

fn has_id(fingerprints: &[String], id: &str) -> bool {
    fingerprints.iter().any(|it| it.ends_with(id))
}

/// YAML reads `0x1234ABCD` as a number.
fn key_id(written: &Value) -> Result<String> {
    let id = match written {
        Value::Int(number @ ..=0xffff_ffff) => format!("{number:08x}"),
        Value::Int(number) => format!("{number:016x}"),
        other => other.to_string().to_lowercase().replace(' ', ""),
    };

    let id = id.trim_start_matches("0x");
    if !matches!(id.len(), 8 | 16 | 40) || !id.chars().all(|c| c.is_ascii_hexdigit()) {
        bail!("`keyid` must be 8, 16 or 40 hexadecimal digits");
    }
    Ok(id.to_owned())
}

/// A bare name means HKP, which is HTTP on a port of its own.
fn web_address(server: &str) -> Result<String> {
    Ok(match server.split_once("://").unwrap_or(("hkp", server)) {
        ("hkp", host) if host.contains(':') && !host.ends_with(']') => format!("http://{host}"),
        ("hkp", host) => format!("http://{host}:11371"),
        ("hkps", host) => format!("https://{host}"),
        ("http" | "https", _) => server.to_owned(),
        _ => bail!("`keyserver` must be a host, or an hkp, hkps, http or https address"),
    })
}
