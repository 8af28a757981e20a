//! Writes a run's bundle. It holds no variable of the caller's, no credential, and no mount's source.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::portable::{self, Portable};
use super::{Bundle, FILE, FORMAT, LOCK, MANIFEST, Manifest, RECIPE};
use crate::bench::job::Job;
use crate::build::{Builder, Image, Session};
use crate::error::Result;
use crate::oci::EntryPath;
use crate::oci::compress::Compression;
use crate::oci::tar::{Entry, Writer};
use crate::publish::Pushed;
use crate::report::{self, Report};
use crate::store::write_atomically;
use crate::text::size;

/// Of a longer log, the bundle has the end.
const MAX_LOG: u64 = 32 << 20;
/// A larger local input is left out: a bundle is for attaching to a CI job.
const MAX_INPUT: u64 = 2 << 30;

pub enum Origin<'a> {
    Recipe(&'a Builder<'a>),
    /// With its reference, unless it came from an archive.
    Published(Option<String>),
    Bundle(&'a Bundle<'a>),
}

/// A gzip file may be several, end to end. So a large input is compressed once, in the store, and
/// then only copied.
pub fn write(
    session: &Session,
    folder: &Path,
    report: &Report,
    jobs: &[Job],
    image: Option<&Image>,
    origin: Origin<'_>,
) -> Result<PathBuf> {
    let task = session.events.task("bundle");
    let mut published =
        image.map(|image| Pushed::references(&session.store, &image.digest)).unwrap_or_default();
    let mut bench = image.map(|image| image.stack.bench.clone()).unwrap_or_default();
    let (mut texts, mut portable) = (Vec::new(), Portable::default());
    match origin {
        Origin::Published(reference) => published.splice(0..0, reference).for_each(drop),
        Origin::Bundle(bundle) => {
            published.extend(bundle.manifest.published.clone());
            portable = bundle.portable()?;
        }
        Origin::Recipe(builder) => {
            (portable, bench) = (portable::recipe(builder, &task)?, builder.recipe.bench.clone());
            texts = vec![(RECIPE, portable.text), (LOCK, builder.pins.used().to_text()?)];
        }
    }
    let manifest = Manifest {
        format: FORMAT,
        config: image.map(|image| image.config.clone()),
        bench,
        published,
        jobs: jobs.to_vec(),
        prebuilt: portable.prebuilt,
    };
    texts.splice(
        0..0,
        [
            (MANIFEST, serde_json::to_string_pretty(&manifest)?),
            (report::FILE, serde_json::to_string_pretty(report)?),
        ],
    );

    let path = folder.join(FILE);
    write_atomically(&path, |out| {
        member(out, |out| {
            let mut tar = Writer::new(out);
            texts.iter().try_for_each(|(name, text)| tar.file(name, text.as_bytes()))?;
            let mut logs = report.files().filter(|file| file.starts_with("logs/"));
            logs.try_for_each(|log| append_log(&mut tar, folder, log))
        })?;
        for (name, blob) in &portable.blobs {
            if blob.size > MAX_INPUT {
                session.events.warn(format_args!(
                    "{name} ({}) is left out of the bundle, which will need the image itself",
                    size(blob.size)
                ));
                continue;
            }
            member(out, |out| {
                Writer::new(out).header(&EntryPath::new(name)?, &Entry::file(blob.size)).map(drop)
            })?;
            let packed = session.store.compressed(blob, Compression::Gzip, session.jobs, &task)?;
            io::copy(&mut session.store.read_blob(&packed)?, out)?;
            member(out, |out| Writer::new(out).pad(blob.size))?;
        }
        member(out, |out| Writer::new(out).finish())
    })?;
    Ok(path)
}

fn member(out: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut gzip = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
    write(&mut gzip)?;
    Ok(gzip.try_finish()?)
}

fn append_log(tar: &mut Writer<impl Write>, folder: &Path, name: &str) -> Result<()> {
    let mut file = fs_err::File::open(folder.join(name))?;
    let length = file.metadata()?.len();
    io::Seek::seek(&mut file, io::SeekFrom::Start(length.saturating_sub(MAX_LOG)))?;
    tar.append(&EntryPath::new(name)?, &Entry::file(length.min(MAX_LOG)), file.take(MAX_LOG))
}
