//! Moves files in and out of a container, each in the quickest way that the engine has.

mod archives;
mod cover;
mod own_tar;

use std::io::Write;

use bollard::models::ChangeType;
use bollard::query_parameters::{ContainerArchiveInfoOptions, UploadToContainerOptions};

use super::container::EngineContainer;
use super::{ApiError, call, found};
use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::oci::{Blob, EntryPath, tar};
use crate::rt::{self, stream};
use crate::runtime::{LocalContainer, Touched, Visit, Wanted, WriteLayer, WriteTar};

/// For a prefix with more bytes, it pays to start the container again for its `tar`.
const LARGE: u64 = 64 << 20;

impl LocalContainer for EngineContainer {
    fn upload(&self, folder: &str, write: WriteTar<'_>) -> Result<()> {
        let archive = |out: &mut dyn Write| {
            let mut writer = tar::Writer::new(out);
            write(&mut writer)?;
            writer.finish()
        };
        let options = UploadToContainerOptions {
            path: folder.to_owned(),
            ..Default::default()
        };
        let docker = &self.engine.docker;
        stream::send(archive, |body| {
            let body = bollard::body_try_stream(body);
            call(docker.upload_to_container(&self.id, Some(options), body))
        })
        .context(format_args!("copying files to {folder} in a container"))
    }

    fn has_non_folder(&self, path: &str) -> Result<bool> {
        const GO_MODE_DIR: u32 = 1 << 31;
        let (docker, path) = (&self.engine.docker, path.to_owned());
        let options = Some(ContainerArchiveInfoOptions { path });
        let stat = call(found(docker.get_container_archive_info(&self.id, options)))?;
        Ok(stat.is_some_and(|stat| stat.file_mode & GO_MODE_DIR == 0))
    }

    /// The engine judges by size, time and mode.
    fn touched(&self) -> Result<Vec<Touched>> {
        let changes = match rt::wait(self.engine.docker.container_changes(&self.id))? {
            // Podman leaves a name that is not UTF-8 as it is, where Docker replaces those bytes.
            Err(ApiError::JsonDataError { contents, .. }) => {
                serde_json::from_str(&contents).map_err(Error::from)
            }
            changes => changes.map_err(Error::from),
        };
        let changes = changes.context("listing a container's changes")?;
        let mut touched = Vec::new();
        for change in changes.into_iter().flatten() {
            let path = EntryPath::new(change.path)?;
            touched.push(match change.kind {
                ChangeType::_2 => Touched::Deleted(path),
                _ => Touched::Written(path),
            });
        }
        Ok(touched)
    }

    fn read(&self, wanted: Wanted<'_>, task: &Task, visit: Visit<'_>) -> Result<()> {
        match wanted {
            Wanted::Prefix(folder) => self.read_folder(folder, task, visit),
            Wanted::Files(files) => self.read_files(files, visit),
            Wanted::Root { changed, listed } => self.read_root(changed, listed, task, visit),
        }
    }

    fn stream_layer(
        &self,
        wanted: Wanted<'_>,
        task: &Task,
        write: WriteLayer<'_>,
    ) -> Result<Option<Blob>> {
        match wanted {
            Wanted::Prefix(folder) => self.stream_prefix(folder, task, write),
            // The engine hands over whole folders, so there a few new libraries would cost all of `/usr/lib`.
            Wanted::Files(files) => own_tar::stream_layer(self, files, task, write),
            Wanted::Root { .. } => Ok(None),
        }
    }
}

impl EngineContainer {
    /// Docker hands a folder over in the layer's own order, but slowly. So it is left for `tar` once it proves large.
    fn stream_prefix(
        &self,
        folder: &EntryPath,
        task: &Task,
        write: WriteLayer<'_>,
    ) -> Result<Option<Blob>> {
        let mut size = 0u64;
        let small = write(&mut |visit| {
            self.read_folder(folder, task, &mut |path, entry, content| {
                size = size.saturating_add(entry.size());
                if size > LARGE {
                    return Err(Error::environment("the prefix is large"));
                }
                visit(path, entry, content)
            })
        });
        if size <= LARGE {
            return small;
        }
        if let Some(layer) = own_tar::stream_layer(self, &Default::default(), task, write)? {
            return Ok(Some(layer));
        }
        task.detail("reading it from the engine");
        write(&mut |visit| self.read_folder(folder, task, visit))
    }
}
