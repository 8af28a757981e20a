//! A container on a Slurm node. Each of its processes is a step, and they share folders in the store.

use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::step::JobNode;
use crate::error::{Context, Error, Kind, Result};
use crate::model::bench::{Settings, is_cdi_name};
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::runtime::{Bind, Container, ContainerSpec};
use crate::store::Store;

/// The argvs of a container's steps.
pub struct Steps {
    pub start: Vec<String>,
    /// The command follows it.
    pub exec: Vec<String>,
}

pub struct NodeContainer {
    node: JobNode,
    steps: Steps,
    binds: Vec<Bind>,
    folder: tempfile::TempDir,
}

impl NodeContainer {
    /// `steps` gets the spec with its volumes turned into mounts, and the container's folder.
    pub fn create(
        store: &Store,
        node: &JobNode,
        mut spec: ContainerSpec,
        steps: impl FnOnce(&ContainerSpec, &Path) -> Result<Steps>,
    ) -> Result<Self> {
        let folder = store.scratch_dir()?;
        let outside = |path: &str| folder.path().join(path.trim_start_matches('/'));
        let mut binds = Vec::new();
        for target in ["/tmp", "/rocstack"] {
            fs_err::create_dir(outside(target))?;
            binds.push(Bind {
                source: outside(target),
                target: target.to_owned(),
                read_only: false,
            });
        }
        spec.binds.splice(0..0, binds);
        for volume in std::mem::take(&mut spec.volumes) {
            fs_err::create_dir_all(outside(&volume.target))?;
        }
        for (path, content) in &spec.files {
            fs_err::create_dir_all(outside(path).parent().unwrap_or(folder.path()))?;
            fs_err::write(outside(path), content)?;
            fs_err::set_permissions(outside(path), PermissionsExt::from_mode(0o755))?;
        }

        Ok(Self {
            node: node.clone(),
            steps: steps(&spec, folder.path())?,
            binds: spec.binds,
            folder,
        })
    }

    /// Where a path of the container is on this host, unless `..` or a link leads it out of its folder.
    fn outside(&self, path: &Path) -> Option<PathBuf> {
        let containing = self
            .binds
            .iter()
            .filter(|bind| path.starts_with(&bind.target));
        let bind = containing.max_by_key(|bind| bind.target.len())?;
        let real = bind
            .source
            .join(path.strip_prefix(&bind.target).ok()?)
            .canonicalize()
            .ok()?;
        real.starts_with(bind.source.canonicalize().ok()?)
            .then_some(real)
    }
}

/// Refuses what a step cannot be given, rather than run a case with other settings than it asks for.
pub fn require_applicable(settings: &Settings) -> Result<()> {
    let (what, help) = if settings.memory.is_some() {
        (
            "`memory`",
            "limit the whole job with --slurm-arg=--mem=SIZE, and leave out `memory`",
        )
    } else if settings
        .devices
        .iter()
        .flatten()
        .any(|device| is_cdi_name(device))
    {
        ("a CDI name in `devices`", "name the node's path")
    } else if matches!(settings.env.get("ROCR_VISIBLE_DEVICES"), Some(Some(_))) {
        (
            "ROCR_VISIBLE_DEVICES",
            "choose GPUs with --gpus, or with HIP_VISIBLE_DEVICES",
        )
    } else {
        return Ok(());
    };
    Err(Error::input(format!("{what} cannot be applied under Slurm")).help(help))
}

impl Container for NodeContainer {
    fn start(&self, input: Option<Body>) -> Process {
        let mut step = self.node.srun();
        step.args(&self.steps.start);
        crate::rt::running::spawn(step, input)
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        let mut step = self.node.srun();
        step.args(&self.steps.exec).args(argv);
        crate::rt::running::spawn(step, input)
    }

    fn processes(&self) -> Result<Vec<String>> {
        let listing = self.node.output([
            "bash",
            "-c",
            include_str!("processes.sh"),
            "bash",
            &self.node.job.number,
        ])?;
        Ok(listing.lines().map(String::from).collect())
    }

    /// Slurm reports an OOM kill in the bench's log, with the node's name.
    fn ran_out_of_memory(&self) -> Result<bool> {
        Ok(false)
    }

    /// Slurm reports a lost node in the job's state.
    fn answers(&self) -> bool {
        true
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let missing = || Error::new(Kind::Missing, format!("there is no {path}"));
        let root = self.outside(Path::new(path)).ok_or_else(missing)?;
        let name = Path::new(path.rsplit('/').next().unwrap_or_default());
        let mut tar = ::tar::Builder::new(tempfile::tempfile_in(&self.folder)?);
        tar.follow_symlinks(false);
        for file in ignore::WalkBuilder::new(&root)
            .standard_filters(false)
            .build()
            .flatten()
        {
            if file
                .file_type()
                .is_some_and(|kind| kind.is_file() || kind.is_symlink())
            {
                let rest = file.path().strip_prefix(&root).unwrap_or(file.path());
                let entry: PathBuf = name.join(rest).components().collect();
                tar.append_path_with_name(file.path(), entry)
                    .context(file.path().display())?;
            }
        }
        let mut file = tar.into_inner()?;
        file.rewind()?;
        Ok(Box::new(file))
    }

    /// Does nothing: the steps end with their streams, and the folder is removed on drop.
    fn remove(&mut self) -> Result<()> {
        Ok(())
    }
}
