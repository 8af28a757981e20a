//! Containers: what any back end's can do, and what more a build needs of a runtime's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::tar::{self, Entry};
use crate::oci::{Blob, EntryPath};
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::text::printable;

/// The folder of rocstack's own files in a build's container, whose first process is the `enter.sh` there.
pub const CONTROL: &str = "/tmp/.rocstack";

/// An image that is ready to run on one host. Dropping it removes it.
pub trait Container: Send + Sync {
    /// Starts the first process.
    fn start(&self, input: Option<Body>) -> Process;

    /// Starts one more process beside the first, with the same user, variables and folder.
    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process;

    /// Signals the first process. In a cluster, the agent does that for a launch with no terminal.
    fn signal(&self, _signal: &str) {}

    /// Sets the size of the terminal.
    fn resize(&self, _rows: u16, _columns: u16) {}

    /// The running processes, as `ps` lists them, with its heading.
    fn processes(&self) -> Result<Vec<String>>;

    /// Whether the kernel has killed one of the processes for want of memory.
    fn ran_out_of_memory(&self) -> Result<bool>;

    /// Whether the host can still be reached.
    fn answers(&self) -> bool;

    /// A tar archive of `path`, whose entries start with its last part and have their true times. If there is no such
    /// path, the error is of the kind `Missing`.
    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>>;

    /// Removes the container. Unlike dropping it, this reports a failure.
    fn remove(&mut self) -> Result<()>;
}

/// A runtime's container. Its files, with those of its volumes, can be reached before it starts and after it ends.
pub trait LocalContainer: Container {
    /// Unpacks in `folder` the entries that `write` appends.
    fn upload(&self, folder: &str, write: WriteTar<'_>) -> Result<()>;

    /// Whether something other than a folder is at `path`. A link to a folder counts as other.
    fn has_non_folder(&self, path: &str) -> Result<bool>;

    /// The paths outside the volumes that may differ from the root that it began with. Naming too many is harmless.
    fn touched(&self) -> Result<Vec<Touched>>;

    /// Visits entries in any order, by their paths from the root, and with owners as the container sees them.
    fn read(&self, wanted: Wanted<'_>, task: &Task, visit: Visit<'_>) -> Result<()>;

    /// The quick way to a layer: offers `write` the wanted entries, sorted by path if the runtime can. A runtime with
    /// several ways may offer them again after a failure. After `None`, the caller falls back on [`Self::read`].
    fn stream_layer(
        &self,
        wanted: Wanted<'_>,
        task: &Task,
        write: WriteLayer<'_>,
    ) -> Result<Option<Blob>>;

    /// Says that the build's prefix has become `layer`, and will not be read again. A runtime may keep those files
    /// as its copy of the layer.
    fn give_up_prefix(&self, _prefix: &EntryPath, _layer: &Blob) -> Result<()> {
        Ok(())
    }

    /// A small file's content. If there is no such file, the error is of the kind `Missing`.
    fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        tar::read(self.archive(path)?, |_, _, content| {
            Ok(content.read_to_end(&mut bytes).map(drop)?)
        })
        .context(format_args!("reading {path} in a container"))?;
        Ok(bytes)
    }

    /// Runs the first process, which must succeed, and returns the little that it prints.
    fn output(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let status = self.start(None).finish(&mut |_, more| {
            bytes.extend(more.iter().take((16 << 20) - bytes.len()));
            Ok(())
        })?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if status == 0 {
            return Ok(text);
        }
        let last_line = printable(text.lines().last().unwrap_or_default());
        Err(
            Error::environment(format!("its container exited with status {status}"))
                .output(&last_line),
        )
    }
}

pub enum Touched {
    Written(EntryPath),
    Deleted(EntryPath),
    /// One name of a hard-linked file, as `INODE/PATH`. A runtime that gives any gives all that were written.
    Linked(EntryPath),
}

/// Which files to take from a build's container once it has ended.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// The build's `$PREFIX` and all that is in it.
    Prefix(&'a EntryPath),
    /// Each of these files that exists. None is a folder.
    Files(&'a BTreeSet<EntryPath>),
    /// Every entry outside the volumes, once. Only the `changed` ones need their content, and the rest may be
    /// taken from `listed`.
    Root {
        changed: &'a BTreeSet<EntryPath>,
        listed: Option<&'a Listed>,
    },
}

/// Every path that `find` saw in a container, but for sockets. Whatever is not a folder is given as a plain file.
pub type Listed = BTreeMap<EntryPath, Entry>;

pub type WriteTar<'a> = &'a (dyn Fn(&mut tar::Writer<&mut dyn Write>) -> Result<()> + Sync);
/// Takes one entry and its content.
pub type Visit<'a> = &'a mut dyn FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>;
/// Hands a series of entries to a visitor.
pub type Entries<'a> = &'a mut dyn FnMut(Visit<'_>) -> Result<()>;
/// Stores entries as a layer, or gives `None` if they come in an order that it cannot use.
pub type WriteLayer<'a> = &'a (dyn Fn(Entries<'_>) -> Result<Option<Blob>> + Sync);

/// Turns the error for a file that a container lacks into `None`.
pub fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == Kind::Missing => Ok(None),
        result => result.map(Some),
    }
}
