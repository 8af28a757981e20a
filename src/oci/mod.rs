//! Image formats: digests, the canonical tar, configs, manifests and archives, and the registry client.

pub mod archive;
pub mod compress;
mod digest;
pub mod image;
mod path;
pub mod redirect;
pub mod registry;
mod sparse;
pub mod spool;
pub mod tar;

pub use digest::{Blob, Digest, Hasher, Hashing, canonical_json};
pub use path::EntryPath;

/// The time of every file and image, and each build's `SOURCE_DATE_EPOCH`.
pub const EPOCH: u64 = 1_704_067_200;
pub const EPOCH_TEXT: &str = "2024-01-01T00:00:00Z";
