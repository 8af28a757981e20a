//! An image that rocstack published, in a registry or an archive, with the benches that it carries.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use oci_spec::image::ImageIndex;

use super::annotation::{self, STACK};
use crate::error::{Context, Error, Result};
use crate::format::parse_versioned;
use crate::image::{Image, LayerSource};
use crate::model::stack::{STACK_FORMAT, Stack};
use crate::oci::image::{ImageConfig, Manifest, described};
use crate::oci::registry::{Purpose, Reference, Repository};
use crate::oci::{Blob, Digest, EntryPath, archive};
use crate::session::Session;
use crate::text::{printable, secrets};

/// The most bytes that a manifest or a config may have.
const MAX_JSON: u64 = 16 << 20;

enum Storage {
    Registry(Repository),
    /// An archive, with the offset and size of each file in it.
    Archive(PathBuf, HashMap<String, (u64, u64)>),
}

impl Storage {
    fn read<T>(
        &self,
        digest: &Digest,
        mut read: impl FnMut(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Registry(repository) => repository.blob(digest, read),
            Self::Archive(path, _) => read(&mut self.member(&archive::blob_path(digest))?)
                .bad_input()
                .context(path.display()),
        }
    }

    fn member(&self, name: &str) -> Result<impl Read + use<>> {
        let missing = || Error::input(format!("the archive has no {name}"));
        let Self::Archive(path, files) = self else {
            return Err(missing());
        };
        let (offset, size) = files.get(name).ok_or_else(missing)?;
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

pub struct Published {
    session: Session,
    storage: Storage,
    manifest: Manifest,
    pub manifest_digest: Digest,
    pub config: ImageConfig,
    pub stack: Stack,
    /// The names of the secrets that were hidden in its benches.
    pub secrets: Vec<String>,
}

impl Published {
    pub fn from_registry(session: &Session, reference: &Reference) -> Result<Self> {
        session.require_network(&reference.whole())?;
        let repository = Repository::open(reference, &session.registries, Purpose::Pull)?;
        let (manifest, digest) = repository.image_manifest()?;
        Self::new(session, Storage::Registry(repository), manifest, digest).context(reference)
    }

    pub fn from_archive(session: &Session, path: &Path) -> Result<Self> {
        let open = || {
            let mut files = HashMap::new();
            for entry in tar::Archive::new(fs_err::File::open(path)?).entries_with_seek()? {
                let entry = entry?;
                let name = EntryPath::new(entry.path_bytes())?.to_string();
                files.insert(name, (entry.raw_file_position(), entry.size()));
            }
            let storage = Storage::Archive(path.to_owned(), files);
            let index = BufReader::new(storage.member("index.json")?.take(MAX_JSON));
            let index: ImageIndex = serde_json::from_reader(index)?;
            let first = index.manifests().first();
            let (_, first) = described(first.ok_or_else(|| Error::input("it holds no image"))?)?;
            let manifest = Manifest::from_json(&storage.json(&first.digest)?)?;
            Self::new(session, storage, manifest, first.digest)
        };
        open()
            .bad_input()
            .context(format_args!("reading the OCI archive {}", path.display()))
    }

    fn new(
        session: &Session,
        storage: Storage,
        manifest: Manifest,
        manifest_digest: Digest,
    ) -> Result<Self> {
        let foreign = || {
            Error::input("rocstack did not publish this image, so it has no benches")
                .help("name it as `base.image` in a recipe")
        };
        let stored = &annotation::read(manifest.annotations.get(STACK).ok_or_else(foreign)?)?;
        let secrets = secrets::hidden_names(stored)
            .into_iter()
            .map(String::from)
            .collect();
        let mut stack: Stack =
            parse_versioned(&secrets::restore_json(stored, str::to_owned), STACK_FORMAT)?;
        stack.bench.pass_nothing_through();
        let config = ImageConfig::from_json(&storage.json(&manifest.config.1.digest)?)?;
        if config.digest()? != manifest.config.1.digest
            || config.diff_ids.len() != manifest.layers.len()
        {
            return Err(Error::input(
                "the image was changed after rocstack published it, or is for another architecture",
            ));
        }
        Ok(Self {
            session: session.clone(),
            storage,
            manifest,
            manifest_digest,
            config,
            stack,
            secrets,
        })
    }

    pub fn image(&self) -> Result<Image> {
        Image::new(self.config.clone(), secrets::scrubbed(&self.stack)?)
    }
}

impl LayerSource for Published {
    fn reference(&self) -> Option<String> {
        let Storage::Registry(Repository { reference, .. }) = &self.storage else {
            return None;
        };
        Some(format!(
            "{}/{}@{}",
            reference.registry(),
            reference.repository(),
            self.manifest_digest
        ))
    }

    fn size(&self, diff_id: &Digest) -> Option<u64> {
        self.session.store.blobs.get(diff_id).map(|blob| blob.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let store = &self.session.store;
        let _only_one = store.lock(diff_id, || ())?;
        if let Some(blob) = store.blobs.get(diff_id) {
            return Ok(blob);
        }
        let mut layers = self.config.diff_ids.iter().zip(&self.manifest.layers);
        let (_, (_, packed)) = layers
            .find(|(id, _)| *id == diff_id)
            .ok_or_else(|| Error::input(format!("the image has no layer {diff_id}")))?;
        let name = printable(self.stack.layer_name(diff_id));
        let task = self.session.events.task(name);
        task.transfer("pulling", Some(packed.size));
        self.storage.read(&packed.digest, |reader| {
            store.blobs.put_layer(task.meter(reader), diff_id)
        })
    }

    /// The runtime may have the base under any name.
    fn held_by_local_runtime(&self) -> Result<usize> {
        self.session.runtime()?.layers_held(&self.config)
    }
}
