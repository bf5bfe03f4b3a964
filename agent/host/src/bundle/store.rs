//! The bundles that a node has accepted, unpacked in its state directory. A new one is staged
//! first, so that the one in use goes on serving until the new one is known to compile and may be
//! applied. One whose files have changed since is never used, and is unpacked again when it is
//! next offered.

use std::path::{Path, PathBuf};
use std::{fs, io};

use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::draft_of;
use plimsoll_core::{Failure, Reason};
use serde::{Deserialize, Serialize};

use super::signature::{self, refusal};
use super::{PublicKey, archive, fingerprint};
use crate::durable;
use crate::path_at::PathAt;
use crate::state::StateDir;

const RECORD: &str = "bundle";

/// The record of a node's bundles, and their unpacked files.
#[derive(Clone, Debug)]
pub struct BundleStore {
    state: StateDir,
}

/// The bundle in use, and the one that waits to replace it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundles {
    pub active: Option<StoredBundle>,
    /// Always newer than the active one.
    pub staged: Option<StoredBundle>,
}

/// A bundle whose signature was good, and which is unpacked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBundle {
    pub serial: u64,
    sha256: String,
    /// Of the unpacked files. Earlier releases recorded none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

impl Bundles {
    /// The older first.
    fn each(&self) -> impl Iterator<Item = &StoredBundle> {
        self.active.iter().chain(&self.staged)
    }
}

impl BundleStore {
    pub fn new(state: StateDir) -> Self {
        Self { state }
    }

    /// Neither active nor staged, on a node that has never accepted one.
    pub fn load(&self) -> Result<Bundles, Failure> {
        Ok(self.state.load(RECORD)?.unwrap_or_default())
    }

    /// Where the bundle with this serial is unpacked.
    pub fn directory(&self, serial: u64) -> PathBuf {
        self.parent_directory().join(serial.to_string())
    }

    /// Fails if the files of the bundle with this serial are not those that were unpacked.
    pub fn verify(&self, serial: u64) -> Result<(), Failure> {
        let bundles = self.load()?;
        let bundle = bundles.each().find(|bundle| bundle.serial == serial);
        let Some(recorded) = bundle.and_then(|bundle| bundle.fingerprint.as_ref()) else {
            return Ok(());
        };

        let directory = self.directory(serial);
        let damage = match fingerprint::of(&directory) {
            Ok(found) if found == *recorded => return Ok(()),
            Ok(_) => "its files have changed since it was unpacked".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Failure::cannot(
            Reason::BundleDamaged,
            "use the bundle in",
            directory.display(),
            format!(
                "{damage}; the agent fetches `bundle.url` again, or a Heat deployment must bring it"
            ),
        ))
    }

    /// Whether the newest bundle needs no fetching again.
    pub fn is_newest_whole(&self) -> bool {
        let Ok(bundles) = self.load() else {
            return false;
        };
        let newest = bundles.each().last();
        newest.is_some_and(|newest| self.verify(newest.serial).is_ok())
    }

    /// Checks and stages a bundle, and gives its serial. Offering the newest one again only mends
    /// its files.
    pub fn offer(
        &self,
        origin: &str,
        packed: &[u8],
        signature: &str,
        keys: &[PublicKey],
    ) -> Result<u64, Failure> {
        signature::verify(origin, packed, signature, keys)?;
        let serial = archive::serial(packed)
            .map_err(|error| refusal(Reason::BundleInvalid, origin, &error))?;
        let sha256 = Algorithm::Sha256.hex(packed);

        let mut bundles = self.load()?;
        let newest = bundles.each().last();
        let is_known = newest.is_some_and(|newest| newest.sha256 == sha256);
        if let Some(newest) = newest {
            if is_known && newest.fingerprint.is_some() && self.verify(serial).is_ok() {
                return Ok(serial);
            }
            if !is_known && newest.serial >= serial {
                return Err(replayed(origin, serial, newest.serial));
            }
        }

        let not_unpacked = |error: io::Error| refusal(Reason::BundleNotUnpacked, origin, &error);
        let directory = self.directory(serial);
        let draft = draft_of(&directory);
        let fingerprint = self
            .unpack(packed, &draft, &bundles)
            .map_err(not_unpacked)?;

        let place = if is_known && bundles.staged.is_none() {
            &mut bundles.active
        } else {
            &mut bundles.staged
        };
        *place = Some(StoredBundle {
            serial,
            sha256,
            fingerprint: Some(fingerprint.clone()),
        });

        // Files that the record names are touched only once it can show them to be incomplete.
        if is_known {
            self.state.save(RECORD, &bundles)?;
        }
        put_in_place(&draft, &directory, &fingerprint).map_err(not_unpacked)?;
        self.state.save(RECORD, &bundles)?;
        Ok(serial)
    }

    /// Puts the staged bundle in use, if it still has this serial.
    pub fn activate(&self, serial: u64) -> Result<(), Failure> {
        let Some(staged) = self.load()?.staged.filter(|staged| staged.serial == serial) else {
            return Ok(());
        };

        let bundles = Bundles {
            active: Some(staged),
            staged: None,
        };
        self.state.save(RECORD, &bundles)
    }

    /// Gives the fingerprint of what it unpacked.
    fn unpack(&self, packed: &[u8], draft: &Path, recorded: &Bundles) -> io::Result<String> {
        self.state.create()?;
        fs::create_dir_all(self.parent_directory())?;
        self.remove_all_but(recorded)?;

        fs::create_dir(draft)?;
        let unpacked = archive::unpack(packed, draft).and_then(|()| fingerprint::of(draft));
        if unpacked.is_err() {
            let _ = remove(draft);
        }
        unpacked
    }

    /// Clears away what the record does not name: older bundles, and what a crash left.
    fn remove_all_but(&self, recorded: &Bundles) -> io::Result<()> {
        for entry in fs::read_dir(self.parent_directory())? {
            let path = entry?.path();
            if !recorded
                .each()
                .any(|bundle| self.directory(bundle.serial) == path)
            {
                remove(&path)?;
            }
        }
        Ok(())
    }

    fn parent_directory(&self) -> PathBuf {
        self.state.path().join("bundles")
    }
}

/// Files that are right already stay, since a pass may be reading them.
fn put_in_place(draft: &Path, directory: &Path, wanted: &str) -> io::Result<()> {
    if fingerprint::of(directory).is_ok_and(|found| found == wanted) {
        return remove(draft);
    }

    remove(directory)?;
    fs::rename(draft, directory)?;
    durable::sync_parent(directory)
}

fn remove(path: &Path) -> io::Result<()> {
    durable::remove(Ok(PathAt::unanchored(path)))
}

fn replayed(origin: &str, serial: u64, newest: u64) -> Failure {
    let cause = format!(
        "its serial {serial} is not above {newest}; make it anew with `plimsoll bundle --serial N`, \
         where N is above that"
    );
    refusal(Reason::BundleReplayed, origin, &cause)
}
