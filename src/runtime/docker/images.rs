//! The engine's images: looking at them, pulling, saving, tagging and removing.

use std::collections::HashMap;
use std::io;

use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::{
    CreateImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use docker_credential::DockerCredential;
use futures_util::{StreamExt, TryStreamExt};

use super::load::common_layers;
use super::{ApiError, Engine, call, filter, found};
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::image::{Image, LayerSource};
use crate::oci::EPOCH_TEXT;
use crate::oci::image::{ImageConfig, parse_env};
use crate::oci::registry::{self, Login, Reference};
use crate::oci::tar::{self, Node};
use crate::rt::{self, Failure, stream};
use crate::runtime::{HeldImage, Images, Root};

/// Matches the names that every store gives the images that it loads.
pub const OF_ANY_STORE: &str = "localhost/rocstack/*";

impl Images for Engine {
    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource, task: &Task) -> Result<Root> {
        self.load_once(config, layers, task)?;
        Ok(Root::Loaded(config.digest()?))
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource, task: &Task) -> Result<()> {
        self.load_and_tag(image, layers, task)
    }

    fn tag(&self, image: &Image, name: &str) -> Result<()> {
        self.add_tag(&image.tag, name)
    }

    fn layers_held(&self, config: &ImageConfig) -> Result<usize> {
        self.layers_held_in(None, config)
    }

    fn any_root(&self) -> Result<Option<Root>> {
        let tags = self.tags(Some(OF_ANY_STORE))?;
        Ok(tags.into_iter().next().map(Root::Named))
    }

    fn find(&self, name: &str) -> Result<Option<HeldImage>> {
        let image = match rt::wait(found(self.docker.inspect_image(name)))? {
            Err(ApiError::JsonDataError { contents, .. }) => without_root(&contents).map(Some),
            image => image.map_err(Error::from),
        };
        let image = image.context(format_args!("looking for the image {name}"))?;
        image.map(held_image).transpose()
    }

    fn pull(&self, reference: &Reference, task: &Task) -> Result<()> {
        let Login {
            credential,
            trouble,
        } = registry::login(reference)?;
        let (login, doing) = (
            credential.map(login),
            format!("pulling {}", reference.whole()),
        );
        let explain = |error: Error| match &trouble {
            Some(trouble) => error.help(format!("there was no login: {trouble}")),
            None => error,
        };
        let options = CreateImageOptions {
            from_image: Some(reference.whole()),
            ..Default::default()
        };
        let mut replies = self.docker.create_image(Some(options), None, login).boxed();
        let mut downloaded = HashMap::new();
        task.transfer(&doing, None);
        while let Some(reply) = call(replies.try_next()).map_err(explain).context(&doing)? {
            if reply.status.as_deref() == Some("Downloading")
                && let Some(detail) = reply.progress_detail
            {
                let now = detail.current.unwrap_or(0).unsigned_abs();
                task.moved(now.saturating_sub(downloaded.insert(reply.id, now).unwrap_or(0)));
            }
        }
        Ok(())
    }

    fn save(&self, image: &HeldImage, task: &Task) -> Result<()> {
        let (blobs, diff_ids) = (&self.store.blobs, &image.config.diff_ids);
        self.read_saved(image, task, |content| blobs.put_if_layer(content, diff_ids))
    }

    fn save_blobs(&self, image: &HeldImage, task: &Task) -> Result<()> {
        self.read_saved(image, task, |content| {
            let copy = |out: &mut dyn io::Write| Ok(io::copy(content, out).map(drop)?);
            self.store.blobs.put(copy).map(drop)
        })
    }

    fn unused_images(&self, in_use: &[String], expired: &[String]) -> Result<Vec<String>> {
        super::unused::tags(self, in_use, expired)
    }

    fn remove_image(&self, name: &str) -> Result<()> {
        let options = None::<RemoveImageOptions>;
        call(found(self.docker.remove_image(name, options, None)))
            .context(format_args!("removing the image {name}"))?;
        Ok(())
    }
}

impl Engine {
    /// Visits each file in an image's archive.
    fn read_saved(
        &self,
        image: &HeldImage,
        task: &Task,
        visit: impl Fn(&mut dyn io::Read) -> Result<()>,
    ) -> Result<()> {
        task.transfer("copying the base image from the engine", None);
        let archive = task.meter(stream::Reader::new(self.docker.export_image(&image.id)));
        tar::read(archive, |_, entry, content| match entry.node {
            Node::File { .. } => visit(content),
            _ => Ok(()),
        })
        .context(format_args!("saving {}", image.id))
    }

