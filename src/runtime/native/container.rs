//! A native container: a folder, and the helpers that work in it.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use futures_util::StreamExt;
use itertools::Itertools;
use rustix::fs::{FileType, major, minor};
use rustix::process::{Resource, getrlimit};

use super::config::{DeviceNumber, SHARED_FILES, Settings};
use super::helper::{Chore, Helper, Layout, error_in};
use super::ids::Ids;
use super::job::{Job, remove, remove_container};
use super::terminal::Terminal;
use super::{Native, layers};
use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::oci::image::ImageConfig;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, EntryPath};
use crate::rt::running::{self, Process, ProcessEvent};
use crate::rt::stream::Body;
use crate::rt::{self, process};
use crate::runtime::{
    Container, ContainerSpec, LocalContainer, MAX_OPEN_FILES, Runtime, Touched, Visit, Wanted,
    WriteLayer, WriteTar,
};

/// The first process's status after a refusal.
const REFUSED: i64 = 125;

pub struct NativeContainer {
    ids: Ids,
    pub(super) folder: PathBuf,
    /// The folder of all unpacked layers.
    layers: PathBuf,
    terminal: Option<Terminal>,
    job: Arc<Job>,
}

impl Native {
    pub(super) fn create_container(
        &self,
        image: &ImageConfig,
        spec: &ContainerSpec,
    ) -> Result<NativeContainer> {
        self.admit(spec)?;
        // A login's soft limit is far below an engine's, and too low for a large link.
        let most = getrlimit(Resource::Nofile)
            .maximum
            .map(|most| most.min(MAX_OPEN_FILES).cast_signed());
        let spec = &ContainerSpec {
            open_files: spec.open_files.or(most),
            ..spec.clone()
        };
        for bind in &spec.binds {
            fs_err::metadata(&bind.source).context(format_args!("mounting {}", bind.target))?;
        }
        let job = self.job()?;
        let container = NativeContainer {
            ids: self.ids,
            folder: job.new_container()?,
            layers: self.layers.clone(),
            terminal: spec.tty.then(Terminal::open).transpose()?,
            job: job.clone(),
        };
        let folder = &container.folder;
        let volumes = self.make_volumes(folder, spec)?;
        let settings = Settings {
            spec,
            image,
            ids: self.ids,
            folder,
            init: &job.init(),
            volumes: &volumes,
            devices: &device_numbers(spec)?,
            machine_name: &self.info.hostname,
        };
        write_files(&settings)?;

        // Without root, the caller is the container's root.
        let keeps_groups = self.ids == Ids::One || spec.runs_as_caller && self.ids != Ids::Root;
        let layout = Layout {
            folder: folder.clone(),
            // overlayfs refuses a layer twice, and the upper of the two says it all.
            layers: image
                .diff_ids
                .iter()
                .rev()
                .unique()
                .map(|id| self.layers.join(id.hex()))
                .collect(),
            binds: spec
                .binds
                .iter()
                .map(|bind| (bind.source.clone(), bind.target.clone()))
                .collect(),
            workdir: settings.workdir().to_owned(),
            user: spec
                .user
                .clone()
                .filter(|_| !spec.runs_as_caller)
                .unwrap_or_else(|| "0:0".to_owned()),
            groups: spec.groups.clone(),
            keeps_groups,
            oci_runtime: self.oci_runtime.clone(),
            volumes,
        };
        layout.write()?;
        Ok(container)
    }

    fn make_volumes(
        &self,
        container: &Path,
        spec: &ContainerSpec,
    ) -> Result<Vec<(PathBuf, String)>> {
        let mut volumes = Vec::new();
        for (index, volume) in spec.volumes.iter().enumerate() {
            let folder = match &volume.name {
                Some(name) => self.scratch.volumes().join(name),
                None => container.join(format!("volume-{index}")),
            };
            if !folder.exists() {
                fs_err::create_dir_all(&folder)?;
                set_mode(&folder, if spec.runs_as_caller { 0o1777 } else { 0o755 })?;
            }
            for (path, content) in &spec.files {
                if let Ok(inner) = Path::new(path).strip_prefix(&volume.target) {
                    let file = folder.join(inner);
                    fs_err::create_dir_all(file.parent().unwrap_or(&folder))?;
                    fs_err::write(&file, content)?;
                    set_mode(&file, 0o755)?;
                }
            }
            volumes.push((folder, volume.target.clone()));
        }
        Ok(volumes)
    }
}

