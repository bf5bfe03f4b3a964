//! The bundles that a node has accepted, unpacked in its state directory. A new one is staged first,
//! so that the one in use goes on serving until the new one is known to compile and may be applied.

use std::fs;
use std::io;
use std::path::PathBuf;

use plimsoll_core::{Failure, Reason};
use serde::{Deserialize, Serialize};

use super::{PublicKey, archive, signature};
use crate::durable;
use crate::state::StateDir;

const RECORD: &str = "bundle";

#[derive(Clone, Debug)]
pub struct Store {
    state: StateDir,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundles {
    pub active: Option<Stored>,
    /// Always newer than the active one.
    pub staged: Option<Stored>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub serial: u64,
    sha256: String,
}

impl Store {
    pub fn new(state: StateDir) -> Self {
        Self { state }
    }

    pub fn load(&self) -> Result<Bundles, Failure> {
        Ok(self.state.load(RECORD)?.unwrap_or_default())
    }

    pub fn directory(&self, serial: u64) -> PathBuf {
        self.shelf().join(serial.to_string())
    }

    /// Checks and stages a bundle, and gives its serial. Offering the newest one again changes nothing.
    pub fn offer(
        &self,
        origin: &str,
        packed: &[u8],
        signature: &str,
        keys: &[PublicKey],
    ) -> Result<u64, Failure> {
        let refused = |reason, cause: &dyn std::fmt::Display| {
            Failure::cannot(reason, "accept the bundle from", origin, cause)
        };
        signature::verify(origin, packed, signature, keys)?;
        let digest = ring::digest::digest(&ring::digest::SHA256, packed);
        let offered = Stored {
            serial: archive::serial(packed)
                .map_err(|error| refused(Reason::BundleInvalid, &error))?,
            sha256: digest
                .as_ref()
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        };
        let (serial, bundles) = (offered.serial, self.load()?);
        match bundles.staged.as_ref().or(bundles.active.as_ref()) {
            Some(newest) if *newest == offered => return Ok(serial),
            Some(newest) if newest.serial >= serial => {
                let cause = format!(
                    "its serial {serial} is not above {}; to go back, make the old one anew",
                    newest.serial
                );
                return Err(refused(Reason::BundleReplayed, &cause));
            }
            _ => {}
        }
        self.shelve(packed, serial, &bundles)
            .map_err(|error| refused(Reason::BundleNotUnpacked, &error))?;
        self.state
            .save(
                RECORD,
                &Bundles {
                    staged: Some(offered),
                    ..bundles
                },
            )
            .map(|()| serial)
    }

    /// Puts the staged bundle in use, if it still has this serial.
    pub fn activate(&self, serial: u64) -> Result<(), Failure> {
        let Some(staged) = self.load()?.staged.filter(|staged| staged.serial == serial) else {
            return Ok(());
        };
        self.state.save(
            RECORD,
            &Bundles {
                active: Some(staged),
                staged: None,
            },
        )
    }

    /// Also clears away what no record names: older bundles, and what a crash left.
    fn shelve(&self, packed: &[u8], serial: u64, keep: &Bundles) -> io::Result<()> {
        self.state.create()?;
        fs::create_dir_all(self.shelf())?;
        let kept: Vec<PathBuf> = keep
            .active
            .iter()
            .chain(&keep.staged)
            .map(|it| self.directory(it.serial))
            .collect();
        for entry in fs::read_dir(self.shelf())?
            .flatten()
            .filter(|entry| !kept.contains(&entry.path()))
        {
            fs::remove_dir_all(entry.path())?;
        }
        let directory = self.directory(serial);
        fs::create_dir(&directory)?;
        archive::unpack(packed, &directory).and_then(|()| durable::sync_parent(&directory))
    }

    fn shelf(&self) -> PathBuf {
        self.state.path().join("bundles")
    }
}
