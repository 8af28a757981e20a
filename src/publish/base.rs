//! A base image's layers as they were published. Everyone who has that base shares those blobs, which the same layers
//! compressed again would not be.

use oci_spec::image::{ImageIndex, MediaType};

use crate::error::Result;
use crate::oci::image::{Manifest, described};
use crate::oci::registry::{Purpose, Reference, Repository, for_this_platform};
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::session::Session;
use crate::store::Store;

pub struct PublishedBase {
    /// `None` if the blobs are in the store.
    pub(super) repository: Option<Repository>,
    pub(super) layers: Vec<(MediaType, Blob)>,
}

impl PublishedBase {
    /// `None`, with a warning, if the registry cannot give its `count` layers.
    pub fn in_registry(
        session: &Session,
        reference: &Reference,
        count: usize,
    ) -> Result<Option<Self>> {
        let read = || {
            session.require_network("the base image's manifest")?;
            let repository = Repository::open(reference, &session.registries, Purpose::Pull)?;
            let (manifest, _) = repository.image_manifest()?;
            Result::<_>::Ok(Self::new(Some(repository), manifest))
        };
        match read() {
            Ok(base) => Ok((base.layers.len() == count).then_some(base)),
            Err(error) => {
                rt::check_interrupt()?;
                let warning = format_args!("{error}; taking the base's layers from the engine");
                session.events.warn(warning);
                Ok(None)
            }
        }
    }

    /// The image with this manifest or index, if the store has all of its blobs.
    pub fn in_store(store: &Store, digest: &Digest) -> Option<Self> {
        let read = |digest: &Digest| {
            store.blobs.get(digest)?;
            std::fs::read(store.blobs.path(digest)).ok()
        };
        let mut json = read(digest)?;
        if let Ok(index) = serde_json::from_slice::<ImageIndex>(&json) {
            json = read(&described(for_this_platform(&index)?).ok()?.1.digest)?;
        }
        let base = Self::new(None, Manifest::from_json(&json).ok()?);
        let is_whole = base.layers.iter().all(|(_, blob)| store.blobs.has(blob));
        is_whole.then_some(base)
    }

    pub fn is_compressed(&self) -> bool {
        self.layers
            .iter()
            .all(|(kind, _)| !kind.to_string().ends_with("tar"))
    }

    fn new(repository: Option<Repository>, Manifest { mut layers, .. }: Manifest) -> Self {
        for (kind, _) in &mut layers {
            // Docker has a name of its own for the same format.
            if kind.to_string().ends_with("gzip") {
                *kind = MediaType::ImageLayerGzip;
            }
        }
        Self { repository, layers }
    }
}
