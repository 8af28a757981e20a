//! Cuts a system layer from a container's root. The listings of `enter.sh` say what has changed, and the runtime only
//! adds to them. Just the changed files are read, so the hard links between them are restored here.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::diff::LayerDiff;
use super::listing::{FileStat, Listing, read_list};
use super::{Capture, RUNTIME_FILES, allowed};
use crate::error::Result;
use crate::oci::spool::Spool;
use crate::oci::tar::Entry;
use crate::oci::{Blob, EntryPath};
use crate::packages::is_apt_litter;
use crate::runtime::{LocalContainer, Touched, Wanted};

/// Makes a container of the file system that the build began with.
type Pristine<'a> = &'a dyn Fn() -> Result<Box<dyn LocalContainer>>;

impl Capture<'_> {
    /// If the build `has_script`, no program in the container can be relied on to hand its files over.
    pub fn system(&self, pristine: Pristine<'_>, has_script: bool) -> Result<Blob> {
        let after = Listing::parse(read_list(self.container, "after")?);
        let mut diff = self.find_changes(&after, pristine)?;
        let listed = after.into_entries();
        if !has_script
            && let Some(listed) = &listed
            && let Some(layer) = self.packages(diff.clone(), listed)?
        {
            return Ok(layer);
        }

        let mut spool = Spool::new(self.writer.store.scratch_file()?);
        let (changed, listed) = (&diff.written.clone(), listed.as_ref());
        let (container, wanted) = (self.container, Wanted::Root { changed, listed });
        container.read(wanted, self.task, &mut |path, entry, content| {
            diff.note(&path, &entry);
            if changed.contains(&path) {
                spool.add(allowed(path)?, entry, content)?;
            }
            Ok(())
        })?;
        for (path, entry) in diff.bare_entries()? {
            spool.add(path, entry, io::empty())?;
        }
        self.task.detail("writing the layer");
        self.writer.put(|out| spool.seal()?.write(out))
    }

    fn find_changes(&self, after: &Listing, pristine: Pristine<'_>) -> Result<LayerDiff> {
        let before = Listing::parse(read_list(self.container, "before")?);
        let mut written = read_list(self.container, "changed")?;
        let mut gone: BTreeSet<EntryPath> = before.files.keys().cloned().collect();
        let mut linked = BTreeSet::new();
        for touched in self.container.touched()? {
            match touched {
                Touched::Written(path) => written.insert(path),
                Touched::Deleted(path) => gone.insert(path),
                Touched::Linked(numbered) => linked.insert(numbered),
            };
        }
        if linked.is_empty() {
            linked = read_list(self.container, "linked")?;
        }
        gone.retain(|path| !belongs_to_runtime(path));
        written.retain(|path| !belongs_to_runtime(path) && !is_apt_litter(path));

        // Some storage drivers count a file as changed once it has been opened for writing.
        let mut needs_content_check = BTreeSet::new();
        for (path, old) in &before.files {
            let looks_unchanged =
                after.files.get(path) == Some(old) && old.kind == 'f' && old.links == 1;
            if looks_unchanged && written.remove(path) && !is_empty_dpkg_lock(path, old) {
                needs_content_check.insert(path.clone());
            }
        }
        if !needs_content_check.is_empty() {
            let now = self.digests(self.container, &needs_content_check)?;
            // A file that was there at the start, but is not in the image, is one of the runtime's mount points.
            for (path, original) in self.digests(&*pristine()?, &needs_content_check)? {
                if now.get(&path) != Some(&original) {
                    written.insert(path);
                }
            }
        }

        // A mount folder has changed only if its mode or owner has.
        written.retain(|path| !is_mount_folder(path));
        for (path, new) in after.files.iter().filter(|(path, _)| is_mount_folder(path)) {
            let old = before.files.get(path);
            if old.is_none_or(|old| (old.mode, old.owner) != (new.mode, new.owner)) {
                written.insert(path.clone());
            }
        }
        Ok(LayerDiff {
            written,
            gone,
            linked,
            folders: BTreeMap::new(),
        })
    }

    /// The entry and the digest of each of `files` that `container` has.
    fn digests(
        &self,
        container: &dyn LocalContainer,
        files: &BTreeSet<EntryPath>,
    ) -> Result<BTreeMap<EntryPath, (Entry, Blob)>> {
        let (wanted, mut found) = (Wanted::Files(files), BTreeMap::new());
        container.read(wanted, self.task, &mut |path, entry, content| {
            found.insert(path, (entry, Blob::of_reader(content)?));
            Ok(())
        })?;
        Ok(found)
    }
}

/// Every install opens dpkg's locks, and they stay empty.
fn is_empty_dpkg_lock(path: &EntryPath, stat: &FileStat) -> bool {
    let locks = ["lock", "lock-frontend", "triggers/Lock"];
    let is_named = |name| path.as_path() == Path::new("var/lib/dpkg").join(name);
    stat.size == 0 && locks.into_iter().any(is_named)
}

/// Runtimes touch these folders to mount their own files, and differ in which ones.
fn is_mount_folder(path: &EntryPath) -> bool {
    matches!(
        path.as_bytes(),
        b"etc" | b"run" | b"sbin" | b"usr" | b"usr/sbin"
    )
}

/// The build's volumes, and what a runtime puts in every container.
fn belongs_to_runtime(path: &EntryPath) -> bool {
    let mut places = ["tmp", "src", "build"].iter().chain(&RUNTIME_FILES);
    path.is_root() || places.any(|own| path.is_within(own))
}