/// The numbers of the container's devices, each of which may be a folder of them.
fn device_numbers(spec: &ContainerSpec) -> Result<Vec<DeviceNumber>> {
    let mut numbers = Vec::new();
    for device in &spec.devices {
        let nodes = ignore::WalkBuilder::new(fs_err::canonicalize(&device.source)?)
            .standard_filters(false)
            .build();
        for node in nodes.flatten().filter_map(|node| node.metadata().ok()) {
            let kind = match FileType::from_raw_mode(node.mode()) {
                FileType::CharacterDevice => 'c',
                FileType::BlockDevice => 'b',
                _ => continue,
            };
            numbers.push((kind, major(node.rdev()), minor(node.rdev())));
        }
    }
    Ok(numbers)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::set_permissions(path, PermissionsExt::from_mode(mode))
}

/// Writes the OCI runtime's settings, and the files that are mounted in the container.
fn write_files(settings: &Settings<'_>) -> Result<()> {
    let of_host = |name: &str| {
        let text = settings
            .has_host_network()
            .then(|| std::fs::read(format!("/etc/{name}")));
        text.and_then(Result::ok)
    };
    let files = [
        ("config.json", serde_json::to_vec(&settings.to_json())?),
        ("hostname", format!("{}\n", settings.hostname()).into()),
        (
            "hosts",
            of_host("hosts").unwrap_or_else(|| settings.hosts().into()),
        ),
        ("resolv.conf", of_host("resolv.conf").unwrap_or_default()),
    ];
    for (name, content) in files
        .into_iter()
        .chain(SHARED_FILES.map(|name| (name, Vec::new())))
    {
        fs_err::write(settings.folder.join(name), content)?;
        set_mode(&settings.folder.join(name), 0o644)?;
    }
    Ok(())
}

/// The start of one of the `SHARED_FILES`.
fn read_shared(folder: &Path, name: &str) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(folder.join(name))
        .and_then(|file| file.take(8192).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The first process's status, unless it is the helper's, the OCI runtime's or that of a refusal.
pub fn status_of(ids: Ids, folder: &Path, status: Result<i64>) -> Result<i64> {
    let refusal = read_shared(folder, "refusal");
    if !refusal.is_empty() {
        let (ids, why) = (ids.description(), crate::text::printable(refusal.trim()));
        return Err(Error::environment(format!(
            "{ids}, this cannot give the bytes that root would: {why}"
        ))
        .help("build it as root or on Docker, and take its layer from a cache"));
    }
    let has_started = folder.join("pid").metadata().is_ok_and(|pid| pid.len() > 0);
    if !has_started || matches!(status, Ok(REFUSED)) {
        // A full disk has no room for the reason, so a write of our own has to find it.
        fs_err::write(folder.join("room"), vec![0; 1 << 20]).context("running a container")?;
    }
    if has_started {
        return status;
    }
    let report =
        std::fs::read(folder.join("failure")).or_else(|_| std::fs::read(folder.join("log")));
    let status = status.ok().and_then(|status| status.try_into().ok());
    Err(error_in(&report.unwrap_or_default(), status).about("starting a container"))
}

impl NativeContainer {
    fn helper(&self, chore: Chore) -> Result<Helper> {
        rt::check_interrupt()?;
        Helper::start(self.ids, &self.folder, chore)
    }

    fn read_files<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a EntryPath>,
        visit: Visit<'_>,
    ) -> Result<()> {
        let archive = self.helper(Chore::Files)?.feed(|list| {
            for path in paths {
                list.write_all(&[path.as_bytes(), b"\0"].concat())?;
            }
            Ok(())
        })?;
        tar::read(archive, visit)
    }
}

impl Container for NativeContainer {
    fn start(&self, input: Option<Body>) -> Process {
        let (ids, folder) = (self.ids, self.folder.clone());
        let process =
            Helper::command(ids, &folder, Chore::Start).and_then(|command| match &self.terminal {
                Some(terminal) => terminal.run(command, input),
                None => Ok(running::spawn(command, input)),
            });
        let events = process.unwrap_or_else(Process::failed).events;
        Process::until_exit(events.map(move |event| match event {
            ProcessEvent::Exited(status) => ProcessEvent::Exited(status_of(ids, &folder, status)),
            event => event,
        }))
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        Helper::command(self.ids, &self.folder, Chore::Exec).map_or_else(
            Process::failed,
            |mut command| {
                command.args(argv);
                running::spawn(command, input)
            },
        )
    }

    /// A failure is ignored, for the process may have just ended.
    fn signal(&self, signal: &str) {
        let chore = Chore::Signal {
            name: signal.to_owned(),
        };
        let _ = Helper::start(self.ids, &self.folder, chore).and_then(|mut helper| helper.wait());
    }

    fn resize(&self, rows: u16, columns: u16) {
        if let Some(terminal) = &self.terminal {
            terminal.resize(rows, columns);
        }
    }

