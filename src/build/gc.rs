//! Trims a store and its things on the engine, least recently used first. No job runs beside it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::Value;

use super::Session;
use super::incremental::Held;
use super::load::{Sandbox, Tagged};
use super::obtain::LayerRecord;
use crate::error::Result;
use crate::oci::Digest;
use crate::store::{Record, unseal};

#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
}

#[derive(Default, Serialize)]
pub struct Garbage {
    pub blobs: Vec<Digest>,
    pub images: Vec<String>,
    pub volumes: Vec<String>,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
    /// Records, each with the image that has to go before it does.
    #[serde(skip)]
    files: Vec<(PathBuf, Option<String>)>,
}

struct File {
    path: PathBuf,
    size: u64,
    used: SystemTime,
}

fn files(folder: PathBuf) -> Vec<File> {
    let file = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        // Each use of a blob or a record sets its time, which moves its change time.
        let used = SystemTime::UNIX_EPOCH
            + Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        Some(File { path: entry.path(), size: metadata.len(), used })
    };
    folder.read_dir().into_iter().flatten().flatten().filter_map(file).collect()
}

/// Whether a public tag, which ends in the start of a digest, is that of one of these own names.
fn names_one_of(tag: &str, own_names: &[String]) -> bool {
    let short = tag.rsplit_once(':').map(|(_, short)| short).filter(|short| short.len() == 12);
    short.is_some_and(|short| own_names.iter().any(|name| name.contains(&format!(":{short}"))))
}

impl Session {
    pub fn find_garbage(&self, budget: Budget) -> Result<Garbage> {
        let root = self.store.root();
        let mut blobs = files(root.join("blobs/sha256"));
        blobs.sort_by_key(|blob| blob.used);
        let mut garbage =
            Garbage { kept_bytes: blobs.iter().map(|blob| blob.size).sum(), ..Garbage::default() };
        // Whatever was last used no later than this goes.
        let age = if budget.max_size == Some(0) { Some(Duration::ZERO) } else { budget.max_age };
        let mut cutoff =
            age.and_then(|age| SystemTime::now().checked_sub(age)).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut kept = BTreeSet::new();
        for blob in blobs {
            let Some(digest) = blob.path.file_name().and_then(|name| name.to_str()?.parse::<Digest>().ok())
            else {
                continue;
            };
            if blob.used > cutoff && budget.max_size.is_none_or(|max| garbage.kept_bytes <= max) {
                kept.insert(digest);
                continue;
            }
            cutoff = cutoff.max(blob.used);
            garbage.blobs.push(digest);
            (garbage.kept_bytes, garbage.freed_bytes) =
                (garbage.kept_bytes - blob.size, garbage.freed_bytes + blob.size);
        }

        let (mut workspaces, mut kept_tags) = (Vec::new(), Vec::new());
        // Pins are a user's choices rather than a cache, and the history is what explains the next rebuild.
        for kind in files(root.join("records"))
            .into_iter()
            .filter(|kind| !kind.path.ends_with("pins") && !kind.path.ends_with("history"))
        {
            for file in files(kind.path.clone()) {
                let record: Value =
                    std::fs::read(&file.path).ok().and_then(|bytes| unseal(&bytes)).unwrap_or_default();
                let digest = |value: &Value| value.as_str()?.parse::<Digest>().ok();
                let is_hollow = kind.path.ends_with(LayerRecord::KIND) && record["hollow"] == true;
                let goes = match digest(&record["blob"]["digest"])
                    .or(digest(&record["archive"]["digest"]))
                    .filter(|_| !is_hollow)
                {
                    Some(blob) => !kept.contains(&blob),
                    None => {
                        file.used <= cutoff
                            || record["diff_ids"]
                                .as_array()
                                .into_iter()
                                .flatten()
                                .filter_map(digest)
                                .any(|id| garbage.blobs.contains(&id))
                    }
                };
                let text = |field: &str, of: &str| {
                    record[field].as_str().filter(|_| kind.path.ends_with(of)).map(String::from)
                };
                if goes {
                    garbage.files.push((file.path, text("tag", Tagged::KIND)))
                } else {
                    workspaces.extend(text("volumes", Held::KIND));
                    kept_tags.extend(text("tag", Tagged::KIND));
                }
            }
        }
        garbage.files.extend(
            files(root.join("logs")).into_iter().filter(|log| log.used <= cutoff).map(|log| (log.path, None)),
        );

        match self.engine() {
            Ok(engine) => {
                garbage.volumes = engine.kept_volumes()?;
                garbage.volumes.retain(|volume| !workspaces.iter().any(|kept| volume.starts_with(kept)));
                // Two stores give one image the same public tag, which stays while either has it.
                let own = self.own_repository();
                let others: Vec<String> = engine
                    .tags(Some("localhost/rocstack/*"))?
                    .into_iter()
                    .filter(|tag| tag.contains("/store-") && !tag.starts_with(&own))
                    .collect();
                let is_shared = |tag: &str| !tag.starts_with(&own) && names_one_of(tag, &others);
                // Their records may have gone in a `gc` on another of a cluster's engines.
                let mut unrecorded = engine.tags(Some(&own))?;
                unrecorded.retain(|tag| tag.starts_with(&own) && !kept_tags.contains(tag));
                let mut public = engine.tags(Some("rocstack/*"))?;
                public.retain(|tag| tag.starts_with("rocstack/") && names_one_of(tag, &unrecorded));
                let tags =
                    garbage.files.iter().filter_map(|(_, tag)| tag.clone()).chain(unrecorded).chain(public);
                let tags = tags.filter(|tag| !is_shared(tag) && !kept_tags.contains(tag));
                garbage.images = Vec::from_iter(BTreeSet::from_iter(tags));
            }
            Err(error) => {
                self.events.warn(format_args!("{error}; its images and volumes are left as they are"));
                garbage.files.retain(|(_, tag)| tag.is_none());
            }
        }
        Ok(garbage)
    }

    /// Records go before blobs, so that stopping half way leaves no record without its blob.
    pub fn remove_garbage(&self, garbage: &mut Garbage) -> Result<()> {
        let stays = |removal: Result<()>| removal.inspect_err(|error| self.events.warn(error)).is_err();
        garbage
            .volumes
            .retain(|volume| !stays(self.engine().and_then(|engine| engine.remove_volume(volume))));
        let doomed = garbage.images.clone();
        garbage.images.retain(|tag| !stays(self.engine().and_then(|engine| engine.untag(tag))));
        for (path, tag) in &garbage.files {
            crate::rt::check_interrupt()?;
            if tag.as_ref().is_none_or(|tag| garbage.images.contains(tag) || !doomed.contains(tag)) {
                fs_err::remove_file(path)?;
            }
        }
        let records = self.store.root().join("records").join(Sandbox::KIND);
        for File { path, .. } in files(self.store.root().join(Sandbox::KIND)) {
            if !records.join(path.file_name().unwrap_or_default()).with_extension("json").exists() {
                // A folder that is half gone must not pass for an image.
                let scratch = self.store.scratch_dir()?;
                fs_err::rename(path, scratch.path().join("root"))?;
            }
        }
        let locks = files(self.store.root().join("locks")).into_iter().map(|lock| lock.path);
        Ok(garbage
            .blobs
            .iter()
            .map(|digest| self.store.blob_path(digest))
            .chain(locks)
            .try_for_each(fs_err::remove_file)?)
    }
}
