//! An assembled image, and where its layers come from.

pub mod archive;
mod device_code;
pub mod inventory;
mod remote;

use std::io::Read;
use std::path::PathBuf;

use itertools::Itertools;

pub use self::remote::RemoteImage;
use crate::error::{Error, Kind, Result};
use crate::format::Record;
use crate::format::records::Sandbox;
use crate::model::report::ImageInfo;
use crate::model::stack::Stack;
use crate::oci::image::ImageConfig;
use crate::oci::registry::Reference;
use crate::oci::spool::{Sealed, Spool};
use crate::oci::{Blob, Digest, EntryPath};
use crate::store::Store;

/// An image, and the tag that it gets once its checks have passed.
#[derive(Clone)]
pub struct Image {
    pub tag: String,
    pub digest: Digest,
    pub config: ImageConfig,
    pub stack: Stack,
    /// The image has just been made from the user's recipe, and so also gets the tag `latest`.
    pub is_newest_of_recipe: bool,
}

impl Image {
    pub fn new(config: ImageConfig, stack: Stack) -> Result<Self> {
        let digest = config.digest()?;
        Ok(Self {
            tag: format!("{}:{}", repository(&stack.name), digest.short()),
            digest,
            config,
            stack,
            is_newest_of_recipe: false,
        })
    }

    pub fn info(&self) -> ImageInfo {
        let mut stack = self.stack.clone();
        // The list may have thousands of paths, and `history` reads many reports.
        for trimming in stack
            .layers
            .iter_mut()
            .flat_map(|layer| &mut layer.trimming)
        {
            trimming.paths_left_out.clear();
        }
        ImageInfo {
            tag: self.tag.clone(),
            config_digest: self.digest,
            stack,
        }
    }
}

/// The repository of the tags that a recipe's images get.
pub fn repository(recipe_name: &str) -> String {
    let words = recipe_name.split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).join("-");
    if name.is_empty() {
        return "rocstack/image".to_owned();
    }
    format!("rocstack/{}", name.to_lowercase())
}

/// Where the bytes of an image's layers come from: a build, a registry, an archive or the store.
pub trait LayerSource: Sync {
    /// The layer's size, if that is known without fetching it.
    fn size(&self, diff_id: &Digest) -> Option<u64>;
    /// Brings the layer into the store.
    fn fetch(&self, diff_id: &Digest) -> Result<Blob>;
    /// How many bottom layers the runtime that builds has, or can pull for itself.
    fn held_by_local_runtime(&self) -> Result<usize>;

    /// Where an engine that has none of the image's layers could pull it by itself, if the store lacks them too.
    fn in_cache(&self, _image: &Digest) -> Option<Reference> {
        None
    }

    /// The reference that names exactly this image, if it comes from a registry.
    fn reference(&self) -> Option<String> {
        None
    }
}

/// The layers that are already in a store.
pub struct InStore<'a>(pub &'a Store);

impl LayerSource for InStore<'_> {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        Some(self.0.blobs.get(diff_id)?.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let gone = || {
            Error::new(
                Kind::Corrupt,
                format!("the store lacks the layer {diff_id}"),
            )
        };
        self.0.blobs.get(diff_id).ok_or_else(gone)
    }

    fn held_by_local_runtime(&self) -> Result<usize> {
        Ok(0)
    }
}

/// A whole root file system from an archive, as a layer.
pub fn root_file_system(
    store: &Store,
    archive: impl Read,
    is_unwanted: impl Fn(&EntryPath) -> bool,
) -> Result<Sealed> {
    let mut spool = Spool::new(store.scratch_file()?);
    spool.add_archive(archive)?;
    spool.retain(|path| !is_unwanted(path));
    let sealed = spool.seal()?;
    if sealed.items.is_empty() {
        return Err(Error::input("it is empty"));
    }
    Ok(sealed)
}

/// Where the store keeps an image that has been unpacked for Apptainer.
pub fn sandbox_folder(store: &Store, image: &Digest) -> PathBuf {
    store.root().join(Sandbox::KIND).join(image.hex())
}
