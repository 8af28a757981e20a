//! The image as a folder in the shared store, and its containers as Apptainer in Slurm steps.

use std::io::{BufWriter, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Job, srun};
use crate::build::load::{Sandbox, archive};
use crate::build::{Destination, Layers, Session};
use crate::engine::{Bind, ContainerSpec};
use crate::error::{Context, Error, Kind, Result};
use crate::launch::cluster::{Enclosure, Runtime, SCRIPTS};
use crate::launch::{CONTROL_DIR, Node};
use crate::oci::image::{Env, ImageConfig};
use crate::rt::process;
use crate::rt::stream::Body;
use crate::rt::streamed::{Streamed, spawn};
use crate::store::Store;
use crate::text::shell_words;

/// Converts each image once. A folder takes a tenth of the time of a SIF file, and needs no FUSE to run.
pub struct Sandboxes<'a>(pub &'a Session);

impl Destination for Sandboxes<'_> {
    fn receive(&self, config: &ImageConfig, layers: &dyn Layers) -> Result<()> {
        let (store, digest) = (&self.0.store, config.digest()?);
        let (folder, task) = (Sandbox::folder(store, &digest), self.0.events.task("apptainer"));
        let _only_one = store.lock(&digest, || task.phase("waiting for another conversion of the image"))?;
        if !folder.is_dir() {
            let scratch = store.scratch_dir()?;
            let mut file = BufWriter::new(fs_err::File::create(scratch.path().join("image.tar"))?);
            archive(self.0, &self.0.own_name(&config.digest()?), config, layers, 0, &task)?(&mut file)?;
            file.flush()?;
            task.phase("converting the image");
            let mut build = Command::new("apptainer");
            build.args([
                "--quiet",
                "build",
                "--disable-cache",
                "--fix-perms",
                "--sandbox",
                "root",
                "oci-archive:image.tar",
            ]);
            process::output(build.current_dir(&scratch).env("APPTAINER_TMPDIR", scratch.path()))?;
            fs_err::create_dir_all(scratch.path().join("root/rocstack"))?;
            rustix::fs::syncfs(file.get_ref().file()).map_err(std::io::Error::from)?;
            fs_err::create_dir_all(folder.parent().unwrap_or(&folder))?;
            fs_err::rename(scratch.path().join("root"), &folder)?;
            task.done("converted");
        }
        store.put(&digest, &Sandbox { diff_ids: config.diff_ids.clone() })
    }
}

/// One node's way to run one image.
pub struct Apptainer<'a> {
    store: &'a Store,
    image: &'a ImageConfig,
    job: String,
    node: String,
    /// All of the node's devices are there, so these are chosen with `ROCR_VISIBLE_DEVICES`.
    gpus: Vec<usize>,
}

impl<'a> Apptainer<'a> {
    pub fn new(store: &'a Store, image: &'a ImageConfig, job: &Job, node: &Node) -> Self {
        let gpus = node.allocation.gpus.iter().map(|gpu| gpu.index).collect();
        Self { store, image, job: job.id.clone(), node: node.name.clone(), gpus }
    }
}

/// Each process is a step and a container of its own. They share folders in the store.
struct Steps {
    job: String,
    node: String,
    /// From `apptainer` to the command.
    prefix: Vec<String>,
    first: Vec<String>,
    binds: Vec<Bind>,
    folder: tempfile::TempDir,
}

