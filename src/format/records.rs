//! The store's records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::key::LayerInputs;
use crate::model::launch::Mpi;
use crate::model::report::Report;
use crate::model::tree::{EditedSnapshot, SnapshotArchive, WholeSnapshot};

use super::Record;
use crate::model::required;
use crate::model::tree::Leaf;
use crate::oci::image::ImageConfig;
use crate::oci::{Blob, Digest, EntryPath};

/// `store.json`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StoreHeader {
    pub format: u32,
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LayerRecord {
    /// The layer as a plain tar, so its digest is the diff ID.
    pub blob: Blob,
    #[serde(flatten)]
    pub inventory: Inventory,
    /// The record came from a remote cache, and the layer is downloaded on first use. The record is enough
    /// for the keys above it, which is how a runner gets by without the compilers.
    #[serde(default, rename = "hollow")]
    pub is_metadata_only: bool,
}

impl Record for LayerRecord {
    const KIND: &'static str = "layers";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    /// The absolute paths of the layer's shared libraries and of the links to them.
    pub libraries: Vec<String>,
    /// The gfx targets that the layer's librccl has device code for.
    pub gfx_targets: BTreeSet<String>,
    /// The folders under `/opt` where the layer has files, to a depth of three.
    #[serde(default)]
    pub occupied: BTreeSet<String>,
    /// Whether compressed bundles and `.kpack` files were looked at. In older records they were not.
    #[serde(default)]
    pub has_read_packed_code: bool,
}

/// The packs that hold one layer's compiled objects, in the store or in a shared cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectIndex {
    pub packs: Vec<ObjectPack>,
}

impl Record for ObjectIndex {
    const KIND: &'static str = "objects";
}

/// A tar of files from ccache's folder. Its times are milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectPack {
    pub blob: Blob,
    /// Stands for the layers that the objects were compiled on.
    pub parents: Digest,
    pub made: i64,
    pub last_use: i64,
}

/// The objects that one build has used or made, by its layer's key. No others are shared with that layer.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsedObjects {
    /// The key of the layer's [`ObjectIndex`].
    pub layer: Digest,
    pub parents: Digest,
    pub objects: BTreeMap<EntryPath, PackedObject>,
}

impl Record for UsedObjects {
    const KIND: &'static str = "used-objects";
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct PackedObject {
    pub content: Digest,
    pub pack: Blob,
}

/// The last build of a layer of this name in a recipe of this name, and in one variant of it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BuildHistory {
    pub inputs: LayerInputs,
    #[serde(rename = "beneath")]
    pub parents: Vec<(String, Digest)>,
    pub took: Option<Duration>,
}

impl Record for BuildHistory {
    const KIND: &'static str = "history";
}

/// What the `/src` volume holds. `None` is a path that a build may or may not have changed.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkspaceRecord {
    /// Both volumes' names start with this.
    pub volumes: String,
    pub files: BTreeMap<EntryPath, Option<Leaf>>,
    #[serde(default)]
    pub token: String,
}

impl Record for WorkspaceRecord {
    const KIND: &'static str = "workspaces";
}

/// A name that this store gave an image on some engine.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TaggedImage {
    pub tag: String,
    pub diff_ids: Vec<Digest>,
}

impl Record for TaggedImage {
    const KIND: &'static str = "images";
}

/// An image that the native runtime has pulled, under each of its names.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PulledImage {
    /// The digest of the config as the registry has it.
    pub id: Digest,
    /// Its place in the registry, with a digest.
    pub reference: String,
    pub architecture: String,
    pub config: ImageConfig,
}

impl Record for PulledImage {
    const KIND: &'static str = "pulled";
}

/// A registry has given an image with this digest, which is the record's key.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SeenInRegistry {}

impl Record for SeenInRegistry {
    const KIND: &'static str = "in-registry";
}

/// An image that has been unpacked for Apptainer, by its config digest.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sandbox {
    pub diff_ids: Vec<Digest>,
}

impl Record for Sandbox {
    const KIND: &'static str = "sandboxes";
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PassedCheck {}

impl Record for PassedCheck {
    const KIND: &'static str = "checks";
}

/// What was found in an image by running it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageFacts {
    pub has_bash: bool,
    #[serde(deserialize_with = "required")]
    pub mpi: Option<Mpi>,
    pub has_libibverbs: bool,
    /// The libibverbs providers, such as `mlx5`. Each drives one vendor's RDMA devices.
    pub verbs_providers: BTreeSet<String>,
}

impl Record for ImageFacts {
    const KIND: &'static str = "facts";
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PackedLayer {
    pub blob: Blob,
}

impl Record for PackedLayer {
    const KIND: &'static str = "packed";
}

/// The references that a blob, or an image by its config digest, has been pushed under.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct PushedTo(pub BTreeSet<String>);

impl Record for PushedTo {
    const KIND: &'static str = "pushed";
}

/// Size, inode, modification time and change time. No program can set the last, so an edit that
/// keeps the size and restores the time still shows.
pub type Stamp = (u64, u64, i128, i128);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct StatCache(pub HashMap<EntryPath, (Stamp, Digest)>);

impl Record for StatCache {
    const KIND: &'static str = "stats";
}

/// A source's content digest when its files had these stamps. It saves reading the [`StatCache`].
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Unchanged {
    pub stamps: Digest,
    pub content: Digest,
}

impl Record for Unchanged {
    const KIND: &'static str = "unchanged";
}

/// The candidates tried so far, by name. It is saved after each, so that a search can carry on.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct BisectProgress {
    pub marks: BTreeMap<String, Mark>,
    /// What each candidate was built from when it got its mark.
    #[serde(default)]
    pub fingerprints: BTreeMap<String, Option<Digest>>,
    /// The run of the good end, which the others' speed is compared with.
    pub baseline: Option<Report>,
}

impl Record for BisectProgress {
    const KIND: &'static str = "bisections";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Good,
    Bad,
    /// The candidate does not build, or proves nothing.
    Skip,
}

impl Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Skip => "skipped",
        })
    }
}

/// A namespace in which this store has made Pods.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KubeNamespace {
    /// The kubeconfig's context. A job that runs in a Pod has none.
    #[serde(deserialize_with = "required")]
    pub context: Option<String>,
    pub name: String,
}

impl Record for KubeNamespace {
    const KIND: &'static str = "namespaces";
}

impl Record for WholeSnapshot {
    const KIND: &'static str = "snapshots";
}

impl Record for EditedSnapshot {
    const KIND: &'static str = "edits";
}

impl Record for SnapshotArchive {
    const KIND: &'static str = WholeSnapshot::KIND;
}
