//! A layer's compiled objects. Each build adds one pack with its new ones, and an index lists the layer's packs.
//!
//! The store has an index for the layer, and so has each shared cache. An object that is lost costs only its compile.

mod index;
mod pack;
mod sharing;

use std::io::{self, Read, Seek, Write};

use self::pack::Listing;
use super::LayerCache;
use crate::error::Result;
use crate::event::Task;
use crate::format::records::{ObjectIndex, ObjectPack, PackedObject, UsedObjects};
use crate::oci::tar::{self, Entry, Writer};
use crate::oci::{Blob, Digest, EPOCH, Hashing};
use crate::rt::{self, lock};
use crate::store::Store;

/// Which objects a build may have.
#[derive(Clone, Copy)]
pub struct ObjectScope {
    /// The key of the index, which is the same for all of a layer's variants and revisions.
    pub layer: Digest,
    pub parents: Digest,
}

/// The objects that a build is given. Their packs are in the store.
pub struct Objects {
    scope: ObjectScope,
    packs: Vec<ObjectPack>,
    listing: Listing,
}

impl Objects {
    pub fn append_to(&self, tar: &mut Writer<impl Write>, store: &Store) -> Result<()> {
        pack::copy(store, &self.listing, tar)
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn new_pack(blob: Blob, parents: Digest, time: i64) -> ObjectPack {
    ObjectPack {
        blob,
        parents,
        made: time,
        last_use: time,
    }
}

impl LayerCache {
    /// Brings a layer's objects into the store, from any cache that has some.
    pub fn objects(&self, scope: ObjectScope, task: &Task) -> Result<Objects> {
        task.detail("looking for cached objects");
        let mut all: ObjectIndex = self.store.records.get(&scope.layer).unwrap_or_default();
        let mut offers = Vec::new();
        for cache in &self.shared.read {
            let read = || sharing::index_in(cache, &scope.layer);
            let offered = cache
                .attempt("read", &task.events, read)
                .unwrap_or_default();
            let packs = index::packs_on(&offered, &scope.parents);
            index::merge(&mut all, &packs);
            offers.extend(packs.into_iter().map(|pack| (cache, pack.blob)));
        }
        let mut objects = Objects {
            scope,
            packs: Vec::new(),
            listing: Listing::new(),
        };
        for pack in index::packs_on(&all, &scope.parents) {
            let blob = &pack.blob;
            let list = || pack::list(&self.store, blob).ok();
            let mut caches = offers.iter().filter(|(_, offered)| offered == blob);
            let listing = self.store.blobs.has(blob).then(list).flatten().or_else(|| {
                let is_here =
                    caches.any(|(cache, _)| cache.pull(blob, &blob.digest, &self.store, task));
                is_here.then(list).flatten()
            });
            rt::check_interrupt()?;
            if let Some(listing) = listing {
                objects.listing.extend(listing);
                objects.packs.push(pack);
            } else {
                lock(&self.distrusted).insert(blob.digest);
            }
        }
        Ok(objects)
    }

    /// Stores the new objects in an archive of a build's folder, and records all that it used under its layer's `key`.
    pub fn keep_objects(&self, given: &Objects, archive: impl Read, key: &Digest) -> Result<()> {
        let (mut used, mut added) = (Listing::new(), Vec::new());
        let mut copy = self.store.scratch_file()?;
        // What is left of the bound must hold the headers.
        let mut room = index::MAX_BYTES / 16 * 15;
        let blob = self.store.blobs.put(|out| {
            let mut pack = Writer::new(out);
            tar::read_with_times(archive, |path, entry, time, content| {
                // The objects are given with an old time, and ccache renews the time of each that it reads.
                if !pack::is_object(&path, &entry) || time.as_secs() == EPOCH {
                    return Ok(());
                }
                copy.rewind()?;
                let mut content = Hashing::new(content);
                io::copy(&mut content, &mut copy)?;
                let Blob { digest, size } = content.blob();
                if let Some(old) = given.listing.get(&path).filter(|old| old.content == digest) {
                    used.insert(path, *old);
                } else if size <= room {
                    room -= size;
                    copy.rewind()?;
                    pack.append(&path, &Entry::file(size), &copy)?;
                    added.push((path, digest));
                }
                Ok(())
            })?;
            pack.finish()
        })?;

        let (ObjectScope { layer, parents }, time) = (given.scope, now());
        let mut packs = given.packs.clone();
        for pack in &mut packs {
            if used.values().any(|object| object.pack == pack.blob) {
                pack.last_use = time;
            }
        }
        packs.extend((!added.is_empty()).then(|| new_pack(blob, parents, time)));
        self.add_packs(&layer, &packs)?;
        let pack = blob;
        for (path, content) in added {
            used.insert(path, PackedObject { content, pack });
        }
        let used = UsedObjects {
            layer,
            parents,
            objects: used,
        };
        self.store.records.put(key, &used)
    }

    /// Adds packs to the store's index of a layer, and removes those that have to make room.
    fn add_packs(&self, layer: &Digest, packs: &[ObjectPack]) -> Result<()> {
        let Store { blobs, records, .. } = &*self.store;
        let _only_one = self.store.lock(layer, || ())?;
        let mut index: ObjectIndex = records.get(layer).unwrap_or_default();
        index
            .packs
            .retain(|pack| blobs.path(&pack.blob.digest).exists());
        let retired = index::merge(&mut index, packs);
        records.put(layer, &index)?;
        for blob in retired {
            let _ = std::fs::remove_file(blobs.path(&blob.digest));
        }
        Ok(())
    }
}
