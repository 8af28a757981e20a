//! Trims a store and its images and volumes on the runtime, least recently used first. No job runs beside it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use crate::backend::kubernetes::leftovers;
use crate::error::Result;
use crate::format::Record;
use crate::format::lock::LockFile;
use crate::format::output::GcOutput;
use crate::format::records::{
    BuildHistory, LayerRecord, PackedLayer, Sandbox, TaggedImage, WorkspaceRecord,
};
use crate::model::tree::{EditedSnapshot, SnapshotArchive};
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::session::Session;
use crate::store::{Store, unseal};

/// How long an unused thing is kept if the user sets no limit at all.
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Copy)]
pub struct Budget {
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
}

/// Returns what was removed, or in a dry run what would be.
pub fn collect(session: &Session, budget: Budget, is_dry_run: bool) -> Result<GcOutput> {
    let Session { store, events, .. } = session;
    let mut garbage = Garbage::default();
    garbage.summary.pods = leftovers::remove_everywhere(store, events, is_dry_run);
    let unpacked = session.runtime.unpacked_layers()?;
    let cutoff = choose_blobs(store, &unpacked, budget, &mut garbage.summary);
    for folder in files_in(&store.root().join("records")) {
        for file in files_in(&folder.path) {
            garbage.sort_record(&folder.name, file, &cutoff);
        }
    }
    for log in files_in(&store.root().join("logs")) {
        if cutoff.is_old(&log) {
            garbage.files.push(log.path);
        }
    }
    garbage.find_on_runtime(session)?;
    if !is_dry_run {
        garbage.remove(session)?;
        session
            .runtime
            .trim_scratch(&cutoff.kept, &garbage.volumes_in_use)?;
    }
    Ok(garbage.summary)
}

struct File {
    path: PathBuf,
    name: String,
    size: u64,
    last_use: SystemTime,
}

impl File {
    fn read<R: Record>(&self) -> Option<R> {
        unseal(&std::fs::read(&self.path).ok()?)
    }
}

fn files_in(folder: &Path) -> Vec<File> {
    let file = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        // Each use of a blob or a record sets its time, which moves its change time.
        let changed = Duration::new(
            metadata.ctime().try_into().ok()?,
            metadata.ctime_nsec().try_into().ok()?,
        );
        Some(File {
            path: entry.path(),
            name: entry.file_name().display().to_string(),
            size: metadata.len(),
            last_use: SystemTime::UNIX_EPOCH + changed,
        })
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(file).collect()
}

/// Which blobs stay and which go.
struct Cutoff {
    kept: BTreeSet<Digest>,
    removed: BTreeSet<Digest>,
    /// Whatever was last used no later than this goes.
    time: SystemTime,
}

impl Cutoff {
    fn is_old(&self, file: &File) -> bool {
        file.last_use <= self.time
    }

    /// An image goes if its record is old, or if one of its layers goes.
    fn takes_image(&self, record: &File, diff_ids: &[Digest]) -> bool {
        self.is_old(record) || diff_ids.iter().any(|id| self.removed.contains(id))
    }
}

/// A layer that is `unpacked` takes its room twice.
fn choose_blobs(
    store: &Store,
    unpacked: &BTreeSet<Digest>,
    budget: Budget,
    summary: &mut GcOutput,
) -> Cutoff {
    let max_age = match budget.max_size {
        Some(0) => Some(Duration::ZERO),
        Some(_) => budget.max_age,
        None => budget.max_age.or(Some(DEFAULT_MAX_AGE)),
    };
    let time = max_age.and_then(|age| SystemTime::now().checked_sub(age));
    let mut cutoff = Cutoff {
        kept: BTreeSet::new(),
        removed: BTreeSet::new(),
        time: time.unwrap_or(SystemTime::UNIX_EPOCH),
    };
    let mut blobs = files_in(&store.root().join("blobs/sha256"));
    for blob in &mut blobs {
        if blob
            .name
            .parse()
            .is_ok_and(|digest| unpacked.contains(&digest))
        {
            blob.size *= 2;
        }
    }
    blobs.sort_by_key(|blob| blob.last_use);
    summary.kept_bytes = blobs.iter().map(|blob| blob.size).sum();
    for blob in blobs {
        let Ok(digest) = blob.name.parse() else {
            continue;
        };
        let fits = budget.max_size.is_none_or(|max| summary.kept_bytes <= max);
        if fits && !cutoff.is_old(&blob) {
            cutoff.kept.insert(digest);
            continue;
        }
        cutoff.time = cutoff.time.max(blob.last_use);
        cutoff.removed.insert(digest);
        summary.blobs.push(digest);
        summary.kept_bytes -= blob.size;
        summary.freed_bytes += blob.size;
    }
    cutoff
}

