//! Writes a run's bundle, which holds no variable of the caller's, no credential, and no mount's source.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::portable::{self, Portable};
use super::{Bundle, MANIFEST};
use crate::builder::Builder;
use crate::error::Result;
use crate::event::Task;
use crate::format::bundle::{BUNDLE_FILE, BUNDLE_FORMAT, BundleManifest};
use crate::image::LayerSource;
use crate::model::bench::Bench;
use crate::model::report::REPORT_FILE;
use crate::oci::compress::Compression;
use crate::oci::tar::{self, Entry};
use crate::oci::{Blob, EntryPath};
use crate::publish::pushed_references;
use crate::rt;
use crate::run::benches::Outcome;
use crate::run::image::ImageInput;
use crate::session::Session;
use crate::source::Snapshot;
use crate::source::gzipped::{gzipped_entries, size_of_entries};
use crate::store::{Store, packed, write_atomically};
use crate::text::{secrets, size};

/// A bundle has only this much of the end of a log.
const MAX_LOG: u64 = 32 << 20;
/// A larger local input is left out: a bundle is for attaching to a CI job.
const MAX_INPUT: u64 = 2 << 30;

/// Where a run's image came from, and so how a replay can get it again.
pub enum ImageOrigin<'a> {
    Recipe(&'a Builder),
    /// A published image, with its reference unless it came from an archive.
    Published(Option<String>),
    Bundle(&'a Bundle),
}

impl<'a> From<&'a ImageInput> for ImageOrigin<'a> {
    fn from(input: &'a ImageInput) -> Self {
        match input {
            ImageInput::Recipe(builder) => Self::Recipe(builder),
            ImageInput::Published(published) => Self::Published(published.reference()),
        }
    }
}

/// Returns the bundle's path, unless the run left nothing to replay. A failed write is only a warning, because it
/// changes no verdict.
pub fn write_bundle(
    session: &Session,
    outcome: &Outcome,
    origin: ImageOrigin<'_>,
) -> Option<PathBuf> {
    if outcome.image.is_none() && !outcome.has_failed_to_build() {
        return None;
    }
    let written = rt::uninterrupted(|| write(session, outcome, origin));
    if let Err(error) = &written {
        let warning = format!("cannot write the replay bundle: {error}");
        session.events.warn(warning);
    }
    written.ok()
}

fn write(session: &Session, outcome: &Outcome, origin: ImageOrigin<'_>) -> Result<PathBuf> {
    let task = session.events.task("bundle");
    task.detail("gathering");
    let (manifest, portable) = gather(&session.store, outcome, origin, &task)?;
    task.detail("writing");
    let path = outcome.folder.join(BUNDLE_FILE);
    // Gzip files can be joined end to end. So a large input is compressed once, in the store, and then copied.
    write_atomically(&path, |out| {
        gzip_member(out, |mut tar| {
            let index = [
                (MANIFEST, serde_json::to_string_pretty(&manifest)?),
                (REPORT_FILE, serde_json::to_string_pretty(&outcome.report)?),
            ];
            for (name, json) in index.iter().chain(&portable.texts) {
                tar.file(name, secrets::scrub_json(json).as_bytes())?;
            }
            for log in outcome
                .report
                .files()
                .filter(|file| file.starts_with("logs/"))
            {
                append_log(&mut tar, &outcome.folder, log)?;
            }
            Ok(())
        })?;
        for (name, blob) in &portable.blobs {
            append_blob(session, out, name, blob, &task)?;
        }
        for (name, snapshot) in &portable.snapshots {
            append_snapshot(session, out, name, snapshot)?;
        }
        gzip_member(out, |tar| tar.finish())
    })?;
    Ok(path)
}

fn gather(
    store: &Store,
    outcome: &Outcome,
    origin: ImageOrigin<'_>,
    task: &Task,
) -> Result<(BundleManifest, Portable)> {
    let mut manifest = BundleManifest {
        format: BUNDLE_FORMAT,
        config: None,
        bench: Bench::default(),
        request: outcome.report.request.clone().unwrap_or_default(),
        published: Vec::new(),
        cases: outcome.cases.clone(),
        prebuilt: Vec::new(),
    };
    if let Some(image) = &outcome.image {
        manifest.config = Some(image.config.clone());
        manifest.bench = image.stack.bench.clone();
        manifest.published = pushed_references(store, &image.digest);
    }
    let portable = match origin {
        ImageOrigin::Published(reference) => {
            manifest.published = reference.into_iter().chain(manifest.published).collect();
            Portable::default()
        }
        ImageOrigin::Bundle(bundle) => {
            manifest.published.extend(bundle.manifest.published.clone());
            bundle.portable()?
        }
        ImageOrigin::Recipe(builder) => {
            manifest.bench = builder.project.recipe.bench.clone();
            portable::of_recipe(builder, task)?
        }
    };
    manifest.prebuilt = portable.prebuilt.clone();
    Ok((manifest, portable))
}

/// Writes a part of the tar archive as a gzip member of its own.
fn gzip_member(
    out: &mut dyn Write,
    write: impl FnOnce(tar::Writer<&mut dyn Write>) -> Result<()>,
) -> Result<()> {
    let mut gzip = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
    write(tar::Writer::new(&mut gzip))?;
    Ok(gzip.try_finish()?)
}

fn append_log(tar: &mut tar::Writer<impl Write>, folder: &Path, name: &str) -> Result<()> {
    let mut file = fs_err::File::open(folder.join(name))?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_LOG)))?;
    let mut end = Vec::new();
    file.take(MAX_LOG).read_to_end(&mut end)?;
    let clean = secrets::known().scrub(&end);
    tar.file(name, &clean)
}

/// Writes the header of an input, unless it is too large. Returns whether its bytes are to follow.
fn begin_input(session: &Session, out: &mut dyn Write, name: &str, bytes: u64) -> Result<bool> {
    if bytes > MAX_INPUT {
        session.events.warn(format_args!(
            "{name} ({}) is left out of the bundle, which will need the image itself",
            size(bytes)
        ));
        return Ok(false);
    }
    gzip_member(out, |mut tar| {
        tar.header(&EntryPath::new(name)?, &Entry::file(bytes))?;
        Ok(())
    })?;
    Ok(true)
}

fn append_snapshot(
    session: &Session,
    out: &mut dyn Write,
    name: &str,
    snapshot: &Snapshot,
) -> Result<()> {
    let bytes = size_of_entries(&snapshot.tree)? + tar::END.len() as u64;
    if !begin_input(session, out, name, bytes)? {
        return Ok(());
    }
    for stretch in gzipped_entries(&session.store, snapshot, session.cores.total)? {
        io::copy(&mut session.store.blobs.read(&stretch)?, out)?;
    }
    // This ends the snapshot's archive, which is a whole number of blocks and needs no padding.
    gzip_member(out, |tar| tar.finish())
}

fn append_blob(
    session: &Session,
    out: &mut dyn Write,
    name: &str,
    blob: &Blob,
    task: &Task,
) -> Result<()> {
    if !begin_input(session, out, name, blob.size)? {
        return Ok(());
    }
    let (store, threads) = (&session.store, session.cores.total);
    let compressed = packed::compressed(store, blob, Compression::Gzip, threads, task)?;
    io::copy(&mut store.blobs.read(&compressed)?, out)?;
    gzip_member(out, |mut tar| tar.pad(blob.size))
}
