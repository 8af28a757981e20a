//! The value whose digest is a layer's key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Prefix, required};
use crate::error::Result;
use crate::oci::Digest;
use crate::oci::image::Env;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LayerInputs {
    pub version: u32,
    pub platform: String,
    #[serde(deserialize_with = "required")]
    pub prefix: Option<Prefix>,
    #[serde(deserialize_with = "required")]
    pub run: Option<String>,
    pub network: bool,
    /// By name, each package's version and digest.
    pub packages: BTreeMap<String, (String, Digest)>,
    pub sources: BTreeMap<Name, SourceInput>,
    /// The source that the build starts in.
    #[serde(deserialize_with = "required")]
    pub workdir: Option<Name>,
    /// The diff IDs of the file system that the layer is built on.
    #[serde(rename = "beneath")]
    pub parents: Vec<Digest>,
    pub env: Env,
    pub method: Method,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pip: Option<PipInputs>,
    /// The names of the secrets that the script gets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The script can see that in its variables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ccache: bool,
}

/// What decides which of a layer's pinned wheels pip installs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PipInputs {
    /// The lines that the install reads.
    pub requirements: Vec<String>,
    /// The diff IDs of the layers beneath whose packages can satisfy a requirement.
    pub shipped: Vec<Digest>,
    /// For each wheel that has to be built, by its name, the digest of what it is built from and with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub builds: BTreeMap<String, Digest>,
}

impl LayerInputs {
    pub fn key(&self) -> Result<Digest> {
        Digest::of_json(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceInput {
    pub content: Digest,
    pub patches: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Clean,
    /// On top of an earlier build's folders, which no key describes.
    Incremental,
    /// Copied from a folder with this content.
    Prebuilt(Digest),
}
