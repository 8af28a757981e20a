//! Copies an `image` source's files out of a container that never starts.

use std::io;
use std::path::Path;

use super::capture::RUNTIME_FILES;
use crate::error::{Error, Kind, Result};
use crate::oci::EntryPath;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Entry, Node};
use crate::recipe::ImageSource;
use crate::runtime::LocalContainer;
use crate::source::{self, Snapshot};
use crate::store::Store;

const MAX_LINKS: usize = 40;

pub fn copy(
    store: &Store,
    container: &dyn LocalContainer,
    image: &ImageSource,
) -> Result<Snapshot> {
    let mut spool = Spool::new(store.scratch_file()?);
    if image.subdirs.is_empty() {
        tar::read(container.archive("/")?, |path, entry, content| {
            add(&mut spool, path, entry, content)
        })?;
    }
    for subdir in &image.subdirs {
        copy_path(&mut spool, container, subdir).map_err(|error| match error.kind {
            Kind::Missing => Error::input(format!("{} has no /{subdir}", image.reference))
                .help("check the source's `subdirs`"),
            _ => error,
        })?;
    }
    source::from_spool(store, spool)
}

/// As for `COPY --from`, a path that is a link means what it leads to.
fn copy_path(spool: &mut Spool, container: &dyn LocalContainer, wanted: &EntryPath) -> Result<()> {
    let mut from = Path::new("/").join(wanted.as_path());
    for _ in 0..MAX_LINKS {
        let mut target = None;
        // Each entry starts with the last part of `from`.
        let moved = |path: &EntryPath| {
            let top = EntryPath::new(path.parts().next().unwrap_or_default())?;
            Ok::<_, Error>(wanted.join(&path.strip_prefix(&top).unwrap_or_default()))
        };
        tar::read(
            container.archive(&from.to_string_lossy())?,
            |path, mut entry, content| {
                let path = moved(&path)?;
                match &mut entry.node {
                    Node::Symlink(link) if path == *wanted => {
                        target = Some(String::from_utf8_lossy(link).into_owned());
                        return Ok(());
                    }
                    Node::HardLink(first) => *first = moved(first)?,
                    _ => {}
                }
                add(spool, path, entry, content)
            },
        )?;
        let Some(target) = target else { return Ok(()) };
        from = from.with_file_name(target);
    }
    Err(Error::input(format!(
        "the link /{wanted} leads in a circle"
    )))
}

fn add(spool: &mut Spool, path: EntryPath, entry: Entry, content: impl io::Read) -> Result<()> {
    // Runtimes differ in which folders they make for their files. Each is implied if anything else is in it.
    let is_mount_folder = entry.node == Node::Dir
        && RUNTIME_FILES
            .iter()
            .any(|own| Path::new(own).starts_with(path.as_path()));
    if is_mount_folder || RUNTIME_FILES.iter().any(|own| path.is_within(own)) {
        return Ok(());
    }
    spool.add(path, entry, content)
}
