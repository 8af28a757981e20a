//! Trims a store and its images and volumes on the engine, least recently used first. No job runs beside it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use crate::error::Result;
use crate::event::Events;
use crate::format::Record;
use crate::format::lock::LockFile;
use crate::format::output::GcOutput;
use crate::format::records::{
    BuildHistory, LayerRecord, PackedLayer, Sandbox, TaggedImage, WorkspaceRecord,
};
use crate::image::load::{latest_tag, own_repository};
use crate::model::tree::{EditedSnapshot, SnapshotArchive};
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::runtime::docker::{Engine, LazyEngine};
use crate::store::{Store, unseal};

#[derive(Clone, Copy)]
pub struct Budget {
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
}

#[derive(Default)]
pub struct Garbage {
    pub summary: GcOutput,
    /// Records and logs.
    files: Vec<PathBuf>,
    /// The records of tags, each of which stays until its tag is gone from the engine.
    tag_records: Vec<(PathBuf, String)>,
}

/// What the records that stay have on the engine.
#[derive(Default)]
struct InUse {
    tags: Vec<String>,
    /// The start of each workspace's volume names.
    volumes: Vec<String>,
}

struct File {
    path: PathBuf,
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
            size: metadata.len(),
            last_use: SystemTime::UNIX_EPOCH + changed,
        })
    };
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(file)
        .collect()
}

/// Which blobs stay and which go.
struct Cut {
    kept: BTreeSet<Digest>,
    removed: BTreeSet<Digest>,
    /// Whatever was last used no later than this goes.
    time: SystemTime,
}

impl Cut {
    fn is_old(&self, file: &File) -> bool {
        file.last_use <= self.time
    }

    fn takes_image(&self, file: &File, diff_ids: &[Digest]) -> bool {
        self.is_old(file)
            || diff_ids
                .iter()
                .any(|diff_id| self.removed.contains(diff_id))
    }
}

pub fn find(
    store: &Store,
    engine: &LazyEngine,
    events: &Events,
    budget: Budget,
) -> Result<Garbage> {
    let mut garbage = Garbage::default();
    let cut = cut_blobs(store, budget, &mut garbage.summary);
    let mut in_use = InUse::default();
    for folder in files_in(&store.root().join("records")) {
        let kind = folder
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        for file in files_in(&folder.path) {
            sort_record(&kind, file, &cut, &mut garbage, &mut in_use);
        }
    }
    let logs = files_in(&store.root().join("logs"));
    garbage.files.extend(
        logs.into_iter()
            .filter(|log| cut.is_old(log))
            .map(|log| log.path),
    );
    match engine.get() {
        Ok(engine) => find_on_engine(store, engine, &in_use, &mut garbage)?,
        Err(error) => {
            events.warn(format_args!(
                "{error}; its images and volumes are left as they are"
            ));
            garbage.tag_records.clear();
        }
    }
    Ok(garbage)
}

fn cut_blobs(store: &Store, budget: Budget, summary: &mut GcOutput) -> Cut {
    let max_age = if budget.max_size == Some(0) {
        Some(Duration::ZERO)
    } else {
        budget.max_age
    };
    let time = max_age
        .and_then(|age| SystemTime::now().checked_sub(age))
        .unwrap_or(SystemTime::UNIX_EPOCH);
    let mut cut = Cut {
        kept: BTreeSet::new(),
        removed: BTreeSet::new(),
        time,
    };
    let mut blobs = files_in(&store.root().join("blobs/sha256"));
    blobs.sort_by_key(|blob| blob.last_use);
    summary.kept_bytes = blobs.iter().map(|blob| blob.size).sum();
    for blob in blobs {
        let Ok(digest) = blob
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .parse()
        else {
            continue;
        };
        let fits = budget.max_size.is_none_or(|max| summary.kept_bytes <= max);
        if fits && !cut.is_old(&blob) {
            cut.kept.insert(digest);
            continue;
        }
        cut.time = cut.time.max(blob.last_use);
        cut.removed.insert(digest);
        summary.blobs.push(digest);
        summary.kept_bytes -= blob.size;
        summary.freed_bytes += blob.size;
    }
    cut
}

