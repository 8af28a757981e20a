//! Image configs and manifests, as canonical JSON.

use std::collections::BTreeMap;

use itertools::Itertools;
use oci_spec::image::{
    Arch, Config, Descriptor, History, ImageConfiguration, ImageManifestBuilder, MediaType, Os,
    RootFs,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Blob, Digest, canonical_json};
use crate::error::{Error, Result};

pub type Env = BTreeMap<String, String>;

/// The architecture that is built for, as OCI and Debian both name it.
pub fn architecture() -> String {
    Arch::default().to_string()
}

/// An image's config, whose digest is the image's ID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageConfig {
    pub diff_ids: Vec<Digest>,
    pub env: Env,
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Start::is_default")]
    pub start: Start,
    /// A line for each layer, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<String>,
}

/// What `docker run` starts. Benches and `exec` ignore it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    pub entrypoint: Vec<String>,
    /// Defaults to `bash` if there is no entry point either.
    pub cmd: Vec<String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
}

impl Start {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Drops a `cmd` that is only the default, so that a config equals itself read back from JSON.
    pub fn normalized(mut self) -> Self {
        if self.entrypoint.is_empty() && self.cmd == ["bash"] {
            self.cmd.clear();
        }
        self
    }
}

impl ImageConfig {
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let mut config = Config::default();
        let env = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let mut start = self.start.clone();
        if start.entrypoint.is_empty() && start.cmd.is_empty() {
            start.cmd.push("bash".to_owned());
        }
        let unless_empty = |words: Vec<String>| (!words.is_empty()).then_some(words);
        config
            .set_env(Some(env.collect()))
            .set_entrypoint(unless_empty(start.entrypoint))
            .set_cmd(unless_empty(start.cmd))
            .set_user(start.user)
            .set_working_dir(start.workdir);
        let mut history = Vec::new();
        for line in &self.history {
            let mut entry = History::default();
            entry
                .set_created(Some(super::EPOCH_TEXT.to_owned()))
                .set_created_by(Some(line.clone()));
            history.push(entry);
        }
        if !self.labels.is_empty() {
            config.set_labels(Some(self.labels.clone().into_iter().collect()));
        }
        let mut rootfs = RootFs::default();
        rootfs.set_diff_ids(self.diff_ids.iter().map(ToString::to_string).collect());
        let mut image = ImageConfiguration::default();
        image.set_created(Some(super::EPOCH_TEXT.to_owned()));
        image.set_architecture(Arch::default()).set_os(Os::Linux);
        image
            .set_config(Some(config))
            .set_rootfs(rootfs)
            .set_history((!history.is_empty()).then_some(history));
        canonical_json(&image)
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let image: ImageConfiguration = serde_json::from_slice(json)?;
        let config = image.config().clone().unwrap_or_default();
        let start = Start {
            entrypoint: config.entrypoint().clone().unwrap_or_default(),
            cmd: config.cmd().clone().unwrap_or_default(),
            user: config.user().clone(),
            workdir: config.working_dir().clone(),
        };
        let diff_ids = image.rootfs().diff_ids().iter().map(|id| id.parse());
        let history = image.history().iter().flatten();
        Ok(Self {
            diff_ids: diff_ids.collect::<Result<_>>()?,
            env: parse_env(config.env().iter().flatten()),
            labels: config.labels().clone().into_iter().flatten().collect(),
            start: start.normalized(),
            history: history.flat_map(|step| step.created_by().clone()).collect(),
        })
    }

    pub fn digest(&self) -> Result<Digest> {
        self.to_json().map(Digest::of)
    }
}

pub fn parse_env(pairs: impl IntoIterator<Item = impl AsRef<str>>) -> Env {
    let mut env = Env::new();
    for pair in pairs {
        if let Some((name, value)) = pair.as_ref().split_once('=') {
            env.insert(name.into(), value.into());
        }
    }
    env
}

/// An image manifest, or an artifact in the shape of one.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub config: (MediaType, Blob),
    pub layers: Vec<(MediaType, Blob)>,
    pub annotations: BTreeMap<String, String>,
}

impl Manifest {
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let layers: Result<Vec<_>> = self
            .layers
            .iter()
            .map(|(kind, blob)| descriptor(kind, blob))
            .collect();
        let mut manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .config(descriptor(&self.config.0, &self.config.1)?)
            .layers(layers?)
            .build()
            .map_err(|error| Error::caused_by(&error))?;
        if !self.annotations.is_empty() {
            manifest.set_annotations(Some(self.annotations.clone().into_iter().collect()));
        }
        canonical_json(&manifest)
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let manifest: oci_spec::image::ImageManifest = serde_json::from_slice(json)?;
        let annotations = manifest.annotations().clone().unwrap_or_default();
        Ok(Self {
            config: described(manifest.config())?,
            layers: manifest.layers().iter().map(described).try_collect()?,
            annotations: annotations.into_iter().collect(),
        })
    }
}

pub fn descriptor(kind: &MediaType, blob: &Blob) -> Result<Descriptor> {
    let digest = blob.digest.to_string().parse::<oci_spec::image::Digest>();
    let digest = digest.map_err(|error| Error::caused_by(&error))?;
    Ok(Descriptor::new(kind.clone(), blob.size, digest))
}

pub fn described(descriptor: &Descriptor) -> Result<(MediaType, Blob)> {
    let blob = Blob {
        digest: descriptor.digest().as_ref().parse()?,
        size: descriptor.size(),
    };
    Ok((descriptor.media_type().clone(), blob))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change here changes every image's digest.
    #[test]
    fn golden_config() {
        let config = ImageConfig {
            diff_ids: vec![Digest::of("")],
            env: parse_env(["B=2", "A=1=1"]),
            labels: parse_env(["z=1", "a=2"]),
            ..ImageConfig::default()
        };
        let json = config.to_json().unwrap();
        assert_eq!(ImageConfig::from_json(&json).unwrap(), config);
        let text = String::from_utf8(json)
            .unwrap()
            .replace(&architecture(), "ARCH");
        let expected = concat!(
            r#"{"architecture":"ARCH","config":{"Cmd":["bash"],"Env":["A=1=1","B=2"],"Labels":{"a":"2","z":"1"}},"#,
            r#""created":"2024-01-01T00:00:00Z","os":"linux","rootfs":{"diff_ids":["#,
            r#""sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"],"type":"layers"}}"#
        );
        assert_eq!(text, expected);
    }

    #[test]
    fn a_config_reads_back_as_it_was_written() {
        let words = |text: &str| text.split_terminator(' ').map(String::from).collect();
        for (entrypoint, cmd) in [("", "bash"), ("", "a b"), ("a", ""), ("a", "bash")] {
            let start = Start {
                entrypoint: words(entrypoint),
                cmd: words(cmd),
                user: Some("7".into()),
                workdir: None,
            };
            let config = ImageConfig {
                start: start.normalized(),
                history: words("a b"),
                ..ImageConfig::default()
            };
            assert_eq!(
                ImageConfig::from_json(&config.to_json().unwrap()).unwrap(),
                config
            );
        }
    }
}
