//! Blobs: files named by their SHA-256, verified whenever they are read.

use std::io::{self, BufWriter, Read, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;

use crate::error::{Error, Kind, Result};
use crate::oci::compress::decompress;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest, EPOCH, EntryPath, Hashing};

/// Every blob gets this time, so any later write to it shows without reading it.
fn sealed_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH)
}

/// The store's `blobs/`.
pub struct Blobs {
    pub(super) folder: PathBuf,
    /// Where a file is written before it gets its name. A store that is only read has none.
    pub(super) scratch: Option<PathBuf>,
}

impl Blobs {
    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.hex())
    }

    /// The blob, if it is here and intact as far as can be told cheaply.
    pub fn get(&self, digest: &Digest) -> Option<Blob> {
        let file = std::fs::File::open(self.path(digest)).ok()?;
        let metadata = file.metadata().ok()?;
        if metadata.modified().ok()? != sealed_time()
            && Blob::of_reader(&file).ok()?.digest != *digest
        {
            return None;
        }
        if self.scratch.is_some() {
            // This moves the change time, which tells `gc` of the use. Only the owner may do it.
            let _ = file.set_modified(sealed_time());
        }
        Some(Blob {
            digest: *digest,
            size: metadata.len(),
        })
    }

    pub fn has(&self, blob: &Blob) -> bool {
        self.get(&blob.digest) == Some(*blob)
    }

    pub fn put(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Blob> {
        self.put_if(write, |_| Ok(()))
    }

    /// Keeps what `write` writes, provided that `accept` does.
    pub fn put_if(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
        accept: impl FnOnce(&Blob) -> Result<()>,
    ) -> Result<Blob> {
        let mut out = BufWriter::with_capacity(
            256 * 1024,
            Hashing::new(WriteBehind(
                super::temp_file_in(self.scratch.as_deref().ok_or_else(super::read_only)?)?,
                0,
            )),
        );
        write(&mut out)?;
        let hashed = out.into_inner().map_err(io::IntoInnerError::into_error)?;
        let blob = hashed.blob();
        accept(&blob)?;
        let WriteBehind(file, _) = hashed.inner;
        file.as_file().set_modified(sealed_time())?;
        super::commit(file, &self.path(&blob.digest))?;
        Ok(blob)
    }

    /// Stores a layer that may be compressed, provided that it is the one expected.
    pub fn put_layer(&self, packed: impl Read, diff_id: &Digest) -> Result<Blob> {
        self.put_if(unpacking(packed), |blob| {
            if blob.digest == *diff_id {
                return Ok(());
            }
            Err(Error::environment(format!(
                "the layer is corrupt: it unpacks to {}, not {diff_id}",
                blob.digest
            )))
        })
    }

    /// Stores a file that may be compressed if it is one of `diff_ids`, and passes over any other.
    pub fn put_if_layer(&self, packed: impl Read, diff_ids: &[Digest]) -> Result<()> {
        let mut is_other = false;
        let stored = self.put_if(unpacking(packed), |blob| {
            is_other = !diff_ids.contains(&blob.digest);
            if is_other {
                Err(Error::environment("not a layer"))
            } else {
                Ok(())
            }
        });
        if is_other { Ok(()) } else { stored.map(drop) }
    }

    /// Reads a blob. If it is damaged, it is dropped, and the read of its last bytes fails with
    /// [`Kind::Corrupt`].
    pub fn read(&self, blob: &Blob) -> Result<impl Read + use<>> {
        let path = self.path(&blob.digest);
        let file = fs_err::File::open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Error::new(Kind::Corrupt, format!("{} has vanished", path.display()))
            }
            _ => error.into(),
        })?;
        Ok(Verified {
            reader: Hashing::new(file),
            expected: *blob,
            left: blob.size,
            path,
        })
    }

    /// `result`, unless it failed because `blob` is damaged: a parser meets a flipped byte before
    /// the digest does.
    pub fn suspecting<T>(&self, blob: &Blob, result: Result<T>) -> Result<T> {
        if result.is_err() {
            io::copy(&mut self.read(blob)?, &mut io::sink())?;
        }
        result
    }

    /// Visits the entries of a blob that is a tar archive.
    pub fn read_tar(
        &self,
        blob: &Blob,
        visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        self.suspecting(blob, crate::oci::tar::read(self.read(blob)?, visit))
    }
}

fn unpacking(packed: impl Read) -> impl FnOnce(&mut dyn Write) -> Result<()> {
    |out| {
        io::copy(&mut decompress(packed)?, out)?;
        Ok(())
    }
}

/// A file and its length. It goes to the disk as it is written, so that the sync at its end is short.
struct WriteBehind(NamedTempFile, u64);

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STRETCH: u64 = 8 << 20;
        let n = self.0.write(bytes)?;
        let start = self.1 / STRETCH * STRETCH;
        self.1 += n as u64;
        if self.1 >= start + STRETCH {
            // Linux starts to write these pages, and keeps them cached since they are not yet clean.
            let _ = fadvise(&self.0, start, NonZeroU64::new(STRETCH), Advice::DontNeed);
        }
        Ok(n)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct Verified {
    reader: Hashing<fs_err::File>,
    expected: Blob,
    left: u64,
    path: PathBuf,
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let n = self.reader.read(buffer)?;
        self.left = self.left.saturating_sub(n as u64);
        let at_end = self.left == 0 || n == 0 && !buffer.is_empty();
        if at_end && self.reader.blob() != self.expected {
            let _ = std::fs::remove_file(&self.path);
            return Err(Error::new(
                Kind::Corrupt,
                format!("{} was damaged", self.path.display()),
            )
            .into());
        }
        Ok(n)
    }
}
