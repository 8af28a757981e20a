//! One case's turn in a Pod. A Pod holds its node for the whole run, and is reset for each case.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use itertools::Itertools;

use super::link::Link;
use super::pods::Pod;
use crate::error::{Error, Kind, Result};
use crate::model::host::Gpu;
use crate::oci::EntryPath;
use crate::oci::tar::{self, Entry};
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::runtime::{Container, ContainerSpec};
use crate::store::Store;
use crate::text::shell_words;

/// The script that sets up each command of a case. It keeps the variables out of the Pod's spec and the API's
/// requests, which others can read.
const ENTER: &str = "/rocstack/enter";
/// Holds the files that are the same for every case, so `tasks.sh` leaves it in place.
const KEPT_FOLDER: &str = "/rocstack/tools/";
/// The exit status of `tasks.sh` for a missing path.
const MISSING_STATUS: i64 = 44;

pub struct PodContainer {
    link: Arc<Link>,
    store: Arc<Store>,
    first_command: Vec<String>,
    has_terminal: bool,
    /// The Pod's count of OOM kills before this case.
    earlier_kills: String,
}

impl PodContainer {
    /// `kept` names the files that the Pod still has from earlier cases, which are not sent again.
    pub fn create(
        Pod { link, status }: &Pod,
        store: &Arc<Store>,
        kept: &mut BTreeSet<String>,
        gpus: &[Gpu],
        spec: ContainerSpec,
    ) -> Result<Self> {
        let mut archive = Vec::new();
        let mut tar = tar::Writer::new(&mut archive);
        for volume in &spec.volumes {
            tar.dir(&volume.target, 0o755)?;
        }
        tar.file(ENTER, enter_script(&spec, gpus).as_bytes())?;
        for (path, content) in spec.files.iter().filter(|(path, _)| !kept.contains(path)) {
            tar.append(
                &EntryPath::new(path)?,
                &Entry {
                    mode: 0o755,
                    ..Entry::file(content.len() as u64)
                },
                &content[..],
            )?;
        }
        tar.finish()?;
        let earlier_kills = link.output(
            &link.task(&[vec!["renew"], status.own_folders()].concat()),
            Some(stream::iter([Ok(Bytes::from(archive))]).boxed()),
        )?;
        if let Some(folder) = spec.workdir.as_deref().filter(|folder| *folder != "/tmp") {
            let (status, errors) = link.run(
                &["mkdir", "-p", "--", folder].map(String::from),
                None,
                |_| Ok(()),
            )?;
            if status != 0 {
                return Err(Error::input(format!("the workdir {folder} cannot be made"))
                    .output(&errors)
                    .help("on Kubernetes the image is read-only: choose a folder that it has, or one in /tmp"));
            }
        }
        kept.extend(
            spec.files
                .into_iter()
                .map(|(path, _)| path)
                .filter(|path| path.starts_with(KEPT_FOLDER)),
        );
        Ok(Self {
            link: link.clone(),
            store: store.clone(),
            first_command: spec.argv,
            has_terminal: spec.tty,
            earlier_kills,
        })
    }

    fn enter(&self, argv: Vec<String>, input: Option<Body>, has_terminal: bool) -> Process {
        self.link.exec(
            &[vec!["bash".to_owned(), ENTER.to_owned()], argv].concat(),
            input,
            has_terminal,
        )
    }
}

fn enter_script(spec: &ContainerSpec, gpus: &[Gpu]) -> String {
    let folder = shell_words([spec.workdir.as_deref().unwrap_or("/tmp")]);
    let mut script = format!("ulimit -S -l hard -n hard\ncd {folder} || exit\n");
    // The Pod has the GPUs of the case that needs the most.
    let visible = if spec.gpu_access {
        gpus.iter().map(|gpu| gpu.index).join(",")
    } else {
        "-1".to_owned()
    };
    script += &format!("export ROCR_VISIBLE_DEVICES={visible}\n");
    for (name, value) in &spec.env {
        script += &shell_words(["export", &format!("{name}={value}")]);
        script.push('\n');
    }
    script + "exec -- \"$@\"\n"
}

impl Container for PodContainer {
    fn start(&self, input: Option<Body>) -> Process {
        self.enter(self.first_command.clone(), input, self.has_terminal)
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        self.enter(argv, input, false)
    }

    fn signal(&self, signal: &str) {
        let _ = self.link.output(&self.link.task(&["signal", signal]), None);
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.link.resize(rows, columns);
    }

    fn processes(&self) -> Result<Vec<String>> {
        Ok(self
            .link
            .output(&self.link.task(&["processes"]), None)?
            .lines()
            .map(String::from)
            .collect())
    }

    fn ran_out_of_memory(&self) -> Result<bool> {
        Ok(self.link.output(&self.link.task(&["memory_kills"]), None)? != self.earlier_kills)
    }

    fn answers(&self) -> bool {
        self.link.answers()
    }

    /// Copies the whole archive to a file first, because only the exit status shows that it is complete.
    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut file = self.store.scratch_file()?;
        match self
            .link
            .run(&self.link.task(&["archive", folder, name]), None, |bytes| {
                Ok(file.write_all(bytes)?)
            })? {
            (0, _) => {}
            (MISSING_STATUS, _) => {
                return Err(Error::new(Kind::Missing, format!("there is no {path}")));
            }
            (_, errors) => {
                return Err(
                    Error::environment(format!("cannot copy {path} out of its Pod"))
                        .output(&errors),
                );
            }
        }
        file.rewind()?;
        Ok(Box::new(file))
    }

    /// Does nothing: the next case clears this one's leftovers, or they go with the Pod.
    fn remove(&mut self) -> Result<()> {
        Ok(())
    }
}
