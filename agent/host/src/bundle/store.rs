//! The bundles that a node has accepted, unpacked in its state directory. A new one is staged
//! first, so that the one in use goes on serving until the new one is known to compile and may be
//! applied.

use std::path::PathBuf;
use std::{fs, io};

use plimsoll_core::digest::Algorithm;
use plimsoll_core::{Failure, Reason};
use serde::{Deserialize, Serialize};

use super::signature::{self, refusal};
use super::{PublicKey, archive};
use crate::durable;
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

    /// Checks and stages a bundle, and gives its serial. Offering the newest one again changes
    /// nothing.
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
        let offered = StoredBundle {
            serial,
            sha256: Algorithm::Sha256.hex(packed),
        };

        let mut bundles = self.load()?;
        match bundles.staged.as_ref().or(bundles.active.as_ref()) {
            Some(newest) if *newest == offered => return Ok(serial),
            Some(newest) if newest.serial >= serial => {
                let cause = format!(
                    "its serial {serial} is not above {}; to go back, make the old one anew",
                    newest.serial
                );
                return Err(refusal(Reason::BundleReplayed, origin, &cause));
            }
            _ => {}
        }

        self.unpack(packed, serial, &bundles)
            .map_err(|error| refusal(Reason::BundleNotUnpacked, origin, &error))?;

        bundles.staged = Some(offered);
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

    fn unpack(&self, packed: &[u8], serial: u64, recorded: &Bundles) -> io::Result<()> {
        self.state.create()?;
        fs::create_dir_all(self.parent_directory())?;
        self.remove_all_but(recorded)?;

        let directory = self.directory(serial);
        fs::create_dir(&directory)?;
        archive::unpack(packed, &directory)?;
        durable::sync_parent(&directory)
    }

    /// Clears away what the record does not name: older bundles, and what a crash left.
    fn remove_all_but(&self, recorded: &Bundles) -> io::Result<()> {
        for entry in fs::read_dir(self.parent_directory())? {
            let path = entry?.path();
            let mut kept = recorded.active.iter().chain(&recorded.staged);
            if !kept.any(|bundle| self.directory(bundle.serial) == path) {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }

    fn parent_directory(&self) -> PathBuf {
        self.state.path().join("bundles")
    }
}
