//! The hashes that Salt trees name.

use md5::{Digest, Md5};
use ring::digest::{self, Context};

use crate::{Failure, Reason};

/// MD5 and SHA-1 are here because trees still check downloads with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    /// By its name in lower case, such as `sha256`.
    pub fn named(name: &str) -> Result<Self, Failure> {
        match name {
            "md5" => Ok(Self::Md5),
            "sha1" => Ok(Self::Sha1),
            "sha256" => Ok(Self::Sha256),
            "sha384" => Ok(Self::Sha384),
            "sha512" => Ok(Self::Sha512),
            _ => {
                let message =
                    format!("`{name}` is not one of md5, sha1, sha256, sha384 and sha512");
                Err(Failure::new(Reason::BadHash, message))
            }
        }
    }

    /// The one that could have made this sum, going by its length.
    pub fn from_hex_length(hex: &str) -> Option<Self> {
        if !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }

        match hex.len() {
            32 => Some(Self::Md5),
            40 => Some(Self::Sha1),
            64 => Some(Self::Sha256),
            96 => Some(Self::Sha384),
            128 => Some(Self::Sha512),
            _ => None,
        }
    }

    /// For input that comes in pieces.
    pub fn hasher(self) -> Hasher {
        let algorithm = match self {
            Self::Md5 => return Hasher(State::Md5(Md5::new())),
            Self::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        Hasher(State::Ring(Context::new(algorithm)))
    }

    /// The sum of these bytes, in lower-case hexadecimal.
    pub fn hex(self, bytes: &[u8]) -> String {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        hasher.hex()
    }
}

/// A sum that is still being taken.
pub struct Hasher(State);

enum State {
    Md5(Md5),
    Ring(Context),
}

impl Hasher {
    /// Takes the next piece of the input.
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            State::Md5(state) => state.update(bytes),
            State::Ring(state) => state.update(bytes),
        }
    }

    /// The sum, in lower-case hexadecimal.
    pub fn hex(self) -> String {
        let sum = match self.0 {
            State::Md5(state) => state.finalize().to_vec(),
            State::Ring(state) => state.finish().as_ref().to_vec(),
        };
        sum.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
