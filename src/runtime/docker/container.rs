//! A container and its files. Dropping it removes it, whatever state it is in.

use std::io::{Read, Write};
use std::time::Duration;

use bollard::models::ChangeType;
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, CreateContainerOptions, DownloadFromContainerOptions,
    RemoveContainerOptions, UploadToContainerOptions,
};
use futures_util::StreamExt;

use super::{Engine, call, found};
use crate::error::{Context, Error, Kind, Result};
use crate::oci::{EntryPath, tar};
use crate::rt::{self, stream};
use crate::runtime::ContainerSpec;
use crate::text::duration;

/// Processes can take minutes to leave the GPU driver.
pub(super) const REMOVAL_TIME: Duration = Duration::from_secs(300);

/// For an archive that the engine sends.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

pub struct EngineContainer {
    pub engine: Engine,
    pub(super) id: String,
    pub(super) removes_itself: bool,
    removed: bool,
}

pub enum Change {
    Written(EntryPath),
    Deleted(EntryPath),
}

impl Engine {
    pub fn create(&self, spec: &ContainerSpec) -> Result<EngineContainer> {
        let create = || {
            let settings = spec.to_api(self.labels()?);
            Ok(self.make(
                self.docker
                    .create_container(None::<CreateContainerOptions>, settings),
            )?)
        };
        let id = rt::retry(create).context("creating a container")?.id;
        Ok(EngineContainer {
            engine: self.clone(),
            id,
            removes_itself: spec.auto_remove,
            removed: false,
        })
    }

    /// Kills and removes a container, and returns only when the engine no longer knows it.
    pub(super) fn remove_container(&self, id: &str, patience: Duration) -> Result<()> {
        let removal = async {
            let mut tries = 0;
            loop {
                let options = RemoveContainerOptions {
                    force: true,
                    v: true,
                    link: false,
                };
                match found(self.docker.remove_container(id, Some(options))).await {
                    // Another removal, or an archive call that was cut short, is still under way.
                    Err(bollard::errors::Error::DockerResponseServerError { .. }) if tries < 50 => {
                        tries += 1
                    }
                    outcome => return outcome.map(drop).map_err(Error::from),
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        rt::finish_within(patience, removal)?
            .unwrap_or_else(|| {
                Err(Error::environment(format!(
                    "the engine did not answer in {}",
                    duration(patience)
                )))
            })
            .context(format_args!("removing the container {id:.12}"))
    }
}

impl EngineContainer {
    /// Unpacks the entries that `write` appends in `folder`.
    pub fn upload(
        &self,
        folder: &str,
        write: impl FnOnce(&mut tar::Writer<&mut dyn Write>) -> Result<()> + Send,
    ) -> Result<()> {
        let archive = |out: &mut dyn Write| {
            let mut writer = tar::Writer::new(out);
            write(&mut writer)?;
            writer.finish()
        };
        let options = UploadToContainerOptions {
            path: folder.to_owned(),
            ..Default::default()
        };
        stream::send(archive, |body| {
            call(self.engine.docker.upload_to_container(
                &self.id,
                Some(options),
                bollard::body_try_stream(body),
            ))
        })
        .context(format_args!("copying files to {folder} in a container"))
    }

    /// A tar archive of `path`, whose entries start with its last part.
    pub fn download(&self, path: &str) -> impl Read + '_ {
        let options = DownloadFromContainerOptions {
            path: path.to_owned(),
        };
        let bytes = self
            .engine
            .docker
            .download_from_container(&self.id, Some(options))
            .map(|bytes| match bytes {
                Err(bollard::errors::Error::DockerResponseServerError {
                    status_code: 404,
                    message,
                }) => Err(Error::new(Kind::Missing, message).into()),
                bytes => bytes.map_err(|error| std::io::Error::from(Error::from(error))),
            });
        stream::Reader::new(stream::unless_stalled(bytes.boxed(), SILENCE_LIMIT))
    }

    /// Whether there is something at `path` that is not a folder. A link to one is not.
    pub fn has_non_folder(&self, path: &str) -> Result<bool> {
        const GO_MODE_DIR: u32 = 1 << 31;
        let options = ContainerArchiveInfoOptions {
            path: path.to_owned(),
        };
        let stat = call(found(
            self.engine
                .docker
                .get_container_archive_info(&self.id, Some(options)),
        ))?;
        Ok(stat.is_some_and(|stat| stat.file_mode & GO_MODE_DIR == 0))
    }

    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        tar::read(self.download(path), |_, _, content| {
            Ok(content.read_to_end(&mut bytes).map(drop)?)
        })
        .context(format_args!("reading {path} in a container"))?;
        Ok(bytes)
    }

    /// A tar archive of the root file system, without what is mounted on it.
    pub fn export(&self) -> impl Read + '_ {
        stream::Reader::new(self.engine.docker.export_container(&self.id))
    }

    /// How the root file system differs from the image, judged by size, time and mode.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let changes = match rt::wait(self.engine.docker.container_changes(&self.id))? {
            // Podman leaves a name that is not UTF-8 as it is, where Docker replaces those bytes.
            Err(bollard::errors::Error::JsonDataError { contents, .. }) => {
                serde_json::from_str(&contents).map_err(Error::from)
            }
            changes => changes.map_err(Error::from),
        };
        let changes = changes.context("listing a container's changes")?;
        let change = |change: bollard::models::FilesystemChange| {
            let path = EntryPath::new(change.path)?;
            Ok(if change.kind == ChangeType::_2 {
                Change::Deleted(path)
            } else {
                Change::Written(path)
            })
        };
        changes.into_iter().flatten().map(change).collect()
    }

    /// Removes the container, and says so if it could not. A later job then does it.
    pub fn remove(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.removed, true) {
            return Ok(());
        }
        let is_cut_off = self.removes_itself && !self.engine.answers_within(Duration::from_secs(3));
        self.engine
            .remove_container(
                &self.id,
                if is_cut_off {
                    Duration::from_secs(1)
                } else {
                    REMOVAL_TIME
                },
            )
            .inspect_err(|_| self.engine.leave_trace())
    }
}

impl Drop for EngineContainer {
    fn drop(&mut self) {
        let _ = self.remove();
    }
}
