//! Records: small JSON files, found by kind and key.

use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::error::Result;
use crate::oci::Digest;

pub trait Record: Serialize + DeserializeOwned {
    /// The folder under `records/`.
    const KIND: &'static str;
}

impl Store {
    fn record_path<R: Record>(&self, key: &Digest) -> PathBuf {
        self.root.join("records").join(R::KIND).join(format!("{}.json", key.hex()))
    }

    /// A record that is missing or damaged is a miss. A hit counts as a use, for `gc`.
    pub fn get<R: Record>(&self, key: &Digest) -> Option<R> {
        let path = self.record_path::<R>(key);
        let record = unseal(&std::fs::read(&path).ok()?)?;
        if self.is_writable() {
            let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(record)
    }

    /// Every record of a kind. This is no use of them.
    pub fn all<R: Record>(&self) -> impl Iterator<Item = R> {
        let files = self.root.join("records").join(R::KIND).read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| unseal(&std::fs::read(file.path()).ok()?))
    }

    pub fn put<R: Record>(&self, key: &Digest, record: &R) -> Result<()> {
        let json = serde_json::to_vec(record)?;
        let mut file = self.temp_file()?;
        file.write_all(&[&json[..], b"\n", &checksum_line(&json)].concat())?;
        super::commit(file, &self.record_path::<R>(key))
    }
}

/// A record's second line, a JSON string. Without it, a flipped bit could name other bytes.
fn checksum_line(json: &[u8]) -> Vec<u8> {
    format!("\"{}\"\n", Digest::of(json)).into_bytes()
}

pub fn unseal<R: DeserializeOwned>(bytes: &[u8]) -> Option<R> {
    let (json, rest) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
    (rest[1..] == checksum_line(json)).then(|| serde_json::from_slice(json).ok())?
}
