//! The native runtime on a cluster's node. rocstack is started there for each step, and shares only the store.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::helper::{Chore, Helper};
use super::job::{remove, remove_dead_jobs};
use super::{Native, Scratch, container};
use crate::error::{Error, Result};
use crate::event::Events;
use crate::image::InStore;
use crate::oci::image::ImageConfig;
use crate::runtime::ContainerSpec;
use crate::store::{Access, Store};

/// The first argument of a step. Then come the file of its [`NodeSetup`], and a verb:
///
/// - `prepare` fails unless containers work there, and unpacks the image.
/// - `start` runs the container.
/// - `exec COMMAND...` runs one more process in it.
/// - `release` removes what the run has left on the node.
pub const NODE_FLAG: &str = "--native-node";

/// It is a file, because the node's other users could read the variables in an argv.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeSetup {
    pub store: PathBuf,
    /// `--scratch`. Without it, a node uses its temporary folder, and keeps nothing after the run.
    pub scratch: Option<PathBuf>,
    /// Tells the run's temporary folder from any other.
    pub run: String,
    pub image: ImageConfig,
    pub spec: ContainerSpec,
}

/// Does a step's work if this process is one.
pub fn main() -> Option<ExitCode> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [flag, file, verb, rest @ ..] = &arguments[..] else {
        return None;
    };
    if flag != NODE_FLAG {
        return None;
    }
    let status = step(Path::new(file), &verb.to_string_lossy(), rest).unwrap_or_else(|error| {
        let help = error.help.as_ref().map(|help| format!("; {help}"));
        eprintln!("{error}{}", help.unwrap_or_default());
        125
    });
    Some(ExitCode::from(status as u8))
}

fn step(file: &Path, verb: &str, argv: &[OsString]) -> Result<i64> {
    let mut setup: NodeSetup = serde_json::from_slice(&fs_err::read(file)?)?;
    // Locks on a shared file system may not reach other nodes, so a node writes nothing to the store.
    let events = Events::new(|_| ());
    let store = Arc::new(Store::open(&setup.store, Access::Read, &events)?);
    let scratch = match &setup.scratch {
        Some(folder) => Scratch::of(&store, Some(folder))?,
        None => Scratch::temporary(&setup.run),
    };
    let native = Native::open(store.clone(), scratch, Default::default())?;
    let container_note = file.with_extension("folder");
    match verb {
        "prepare" => {
            native.make_ready()?;
            native.unpack_all(&setup.image.diff_ids, &InStore(&store), &events.task(""))?;
            Ok(0)
        }
        "start" => {
            let memlock = getrlimit(Resource::Memlock).maximum;
            setup.spec.memlock = Some(memlock.map_or(-1, u64::cast_signed));
            let container = native.create_container(&setup.image, &setup.spec)?;
            fs_err::write(container_note, serde_json::to_vec(&container.folder)?)?;
            let status = run(&mut Helper::command(
                native.ids,
                &container.folder,
                Chore::Start,
            )?);
            container::status_of(native.ids, &container.folder, status)
        }
        "exec" => {
            let folder: PathBuf = serde_json::from_slice(&fs_err::read(container_note)?)?;
            run(Helper::command(native.ids, &folder, Chore::Exec)?.args(argv))
        }
        _ => {
            if native.scratch.require_own().is_ok() {
                remove_dead_jobs(&native.scratch, native.ids);
                if setup.scratch.is_none() {
                    remove(native.ids, &native.scratch.root)?;
                }
            }
            Ok(0)
        }
    }
}

/// Runs a helper with this step's own input and output.
fn run(helper: &mut Command) -> Result<i64> {
    let status = helper.status()?;
    status
        .code()
        .map(i64::from)
        .ok_or_else(|| Error::environment(status))
}
