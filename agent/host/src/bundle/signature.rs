//! minisign's detached signatures. plimsoll only verifies: it never holds a secret key.

use minisign_verify::{Error, Signature};
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicKey(minisign_verify::PublicKey);

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    /// The key's line, or the whole of `minisign.pub`.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let key = minisign_verify::PublicKey::from_base64(
            text.trim().lines().last().unwrap_or_default().trim(),
        );
        key.map(Self).map_err(
            |_| "not a minisign public key; give the line of minisign.pub that starts with RW",
        )
    }
}

pub(super) fn verify(
    origin: &str,
    packed: &[u8],
    signature: &str,
    keys: &[PublicKey],
) -> Result<(), Failure> {
    let refused =
        |reason, cause: &str| Failure::cannot(reason, "accept the bundle from", origin, cause);
    if signature.trim().is_empty() {
        return Err(refused(
            Reason::BundleUnsigned,
            "it has no signature; sign it with `minisign -Sm FILE`",
        ));
    }
    let signature = Signature::decode(signature.trim()).map_err(|_| {
        refused(
            Reason::BundleSignatureInvalid,
            "its signature is not in minisign's format",
        )
    })?;
    let mut verdicts = keys
        .iter()
        .map(|key| key.0.verify(packed, &signature, true));
    match verdicts.find(|verdict| !matches!(verdict, Err(Error::UnexpectedKeyId))) {
        Some(Ok(())) => Ok(()),
        Some(Err(_)) => Err(refused(
            Reason::BundleSignatureInvalid,
            "it is not the file that was signed",
        )),
        None => Err(refused(
            Reason::BundleSignatureInvalid,
            "it was signed by none of `bundle.public_keys`",
        )),
    }
}
