//! Turns what a build left in its container into a canonical layer.

mod cut;
mod listing;
mod own_tar;
mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

pub use system::system;

use crate::engine::EngineContainer;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::format::Prefix;
use crate::oci::spool::{InOrder, Spool};
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, EntryPath};
use crate::store::Store;
use crate::store::packed::LayerWriter;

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

/// Docker hands a folder over in the layer's own order. What comes otherwise is asked for again, and sorted.
pub fn prefix(
    writer: LayerWriter<'_>,
    container: &EngineContainer,
    prefix: &Prefix,
    has_owners: bool,
    task: &Task,
) -> Result<Blob> {
    let listed = if has_owners {
        listed(container, "owners")?
    } else {
        BTreeSet::new()
    };
    let owner = |(ids, path): (&[u8], EntryPath)| {
        let (uid, gid) = str::from_utf8(ids).ok()?.split_once(':')?;
        Some((path, (uid.parse().ok()?, gid.parse().ok()?)))
    };
    let owners: BTreeMap<EntryPath, (u64, u64)> =
        listed.iter().map(split).filter_map(owner).collect();
    let read = |visit: &mut dyn FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>| {
        let folders: Vec<EntryPath> = prefix.path().ancestors().collect();
        for folder in folders.into_iter().rev() {
            visit(folder, Entry::dir(), &mut io::empty())?;
        }
        read_folder(
            container,
            prefix.path(),
            task,
            |path, mut entry, content| {
                (entry.uid, entry.gid) =
                    owners.get(&path).copied().unwrap_or((entry.uid, entry.gid));
                visit(allowed(path)?, entry, content)
            },
        )
    };
    let mut is_in_order = true;
    let streamed = writer.put(|out| {
        let mut layer = InOrder::new(out);
        read(&mut |path, entry, content| {
            is_in_order = layer.add(path, entry, content)?;
            is_in_order
                .then_some(())
                .ok_or_else(|| Error::environment("the entries are out of order"))
        })?;
        layer.finish()
    });
    if is_in_order {
        return streamed;
    }
    let mut spool = Spool::new(writer.store.scratch_file()?);
    read(&mut |path, entry, content| spool.add(path, entry, content))?;
    writer.put(|out| spool.seal()?.write(out))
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
