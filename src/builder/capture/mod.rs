//! Turns what a build left in its container into a canonical layer.

mod cut;
mod listing;
mod own_tar;
mod packages;
mod prefix;
mod system;

use std::collections::BTreeSet;
use std::io::{self, Read};

pub use prefix::prefix;
pub use system::system;

use crate::error::{Error, Result};
use crate::event::Task;
use crate::model::Prefix;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, EntryPath};
use crate::runtime::docker::EngineContainer;
use crate::store::Store;

/// rocstack's own files in a build's container.
pub const CONTROL: &str = "/tmp/.rocstack";

const WHITEOUT: &[u8] = b".wh.";

/// The layer of a step that does nothing.
pub fn nothing(store: &Store, prefix: Option<&Prefix>) -> Result<Blob> {
    let mut spool = Spool::new(store.scratch_file()?);
    if let Some(prefix) = prefix {
        spool.add(prefix.path().clone(), Entry::dir(), io::empty())?;
    }
    store.blobs.put(|out| spool.seal()?.write(out))
}

/// Visits a folder of a container's and all that is in it, by their paths from the root.
fn read_folder(
    container: &EngineContainer,
    folder: &EntryPath,
    task: &Task,
    mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut start = None;
    tar::read_with_root(
        task.meter(container.download(&format!("/{folder}"))),
        |path, mut entry, content| {
            // Docker starts each name with the folder's own. Podman does not, for a volume.
            let start = start.get_or_insert_with(|| {
                if path.is_root() {
                    folder.clone()
                } else {
                    folder.parent()
                }
            });
            if let Node::HardLink(target) = &mut entry.node {
                *target = start.join(target);
            }
            match start.join(&path) {
                path if path.is_within(folder.as_path()) => visit(path, entry, content),
                path => Err(Error::environment(format!(
                    "the engine gave /{path} as a part of /{folder}"
                ))),
            }
        },
    )
}

/// One of the lists that `enter.sh` has made.
pub fn listed(container: &EngineContainer, name: &str) -> Result<BTreeSet<EntryPath>> {
    container
        .read_file(&format!("{CONTROL}/{name}"))?
        .split(|b| *b == 0)
        .filter(|line| !line.is_empty())
        .map(EntryPath::new)
        .collect()
}

/// A line of such a list: what it says of a file, and then the file's path.
fn split(line: &EntryPath) -> (&[u8], EntryPath) {
    let said = line.parts().next().unwrap_or_default();
    (
        said,
        EntryPath::new(&line.as_bytes()[said.len()..]).unwrap_or_default(),
    )
}

fn allowed(path: EntryPath) -> Result<EntryPath> {
    if path.name().starts_with(WHITEOUT) {
        return Err(Error::build(format!(
            "/{path} cannot be in an image, where a name that starts with .wh. means a deletion"
        )));
    }
    Ok(path)
}
