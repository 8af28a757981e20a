//! Images for others: pushed to a registry or written to a file, and taken from either to be run.

mod folder;
mod published;
mod push;
pub mod sbom;

use std::io::Read;
use std::path::Path;

use oci_spec::image::MediaType;

pub use folder::export_prefixes;
pub use published::Published;
pub use push::{Pushed, push};

use crate::build::{Builder, Image, Layers, Session};
use crate::error::Result;
use crate::event::Task;
use crate::oci::compress::Compression;
use crate::oci::image::Manifest;
use crate::oci::registry::{Access, Repository};
use crate::oci::{Blob, Digest, archive, canonical_json};
use crate::store::write_atomically;
use crate::text::size;

/// The manifest annotation that holds the image's [`crate::build::stack::Stack`].
const STACK: &str = "dev.rocstack.stack";

/// Several registries refuse a larger layer.
const LARGE_LAYER: u64 = 10_000_000_000;

/// An image in the form that it is published in.
pub struct Package {
    image: Image,
    config: Vec<u8>,
    manifest: Manifest,
    /// Where the base image's layers are, and how many there are, if they are used as they are.
    base: Option<(Repository, usize)>,
}

impl Package {
    /// Builds and checks the image, and compresses the layers that no registry already holds.
    pub fn new(builder: &Builder<'_>, compression: Compression, access: &Access) -> Result<Self> {
        let session = builder.session;
        let (image, file_system) = builder.checked_image()?;
        let task = session.events.task("compress");
        let (base, mut layers) = match base_layers(builder, access)? {
            Some((repository, layers)) => (Some((repository, layers.len())), layers),
            None => (None, Vec::new()),
        };
        for diff_id in image.config.diff_ids.iter().skip(layers.len()) {
            let packed =
                session.store.compressed(&file_system.fetch(diff_id)?, compression, session.jobs, &task)?;
            layers.push((compression.media_type(), packed));
        }
        for (diff_id, (_, blob)) in
            image.config.diff_ids.iter().zip(&layers).filter(|(_, (_, blob))| blob.size > LARGE_LAYER)
        {
            let name = image
                .stack
                .layers
                .iter()
                .find(|layer| layer.shipped == Some(*diff_id))
                .map_or("the base", |layer| &layer.name);
            session.events.warn(format_args!(
                "{name} is {} compressed, and some registries refuse a layer over 10 GB",
                size(blob.size)
            ));
        }
        let config = image.config.to_json()?;
        let annotations = [
            (STACK.to_owned(), String::from_utf8_lossy(&canonical_json(&image.stack)?).into_owned()),
            ("org.opencontainers.image.title".to_owned(), image.stack.name.clone()),
        ];
        let manifest = Manifest {
            config: (MediaType::ImageConfig, Blob::of(&config)),
            layers,
            annotations: annotations.into(),
        };
        Ok(Self { image, config, manifest, base })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn digest(&self) -> Result<Digest> {
        self.manifest.to_json().map(Digest::of)
    }

    /// The repository that holds `blob`, if it is one of the base image's.
    fn origin(&self, blob: &Blob) -> Option<&Repository> {
        let (repository, count) = self.base.as_ref()?;
        self.manifest.layers.iter().take(*count).any(|(_, layer)| layer == blob).then_some(repository)
    }

    fn open<'a>(&self, blob: &Blob, session: &Session, task: &'a Task) -> Result<impl Read + use<'a>> {
        let reader: Box<dyn Read> = match self.origin(blob) {
            Some(repository) => Box::new(repository.open_blob(&blob.digest)?),
            None => Box::new(session.store.read_blob(blob)?),
        };
        Ok(task.meter(reader))
    }

    /// The SBOM and the provenance, each with its file name and media type.
    fn documents(&self) -> Result<[(&'static str, &'static str, Vec<u8>); 2]> {
        let Image { stack, digest, .. } = &self.image;
        Ok([
            ("sbom.spdx.json", "application/spdx+json", canonical_json(&sbom::spdx(stack, digest))?),
            (
                "provenance.json",
                "application/vnd.in-toto+json",
                canonical_json(&sbom::provenance(stack, digest, Some(&self.digest()?)))?,
            ),
        ])
    }

    pub fn export(&self, path: &Path, session: &Session) -> Result<()> {
        let task = session.events.task("export");
        task.transfer(
            format_args!("writing {}", path.display()),
            Some(self.manifest.layers.iter().map(|(_, blob)| blob.size).sum()),
        );
        let documents = self.documents()?;
        let mut beside: Vec<(&str, &[u8])> =
            documents.iter().map(|(name, _, json)| (*name, &json[..])).collect();
        let config = archive::blob_path(&self.manifest.config.1.digest);
        beside.push((&config, &self.config));
        write_atomically(path, |out| {
            archive::write(out, &self.image.tag, &self.manifest, &beside, 0, |blob| {
                self.open(blob, session, &task)
            })
        })?;
        task.done(path.display());
        Ok(())
    }
}

type BaseLayers = (Repository, Vec<(MediaType, Blob)>);

/// A base image's layers as its registry has them. Those are shared with everyone who has that base,
/// which the same layers compressed again would not be.
fn base_layers(builder: &Builder<'_>, access: &Access) -> Result<Option<BaseLayers>> {
    let Some((reference, count)) = builder.base_origin()? else { return Ok(None) };
    let find = || {
        builder.session.downloader.require_network("the base image's manifest")?;
        let repository = Repository::open(&reference, access)?;
        let layers = repository.image_manifest()?.0.layers;
        let as_oci = |(kind, blob): (MediaType, Blob)| match kind.to_string() {
            text if text.ends_with("gzip") => (MediaType::ImageLayerGzip, blob),
            _ => (kind, blob),
        };
        Ok::<_, crate::error::Error>(
            (layers.len() == count).then(|| (repository, layers.into_iter().map(as_oci).collect())),
        )
    };
    find().or_else(|error| {
        crate::rt::check_interrupt()?;
        builder.session.events.warn(format_args!("{error}; taking the base's layers from the engine"));
        Ok(None)
    })
}
