//! The hashes that Salt trees name.

use md5::{Digest, Md5};
use ring::digest::{self, Context};

use crate::{Failure, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

/// With each one's name and its length in hexadecimal digits.
const ALL: [(Algorithm, &str, usize); 5] = [
    (Algorithm::Md5, "md5", 32),
    (Algorithm::Sha1, "sha1", 40),
    (Algorithm::Sha256, "sha256", 64),
    (Algorithm::Sha384, "sha384", 96),
    (Algorithm::Sha512, "sha512", 128),
];

impl Algorithm {
    pub fn named(name: &str) -> Result<Self, Failure> {
        let unknown = || {
            Failure::new(
                Reason::BadHash,
                format!("`{name}` is not one of md5, sha1, sha256, sha384 and sha512"),
            )
        };
        ALL.iter()
            .find(|known| known.1 == name)
            .map(|known| known.0)
            .ok_or_else(unknown)
    }

    /// The one that could have made this sum.
    pub fn behind(hex: &str) -> Option<Self> {
        let known = ALL.iter().find(|known| known.2 == hex.len());
        known
            .filter(|_| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map(|known| known.0)
    }

    pub fn hasher(self) -> Hasher {
        let ring = |algorithm| Hasher(State::Ring(Context::new(algorithm)));
        match self {
            Self::Md5 => Hasher(State::Md5(Md5::new())),
            Self::Sha1 => ring(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            Self::Sha256 => ring(&digest::SHA256),
            Self::Sha384 => ring(&digest::SHA384),
            Self::Sha512 => ring(&digest::SHA512),
        }
    }

    pub fn hex(self, bytes: &[u8]) -> String {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        hasher.hex()
    }
}

pub struct Hasher(State);

enum State {
    Md5(Md5),
    Ring(Context),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            State::Md5(state) => state.update(bytes),
            State::Ring(state) => state.update(bytes),
        }
    }

    pub fn hex(self) -> String {
        let sum = match self.0 {
            State::Md5(state) => state.finalize().to_vec(),
            State::Ring(state) => state.finish().as_ref().to_vec(),
        };
        sum.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
