//! Records: small JSON files, found by kind and key.

use std::io::{BufWriter, IntoInnerError, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::format::Record;
use crate::oci::{Digest, Hashing};

/// The store's `records/`.
pub struct Records {
    pub(super) folder: PathBuf,
    /// Where a file is written before it is renamed into place. `None` if the store is read-only.
    pub(super) scratch: Option<PathBuf>,
}

impl Records {
    fn record_path<R: Record>(&self, key: &Digest) -> PathBuf {
        self.folder
            .join(R::KIND)
            .join(format!("{}.json", key.hex()))
    }

    /// A record that is missing or damaged is a miss. A hit counts as a use, for `gc`.
    pub fn get<R: Record>(&self, key: &Digest) -> Option<R> {
        let path = self.record_path::<R>(key);
        let record = unseal(&std::fs::read(&path).ok()?)?;
        if self.scratch.is_some() {
            let _ =
                std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(record)
    }

    /// Every record of a kind. This does not count as a use, for `gc`.
    pub fn all<R: Record>(&self) -> impl Iterator<Item = R> {
        let files = self.folder.join(R::KIND).read_dir();
        let files = files.into_iter().flatten().flatten();
        files.filter_map(|file| unseal(&std::fs::read(file.path()).ok()?))
    }

    pub fn put<R: Record>(&self, key: &Digest, record: &R) -> Result<()> {
        let mut file = super::temp_file_in(self.scratch.as_deref().ok_or_else(super::read_only)?)?;
        // A tree's record is too large to hold twice.
        let mut json = BufWriter::new(Hashing::new(&mut file));
        serde_json::to_writer(&mut json, record)?;
        let hashed = json.into_inner().map_err(IntoInnerError::into_error)?;
        let digest = hashed.blob().digest;
        file.write_all(&[b"\n", &checksum_line(&digest)[..]].concat())?;
        super::rename(file, &self.record_path::<R>(key))
    }
}

/// A record's second line, a JSON string. Without it, a flipped bit could name other bytes.
fn checksum_line(json: &Digest) -> Vec<u8> {
    format!("\"{json}\"\n").into_bytes()
}

pub fn unseal<R: DeserializeOwned>(bytes: &[u8]) -> Option<R> {
    let (json, rest) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
    (rest[1..] == checksum_line(&Digest::of(json))).then(|| serde_json::from_slice(json).ok())?
}
