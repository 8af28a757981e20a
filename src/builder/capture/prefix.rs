//! Turns a build's prefix into a layer.

use std::collections::BTreeMap;
use std::io;

use super::listing::{read_list, split};
use super::{Capture, allowed};
use crate::error::{Error, Result};
use crate::model::Prefix;
use crate::oci::spool::{InOrder, Spool};
use crate::oci::tar::Entry;
use crate::oci::{Blob, EntryPath};
use crate::runtime::{Entries, Visit, Wanted};

/// The uid and gid of each file that is not root's.
type Owners = BTreeMap<EntryPath, (u64, u64)>;

impl Capture<'_> {
    /// If the build `has_owners`, `enter.sh` has listed those that the runtime is going to forget.
    pub fn prefix(&self, prefix: &Prefix, has_owners: bool) -> Result<Blob> {
        let mut owners = Owners::new();
        if has_owners {
            let lines = read_list(self.container, "owners")?;
            owners.extend(lines.iter().filter_map(parse_owner));
        }
        let wanted = Wanted::Prefix(prefix.path());
        let streamed = self.container.stream_layer(wanted, self.task, &|entries| {
            self.write_in_order(&mut |visit| visit_layer(prefix, &owners, entries, visit))
        })?;
        if let Some(layer) = streamed {
            return Ok(layer);
        }
        // The entries came out of order, so they are read again and sorted.
        let mut spool = Spool::new(self.writer.store.scratch_file()?);
        visit_layer(
            prefix,
            &owners,
            &mut |visit| self.container.read(wanted, self.task, visit),
            &mut |path, entry, content| spool.add(path, entry, content),
        )?;
        self.writer.put(|out| spool.seal()?.write(out))
    }

    /// Writes a layer with no copy on disk. `None` if the entries are not in the layer's own order.
    fn write_in_order(&self, entries: Entries<'_>) -> Result<Option<Blob>> {
        let mut is_in_order = true;
        let layer = self.writer.put(|out| {
            let mut layer = InOrder::new(out);
            entries(&mut |path, entry, content| {
                is_in_order = layer.add(path, entry, content)?;
                if !is_in_order {
                    return Err(Error::environment("the layer cannot be streamed"));
                }
                Ok(())
            })?;
            layer.finish()
        });
        is_in_order.then_some(layer).transpose()
    }
}

/// Visits the folders above the prefix, and then its own `entries`.
fn visit_layer(
    prefix: &Prefix,
    owners: &Owners,
    entries: Entries<'_>,
    visit: Visit<'_>,
) -> Result<()> {
    let folders: Vec<EntryPath> = prefix.path().ancestors().collect();
    for folder in folders.into_iter().rev() {
        visit(folder, Entry::dir(), &mut io::empty())?;
    }
    entries(&mut |path, mut entry, content| {
        if let Some(owner) = owners.get(&path) {
            (entry.uid, entry.gid) = *owner;
        }
        visit(allowed(path)?, entry, content)
    })
}

fn parse_owner(line: &EntryPath) -> Option<(EntryPath, (u64, u64))> {
    let (ids, path) = split(line);
    let (uid, gid) = ids.split_once(':')?;
    Some((path, (uid.parse().ok()?, gid.parse().ok()?)))
}
