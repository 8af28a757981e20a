//! Cuts a system layer from a container's root: what changed there, whichever engine tells it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use super::cut::Cut;
use super::listing::{Listing, can_be_asked_for};
use super::{allowed, listed, packages, read_folder, split};
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, EntryPath};
use crate::packages::is_apt_litter;
use crate::runtime::docker::{Change, EngineContainer};
use crate::store::packed::LayerWriter;

/// `pristine` makes a container of the file system that the build began with. If the build `has_script`, no program
/// in the container can be relied on.
pub fn system(
    writer: LayerWriter<'_>,
    container: &EngineContainer,
    pristine: impl FnOnce() -> Result<EngineContainer>,
    has_script: bool,
    task: &Task,
) -> Result<Blob> {
    let after = listed(container, "after")?;
    let mut cut = find_changes(container, &after, pristine)?;
    let listing = Listing::parse(&after);
    if !has_script
        && let Some(listing) = &listing
        && let Some(layer) = packages::capture(writer, container, cut.clone(), listing, task)?
    {
        return Ok(layer);
    }

    task.detail("reading it from the engine");
    let mut spool = Spool::new(writer.store.scratch_file()?);
    let wanted = cut.written.clone();
    read_root(container, listing, &wanted, task, |path, entry, content| {
        cut.note(&path, &entry);
        if wanted.contains(&path) {
            spool.add(allowed(path)?, entry, content)?;
        }
        Ok(())
    })?;
    for (path, entry) in cut.bare_entries()? {
        spool.add(path, entry, io::empty())?;
    }
    task.detail("writing the layer");
    writer.put(|out| spool.seal()?.write(out))
}

fn find_changes(
    container: &EngineContainer,
    after: &BTreeSet<EntryPath>,
    pristine: impl FnOnce() -> Result<EngineContainer>,
) -> Result<Cut> {
    let before = listed(container, "before")?;
    let mut written = listed(container, "changed")?;
    let mut gone: BTreeSet<EntryPath> = before.iter().map(|line| split(line).1).collect();
    for change in container.changes()? {
        match change {
            Change::Written(path) => written.insert(path),
            Change::Deleted(path) => gone.insert(path),
        };
    }
    gone.retain(|path| !is_the_engines(path));
    written.retain(|path| !is_the_engines(path) && !is_apt_litter(path));

    // Some storage drivers count a file as changed once it has been opened for writing.
    let mut doubtful = BTreeSet::new();
    for (stamp, path) in before.intersection(after).map(split) {
        if stamp.starts_with(b"f1:") && written.remove(&path) && !is_dpkgs_lock(stamp, &path) {
            doubtful.insert(path);
        }
    }
    if !doubtful.is_empty() {
        let now = files_in(container, &doubtful)?;
        // What was there at the start, but is not in the image, is a mount point of the engine's.
        for (path, original) in files_in(&pristine()?, &doubtful)? {
            if now.get(&path) != Some(&original) {
                written.insert(path);
            }
        }
    }

    written.retain(|path| !is_mount_folder(path));
    written.extend(mount_folders_with_new_mode(&before, after));
    Ok(Cut {
        written,
        gone,
        linked: listed(container, "linked")?,
        folders: BTreeMap::new(),
    })
}

/// Every install opens these, and they stay empty.
fn is_dpkgs_lock(stamp: &[u8], path: &EntryPath) -> bool {
    let locks = ["lock", "lock-frontend", "triggers/Lock"];
    let is_it = |name| path.as_path() == Path::new("var/lib/dpkg").join(name);
    stamp.ends_with(b":0") && locks.into_iter().any(is_it)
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
fn files_in(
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
