//! Records which engines a job uses, so that a later job can remove what it leaves there if it dies.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{ApiError, Engine, OWNER_LABEL};
use crate::error::Result;
use crate::rt;
use crate::runtime::{Runtime, job_label};
use crate::store::{Owner, Store};

/// The file in a job's folder that lists the engines with its containers, one on each line.
const ENGINE_FILE: &str = "engine";
/// Starts the name of a file that is in a job's folder while the engine makes a container or a volume.
const CREATING: &str = "creating-";

/// Removes the folders of dead jobs that used no engine. The others stay until their engine is connected.
pub fn sweep(store: &Store) {
    for dead in store.dead_owners() {
        if dead.folder.join(ENGINE_FILE).exists() {
            dead.mark_for_cleanup();
        }
    }
}

/// How long ago a dead job began to make a container that it did not live to see.
fn since_unfinished_create(folder: &Path) -> Option<Duration> {
    let marks = folder
        .read_dir()
        .ok()?
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().starts_with(CREATING));
    marks
        .filter_map(|mark| mark.metadata().ok()?.modified().ok()?.elapsed().ok())
        .min()
}

impl Engine {
    /// Cleans up after dead jobs. What they left on other engines waits for a job that connects there.
    pub(super) fn reap(&self) {
        // Reap one at a time: while a thread holds a dead job's lock, other threads take that job for alive.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = rt::lock(&ONE_AT_A_TIME);
        for dead in self.store.dead_owners() {
            let list = dead.folder.join(ENGINE_FILE);
            let Ok(text) = std::fs::read_to_string(&list) else {
                continue;
            };
            let mut engines: Vec<&str> = text.lines().collect();
            if let Ok(info) = self.info()
                && engines.contains(&info.id.as_str())
                && self.clean_up_after(&dead).unwrap_or(false)
            {
                engines.retain(|id| *id != info.id);
            }
            if !engines.is_empty() {
                dead.mark_for_cleanup();
                let _ = std::fs::write(list, engines.join("\n"));
            }
        }
    }

    /// Removes a dead job's containers and volumes. Returns whether it is certain that no more will appear.
    fn clean_up_after(&self, dead: &Owner) -> Result<bool> {
        // The engine goes on making a container after the job that asked for it has been killed.
        let since_last_request = since_unfinished_create(&dead.folder).unwrap_or(Duration::MAX);
        rt::sleep(Duration::from_secs(2).saturating_sub(since_last_request))?;
        self.remove_job(&format!("{}/{}", self.store.id, dead.name))?;
        Ok(since_last_request > Duration::from_secs(60))
    }

    /// The labels for a new container or volume. The first call records this engine in the job's folder.
    pub(super) fn labels(&self) -> Result<HashMap<String, String>> {
        if !self.is_on_record.load(Ordering::Acquire) {
            let note = self.store.owner()?.folder.join(ENGINE_FILE);
            let line = format!("{}\n", self.info()?.id);
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .open(note)?
                .write_all(line.as_bytes())?;
            self.is_on_record.store(true, Ordering::Release);
        }
        Ok(HashMap::from([(
            OWNER_LABEL.to_owned(),
            job_label(&self.store)?,
        )]))
    }

    /// Finishes a call that creates something, even after Ctrl-C: otherwise nobody would know its name.
    pub(super) fn make<T>(&self, request: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
        rt::check_interrupt()?;
        let _under_way = tempfile::Builder::new()
            .prefix(CREATING)
            .tempfile_in(&self.store.owner()?.folder)?;
        Ok(rt::finish(request)??)
    }

    /// Has a later job remove what this one could not.
    pub(super) fn mark_for_cleanup(&self) {
        if let Ok(owner) = self.store.owner() {
            owner.mark_for_cleanup();
        }
    }
}
