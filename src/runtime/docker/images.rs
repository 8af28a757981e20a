//! The engine's images: looking at them, loading, pulling, saving, tagging and removing.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::{
    CreateImageOptions, ImportImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use docker_credential::DockerCredential;
use futures_util::{StreamExt, TryStreamExt};
use tokio::task::JoinHandle;

use super::{Engine, call, filter, found};
use crate::error::{Context, Result};
use crate::event::Task;
use crate::oci::image::{ImageConfig, parse_env};
use crate::rt::{self, Failure, stream};

#[derive(Clone, Debug)]
pub struct EngineImage {
    /// The config digest on some engines and the manifest digest on others: a handle, no more.
    pub id: String,
    tags: Vec<String>,
    pub repo_digests: Vec<String>,
    pub architecture: String,
    pub config: ImageConfig,
}

impl EngineImage {
    /// Whether it has these layers, variables and labels. A name proves nothing, for anyone can move it.
    pub fn matches(&self, config: &ImageConfig) -> bool {
        let own = &self.config;
        own.diff_ids == config.diff_ids && own.env == config.env && own.labels == config.labels
    }

    pub fn is_tagged(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    fn new(image: ImageInspect) -> Result<Self> {
        let config = image.config.unwrap_or_default();
        let layers = image
            .root_fs
            .and_then(|root| root.layers)
            .unwrap_or_default();
        Ok(Self {
            id: image.id.unwrap_or_default(),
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
}

/// A question about an image, asked before its answer is needed.
pub(super) struct EarlyLook {
    name: String,
    asked: Instant,
    answer: JoinHandle<Result<ImageInspect, bollard::errors::Error>>,
}

/// After longer, too much may have happened on the engine.
const EARLY_LOOK_LASTS: Duration = Duration::from_secs(1);

impl Engine {
    /// Asks about an image in the background. That takes as long as a look at thousands of files.
    pub fn look_early(&self, name: String) -> Result<()> {
        let (docker, image) = (self.docker.clone(), name.clone());
        let answer = rt::runtime()?.spawn(async move { docker.inspect_image(&image).await });
        *rt::lock(&self.early_look) = Some(EarlyLook {
            name,
            asked: Instant::now(),
            answer,
        });
        Ok(())
    }

    /// What [`Self::look_early`] has found under this name a moment ago, if anything.
    pub fn seen_early(&self, name: &str) -> Option<EngineImage> {
        let look = rt::lock(&self.early_look).take()?;
        if look.name != name || look.asked.elapsed() > EARLY_LOOK_LASTS {
            return None;
        }
        EngineImage::new(rt::wait(look.answer).ok()?.ok()?.ok()?).ok()
    }

    pub fn image(&self, name: &str) -> Result<Option<EngineImage>> {
        let image = call(found(self.docker.inspect_image(name)))
            .context(format_args!("looking for the image {name}"))?;
        image.map(EngineImage::new).transpose()
    }

    /// The tags whose repository matches `pattern`, or all.
    pub fn tags(&self, pattern: Option<&str>) -> Result<Vec<String>> {
        let options = ListImagesOptions {
            filters: pattern.and_then(|pattern| filter("reference", pattern.to_owned())),
            ..Default::default()
        };
        // The containerd store fails a listing during which an image is removed.
        let list =
            || call(self.docker.list_images(Some(options.clone()))).map_err(Failure::Passing);
        let images = rt::retry(list).context("listing images")?;
        Ok(images
            .into_iter()
            .flat_map(|image| image.repo_tags)
            .filter(|tag| !tag.starts_with('<'))
            .collect())
    }

    /// Those of `names` that the engine has whole.
    pub fn images(&self, names: &[String]) -> Result<Vec<EngineImage>> {
        let lookups = futures_util::stream::iter(names).map(|name| self.docker.inspect_image(name));
        let images: Vec<_> = rt::wait(lookups.buffer_unordered(8).collect())?;
        images.into_iter().flatten().map(EngineImage::new).collect()
    }

    pub fn load(&self, archive: impl FnOnce(&mut dyn Write) -> Result<()> + Send) -> Result<()> {
        let options = ImportImageOptions {
            quiet: true,
            ..Default::default()
        };
        let replies: Vec<_> = stream::send(archive, |body| {
            call(
                self.docker
                    .import_image_stream(options, body, None)
                    .try_collect(),
            )
        })?;
        // The containerd store reports a failed unpack as ordinary output.
        match replies
            .into_iter()
            .filter_map(|reply| reply.stream)
            .find(|line| line.starts_with("Error"))
        {
            Some(line) => Err(super::refusal(&line)),
            None => Ok(()),
        }
    }

    pub fn pull(
        &self,
        reference: &str,
        credential: Option<DockerCredential>,
        task: &Task,
    ) -> Result<()> {
        let credentials = credential.map(|credential| match credential {
            DockerCredential::IdentityToken(token) => DockerCredentials {
                identitytoken: Some(token),
                ..Default::default()
            },
            DockerCredential::UsernamePassword(username, password) => DockerCredentials {
                username: Some(username),
                password: Some(password),
                ..Default::default()
            },
        });
        let options = CreateImageOptions {
            from_image: Some(reference.to_owned()),
            ..Default::default()
        };
        // bollard writes this header in plain base64, and an engine takes anything but the URL-safe kind for no login.
        let docker = self.docker.clone().with_request_modifier(|mut request| {
            if let Some(login) = request.headers_mut().get_mut("x-registry-auth")
                && let Ok(safe) = login
                    .to_str()
                    .unwrap_or_default()
                    .replace('+', "-")
                    .replace('/', "_")
                    .parse()
            {
                *login = safe;
            }
            request
        });
        let mut replies = docker
            .create_image(Some(options), None, credentials)
            .boxed();
        let mut downloaded = HashMap::new();
        task.transfer(format_args!("pulling {reference}"), None);
        while let Some(reply) =
            call(replies.try_next()).context(format_args!("pulling {reference}"))?
        {
            if let (Some("Downloading"), Some(detail)) =
                (reply.status.as_deref(), reply.progress_detail)
            {
                let now = detail.current.unwrap_or(0).unsigned_abs();
                task.moved(now.saturating_sub(downloaded.insert(reply.id, now).unwrap_or(0)));
            }
        }
        Ok(())
    }

    /// The image as `docker save` writes it.
    pub fn save(&self, name: &str) -> impl Read + '_ {
        stream::Reader::new(self.docker.export_image(name))
    }

    pub fn tag(&self, image: &str, name: &str) -> Result<()> {
        let (repo, tag) = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, "latest"));
        let options = TagImageOptions {
            repo: Some(repo.to_owned()),
            tag: Some(tag.to_owned()),
        };
        call(self.docker.tag_image(image, Some(options))).context(format_args!("tagging {name}"))
    }

    /// Removes a tag, and with the last one the image, unless a container uses it.
    pub fn untag(&self, name: &str) -> Result<()> {
        let request = self
            .docker
            .remove_image(name, None::<RemoveImageOptions>, None);
        call(found(request))
            .map(drop)
            .context(format_args!("removing the image {name}"))
    }
}
