//! Images for others: pushed to a registry or written to a file, and taken from either to be run.

mod annotation;
mod base;
mod folder;
mod package;
mod published;
mod push;
pub mod sbom;
mod sif;
mod squashfs;

pub use base::PublishedBase;
pub use folder::{ExportedLayer, check_export, export_prefixes};
pub use package::{Contents, Package};
pub use published::Published;
pub use push::{push, push_without_documents, pushed_references};
pub use squashfs::{Wrapping, export_squashfs, require_mksquashfs};

const TITLE: &str = "org.opencontainers.image.title";
