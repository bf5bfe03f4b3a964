//! minisign's detached signatures. plimsoll only verifies: it never holds a secret key.

use std::fmt::Display;

use minisign_verify::{Error, Signature};
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;

/// A key whose signature makes a bundle trusted.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicKey(minisign_verify::PublicKey);

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    /// The key's line, or the whole of `minisign.pub`.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let line = text.trim().lines().last().unwrap_or_default();

        match minisign_verify::PublicKey::from_base64(line.trim()) {
            Ok(key) => Ok(Self(key)),
            Err(_) => {
                Err("not a minisign public key; give the line of minisign.pub that starts with RW")
            }
        }
    }
}

/// Succeeds if one of the keys signed exactly these bytes. `origin` is only for the message.
pub(super) fn verify(
    origin: &str,
    packed: &[u8],
    signature: &str,
    keys: &[PublicKey],
) -> Result<(), Failure> {
    let signature = signature.trim();
    if signature.is_empty() {
        let cause = "it has no signature; sign it with `minisign -Sm FILE`";
        return Err(refusal(Reason::BundleUnsigned, origin, &cause));
    }

    check(packed, signature, keys)
        .map_err(|cause| refusal(Reason::BundleSignatureInvalid, origin, &cause))
}

fn check(packed: &[u8], signature: &str, keys: &[PublicKey]) -> Result<(), &'static str> {
    let signature =
        Signature::decode(signature).map_err(|_| "its signature is not in minisign's format")?;

    for PublicKey(key) in keys {
        match key.verify(packed, &signature, true) {
            Ok(()) => return Ok(()),
            Err(Error::UnexpectedKeyId) => {}
            Err(_) => return Err("it is not the file that was signed"),
        }
    }
    Err("it was signed by none of `bundle.public_keys`")
}

/// Why a bundle is not accepted.
pub(super) fn refusal(reason: Reason, origin: &str, cause: &dyn Display) -> Failure {
    Failure::cannot(reason, "accept the bundle from", origin, cause)
}
