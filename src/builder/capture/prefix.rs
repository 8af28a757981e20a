//! Turns a build's prefix into a layer, in the quickest way that works.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::own_tar::read_with_own_tar;
use super::{allowed, listed, read_folder, split};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::model::Prefix;
use crate::oci::spool::{InOrder, Spool};
use crate::oci::tar::{self, Entry};
use crate::oci::{Blob, EntryPath};
use crate::runtime::docker::EngineContainer;
use crate::store::packed::LayerWriter;

/// With more bytes, it pays to start the container again for its `tar`.
const LARGE: u64 = 64 << 20;

type Visit<'a> = &'a mut dyn FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>;

/// How an attempt to write a layer straight from an archive has ended.
enum Streamed {
    Whole(Blob),
    TooLarge,
    OutOfOrder,
}

/// Docker hands a folder over in the layer's own order. What comes otherwise is asked for again, and sorted.
pub fn prefix(
    writer: LayerWriter<'_>,
    container: &EngineContainer,
    prefix: &Prefix,
    has_owners: bool,
    task: &Task,
) -> Result<Blob> {
    let owners = if has_owners {
        owners(container)?
    } else {
        BTreeMap::new()
    };
    let from_engine = |visit: Visit<'_>| {
        visit_folders_above(prefix, visit)?;
        read_folder(
            container,
            prefix.path(),
            task,
            |path, mut entry, content| {
                if let Some(owner) = owners.get(&path) {
                    (entry.uid, entry.gid) = *owner;
                }
                visit(allowed(path)?, entry, content)
            },
        )
    };
    let from_tar = |archive: &mut dyn Read| {
        stream(writer, u64::MAX, |visit| {
            visit_folders_above(prefix, visit)?;
            tar::read(archive, |path, entry, content| {
                visit(allowed(path)?, entry, content)
            })
        })
    };

    let mut streamed = stream(writer, LARGE, from_engine)?;
    if let Streamed::TooLarge = streamed {
        streamed = match read_with_own_tar(container, &[], task, from_tar)? {
            Some(Streamed::Whole(layer)) => Streamed::Whole(layer),
            _ => {
                task.detail("reading it from the engine");
                stream(writer, u64::MAX, from_engine)?
            }
        };
    }
    if let Streamed::Whole(layer) = streamed {
        return Ok(layer);
    }
    let mut spool = Spool::new(writer.store.scratch_file()?);
    from_engine(&mut |path, entry, content| spool.add(path, entry, content))?;
    writer.put(|out| spool.seal()?.write(out))
}

fn visit_folders_above(prefix: &Prefix, visit: Visit<'_>) -> Result<()> {
    let folders: Vec<EntryPath> = prefix.path().ancestors().collect();
    for folder in folders.into_iter().rev() {
        visit(folder, Entry::dir(), &mut io::empty())?;
    }
    Ok(())
}

fn stream(
    writer: LayerWriter<'_>,
    limit: u64,
    read: impl FnOnce(Visit<'_>) -> Result<()>,
) -> Result<Streamed> {
    let mut obstacle = None;
    let mut size = 0u64;
    let layer = writer.put(|out| {
        let mut layer = InOrder::new(out);
        read(&mut |path, entry, content| {
            size = size.saturating_add(entry.size());
            if size > limit {
                obstacle = Some(Streamed::TooLarge);
            } else if !layer.add(path, entry, content)? {
                obstacle = Some(Streamed::OutOfOrder);
            }
            match obstacle {
                Some(_) => Err(Error::environment("the layer cannot be streamed")),
                None => Ok(()),
            }
        })?;
        layer.finish()
    });
    obstacle.map_or(layer.map(Streamed::Whole), Ok)
}

/// Those that are not root, as `enter.sh` has listed them.
fn owners(container: &EngineContainer) -> Result<BTreeMap<EntryPath, (u64, u64)>> {
    let owner = |(ids, path): (&[u8], EntryPath)| {
        let (uid, gid) = str::from_utf8(ids).ok()?.split_once(':')?;
        Some((path, (uid.parse().ok()?, gid.parse().ok()?)))
    };
    let lines = listed(container, "owners")?;
    Ok(lines.iter().map(split).filter_map(owner).collect())
}