/// Adds a record either to the garbage or, if it has things on the engine, to those in use.
fn sort_record(kind: &str, file: File, cut: &Cut, garbage: &mut Garbage, in_use: &mut InUse) {
    let lacks = |blob: Blob| !cut.kept.contains(&blob.digest);
    let is_garbage = match kind {
        // Pins are a user's choices rather than a cache, and the history explains the next rebuild.
        LockFile::KIND | BuildHistory::KIND => Some(false),
        LayerRecord::KIND => file
            .read::<LayerRecord>()
            .filter(|layer| !layer.hollow)
            .map(|layer| lacks(layer.blob)),
        PackedLayer::KIND => file.read::<PackedLayer>().map(|packed| lacks(packed.blob)),
        SnapshotArchive::KIND => file
            .read::<SnapshotArchive>()
            .map(|snapshot| lacks(snapshot.archive)),
        EditedSnapshot::KIND => file
            .read::<EditedSnapshot>()
            .map(|edit| cut.is_old(&file) || edit.blobs().any(lacks)),
        Sandbox::KIND => file
            .read::<Sandbox>()
            .map(|sandbox| cut.takes_image(&file, &sandbox.diff_ids)),
        _ => None,
    };
    if kind == TaggedImage::KIND
        && let Some(image) = file.read::<TaggedImage>()
    {
        if cut.takes_image(&file, &image.diff_ids) {
            garbage.tag_records.push((file.path, image.tag));
        } else {
            in_use.tags.push(image.tag);
        }
    } else if is_garbage.unwrap_or_else(|| cut.is_old(&file)) {
        garbage.files.push(file.path);
    } else if kind == WorkspaceRecord::KIND {
        in_use.volumes.extend(
            file.read::<WorkspaceRecord>()
                .map(|workspace| workspace.volumes),
        );
    }
}

fn find_on_engine(
    store: &Store,
    engine: &Engine,
    in_use: &InUse,
    garbage: &mut Garbage,
) -> Result<()> {
    garbage.summary.volumes = engine.kept_volumes()?;
    garbage
        .summary
        .volumes
        .retain(|volume| !in_use.volumes.iter().any(|start| volume.starts_with(start)));

    let own = own_repository(store);
    let mut of_stores = engine.tags(Some("localhost/rocstack/*"))?;
    of_stores.retain(|tag| tag.contains("/store-") && !in_use.tags.contains(tag));
    // The record of an unused name may have gone already, in a `gc` on another host's engine.
    let (unused, of_other_stores): (Vec<_>, Vec<_>) =
        of_stores.into_iter().partition(|tag| tag.starts_with(&own));
    let mut public = engine.tags(Some("rocstack/*"))?;
    public.retain(|tag| tag.starts_with("rocstack/") && is_public_tag_of(tag, &unused));

    let mut tags: BTreeSet<String> = garbage
        .tag_records
        .iter()
        .map(|(_, tag)| tag.clone())
        .collect();
    tags.extend(unused.into_iter().chain(public));
    // Two stores give one image the same public tag, which stays while either has it.
    tags.retain(|tag| !in_use.tags.contains(tag) && !is_public_tag_of(tag, &of_other_stores));
    // `latest` goes with the image that it names.
    let public = tags
        .iter()
        .filter(|tag| tag.starts_with("rocstack/"))
        .cloned()
        .collect_vec();
    let going = engine.images(&public)?;
    for latest in public.iter().map(|tag| latest_tag(tag)).unique() {
        if engine
            .image(&latest)?
            .is_some_and(|image| going.iter().any(|other| other.id == image.id))
        {
            tags.insert(latest);
        }
    }
    garbage.summary.images = tags.into_iter().collect();
    Ok(())
}

/// A public tag ends in the first 12 digits of a digest, and a store's own name in all of them.
fn is_public_tag_of(tag: &str, own_names: &[String]) -> bool {
    let Some((_, short)) = tag.rsplit_once(':') else {
        return false;
    };
    short.len() == 12
        && own_names
            .iter()
            .any(|name| name.contains(&format!(":{short}")))
}

/// Returns what was removed. Records go before blobs, so that stopping half way leaves no record without its blob.
pub fn remove(
    store: &Store,
    engine: &LazyEngine,
    events: &Events,
    garbage: Garbage,
) -> Result<GcOutput> {
    let Garbage {
        mut summary,
        mut files,
        tag_records,
    } = garbage;
    let mut stuck = BTreeSet::new();
    for volume in &summary.volumes {
        if let Err(error) = engine.get()?.remove_volume(volume) {
            events.warn(error);
            stuck.insert(volume.clone());
        }
    }
    for tag in &summary.images {
        if let Err(error) = engine.get()?.untag(tag) {
            events.warn(error);
            stuck.insert(tag.clone());
        }
    }
    summary.volumes.retain(|volume| !stuck.contains(volume));
    summary.images.retain(|tag| !stuck.contains(tag));
    files.extend(
        tag_records
            .into_iter()
            .filter(|(_, tag)| !stuck.contains(tag))
            .map(|(path, _)| path),
    );
    for file in files {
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
    Ok(summary)
}

fn remove_unrecorded_sandboxes(store: &Store) -> Result<()> {
    let records = store.root().join("records").join(Sandbox::KIND);
    for File { path, .. } in files_in(&store.root().join(Sandbox::KIND)) {
        if !records
            .join(path.file_name().unwrap_or_default())
            .with_extension("json")
            .exists()
        {
            // It is moved away first, for a folder that is half gone must not pass for an image.
            let scratch = store.scratch_dir()?;
            fs_err::rename(path, scratch.path().join("root"))?;
        }
    }
    Ok(())
}
