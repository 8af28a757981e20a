//! Blobs: files named by their SHA-256, verified whenever they are read.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use flate2::{Crc, CrcWriter};
use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;

use crate::error::{Error, Kind, Result};
use crate::oci::compress::decompress;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest, EPOCH, EntryPath, Hasher, Hashing};
use crate::rt::{self, lock};

/// Every blob gets this modification time, so any later write to it shows without reading it.
fn sealed_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH)
}

/// The store's `blobs/`.
pub struct Blobs {
    folder: PathBuf,
    /// Where a file is written before it is renamed into place. `None` if the store is read-only.
    pub(super) scratch: Option<PathBuf>,
    /// The CRC of each blob that this job has written. It shows damage too, in a fraction of SHA-256's time.
    written: Mutex<HashMap<Digest, u32>>,
}

impl Blobs {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            scratch: None,
            written: Mutex::default(),
        }
    }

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

    /// Stores what `write` writes, unless `accept` returns an error.
    pub fn put_if(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
        accept: impl FnOnce(&Blob) -> Result<()>,
    ) -> Result<Blob> {
        let file = super::temp_file_in(self.scratch.as_deref().ok_or_else(super::read_only)?)?;
        let hashing = Hashing::new(CrcWriter::new(WriteBehind(file, 0)));
        let mut out = BufWriter::with_capacity(256 * 1024, hashing);
        write(&mut out)?;
        let hashed = out.into_inner().map_err(io::IntoInnerError::into_error)?;
        let blob = hashed.blob();
        accept(&blob)?;
        let crc = hashed.inner.crc().sum();
        let WriteBehind(file, _) = hashed.inner.into_inner();
        file.as_file().set_modified(sealed_time())?;
        super::commit(file, &self.path(&blob.digest))?;
        lock(&self.written).insert(blob.digest, crc);
        Ok(blob)
    }

    /// Stores a layer that may be compressed, provided that it is the one expected.
    pub fn put_layer(&self, packed: impl Read, diff_id: &Digest) -> Result<Blob> {
        self.put_if(unpacking(packed), |blob| {
            if blob.digest == *diff_id {
                return Ok(());
            }
            Err(Error::environment(format!(
                "the blob is corrupt: it unpacks to {}, not {diff_id}",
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
        self.read_part(blob, 0, blob)
    }

    /// Like [`Self::read`], for the `part` of `whole` that starts at `offset`.
    pub fn read_part(&self, whole: &Blob, offset: u64, part: &Blob) -> Result<impl Read + use<>> {
        let mut file = self.open_unverified(whole)?;
        file.seek(SeekFrom::Start(offset))?;
        let check = match lock(&self.written).get(&part.digest) {
            Some(crc) => Checksum::Crc(Crc::new(), *crc),
            None => Checksum::Sha256(Box::default(), part.digest),
        };
        Ok(Verified {
            file: file.take(part.size),
            check,
        })
    }

    pub fn open_unverified(&self, blob: &Blob) -> Result<fs_err::File> {
        let path = self.path(&blob.digest);
        fs_err::File::open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Error::new(Kind::Corrupt, format!("{} has vanished", path.display()))
            }
            _ => error.into(),
        })
    }

    /// Returns `result`, or [`Kind::Corrupt`] if it failed and `blob` is damaged: a parser meets a flipped byte before
    /// the digest does.
    pub fn check_on_error<T>(&self, blob: &Blob, result: Result<T>) -> Result<T> {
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
        self.check_on_error(blob, crate::oci::tar::read(self.read(blob)?, visit))
    }
}

fn unpacking(packed: impl Read) -> impl FnOnce(&mut dyn Write) -> Result<()> {
    |out| {
        io::copy(&mut decompress(packed)?, out)?;
        Ok(())
    }
}

/// A file and its length. Starts write-back as the file grows, so that the final sync is short.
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

/// The running checksum, and its expected value.
enum Checksum {
    Sha256(Box<Hasher>, Digest),
    Crc(Crc, u32),
}

impl Checksum {
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher, _) => hasher.update(bytes),
            Self::Crc(crc, _) => crc.update(bytes),
        }
    }

    fn has_passed(&self) -> bool {
        match self {
            Self::Sha256(hasher, expected) => hasher.blob().digest == *expected,
            Self::Crc(crc, expected) => crc.sum() == *expected,
        }
    }
}

struct Verified {
    file: io::Take<fs_err::File>,
    check: Checksum,
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        rt::check_interrupt()?;
        let n = self.file.read(buffer)?;
        self.check.update(&buffer[..n]);
        let is_whole = self.file.limit() == 0;
        let is_short = !is_whole && n == 0 && !buffer.is_empty();
        if is_short || is_whole && !self.check.has_passed() {
            let path = self.file.get_ref().path();
            let _ = std::fs::remove_file(path);
            let message = format!("{} was damaged", path.display());
            return Err(Error::new(Kind::Corrupt, message).into());
        }
        Ok(n)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn damage_shows_to_the_job_that_wrote_a_blob_and_to_any_other() {
        let folder = tempfile::tempdir().unwrap();
        let [writer, other] = [(); 2].map(|()| Store::for_test(folder.path()));
        for store in [&writer, &other] {
            for damaged in ["some bytez", "some"] {
                let blob = writer.blobs.put(|out| Ok(out.write_all(b"some bytes")?));
                let blob = blob.unwrap();
                let read = || io::read_to_string(store.blobs.read(&blob).unwrap());
                assert_eq!(read().unwrap(), "some bytes");
                std::fs::write(store.blobs.path(&blob.digest), damaged).unwrap();
                assert_eq!(Error::from(read().unwrap_err()).kind, Kind::Corrupt);
                assert!(!store.blobs.path(&blob.digest).exists());
            }
        }
    }
}
