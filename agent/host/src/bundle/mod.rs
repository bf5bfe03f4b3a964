//! Bundles: a profile, Salt trees and pillar in one signed file. Nothing is unpacked, or even
//! decompressed, before its signature has been checked.

mod archive;
mod fingerprint;
mod signature;
mod store;

pub use self::archive::{MAX_PACKED_BYTES, pack};
pub use self::signature::PublicKey;
pub use self::store::{BundleStore, Bundles, StoredBundle};

/// The profile's file in a bundle.
pub const PROFILE: &str = "profile.toml";
/// The directory of a bundle's Salt states.
pub const TREE: &str = "salt";
/// The directory of a bundle's pillar.
pub const PILLAR: &str = "pillar";