#[derive(Default)]
struct Garbage {
    summary: GcOutput,
    /// The records and logs to remove.
    files: Vec<PathBuf>,
    /// The records of expired tags, each of which stays until its tag is gone from the runtime.
    tag_records: Vec<(PathBuf, String)>,
    /// The tags whose records stay.
    tags_in_use: Vec<String>,
    /// The start of the volume names of each workspace that stays.
    volumes_in_use: Vec<String>,
}

impl Garbage {
    /// Adds a record either to the garbage or, if it has things on the runtime, to those in use.
    fn sort_record(&mut self, kind: &str, file: File, cutoff: &Cutoff) {
        if kind == TaggedImage::KIND
            && let Some(image) = file.read::<TaggedImage>()
        {
            if cutoff.takes_image(&file, &image.diff_ids) {
                self.tag_records.push((file.path, image.tag));
            } else {
                self.tags_in_use.push(image.tag);
            }
        } else if is_stale(kind, &file, cutoff).unwrap_or_else(|| cutoff.is_old(&file)) {
            self.files.push(file.path);
        } else if kind == WorkspaceRecord::KIND
            && let Some(workspace) = file.read::<WorkspaceRecord>()
        {
            self.volumes_in_use.push(workspace.volumes);
        }
    }

    fn find_on_runtime(&mut self, session: &Session) -> Result<()> {
        let runtime = match session.runtime() {
            Ok(runtime) => runtime,
            Err(error) => {
                let warning = format!("{error}; its images and volumes are left as they are");
                session.events.warn(warning);
                self.tag_records.clear();
                return Ok(());
            }
        };
        self.summary.volumes = runtime.kept_volumes()?;
        for start in &self.volumes_in_use {
            self.summary.volumes.retain(|name| !name.starts_with(start));
        }
        let expired = self.tag_records.iter().map(|(_, tag)| tag.clone());
        self.summary.images = runtime.unused_images(&self.tags_in_use, &expired.collect_vec())?;
        Ok(())
    }

    /// Records go before blobs, so that stopping half way leaves no record without its blob. What the runtime
    /// refuses to remove is taken out of the summary.
    fn remove(&mut self, session: &Session) -> Result<()> {
        let (store, summary) = (&session.store, &mut self.summary);
        if let Ok(runtime) = session.runtime() {
            let is_gone =
                |removal: Result<()>| removal.map_err(|error| session.events.warn(error)).is_ok();
            summary
                .volumes
                .retain(|name| is_gone(runtime.remove_volume(name)));
            for tag in std::mem::take(&mut summary.images) {
                if is_gone(runtime.remove_image(&tag)) {
                    summary.images.push(tag);
                } else {
                    self.tag_records.retain(|(_, other)| *other != tag);
                }
            }
        }
        let tag_records = self.tag_records.iter().map(|(path, _)| path);
        for file in self.files.iter().chain(tag_records) {
            rt::check_interrupt()?;
            fs_err::remove_file(file)?;
        }
        remove_unrecorded_sandboxes(store)?;
        for digest in &summary.blobs {
            fs_err::remove_file(store.blobs.path(digest))?;
        }
        for lock in files_in(&store.root().join("locks")) {
            fs_err::remove_file(lock.path)?;
        }
        Ok(())
    }
}

/// Whether a record goes because of what it holds. `None` if only its age counts.
fn is_stale(kind: &str, file: &File, cutoff: &Cutoff) -> Option<bool> {
    let lacks = |blob: Blob| !cutoff.kept.contains(&blob.digest);
    Some(match kind {
        // Pins are a user's choices rather than a cache, and the history explains the next rebuild.
        LockFile::KIND | BuildHistory::KIND => false,
        LayerRecord::KIND => {
            let layer = file.read::<LayerRecord>();
            lacks(layer.filter(|layer| !layer.is_metadata_only)?.blob)
        }
        PackedLayer::KIND => lacks(file.read::<PackedLayer>()?.blob),
        SnapshotArchive::KIND => lacks(file.read::<SnapshotArchive>()?.archive),
        EditedSnapshot::KIND => {
            file.read::<EditedSnapshot>()?.blobs().any(lacks) || cutoff.is_old(file)
        }
        Sandbox::KIND => cutoff.takes_image(file, &file.read::<Sandbox>()?.diff_ids),
        _ => return None,
    })
}

fn remove_unrecorded_sandboxes(store: &Store) -> Result<()> {
    let records = store.root().join("records").join(Sandbox::KIND);
    for File { path, name, .. } in files_in(&store.root().join(Sandbox::KIND)) {
        if !records.join(name).with_extension("json").exists() {
            // The folder is moved away first, for one that is half gone must not pass for an image.
            let scratch = store.scratch_dir()?;
            fs_err::rename(path, scratch.path().join("root"))?;
        }
    }
    Ok(())
}