impl Runtime for Apptainer<'_> {
    fn enclose(&self, spec: ContainerSpec) -> Result<Box<dyn Enclosure>> {
        let folder = self.store.scratch_dir()?;
        let own = |target: &str| folder.path().join(target.trim_start_matches('/'));
        for target in spec.volumes.iter().map(|volume| volume.target.as_str()).chain(["/tmp"]) {
            fs_err::create_dir_all(own(target))?;
        }
        for (name, text) in SCRIPTS {
            fs_err::write(own(CONTROL_DIR).join(name), text)?;
            fs_err::set_permissions(own(CONTROL_DIR).join(name), PermissionsExt::from_mode(0o755))?;
        }
        let mut env: Env = self.image.env.clone().into_iter().chain(spec.env).collect();
        let gpus = Vec::from_iter(self.gpus.iter().filter(|_| spec.gpu_access).map(ToString::to_string));
        env.insert("ROCR_VISIBLE_DEVICES".into(), if gpus.is_empty() { "-1".into() } else { gpus.join(",") });
        // Not in an argv, where the node's other users could read what was passed through.
        let exports =
            env.iter().map(|(name, value)| shell_words(["export", &format!("{name}={value}")]) + "\n");
        let mut file = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(own(CONTROL_DIR).join("env"))?;
        file.write_all(String::from_iter(exports).as_bytes())?;

        let scratch = ["/tmp", "/rocstack"].map(|target| Bind {
            source: own(target),
            target: target.to_owned(),
            read_only: false,
        });
        let binds = [scratch.to_vec(), spec.binds].concat();
        // Without --cleanenv, mpirun would see the step's one task as its whole allocation.
        let mut prefix = Vec::from(
            ["apptainer", "--silent", "exec", "--cleanenv", "--no-mount", "home,cwd,tmp"].map(String::from),
        );
        prefix.extend(binds.iter().flat_map(|bind| ["--mount".to_owned(), mount(bind)]));
        prefix.extend(["--pwd".to_owned(), spec.workdir.unwrap_or_default()]);
        prefix.push(Sandbox::folder(self.store, &self.image.digest()?).display().to_string());
        prefix.extend(
            ["bash", "-c", &format!(r#"source {CONTROL_DIR}/env; exec "$@""#), "bash"].map(String::from),
        );
        let (job, node) = (self.job.clone(), self.node.clone());
        Ok(Box::new(Steps { job, node, prefix, first: spec.argv, binds, folder }))
    }
}

/// Apptainer reads this as a line of CSV.
fn mount(Bind { source, target, read_only }: &Bind) -> String {
    let fields = [format!("source={}", source.display()), format!("destination={target}")];
    let [source, target] = fields.map(|field| field.replace('"', "\"\""));
    format!(r#"type=bind,"{source}","{target}"{}"#, if *read_only { ",ro" } else { "" })
}

impl Steps {
    /// Where a path of the container is here, unless `..` or a link leads it out of its folder.
    fn outside(&self, path: &Path) -> Option<PathBuf> {
        let within = self.binds.iter().filter_map(|bind| Some((bind, path.strip_prefix(&bind.target).ok()?)));
        let (bind, rest) = within.max_by_key(|(bind, _)| bind.target.len())?;
        let real = bind.source.join(rest).canonicalize().ok()?;
        real.starts_with(bind.source.canonicalize().ok()?).then_some(real)
    }
}

impl Enclosure for Steps {
    fn hold(&self, input: Body) -> Streamed {
        self.spawn(self.first.clone(), Some(input))
    }

    fn spawn(&self, argv: Vec<String>, input: Option<Body>) -> Streamed {
        let mut step = srun(&self.job, &self.node);
        step.args(&self.prefix).args(argv);
        spawn(step, input)
    }

    fn listing(&self) -> Result<Vec<String>> {
        let user = rustix::process::getuid().as_raw().to_string();
        let listed = super::text(srun(&self.job, &self.node).args([
            "ps",
            "-U",
            &user,
            "-o",
            "pid,stat,pcpu,rss,wchan:24,args",
        ]))?;
        Ok(listed.lines().map(String::from).collect())
    }

    /// Slurm says so in the log, with the node's name.
    fn starved(&self) -> bool {
        false
    }

    fn answers(&self) -> bool {
        true
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let missing = || Error::new(Kind::Missing, format!("there is no {path}"));
        let outside = self.outside(Path::new(path)).ok_or_else(missing)?;
        let name = path.rsplit('/').next().unwrap_or_default();
        let mut tar = tar::Builder::new(tempfile::tempfile_in(&self.folder)?);
        tar.follow_symlinks(false);
        let files = ignore::WalkBuilder::new(&outside).standard_filters(false).build().flatten();
        for file in files.filter(|file| file.file_type().is_some_and(|kind| kind.is_file())) {
            let rest = file.path().strip_prefix(&outside).unwrap_or(file.path());
            let entry = PathBuf::from_iter(Path::new(name).join(rest).components());
            tar.append_path_with_name(file.path(), entry).context(file.path().display())?;
        }
        let mut file = tar.into_inner()?;
        file.rewind()?;
        Ok(Box::new(file))
    }

    /// Its steps end with their streams.
    fn release(&mut self) -> Result<()> {
        Ok(())
    }
}
