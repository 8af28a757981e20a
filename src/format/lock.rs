//! A recipe's lock.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Record, parse_versioned};
use crate::error::{Context, Result};
use crate::model::required;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::rt::file::read_text;

const VERSION: u32 = 1;

/// What one request of a recipe resolved to. The other fields depend on `kind`.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub kind: String,
    /// The request, in words.
    #[serde(rename = "for")]
    pub what: String,
    pub id: Digest,
    #[serde(flatten)]
    pub answer: Value,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LockFile {
    version: u32,
    pins: Vec<Pin>,
}

impl Record for LockFile {
    const KIND: &'static str = "pins";
}

impl LockFile {
    pub fn new<'a>(pins: impl Iterator<Item = &'a Pin>) -> Self {
        let mut pins: Vec<Pin> = pins.cloned().collect();
        pins.sort_by(|a, b| (&a.kind, &a.what, a.id).cmp(&(&b.kind, &b.what, b.id)));
        Self {
            version: VERSION,
            pins,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, 64 << 20)?;
        let lock = parse_versioned(&text, VERSION)
            .context(format_args!("reading the lock {}", path.display()));
        lock.map_err(|error| match error.help {
            Some(_) => error,
            None => {
                error.help("restore it from version control, or delete it to pin everything anew")
            }
        })
    }

    pub fn into_map(self) -> BTreeMap<Digest, Pin> {
        self.pins.into_iter().map(|pin| (pin.id, pin)).collect()
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct PackagesPin {
    pub packages: Vec<ArchiveFile>,
    /// The pin's ID covers the scripts of the layers beneath. In older locks it does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub covers_scripts: bool,
    /// The date of the repositories' lists, by which a snapshot of them can be found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed: Option<String>,
    /// The Python packages that have no wheel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<WheelBuild>,
}

/// How a Python package becomes a wheel.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WheelBuild {
    pub name: String,
    /// The file name of a source archive among the pin's packages, or a folder under `/src`.
    pub from: String,
    /// Where the project is in that archive or folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subdirectory: String,
    /// The wheels that the build needs.
    pub requires: Vec<ArchiveFile>,
}

/// Enough to compute every key with no engine and no registry.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImagePin {
    /// The digest to pull, unless the image never came from a registry.
    #[serde(deserialize_with = "required")]
    pub digest: Option<Digest>,
    /// The engine's ID for the image, to find it again once its tag has moved.
    pub engine_id: String,
    pub config: ImageConfig,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DownloadPin {
    pub sha256: Digest,
}

/// What `latest` means for a listed param.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedPin {
    pub value: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CommitPin {
    pub commit: String,
}

/// What `git describe` says of a commit.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DescribePin {
    pub describe: String,
}

/// What a `fetch` left.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FetchPin {
    pub content: Digest,
    /// A short digest of each file, to say which of them a later fetch has changed. A large tree's deepest folders
    /// stand for their files, and end in a slash.
    pub files: BTreeMap<String, String>,
}

/// A source's content digest. Keys are then known without fetching, so a runner downloads only what it builds.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ContentPin {
    pub content: Digest,
}
