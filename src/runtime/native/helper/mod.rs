//! rocstack, started again to do one thing as a container's root.
//!
//! Only that root can read, own and remove a container's files, and a process with threads cannot enter a user
//! namespace. A helper has a mount namespace of its own, so no mount outlives it.

mod call;
mod layer;
mod mount;
mod namespaces;
mod owners;
mod pack;
mod start;
mod unpack;
mod user;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

pub use self::call::Helper;
pub use self::mount::Layout;
use self::start::become_oci_runtime;
use super::ids::Ids;
use crate::error::{Error, Kind, Result};
use crate::oci::EntryPath;

/// The first argument of a helper. The second is its [`Request`].
const FLAG: &str = "--native-helper";
/// The kinds of error that a helper's exit status tells apart, from status 1 on.
const KINDS: [Kind; 4] = [Kind::Environment, Kind::Missing, Kind::Full, Kind::Input];

#[derive(Serialize, Deserialize)]
struct Request {
    ids: Ids,
    parent: u32,
    /// The container's folder, unless the chore says otherwise.
    folder: PathBuf,
    chore: Chore,
}

#[derive(Serialize, Deserialize)]
pub enum Chore {
    /// Unpacks the layer on standard input in the folder, which is empty.
    Unpack,
    /// Removes the folder, which may be any.
    Remove,
    /// Makes a build's prefix into what [`Self::Unpack`] would put in `into`.
    Adopt {
        prefix: EntryPath,
        into: PathBuf,
    },
    /// Unpacks the archive on standard input.
    Upload {
        into: String,
    },
    /// Prints an archive of a path.
    Archive {
        path: String,
        has_whole_paths: bool,
    },
    /// Prints an archive of the paths on standard input, without what is in those that are folders.
    Files,
    /// Prints an archive of the root, without its volumes.
    Root,
    /// Prints `+PATH` for what was written, `-PATH` for what was deleted, and `=INODE/PATH` for a hard link.
    Touched,
    /// Becomes the OCI runtime, and runs the first process.
    Start,
    /// Becomes the OCI runtime, and runs the rest of the helper's arguments as one more process.
    Exec,
    Signal {
        name: String,
    },
    /// Kills a container that still runs, and removes its cgroup.
    Stop,
}

/// Does a helper's work if this process is one.
pub fn main() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != FLAG {
        return None;
    }
    let request: Request = serde_json::from_slice(arguments.next()?.as_encoded_bytes()).ok()?;
    let Err(error) = serve(&request, &Vec::from_iter(arguments)) else {
        return Some(ExitCode::SUCCESS);
    };
    let report = format!("{error}\0{}", error.help.as_deref().unwrap_or_default());
    // A container's error stream is its log, and its status is its command's.
    let _ = match request.chore {
        Chore::Start => std::fs::write(request.folder.join("failure"), report),
        _ => io::stderr().write_all(report.as_bytes()),
    };
    let place = KINDS.iter().position(|kind| *kind == error.kind);
    Some(ExitCode::from(1 + place.unwrap_or(0) as u8))
}

/// The error that a helper has reported.
pub fn error_in(report: &[u8], status: Option<i32>) -> Error {
    let report = String::from_utf8_lossy(report);
    let (message, help) = report.split_once('\0').unwrap_or((&report, ""));
    let kind = status.and_then(|status| KINDS.get(usize::try_from(status - 1).ok()?));
    let message = if message.is_empty() {
        "its helper was killed"
    } else {
        message
    };
    let mut error = Error::new(kind.copied().unwrap_or(Kind::Environment), message.trim());
    error.help = (!help.is_empty()).then(|| help.into());
    error
}

fn serve(request: &Request, rest: &[OsString]) -> Result<()> {
    let Request {
        ids, folder, chore, ..
    } = request;
    namespaces::enter(request)?;
    rustix::process::umask(rustix::fs::Mode::empty());
    let input = io::stdin().lock();
    let output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut output = BufWriter::with_capacity(256 << 10, output);
    match chore {
        Chore::Unpack => layer::unpack(*ids, folder, input),
        Chore::Remove => Ok(fs_err::remove_dir_all(folder)?),
        Chore::Adopt { prefix, into } => layer::adopt(&Layout::read(folder)?, prefix, into),
        Chore::Upload { into } => {
            Layout::read(folder)?.enter(*ids, true)?;
            unpack::upload(*ids, Path::new(into), input)
        }
        Chore::Archive {
            path,
            has_whole_paths,
        } => {
            let owners = Layout::read(folder)?.enter(*ids, true)?;
            pack::archive(&owners, path, *has_whole_paths, &mut output)
        }
        Chore::Files => pack::files(
            &Layout::read(folder)?.enter(*ids, false)?,
            input,
            &mut output,
        ),
        Chore::Root => pack::archive(
            &Layout::read(folder)?.enter(*ids, false)?,
            "/",
            true,
            &mut output,
        ),
        Chore::Touched => layer::touched(&Layout::read(folder)?, &mut output),
        Chore::Start => start::start(*ids, &Layout::read(folder)?),
        Chore::Exec => start::exec(&Layout::read(folder)?, rest),
        Chore::Signal { name } => {
            become_oci_runtime(&Layout::read(folder)?, &["kill"], &[name.into()])
        }
        Chore::Stop => become_oci_runtime(&Layout::read(folder)?, &["delete", "--force"], &[]),
    }?;
    Ok(output.flush()?)
}

/// Gives a system call's error its path.
fn at(path: &Path) -> impl Fn(rustix::io::Errno) -> Error {
    move |errno| Error::from(io::Error::from(errno)).about(path.display())
}
