//! Runs a job's containers with the native runtime, which a copy of rocstack in the store does on each node.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::container::Steps;
use super::step::JobNode;
use crate::backend::FAN_OUT;
use crate::error::{Context, Error, Result};
use crate::oci::image::ImageConfig;
use crate::rt;
use crate::runtime::{ContainerSpec, NODE_FLAG, NodeSetup};
use crate::session::Session;

/// Nodes that have an image unpacked. Dropping this cleans them up, which takes a job that still runs.
pub struct NativeNodes {
    nodes: Vec<JobNode>,
    setup: NodeSetup,
    folder: tempfile::TempDir,
}

/// Copies this program to where the nodes can run it.
pub fn copy_program(folder: &Path) -> Result<std::path::PathBuf> {
    let program = folder.join("rocstack");
    fs_err::copy("/proc/self/exe", &program)?;
    Ok(program)
}

impl NativeNodes {
    /// Fails unless every node allows the native runtime. The image's layers must be in the store.
    pub fn prepare(session: &Session, nodes: &[JobNode], image: &ImageConfig) -> Result<Self> {
        let folder = session.store.scratch_dir()?;
        copy_program(folder.path())?;
        let scratch = session.runtime.options().scratch.as_ref();
        let name = folder
            .path()
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let native = Self {
            nodes: nodes.to_vec(),
            setup: NodeSetup {
                store: session.store.root().to_owned(),
                scratch: scratch.map(std::path::absolute).transpose()?,
                run: name.replace('.', ""),
                image: image.clone(),
                spec: ContainerSpec::default(),
            },
            folder,
        };
        write_setup(native.folder.path(), &native.setup)?;
        native.on_each_node("prepare")?;
        Ok(native)
    }

    fn on_each_node(&self, verb: &str) -> Result<()> {
        let argv = self.argv(self.folder.path(), verb);
        rt::parallel(&self.nodes, FAN_OUT, |node| {
            // The step's first line is its own error, and srun's follow.
            let reason =
                |error: Error| match error.output.as_ref().and_then(|said| said.lines().next()) {
                    Some(line) => Error::environment(line),
                    None => error,
                };
            node.output(&argv).map_err(reason).context(&node.name)
        })?;
        Ok(())
    }

    fn argv(&self, folder: &Path, verb: &str) -> Vec<String> {
        let paths = [self.folder.path().join("rocstack"), folder.join(SETUP)];
        let [program, setup] = paths.map(|path| path.display().to_string());
        vec![program, NODE_FLAG.to_owned(), setup, verb.to_owned()]
    }

    /// The steps of a container that has `folder` to itself.
    pub fn steps(&self, spec: &ContainerSpec, folder: &Path) -> Result<Steps> {
        let mut setup = self.setup.clone();
        setup.spec = ContainerSpec {
            runs_as_caller: true,
            ..spec.clone()
        };
        write_setup(folder, &setup)?;
        Ok(Steps {
            start: self.argv(folder, "start"),
            exec: self.argv(folder, "exec"),
        })
    }
}

impl Drop for NativeNodes {
    fn drop(&mut self) {
        let _ = rt::uninterrupted(|| self.on_each_node("release"));
    }
}

const SETUP: &str = "setup.json";

fn write_setup(folder: &Path, setup: &NodeSetup) -> Result<()> {
    let mut options = std::fs::File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(folder.join(SETUP))?;
    Ok(file.write_all(&serde_json::to_vec(setup)?)?)
}