    /// What the early look has found under this name a moment ago, if anything.
    pub(super) fn seen_early(&self, name: &str) -> Option<HeldImage> {
        held_image(self.early_look.answer(name)?).ok()
    }

    /// The tags whose repository matches `pattern`, or all.
    pub(super) fn tags(&self, pattern: Option<&str>) -> Result<Vec<String>> {
        let options = ListImagesOptions {
            filters: pattern.and_then(|pattern| filter("reference", pattern.to_owned())),
            ..Default::default()
        };
        // The containerd store fails a listing during which an image is removed.
        let list =
            || call(self.docker.list_images(Some(options.clone()))).map_err(Failure::Retryable);
        let images = rt::retry(list).context("listing images")?;
        let tags = images.into_iter().flat_map(|image| image.repo_tags);
        Ok(tags.filter(|tag| !tag.starts_with('<')).collect())
    }

    /// The images with these names. An image that the engine cannot inspect is left out.
    pub(super) fn find_all(&self, names: &[String]) -> Result<Vec<HeldImage>> {
        let lookups = futures_util::stream::iter(names).map(|name| self.docker.inspect_image(name));
        let images: Vec<_> = rt::wait(lookups.buffer_unordered(8).collect())?;
        images.into_iter().flatten().map(held_image).collect()
    }

    /// How many of an image's bottom layers the engine has, in images whose names match `pattern`.
    pub(super) fn layers_held_in(
        &self,
        pattern: Option<&str>,
        config: &ImageConfig,
    ) -> Result<usize> {
        let images = self.find_all(&self.tags(pattern)?)?;
        let common = |other: &HeldImage| common_layers(config, &other.config.diff_ids);
        Ok(images.iter().map(common).max().unwrap_or(0))
    }

    pub(super) fn add_tag(&self, image: &str, name: &str) -> Result<()> {
        let (repo, tag) = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, "latest"));
        let is_shared = tag == "latest" && repo.starts_with("rocstack/");
        let options = TagImageOptions {
            repo: Some(repo.to_owned()),
            tag: Some(tag.to_owned()),
        };
        // The containerd store moves a tag in several steps, between which another job may move it too.
        let attempt = || match call(self.docker.tag_image(image, Some(options.clone()))) {
            Err(error) if is_tag_race(&error.message) => Err(error.blame(Kind::Transient)),
            outcome => outcome,
        };
        match attempt() {
            // The other job's image is as new as this one.
            Err(error) if error.kind == Kind::Transient && is_shared => Ok(()),
            Err(error) if error.kind == Kind::Transient => rt::retry(|| Ok(attempt()?)),
            outcome => outcome,
        }
        .context(format_args!("tagging {name}"))
    }
}

/// The containerd store gives an image that lacks a blob an empty `RootFS`, which the API does not allow.
fn without_root(json: &str) -> Result<ImageInspect> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(json)?;
    fields.retain(|name, value| name != "RootFS" || !value["Type"].is_null());
    Ok(serde_json::from_value(fields.into())?)
}

fn is_tag_race(message: &str) -> bool {
    let message = message.to_lowercase().replace(' ', "");
    message.contains("alreadyexists") || message.contains("notfound")
}

fn held_image(image: ImageInspect) -> Result<HeldImage> {
    let config = image.config.unwrap_or_default();
    let is_whole = image.root_fs.is_some();
    let layers = image.root_fs.unwrap_or_default().layers.unwrap_or_default();
    Ok(HeldImage {
        id: image.id.unwrap_or_default(),
        is_whole,
        is_dated: image
            .created
            .is_some_and(|time| !time.is_empty() && time != EPOCH_TEXT),
        tags: image.repo_tags.unwrap_or_default(),
        repo_digests: image.repo_digests.unwrap_or_default(),
        architecture: image.architecture.unwrap_or_default(),
        config: ImageConfig {
            diff_ids: layers.iter().map(|id| id.parse()).collect::<Result<_>>()?,
            env: parse_env(config.env.unwrap_or_default()),
            labels: config.labels.into_iter().flatten().collect(),
            ..ImageConfig::default()
        },
    })
}

fn login(credential: DockerCredential) -> DockerCredentials {
    let mut login = DockerCredentials::default();
    match credential {
        DockerCredential::IdentityToken(token) => login.identitytoken = Some(token),
        DockerCredential::UsernamePassword(username, password) => {
            login.username = Some(username);
            login.password = Some(password);
        }
    }
    login
}
