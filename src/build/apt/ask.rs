//! Runs real apt in a throw-away container on a step's file system.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use crate::build::container::{CONTROL, proxy_env};
use crate::build::{Builder, bootstrap, needs_network};
use crate::engine::{ContainerSpec, Network, Volume};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::tar::Entry;
use crate::oci::{Blob, EntryPath};
use crate::plan::StepId;
use crate::recipe::{Archive, Base, Download, Repository};
use crate::rt::{self, streamed::Output};
use crate::source::pin_download;
use crate::text::{Lines, Tail, without_credentials};

/// What `apt.sh` is asked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Question {
    /// Where the base's repositories are.
    Roots,
    /// Which files some packages would add.
    Install,
    /// Which files a source package has.
    Source,
}

impl Builder<'_> {
    /// The `deb` lines that stand in for the base's own, if any do.
    pub(super) fn base_sources(&self) -> Result<Vec<String>> {
        let line = |mirror: &String, suite: &str| {
            if mirror.starts_with("deb ") { mirror.clone() } else { format!("deb {mirror} {suite}") }
        };
        match (&self.recipe.base, &self.session.apt.mirrors[..]) {
            (Base::Debian(suite), []) => {
                self.default_sources.get_or_init(|| bootstrap::default_sources(suite)).clone()
            }
            (Base::Debian(suite), mirrors) => {
                Ok(mirrors.iter().map(|mirror| line(mirror, &format!("{suite} main"))).collect())
            }
            (_, mirrors) => Ok(mirrors.iter().map(|mirror| line(mirror, "@SUITE@")).collect()),
        }
    }

    /// The files that `apt.sh` reads.
    fn apt_files(&self, step: Option<StepId>, task: &Task) -> Result<Vec<(String, Vec<u8>)>> {
        let mut conf = self.session.apt.options().to_vec();
        let mut files = vec![(
            "mirrors".to_owned(),
            self.base_sources()?.iter().map(|line| format!("{line}\n")).collect::<String>().into_bytes(),
        )];
        // A minimal base has no certificates, and none has those of a company's proxy.
        if let Ok(bundle) = std::fs::read(
            std::env::var_os("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into()),
        ) {
            files.push(("ca.crt".to_owned(), bundle));
            conf.push(format!("Acquire::https::CAInfo \"{CONTROL}/ca.crt\";"));
        }
        files.push(("apt.conf".to_owned(), (conf.join("\n") + "\n").into_bytes()));
        let repositories = step.map(|id| self.plan.repositories(id)).unwrap_or_default();
        // apt wants one list of keys wherever a repository is named.
        let mut keys: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for Archive { url, key } in repositories.iter().filter_map(|repository| repository.archive.as_ref()) {
            let (key_file, key) = self.repository_key(key, task)?;
            keys.entry(url.trim_end_matches('/')).or_default().insert(format!("{CONTROL}/{key_file}"));
            files.push((key_file, key));
        }
        let mut lines = BTreeSet::new();
        for (index, Repository { archive, suite, components, priority }) in
            repositories.into_iter().enumerate()
        {
            let (place, pin) = match archive {
                // apt would otherwise keep away from a suite such as experimental.
                None => ("@MIRROR@".to_owned(), Some((format!("release {suite}"), priority.unwrap_or(500)))),
                Some(Archive { url, .. }) => {
                    let keys: Vec<_> =
                        keys.get(url.trim_end_matches('/')).into_iter().flatten().cloned().collect();
                    let parsed = reqwest::Url::parse(url).ok();
                    let host = parsed.as_ref().and_then(|url| url.host_str());
                    let pin = host.map(|host| format!("origin \"{host}\"")).zip(*priority);
                    (format!("[signed-by={}] {url}", keys.join(",")), pin)
                }
            };
            let name = format!("extra-{index:03}");
            let line = format!("deb {place} {suite} {}\n", components.join(" "));
            if lines.insert(line.clone()) {
                files.push((format!("repositories/{name}.list"), line.into_bytes()));
            }
            if let Some((pin, priority)) = pin {
                let preference = format!("Package: *\nPin: {pin}\nPin-Priority: {priority}\n");
                files.push((format!("preferences.d/{name}"), preference.into_bytes()));
            }
        }
        Ok(files)
    }

    /// A key, and the file name by which apt knows its format.
    fn repository_key(&self, key: &Download, task: &Task) -> Result<(String, Vec<u8>)> {
        let downloader = &self.session.downloader;
        let digest = pin_download(&self.pins, downloader, key, &[], task)?;
        let blob = downloader.fetch_one(key, Some(&digest), task)?;
        let key = fs_err::read(self.session.store.blob_path(&blob.digest))?;
        let extension = if key.contains_str("-----BEGIN PGP") { "asc" } else { "gpg" };
        Ok((format!("{}.{extension}", digest.hex()), key))
    }

    /// The names of the packages installed beneath a step, and all that they and `debs` provide.
    pub(super) fn package_names(&self, step: StepId, debs: &[Blob], task: &Task) -> Result<String> {
        let script = r"dpkg-query -Wf '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed ' &&
            find . -name '*.deb' -exec dpkg-deb --field {} Provides ';'";
        let container = self.session.engine()?.create(&ContainerSpec {
            image: self.load_file_system(&self.plan.steps[step].beneath, task)?,
            argv: ["bash", "-c", script].map(String::from).into(),
            workdir: Some(CONTROL.to_owned()),
            volumes: vec![Volume::scratch(CONTROL)],
            ..Default::default()
        })?;
        container.upload(CONTROL, |tar| {
            for deb in debs {
                let name = EntryPath::new(format!("{}.deb", deb.digest.hex()))?;
                tar.append(&name, &Entry::file(deb.size), self.session.store.read_blob(deb)?)?;
            }
            Ok(())
        })?;
        container.output()
    }

    /// Runs `apt.sh` with the repositories that `step` sees.
    pub(super) fn ask_apt(
        &self,
        step: Option<StepId>,
        question: Question,
        packages: &[String],
        task: &Task,
    ) -> Result<String> {
        let online = question != Question::Roots;
        if online && self.options.isolated {
            return Err(needs_network("asking apt"));
        }
        let files =
            if online { self.apt_files(step, task)? } else { vec![("apt.conf".to_owned(), Vec::new())] };
        let verb = match question {
            Question::Roots => "roots",
            Question::Install => "install",
            Question::Source => "source",
        };
        let script = ["bash", "-c", include_str!("apt.sh"), "apt.sh", verb].map(String::from);
        // Sources are pinned before any layer is built, so those questions go to the base alone.
        let beneath = step.map_or(&[][..], |id| &self.plan.steps[id].beneath);
        let is_built = question != Question::Source && beneath.iter().all(|id| self.made(*id).is_ok());
        let image = self.load_file_system(if is_built { beneath } else { &[] }, task)?;
        // apt wants its lists to itself.
        let (engine, mut lists) = (self.session.engine()?, rt::lock(&self.apt_lists));
        let lists = match &mut *lists {
            Some(lists) => lists,
            none => none.insert(engine.job_volume()?),
        };
        let container = engine.create(&ContainerSpec {
            image,
            argv: [&script, packages].concat(),
            env: if online { proxy_env() } else { Default::default() },
            // The mirror is one that this machine can reach, perhaps on its loopback.
            network: if online { Network::Host } else { Network::None },
            volumes: vec![Volume::scratch(CONTROL), lists.at("/tmp/.rocstack-lists")],
            ..Default::default()
        })?;
        task.phase("asking apt");
        container
            .upload(CONTROL, |tar| files.iter().try_for_each(|(name, content)| tar.file(name, content)))?;
        let (mut listing, mut lines, mut tail) = (Vec::new(), Lines::default(), Tail::default());
        let mut running = container.start()?;
        running.follow(None, |stream, bytes| {
            if stream == Output::Stdout {
                listing.extend_from_slice(bytes);
            }
            lines.feed(bytes, |line| {
                if !["root ", "Get:", "Hit:"].iter().any(|start| line.starts_with(start)) {
                    tail.push(&without_credentials(line));
                }
            });
            Ok(())
        })?;
        let error = match running.status()? {
            0 => return Ok(listing.to_str_lossy().into_owned()),
            96 | 127 => Error::input("the base has no apt, or no bash")
                .help("`packages`, `build_packages` and `debian` sources need a Debian or Ubuntu base"),
            97 => Error::environment("apt cannot read its repositories").help(
                "check the mirror (--apt-mirror), apt's options (--apt-option) and each repository's key",
            ),
            _ => Error::input("apt cannot satisfy the request")
                .help("check the names; a base with no apt sources of its own needs --apt-mirror"),
        };
        Err(Error {
            site: step.map(|id| self.plan.steps[id].layer.site.clone()),
            ..error.output(&tail.text())
        })
    }
}
