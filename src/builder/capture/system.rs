//! Cuts a system layer from a container's root: what changed there, whichever engine tells it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use super::listing::{Listing, can_be_asked_for};
use super::{WHITEOUT, allowed, listed, read_folder, split};
use crate::engine::{Change, EngineContainer};
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, EntryPath, Hashing};
use crate::packages::is_apt_litter;
use crate::store::Store;

/// `pristine` makes a container of the file system that the build began with.
pub fn system(
    store: &Store,
    container: &EngineContainer,
    pristine: impl FnOnce() -> Result<EngineContainer>,
    task: &Task,
) -> Result<Blob> {
    let listed = |name| listed(container, name);
    let before = listed("before")?;
    let mut written = listed("changed")?;
    // Every old path counts as gone until the container turns out to have it.
    let mut gone: BTreeSet<EntryPath> = before.iter().map(|line| split(line).1).collect();
    for change in container.changes()? {
        match change {
            Change::Written(path) => written.insert(path),
            Change::Deleted(path) => gone.insert(path),
        };
    }
    written.retain(|path| !is_the_engines(path) && !is_apt_litter(path));
    // Some storage drivers count a file as changed once it has been opened for writing.
    let after = listed("after")?;
    let alike = before.intersection(&after).map(split);
    let doubtful =
        alike.filter(|(stamp, path)| stamp.starts_with(b"f1:") && written.contains(path));
    let doubtful: BTreeSet<EntryPath> = doubtful.map(|(_, path)| path).collect();
    let originals = if doubtful.is_empty() {
        BTreeMap::new()
    } else {
        originals(&pristine()?, &doubtful)?
    };
    // What was there at the start, but is not in the image, is a mount point of the engine's.
    written.retain(|path| !doubtful.contains(path) || originals.contains_key(path));

    let with_new_mode = mount_folders_with_new_mode(&before, &after);
    written.extend(with_new_mode.iter().cloned());

    task.detail("reading what has changed");
    let mut spool = Spool::new(store.scratch_file()?);
    let mut folders = BTreeMap::new();
    let wanted = written.clone();
    read_root(
        container,
        Listing::parse(&after),
        &wanted,
        task,
        |path, entry, content| {
            gone.remove(&path);
            if entry.node == Node::Dir {
                folders.insert(path.clone(), entry.clone());
            }
            let is_only_touched = is_mount_folder(&path) && !with_new_mode.contains(&path);
            let mut is_changed = written.contains(&path) && !is_only_touched;
            match originals
                .get(&path)
                .filter(|(original, _)| *original == entry)
            {
                Some((_, original)) => {
                    let mut content = Hashing::new(content);
                    spool.add(path.clone(), entry, &mut content)?;
                    is_changed = content.blob() != *original;
                }
                None if is_changed => spool.add(allowed(path.clone())?, entry, content)?,
                None => {}
            }
            if !is_changed {
                written.remove(&path);
            }
            Ok(())
        },
    )?;
    spool.retain(|path| written.contains(path));
    let mut first_names = BTreeMap::new();
    for numbered in listed("linked")? {
        let (inode, path) = split(&numbered);
        if written.contains(&path) {
            let first = first_names
                .entry(inode.to_vec())
                .or_insert_with(|| path.clone())
                .clone();
            spool.add(path, Entry::new(Node::HardLink(first), 0), io::empty())?;
        }
    }
    // A folder that went, or became a file, takes its contents with it.
    gone.retain(|path| {
        !is_the_engines(path) && (path.parent().is_root() || folders.contains_key(&path.parent()))
    });
    for path in &gone {
        spool.add(
            path.parent()
                .join(&EntryPath::new([WHITEOUT, path.name()].concat())?),
            Entry::file(0),
            io::empty(),
        )?;
    }
    let ancestors: BTreeSet<EntryPath> = written
        .iter()
        .chain(&gone)
        .flat_map(EntryPath::ancestors)
        .collect();
    for folder in ancestors {
        if let Some(entry) = folders.remove(&folder) {
            spool.add(folder, entry, io::empty())?;
        }
    }
    task.detail("writing the layer");
    store.blobs.put(|out| spool.seal()?.write(out))
}

