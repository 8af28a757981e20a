//! An image that rocstack published, in a registry or an archive, with the benches that it carries.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::STACK;
use crate::build::load::layers_held;
use crate::build::stack::{self, Stack};
use crate::build::{Destination, Image, Layers, Session};
use crate::error::{Context, Error, Result};
use crate::oci::image::{ImageConfig, Manifest, described};
use crate::oci::registry::{Access, Reference, Repository};
use crate::oci::{Blob, Digest, archive};

/// Of a manifest or a config.
const MAX_JSON: u64 = 16 << 20;

enum Place {
    Registry(Repository),
    /// Each file of the archive, by its offset and size.
    Archive(PathBuf, HashMap<String, (u64, u64)>),
}

impl Place {
    fn read<T>(&self, digest: &Digest, mut read: impl FnMut(&mut dyn Read) -> Result<T>) -> Result<T> {
        match self {
            Self::Registry(repository) => repository.blob(digest, read),
            Self::Archive(path, _) => {
                read(&mut self.member(&archive::blob_path(digest))?).bad_input().context(path.display())
            }
        }
    }

    fn member(&self, name: &str) -> Result<impl Read + use<>> {
        let found = if let Self::Archive(path, files) = self {
            files.get(name).map(|place| (path, place))
        } else {
            None
        };
        let (path, (offset, size)) =
            found.ok_or_else(|| Error::input(format!("the archive has no {name}")))?;
        let mut file = fs_err::File::open(path)?;
        file.seek(SeekFrom::Start(*offset))?;
        Ok(file.take(*size))
    }

    fn json(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.read(digest, |reader| {
            let mut json = Vec::new();
            reader.take(MAX_JSON).read_to_end(&mut json)?;
            if Digest::of(&json) == *digest {
                Ok(json)
            } else {
                Err(Error::environment(format!("the blob {digest} is corrupt")))
            }
        })
    }
}

pub struct Published<'a> {
    session: &'a Session,
    place: Place,
    manifest: Manifest,
    pub manifest_digest: Digest,
    pub config: ImageConfig,
    pub stack: Stack,
}

impl<'a> Published<'a> {
    pub fn from_registry(session: &'a Session, reference: &Reference, access: &Access) -> Result<Self> {
        session.downloader.require_network(&reference.whole())?;
        let repository = Repository::open(reference, access)?;
        let (manifest, digest) = repository.image_manifest()?;
        Self::new(session, Place::Registry(repository), manifest, digest).context(reference)
    }

    pub fn from_archive(session: &'a Session, path: &Path) -> Result<Self> {
        let open = || {
            let mut files = HashMap::new();
            for entry in tar::Archive::new(fs_err::File::open(path)?).entries_with_seek()? {
                let entry = entry?;
                files.insert(
                    crate::oci::EntryPath::new(entry.path_bytes())?.to_string(),
                    (entry.raw_file_position(), entry.size()),
                );
            }
            let place = Place::Archive(path.to_owned(), files);
            let index: oci_spec::image::ImageIndex =
                serde_json::from_reader(std::io::BufReader::new(place.member("index.json")?.take(MAX_JSON)))?;
            let (_, first) =
                described(index.manifests().first().ok_or_else(|| Error::input("it holds no image"))?)?;
            let manifest = Manifest::from_json(&place.json(&first.digest)?)?;
            Self::new(session, place, manifest, first.digest)
        };
        open().bad_input().context(format_args!("reading the OCI archive {}", path.display()))
    }

    fn new(session: &'a Session, place: Place, manifest: Manifest, manifest_digest: Digest) -> Result<Self> {
        let foreign = || {
            Error::input("rocstack did not publish this image, so it has no benches")
                .help("name it as `base.image` in a recipe")
        };
        let mut stack: Stack =
            crate::text::versioned_json(manifest.annotations.get(STACK).ok_or_else(foreign)?, stack::FORMAT)?;
        stack.bench.pass_nothing_through();
        let config = ImageConfig::from_json(&place.json(&manifest.config.1.digest)?)?;
        if config.digest()? != manifest.config.1.digest || config.diff_ids.len() != manifest.layers.len() {
            return Err(Error::input(
                "the image was changed after rocstack published it, or is for another architecture",
            ));
        }
        Ok(Self { session, place, manifest, manifest_digest, config, stack })
    }

    /// The reference that names exactly this image, if it is in a registry.
    pub fn reference(&self) -> Option<String> {
        let Place::Registry(Repository { reference, .. }) = &self.place else { return None };
        Some(format!("{}/{}@{}", reference.registry(), reference.repository(), self.manifest_digest))
    }

    /// Puts the image on the engine or `elsewhere`, fetching only the layers that neither that nor the store has.
    pub fn image(&self, elsewhere: Option<&dyn Destination>) -> Result<Image> {
        let image = Image::new(self.config.clone(), self.stack.clone())?;
        self.session.deliver(&image, self, elsewhere).map(|()| image)
    }
}

impl Layers for Published<'_> {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        self.session.store.blob(diff_id).map(|blob| blob.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let store = &self.session.store;
        let _only_one = store.lock(diff_id, || ())?;
        if let Some(blob) = store.blob(diff_id) {
            return Ok(blob);
        }
        let mut layers = self.config.diff_ids.iter().zip(&self.manifest.layers);
        let (_, (_, packed)) = layers
            .find(|(id, _)| *id == diff_id)
            .ok_or_else(|| Error::input(format!("the image has no layer {diff_id}")))?;
        let name = self
            .stack
            .layers
            .iter()
            .find(|layer| layer.shipped == Some(*diff_id))
            .map_or("base", |layer| &layer.name);
        let task = self.session.events.task(crate::text::printable(name));
        task.transfer("pulling", Some(packed.size));
        self.place.read(&packed.digest, |reader| store.put_layer(task.meter(reader), diff_id))
    }

    /// The engine may have the base under any name.
    fn held(&self) -> Result<usize> {
        layers_held(self.session.engine()?, &self.config, None)
    }
}
