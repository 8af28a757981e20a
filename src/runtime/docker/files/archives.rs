//! Reads a container's files from the engine's archives.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::time::Duration;

use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::{StreamExt, TryStreamExt};

use super::cover::{can_be_asked_for, cover};
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::EntryPath;
use crate::oci::tar::{self, Entry, Node};
use crate::rt::stream;
use crate::runtime::docker::ApiError;
use crate::runtime::docker::container::EngineContainer;
use crate::runtime::{Listed, Visit, unless_missing};

/// How long the engine may pause while it sends an archive.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

impl EngineContainer {
    /// A tar archive of `path`, whose entries start with its last part.
    pub fn download(&self, path: &str) -> impl Read + use<> {
        let (docker, path) = (&self.engine.docker, path.to_owned());
        let options = Some(DownloadFromContainerOptions { path });
        let explain = |error| match error {
            ApiError::DockerResponseServerError {
                status_code: 404,
                message,
            } => Error::new(Kind::Missing, message),
            error => Error::from(error),
        };
        let bytes = docker.download_from_container(&self.id, options);
        let bytes = bytes.map_err(explain).err_into().boxed();
        stream::Reader::new(stream::unless_stalled(bytes, SILENCE_LIMIT))
    }

    /// A tar archive of the root file system, without what is mounted on it.
    fn export(&self) -> impl Read {
        stream::Reader::new(self.engine.docker.export_container(&self.id))
    }

    /// An entry of [`Self::download`], with its owners as the container sees them.
    fn as_inside(&self, entry: Entry) -> Result<Entry> {
        Ok(match self.engine.remap()? {
            Some(remap) => remap.undo(entry),
            None => entry,
        })
    }

    /// Visits a folder and all that is in it.
    pub(super) fn read_folder(
        &self,
        folder: &EntryPath,
        task: &Task,
        visit: Visit<'_>,
    ) -> Result<()> {
        let archive = task.meter(self.download(&format!("/{folder}")));
        let mut start = None;
        tar::read_with_root(archive, |path, mut entry, content| {
            // Docker starts each name with the folder's own. Podman does not, for a volume.
            let start = start.get_or_insert_with(|| {
                if path.is_root() {
                    folder.clone()
                } else {
                    folder.parent()
                }
            });
            if let Node::HardLink(target) = &mut entry.node {
                *target = start.join(target);
            }
            let path = start.join(&path);
            if !path.is_within(folder.as_path()) {
                let message = format!("the engine gave /{path} as a part of /{folder}");
                return Err(Error::environment(message));
            }
            visit(path, self.as_inside(entry)?, content)
        })
    }

    pub(super) fn read_files(&self, files: &BTreeSet<EntryPath>, visit: Visit<'_>) -> Result<()> {
        let mut read = |archive: &mut dyn Read, folder: EntryPath| {
            tar::read(archive, |path, entry, content| match folder.join(&path) {
                path if files.contains(&path) => visit(path, self.as_inside(entry)?, content),
                _ => Ok(()),
            })
        };
        if files.len() > 100 || !files.iter().all(|file| can_be_asked_for(file.as_bytes())) {
            return read(&mut self.export(), EntryPath::default());
        }
        for file in files {
            unless_missing(read(&mut self.download(&format!("/{file}")), file.parent()))?;
        }
        Ok(())
    }

    /// With a listing, only folders with changed files are asked for, so a large base is never read. Without one, as
    /// when the base has no GNU find, the whole root is exported.
    pub(super) fn read_root(
        &self,
        changed: &BTreeSet<EntryPath>,
        listed: Option<&Listed>,
        task: &Task,
        visit: Visit<'_>,
    ) -> Result<()> {
        task.detail("reading it from the engine");
        let folders = listed.and_then(|listed| cover(listed, changed));
        let (Some(listed), Some(folders)) = (listed, folders) else {
            return tar::read(task.meter(self.export()), visit);
        };
        let mut seen = BTreeSet::new();
        for folder in &folders {
            self.read_folder(folder, task, &mut |path, entry, content| {
                match listed.get_key_value(&path) {
                    // Podman hands a folder over as if all of it were root's.
                    Some((key, &Entry { uid, gid, .. })) if seen.insert(key) => {
                        visit(path, Entry { uid, gid, ..entry }, content)
                    }
                    _ => Ok(()),
                }
            })?;
        }
        for (path, entry) in listed.iter().filter(|(path, _)| !seen.contains(path)) {
            // An engine that meets an error may only log it.
            if entry.node != Node::Dir && changed.contains(path) {
                let error = Error::environment(format!("the engine did not hand over /{path}"));
                return Err(error.help(
                    "see the engine's log, and end any process that the script leaves running",
                ));
            }
            visit(path.clone(), entry.clone(), &mut io::empty())?;
        }
        Ok(())
    }
}