    fn processes(&self) -> Result<Vec<String>> {
        let first = fs_err::read_to_string(self.folder.join("pid"))?;
        let first = first
            .trim()
            .parse()
            .ok()
            .and_then(rustix::process::Pid::from_raw);
        let all = first.map(rt::family::members).unwrap_or_default();
        let mut ps = Command::new("ps");
        ps.args(["-ww", "-o", "pid,stat,pcpu,rss,wchan:24,args", "-p"]);
        let listing =
            process::output(ps.arg(all.iter().map(|pid| pid.as_raw_nonzero()).join(",")))?;
        Ok(String::from_utf8_lossy(&listing)
            .lines()
            .map(String::from)
            .collect())
    }

    fn ran_out_of_memory(&self) -> Result<bool> {
        let events = read_shared(&self.folder, "memory");
        let mut kills = events
            .lines()
            .filter_map(|line| line.strip_prefix("oom_kill "));
        Ok(kills.any(|count| count != "0"))
    }

    fn answers(&self) -> bool {
        true
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let chore = Chore::Archive {
            path: path.to_owned(),
            has_whole_paths: false,
        };
        Ok(Box::new(self.helper(chore)?))
    }

    fn remove(&mut self) -> Result<()> {
        remove_container(self.ids, &self.folder)
    }
}

impl Drop for NativeContainer {
    fn drop(&mut self) {
        let _ = remove_container(self.ids, &self.folder);
    }
}

impl LocalContainer for NativeContainer {
    fn upload(&self, folder: &str, write: WriteTar<'_>) -> Result<()> {
        let helper = self.helper(Chore::Upload {
            into: folder.to_owned(),
        })?;
        let fed = helper.feed(|out| {
            let mut writer = tar::Writer::new(out);
            write(&mut writer)?;
            writer.finish()
        });
        fed.and_then(|mut helper| helper.wait())
            .context(format_args!("copying files to {folder} in a container"))
    }

    fn has_non_folder(&self, path: &str) -> Result<bool> {
        let mut is_other = false;
        self.read_files([&EntryPath::new(path)?], &mut |_, entry, _| {
            is_other = entry.node != Node::Dir;
            Ok(())
        })?;
        Ok(is_other)
    }

    fn touched(&self) -> Result<Vec<Touched>> {
        let mut list = Vec::new();
        self.helper(Chore::Touched)?.read_to_end(&mut list)?;
        let mut touched = Vec::new();
        for line in list.split(|byte| *byte == 0) {
            match line {
                [b'+', path @ ..] => touched.push(Touched::Written(EntryPath::new(path)?)),
                [b'-', path @ ..] => touched.push(Touched::Deleted(EntryPath::new(path)?)),
                [b'=', numbered @ ..] => touched.push(Touched::Linked(EntryPath::new(numbered)?)),
                _ => {}
            }
        }
        Ok(touched)
    }

    fn read(&self, wanted: Wanted<'_>, task: &Task, visit: Visit<'_>) -> Result<()> {
        let visit: Visit<'_> =
            &mut |path, entry, content| visit(path, entry, &mut task.meter(content));
        match wanted {
            Wanted::Prefix(prefix) => {
                let chore = Chore::Archive {
                    path: format!("/{prefix}"),
                    has_whole_paths: true,
                };
                tar::read(self.helper(chore)?, visit)
            }
            Wanted::Files(files) => self.read_files(files, visit),
            Wanted::Root { listed: None, .. } => tar::read(self.helper(Chore::Root)?, visit),
            Wanted::Root {
                changed,
                listed: Some(listed),
            } => {
                let mut unread = BTreeSet::new();
                for (path, entry) in listed {
                    if changed.contains(path) {
                        unread.insert(path);
                    } else {
                        visit(path.clone(), entry.clone(), &mut io::empty())?;
                    }
                }
                self.read_files(unread.clone(), &mut |path, entry, content| {
                    unread.remove(&path);
                    visit(path, entry, content)
                })?;
                match unread.first() {
                    Some(path) => Err(Error::environment(format!(
                        "/{path} has gone since the build listed it"
                    ))
                    .help("end any process that the script leaves running")),
                    None => Ok(()),
                }
            }
        }
    }

    fn stream_layer(
        &self,
        wanted: Wanted<'_>,
        task: &Task,
        write: WriteLayer<'_>,
    ) -> Result<Option<Blob>> {
        match wanted {
            Wanted::Root { .. } => Ok(None),
            _ => write(&mut |visit| self.read(wanted, task, visit)),
        }
    }

    fn give_up_prefix(&self, prefix: &EntryPath, layer: &Blob) -> Result<()> {
        let into = self.job.new_folder()?;
        let chore = Chore::Adopt {
            prefix: prefix.clone(),
            into: into.clone(),
        };
        self.helper(chore)?.wait()?;
        layers::commit(&into, &self.layers.join(layer.digest.hex()))?;
        remove(self.ids, &into)
    }
}
