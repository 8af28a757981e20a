//! Turns what a build left in its container into a canonical layer. What a layer holds is decided here, for every
//! runtime. A runtime only hands files over.

mod diff;
mod listing;
mod packages;
mod prefix;
mod system;

use std::io;

pub use self::listing::read_list;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::model::Prefix;
use crate::oci::spool::Spool;
use crate::oci::tar::Entry;
use crate::oci::{Blob, EntryPath};
use crate::runtime::LocalContainer;
use crate::store::Store;
use crate::store::packed::LayerWriter;

const WHITEOUT: &[u8] = b".wh.";
/// Mount points, and files that a runtime puts in every container.
pub const RUNTIME_FILES: [&str; 13] = [
    "dev",
    "proc",
    "sys",
    ".dockerenv",
    "etc/hosts",
    "etc/hostname",
    "etc/resolv.conf",
    "etc/mtab",
    "sbin/docker-init",
    "usr/sbin/docker-init",
    "run/.containerenv",
    "run/podman-init",
    "run/secrets",
];

/// A build's container that has ended, and where its layer goes.
pub struct Capture<'a> {
    pub container: &'a dyn LocalContainer,
    pub writer: LayerWriter<'a>,
    pub task: &'a Task,
}

/// The layer of a step that does nothing.
pub fn nothing(store: &Store, prefix: Option<&Prefix>) -> Result<Blob> {
    let mut spool = Spool::new(store.scratch_file()?);
    if let Some(prefix) = prefix {
        spool.add(prefix.path().clone(), Entry::dir(), io::empty())?;
    }
    store.blobs.put(|out| spool.seal()?.write(out))
}

/// `path`, unless a layer cannot hold a file of that name.
fn allowed(path: EntryPath) -> Result<EntryPath> {
    if path.name().starts_with(WHITEOUT) {
        return Err(Error::build(format!(
            "/{path} cannot be in an image, where a name that starts with .wh. means a deletion"
        )));
    }
    Ok(path)
}