/// An engine touches these folders to mount its own files, and which ones depends on the engine.
fn is_mount_folder(path: &EntryPath) -> bool {
    matches!(
        path.as_bytes(),
        b"etc" | b"run" | b"sbin" | b"usr" | b"usr/sbin"
    )
}

/// Those of them whose mode or owner differs between two listings.
fn mount_folders_with_new_mode(
    before: &BTreeSet<EntryPath>,
    after: &BTreeSet<EntryPath>,
) -> BTreeSet<EntryPath> {
    let modes = |listing: &BTreeSet<EntryPath>| {
        let mut modes = BTreeSet::new();
        for (stamp, path) in listing
            .iter()
            .map(split)
            .filter(|(_, path)| is_mount_folder(path))
        {
            let mode_and_owner: Vec<&[u8]> =
                stamp.split(|byte| *byte == b':').skip(2).take(3).collect();
            modes.insert((path, mode_and_owner.join(&b':')));
        }
        modes
    };
    modes(after)
        .difference(&modes(before))
        .map(|(path, _)| path.clone())
        .collect()
}

/// Visits every file of the root once. Those that are not `wanted` may come with no content.
fn read_root(
    container: &EngineContainer,
    listing: Option<Listing>,
    wanted: &BTreeSet<EntryPath>,
    task: &Task,
    mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let Some((cover, Listing(mut rest))) =
        listing.and_then(|listing| Some((listing.cover(wanted)?, listing)))
    else {
        return tar::read(task.meter(container.export()), visit);
    };
    for folder in &cover {
        read_folder(container, folder, task, |path, entry, content| {
            match rest.remove(&path) {
                // Podman hands a folder over as if all of it were root's.
                Some(Entry { uid, gid, .. }) => visit(path, Entry { uid, gid, ..entry }, content),
                None => Ok(()),
            }
        })?;
    }
    // An engine that meets an error may only log it.
    if let Some((path, _)) = rest
        .iter()
        .find(|(path, entry)| entry.node != Node::Dir && wanted.contains(path))
    {
        return Err(
            Error::environment(format!("the engine did not hand over /{path}"))
                .help("see the engine's log, and end any process that the script leaves running"),
        );
    }
    for (path, entry) in rest {
        visit(path, entry, &mut io::empty())?;
    }
    Ok(())
}

/// Those of `files` that there are, as they are in `container`.
fn originals(
    container: &EngineContainer,
    files: &BTreeSet<EntryPath>,
) -> Result<BTreeMap<EntryPath, (Entry, Blob)>> {
    let mut found = BTreeMap::new();
    let mut read = |archive: &mut dyn Read, folder: &EntryPath| {
        tar::read(archive, |path, entry, content| {
            let path = folder.join(&path);
            if files.contains(&path) {
                found.insert(path, (entry, Blob::of_reader(content)?));
            }
            Ok(())
        })
    };
    if files.len() > 100 || !files.iter().all(|file| can_be_asked_for(file.as_bytes())) {
        read(&mut container.export(), &EntryPath::default())?;
    } else {
        for file in files {
            read(&mut container.download(&format!("/{file}")), &file.parent()).or_else(
                |error| {
                    if error.kind == Kind::Missing {
                        Ok(())
                    } else {
                        Err(error)
                    }
                },
            )?;
        }
    }
    Ok(found)
}

/// Mount points, and files that an engine puts in every container.
fn is_the_engines(path: &EntryPath) -> bool {
    const PATHS: [&str; 16] = [
        "dev",
        "proc",
        "sys",
        "tmp",
        "src",
        "build",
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
    path.is_root() || PATHS.iter().any(|engines| path.is_within(engines))
}
