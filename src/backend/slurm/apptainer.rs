//! A container on a Slurm node. Each of its processes is a step with an Apptainer of its own, and they share
//! folders in the store.

use std::io::{Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::step::JobNode;
use crate::error::{Context, Error, Kind, Result};
use crate::format::output::HealthCheck;
use crate::image::sandbox_folder;
use crate::model::bench::{Settings, is_cdi_name};
use crate::model::host::Gpu;
use crate::oci::image::{Env, ImageConfig};
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::runtime::{Bind, Container, ContainerSpec};
use crate::store::Store;
use crate::text::shell_words;

/// The file with the container's variables. In an argv, the node's other users could read them.
const ENV_FILE: &str = "/rocstack/env";

pub struct Apptainer {
    node: JobNode,
    /// The argv from `apptainer` up to the command.
    prefix: Vec<String>,
    first_command: Vec<String>,
    binds: Vec<Bind>,
    folder: tempfile::TempDir,
}

impl Apptainer {
    pub fn create(
        store: &Store,
        image: &ImageConfig,
        node: &JobNode,
        gpus: &[Gpu],
        spec: ContainerSpec,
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
        binds.extend(spec.binds);
        for volume in &spec.volumes {
            fs_err::create_dir_all(outside(&volume.target))?;
        }
        for (path, content) in &spec.files {
            fs_err::create_dir_all(outside(path).parent().unwrap_or(folder.path()))?;
            fs_err::write(outside(path), content)?;
            fs_err::set_permissions(outside(path), PermissionsExt::from_mode(0o755))?;
        }

        let mut env = image.env.clone();
        env.extend(spec.env);
        // The container sees all of the node's devices, so this variable chooses its GPUs.
        let visible = if spec.gpu_access {
            gpus.iter().map(|gpu| gpu.index).join(",")
        } else {
            "-1".to_owned()
        };
        env.insert("ROCR_VISIBLE_DEVICES".into(), visible);
        write_env(&outside(ENV_FILE), &env)?;

        // Without --cleanenv, mpirun would see the step's one task as its whole allocation.
        let mut prefix = [
            "apptainer",
            "--silent",
            "exec",
            "--cleanenv",
            "--no-mount",
            "home,cwd,tmp",
        ]
        .map(String::from)
        .to_vec();
        for bind in &binds {
            prefix.extend(["--mount".to_owned(), mount_option(bind)]);
        }
        prefix.extend(["--pwd".to_owned(), spec.workdir.unwrap_or_default()]);
        prefix.push(
            sandbox_folder(store, &image.digest()?)
                .display()
                .to_string(),
        );
        prefix.extend(
            [
                "bash",
                "-c",
                &format!(r#"ulimit -S -l hard -n hard; source {ENV_FILE}; exec "$@""#),
                "bash",
            ]
            .map(String::from),
        );
        Ok(Self {
            node: node.clone(),
            prefix,
            first_command: spec.argv,
            binds,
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
        (
            "a CDI name in `devices`",
            "a step sees all of its node's devices, so name the node's path",
        )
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

pub fn check(node: &JobNode) -> HealthCheck {
    match node.output(["apptainer", "--version"]) {
        Ok(version) => HealthCheck::ok("engine", version),
        Err(_) => HealthCheck::error(
            "engine",
            &Error::environment("apptainer does not run").help("put it in PATH on the node"),
        ),
    }
}

fn write_env(path: &Path, env: &Env) -> Result<()> {
    let mut script = String::new();
    for (name, value) in env {
        script += &shell_words(["export", &format!("{name}={value}")]);
        script.push('\n');
    }
    let mut file = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    Ok(file.write_all(script.as_bytes())?)
}

/// The value of `--mount`, which Apptainer reads as a line of CSV.
fn mount_option(
    Bind {
        source,
        target,
        read_only,
    }: &Bind,
) -> String {
    let source = source.display().to_string().replace('"', "\"\"");
    let target = target.replace('"', "\"\"");
    let mode = if *read_only { ",ro" } else { "" };
    format!(r#"type=bind,"source={source}","destination={target}"{mode}"#)
}

impl Container for Apptainer {
    fn start(&self, input: Option<Body>) -> Process {
        self.exec(self.first_command.clone(), input)
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        let mut step = self.node.srun();
        step.args(&self.prefix).args(argv);
        crate::rt::running::spawn(step, input)
    }

    fn processes(&self) -> Result<Vec<String>> {
        let listing = self.node.output([
            "bash",
            "-c",
            include_str!("processes.sh"),
            "bash",
            &self.node.job,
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
