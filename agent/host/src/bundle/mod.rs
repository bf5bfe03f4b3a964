//! Bundles: a profile, Salt trees and pillar in one signed file. Nothing is unpacked, or even
//! decompressed, before its signature has been checked.

mod archive;
mod signature;
mod store;

pub use archive::{MAX_PACKED_BYTES, pack};
pub use signature::PublicKey;
pub use store::{Bundles, Store, Stored};

pub const PROFILE: &str = "profile.toml";
pub const TREE: &str = "salt";
pub const PILLAR: &str = "pillar";
