//! The content-addressed store, shared by concurrent jobs.
//!
//! Everything is written to a scratch folder and renamed into place, and a record is written after the blobs that
//! it names. So a reader sees a whole thing or nothing. Blobs are synced first. Records are not, because one that a
//! power cut has torn fails its checksum.

mod blobs;
mod locks;
mod output;
mod owner;
pub mod packed;
mod presence;
mod records;

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use blobs::Blobs;
pub use locks::Lock;
pub use output::{Staging, write_atomically};
pub use owner::Owner;
pub use presence::Presence;
pub use records::{Records, unseal};
use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result};
use crate::event::Events;
use crate::format::records::StoreHeader;
use crate::oci::Digest;
use crate::rt::file::env_path;

const FORMAT: u32 = 1;

pub enum Access {
    /// Changes nothing on disk; the store need not exist.
    Read,
    /// Runs alongside other jobs, but not alongside `gc`.
    Shared,
    Exclusive,
}

pub struct Store {
    root: PathBuf,
    pub blobs: Blobs,
    pub records: Records,
    /// Marks this store's images, containers and volumes on an engine that others use too.
    pub id: String,
    owner: Option<Owner>,
    _gate: Option<Lock>,
}

impl Store {
    /// `$ROCSTACK_HOME`, or `rocstack` in the XDG cache directory.
    pub fn default_root() -> Result<PathBuf> {
        env_path("ROCSTACK_HOME")
            .or_else(|| Some(env_path("XDG_CACHE_HOME")?.join("rocstack")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/rocstack")))
            .ok_or_else(|| Error::environment("there is no home folder").help("set ROCSTACK_HOME"))
    }

    pub fn open(root: &Path, access: Access, events: &Events) -> Result<Self> {
        let root = std::path::absolute(root)?;
        let blobs = Blobs::new(root.join("blobs/sha256"));
        let records = Records {
            folder: root.join("records"),
            scratch: None,
        };
        let mut store = Self {
            root,
            blobs,
            records,
            id: String::new(),
            owner: None,
            _gate: None,
        };
        let path = store.root.join("store.json");
        // A newer store must be refused before anything is written to it.
        let mut header = read_header(&path)?;
        if !matches!(access, Access::Read) {
            let gate = store.root.join("gate.lock");
            store._gate = Some(match access {
                Access::Exclusive => Lock::exclusive(&gate, || {
                    events.note("waiting for this store's running jobs")
                }),
                _ => Lock::shared(&gate, || events.note("waiting for `rocstack gc`")),
            }?);
            let owner = Owner::register(&store.root.join("work"))?;
            // The gate does not hold back a machine whose locks the file system keeps to itself.
            if matches!(access, Access::Exclusive) && owner.has_sibling_elsewhere() {
                events.note("waiting for this store's jobs on other machines");
                while owner.has_sibling_elsewhere() {
                    crate::rt::sleep(Duration::from_secs(1))?;
                }
            }
            if header.is_none() {
                let id = Digest::of(format!("{} {}", owner.name, jiff::Timestamp::now())).short();
                let mut file = temp_file_in(&owner.folder)?;
                serde_json::to_writer(&mut file, &StoreHeader { format: FORMAT, id })?;
                file.as_file().sync_all()?;
                // Losing this race to another first job is fine: its header is read next.
                let _ = file.persist_noclobber(&path);
                header = read_header(&path)?;
            }
            store.blobs.scratch = Some(owner.folder.clone());
            store.records.scratch = Some(owner.folder.clone());
            store.owner = Some(owner);
        }
        store.id = header.map(|header| header.id).unwrap_or_default();
        Ok(store)
    }

    #[cfg(test)]
    pub fn for_test(root: &Path) -> Self {
        Self::open(root, Access::Shared, &Events::new(|_| ())).unwrap()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_writable(&self) -> bool {
        self.owner.is_some()
    }

    pub fn owner(&self) -> Result<&Owner> {
        self.owner.as_ref().ok_or_else(read_only)
    }

    /// The jobs that died without cleaning up.
    pub fn dead_owners(&self) -> Vec<Owner> {
        self.owner
            .as_ref()
            .map(Owner::dead_siblings)
            .unwrap_or_default()
    }

    /// Whether the job of this name still runs.
    pub fn is_job_alive(&self, name: &str) -> bool {
        let folder = self.root.join("work").join(name);
        folder.exists() && Presence::of_dead_job(&folder).is_none()
    }

    /// Waits until no other job is making `key`. Look for the result again once it is held.
    pub fn lock(&self, key: &Digest, waiting: impl FnOnce()) -> Result<Lock> {
        Lock::exclusive(&self.root.join("locks").join(key.hex()), waiting)
    }

    /// The path for a new log.
    pub fn new_log(&self, name: &str) -> Result<PathBuf> {
        // Two variants may build a layer of one name in the same second.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let folder = self.root.join("logs");
        fs_err::create_dir_all(&folder)?;
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        let name = name.replace(':', "-");
        let owner = &self.owner()?.name;
        Ok(folder.join(format!("{name}-{time}-{owner}-{number}.log")))
    }

    /// A nameless file on the store's disk.
    pub fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.owner()?.folder).context("making a scratch file in the store")
    }

    pub fn scratch_dir(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(&self.owner()?.folder)?)
    }
}

fn read_only() -> Error {
    Error::environment("the store is open for reading only")
}

fn read_header(path: &Path) -> Result<Option<StoreHeader>> {
    let bytes = match fs_err::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let unusable = |why: String| Error::environment(format!("{} {why}", path.display()));
    let damaged =
        |_| unusable("is damaged".into()).help("delete that file; the cached layers stay");
    let header: StoreHeader = serde_json::from_slice(&bytes).map_err(damaged)?;
    if header.format > FORMAT {
        return Err(unusable(format!(
            "has format {}, and this rocstack reads {FORMAT}",
            header.format
        ))
        .help("upgrade rocstack, or set ROCSTACK_HOME to another folder"));
    }
    Ok(Some(header))
}

/// A file to be renamed into place. It gets the usual mode, so that a group can share a store.
pub fn temp_file_in(folder: &Path) -> Result<NamedTempFile> {
    Ok(tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?)
}

/// Syncs `file` and gives it its name.
pub fn commit(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all()?;
    rename(file, path)
}

fn rename(file: NamedTempFile, path: &Path) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs_err::create_dir_all(folder)?;
    }
    file.persist(path)
        .map(drop)
        .map_err(|failed| failed.error)
        .context(format_args!("writing {}", path.display()))
}
