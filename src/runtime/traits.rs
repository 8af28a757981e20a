//! What a runtime does. All of it may be called from several threads, and by several jobs that share a store.

use std::time::Duration;

use super::{ContainerSpec, LocalContainer};
use crate::error::Result;
use crate::event::Task;
use crate::image::{Image, LayerSource};
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::oci::registry::Reference;

/// Runs one store's containers on one machine. Connecting to it removes what that store's dead jobs left there.
pub trait Runtime: Images + Volumes + Send + Sync {
    fn info(&self) -> Result<&RuntimeInfo>;

    /// Whether the machine can be reached. Any other call to one that is cut off may wait for ever.
    fn answers_within(&self, patience: Duration) -> bool;

    /// Refuses a setting that it cannot apply, so that nothing is built for a container that cannot be made.
    fn admit(&self, _spec: &ContainerSpec) -> Result<()> {
        Ok(())
    }

    /// Makes a container that has not started. It gets the root's variables, but not its entrypoint or user.
    /// A new volume starts with what the root has at its place.
    fn create(&self, root: &Root, spec: &ContainerSpec) -> Result<Box<dyn LocalContainer>>;

    /// Removes the containers and volumes of a dead job of any store, by its [`super::job_label`].
    fn remove_job(&self, label: &str) -> Result<()>;

    /// A command with which a user could start such a container of a delivered image, if there is one. It leaves the
    /// values of the `passed` variables to the shell.
    fn run_command(
        &self,
        image: &Image,
        spec: &ContainerSpec,
        passed: &[String],
    ) -> Result<Option<Vec<String>>>;

    /// A command with which a user can look inside a root, if there is one.
    fn shell_command(&self, root: &Root) -> Option<Vec<String>>;
}

/// A runtime's own copies of images, which last between jobs.
pub trait Images {
    /// Makes an image ready to run, as the [`Root::Loaded`] of its digest. Only layers that the runtime lacks are
    /// fetched.
    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource, task: &Task) -> Result<Root>;

    /// Loads an image whose checks have passed, and gives it its tags.
    fn deliver(&self, image: &Image, layers: &dyn LayerSource, task: &Task) -> Result<()>;

    /// Gives a delivered image one more name.
    fn tag(&self, image: &Image, name: &str) -> Result<()>;

    /// How many of an image's bottom layers the runtime has, in any image.
    fn layers_held(&self, config: &ImageConfig) -> Result<usize>;

    /// Any image that any store has loaded, to look at the machine with.
    fn any_root(&self) -> Result<Option<Root>>;

    /// The image with this name, reference or ID, if the runtime has it.
    fn find(&self, name: &str) -> Result<Option<HeldImage>>;

    /// Pulls a base image, so that [`Self::find`] finds it by its whole reference.
    fn pull(&self, reference: &Reference, task: &Task) -> Result<()>;

    /// Copies an image's layers into the store.
    fn save(&self, image: &HeldImage, task: &Task) -> Result<()>;

    /// Copies an image's manifests and blobs into the store, in the form that the runtime keeps them in.
    fn save_blobs(&self, image: &HeldImage, task: &Task) -> Result<()>;

    /// The names that `gc` is to remove, when the store keeps its records of `in_use` and drops those of `expired`.
    fn unused_images(&self, in_use: &[String], expired: &[String]) -> Result<Vec<String>>;

    /// Removes a name, and with the last name the image, unless a container uses it.
    fn remove_image(&self, name: &str) -> Result<()>;
}

/// Folders that several containers mount in turn, by their names.
pub trait Volumes {
    fn job_volume(&self) -> Result<Box<dyn JobVolume>>;

    /// Makes a volume that the store keeps between jobs.
    fn keep_volume(&self, name: &str) -> Result<()>;

    fn kept_volumes(&self) -> Result<Vec<String>>;

    /// Removes a volume that no container uses. A missing one is no error.
    fn remove_volume(&self, name: &str) -> Result<()>;
}

/// A volume that goes when it is dropped, or else with its dead job. Its containers must be removed first.
pub trait JobVolume: Send {
    fn name(&self) -> &str;
}

/// The file system and variables that a container starts from.
#[derive(Clone, Debug)]
pub enum Root {
    /// An image that this store has loaded, by its config digest.
    Loaded(Digest),
    /// Any other image, by a name or ID that the runtime has given.
    Named(String),
}

pub struct RuntimeInfo {
    /// Tells this runtime from others that the store uses.
    pub id: String,
    pub hostname: String,
    /// The version and address, for `doctor`.
    pub description: String,
    /// A container's root is the calling user, with none of that user's groups.
    pub rootless: bool,
    /// A container's processes are all one user, who may read and write any of its files.
    pub has_one_uid: bool,
    /// Containers are this process's descendants, and so have its limits and see its devices.
    pub is_native: bool,
}

/// An image as a runtime has it.
#[derive(Clone, Debug)]
pub struct HeldImage {
    /// Only a handle: some engines use the config digest, and others the manifest digest.
    pub id: String,
    pub tags: Vec<String>,
    /// The references, each with a digest, by which it was pulled. The containerd store makes one up for each name of
    /// any image, with the image's ID as its digest.
    pub repo_digests: Vec<String>,
    /// The containerd store pulls no blob of a layer that it has in another form. It can run such an image, but
    /// neither save it nor tell its architecture or config, which are then empty.
    pub is_whole: bool,
    /// Whether it says when it was made, as no image of rocstack's does.
    pub is_dated: bool,
    pub architecture: String,
    pub config: ImageConfig,
}
