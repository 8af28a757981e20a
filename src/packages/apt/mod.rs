//! Runs real apt in a throw-away container.

pub mod bootstrap;
pub mod download;
pub mod listing;
pub mod pinning;
pub mod settings;
pub mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use self::listing::{date_in, parse_listing, roots_in};
use self::sources::{OWN_SUITE, OwnSources, url_in};
use super::AptSettings;
use crate::error::{Error, Position, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::image::Env;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest, EntryPath};
use crate::recipe::{AptRepository, Archive, Base, Download};
use crate::rt::lock;
use crate::rt::running::Channel;
use crate::rt::transcript::Transcript;
use crate::runtime::docker::{JobVolume, LazyEngine};
use crate::runtime::{ContainerSpec, Network, Volume};
use crate::source::download::Downloader;
use crate::source::lock::Pins;
use crate::source::pin_download;
use crate::store::Store;
use crate::text::{Tail, without_secrets};

/// Where `apt.sh` finds its files.
const FOLDER: &str = "/tmp/.rocstack";

/// This machine's proxy variables, for a container that has the network.
pub fn proxy_env() -> Env {
    let names = [
        "http_proxy",
        "https_proxy",
        "no_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
    ];
    names
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
        .collect()
}

/// Those that this machine trusts. A minimal base has none, and no base has that of a company's proxy.
pub fn certificate_authorities() -> Option<Vec<u8>> {
    let path =
        std::env::var_os("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into());
    std::fs::read(path).ok()
}

/// A file system for apt to look at.
pub struct AptRoot<'a> {
    /// Besides the base's.
    pub repositories: Vec<&'a AptRepository>,
    /// Puts it on the engine, and gives its name there.
    pub load: Box<dyn Fn() -> Result<String> + Sync + 'a>,
    /// The layer that errors point at.
    pub position: Option<&'a Position>,
}

pub struct Apt {
    store: Arc<Store>,
    engine: Arc<LazyEngine>,
    downloader: Arc<Downloader>,
    pins: Arc<Pins>,
    settings: Arc<AptSettings>,
    /// Of a `debian` base.
    suite: Option<String>,
    /// No container may have this host's network.
    is_isolated: bool,
    /// Where its containers keep the package lists for each other.
    lists: Mutex<Option<JobVolume>>,
}

impl Apt {
    pub fn new(
        store: Arc<Store>,
        engine: Arc<LazyEngine>,
        downloader: Arc<Downloader>,
        pins: Arc<Pins>,
        settings: Arc<AptSettings>,
        base: &Base,
        is_isolated: bool,
    ) -> Self {
        let suite = match base {
            Base::Debian(suite) => Some(suite.clone()),
            Base::Image(_) | Base::Rootfs(_) => None,
        };
        Self {
            store,
            engine,
            downloader,
            pins,
            settings,
            suite,
            is_isolated,
            lists: Mutex::default(),
        }
    }

    /// The files that installing `packages` would add.
    pub fn files_to_install(
        &self,
        root: &AptRoot<'_>,
        packages: &[String],
        task: &Task,
    ) -> Result<PackagesPin> {
        let arguments = [&["install".to_owned()], packages].concat();
        let listing = self.ask_online(root, &arguments, task)?;
        Ok(PackagesPin {
            packages: parse_listing(&listing)?,
            covers_scripts: true,
            listed: date_in(&listing),
        })
    }

    /// The files of a source package.
    pub fn source_files(
        &self,
        root: &AptRoot<'_>,
        package: &str,
        task: &Task,
    ) -> Result<Vec<ArchiveFile>> {
        parse_listing(&self.ask_online(root, &["source".to_owned(), package.to_owned()], task)?)
    }

    /// The URLs under which most packages are found. Given any mirror, this looks into no `root`.
    pub fn mirror_urls(&self, root: Option<&AptRoot<'_>>) -> Result<Vec<String>> {
        let mirrors = self.base_sources()?;
        let mut urls = Vec::new();
        if let Some(root) = root {
            urls.extend(archives(root).map(|archive| archive.url.as_str()));
        }
        urls.extend(mirrors.iter().filter_map(|line| url_in(line)));
        let mut urls = web_roots(&urls);
        if let Some(root) = root.filter(|_| mirrors.is_empty()) {
            urls.extend(self.own_urls(root)?);
        }
        Ok(urls.into_iter().unique().collect())
    }

    /// The URLs in `root`'s own sources that no mirror stands for, such as a vendor's.
    pub fn own_urls(&self, root: &AptRoot<'_>) -> Result<Vec<String>> {
        let own = self.own_sources(root)?;
        Ok(web_roots(&own.urls_beside(&self.base_sources()?)))
    }

    fn own_sources(&self, root: &AptRoot<'_>) -> Result<OwnSources> {
        let container = self.engine.get()?.create(&ContainerSpec {
            image: (root.load)()?,
            argv: ["bash", "-c", sources::PRINT].map(String::from).into(),
            ..Default::default()
        })?;
        let mut printed = Vec::new();
        // With no bash there are no sources, and `apt.sh` fails with the reason.
        container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                printed.extend_from_slice(bytes);
            }
            Ok(())
        })?;
        self.engine.discard(container);
        Ok(OwnSources::parse(&printed.to_str_lossy()))
    }

    /// How to get `file` once the mirror has dropped it.
    pub fn snapshot_help(&self, file: &ArchiveFile) -> String {
        /// A snapshot is taken a little after the date in the archive's lists.
        const DELAY: SignedDuration = SignedDuration::from_hours(3);
        let pins = self.pins.all::<PackagesPin>();
        let pin = pins.iter().find(|pin| {
            pin.packages
                .iter()
                .any(|pinned| pinned.sha256 == file.sha256)
        });
        let listed = pin.and_then(|pin| pin.listed.as_ref()?.parse::<Timestamp>().ok());
        let Some(time) = listed.and_then(|listed| listed.checked_add(DELAY).ok()) else {
            return "naming a snapshot mirror with --apt-mirror".to_owned();
        };
        match self
            .suite
            .as_ref()
            .and_then(|suite| bootstrap::snapshot_urls(suite, time))
        {
            Some([main, security]) => {
                format!("adding `--apt-mirror {main} --apt-mirror {security}`")
            }
            None => format!("naming a snapshot mirror of {time} with --apt-mirror"),
        }
    }

    /// The names of the installed packages, and of all that they and `debs` provide.
    pub fn provided_names(&self, root: &AptRoot<'_>, debs: &[Blob]) -> Result<BTreeSet<String>> {
        let script = r"dpkg-query -Wf '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed ' &&
            find . -name '*.deb' -exec dpkg-deb --field {} Provides ';'";
        let container = self.engine.get()?.create(&ContainerSpec {
            image: (root.load)()?,
            argv: ["bash", "-c", script].map(String::from).into(),
            workdir: Some(FOLDER.to_owned()),
            volumes: vec![Volume::scratch(FOLDER)],
            ..Default::default()
        })?;
        container.upload(FOLDER, |tar| {
            for deb in debs {
                let name = EntryPath::new(format!("{}.deb", deb.digest.hex()))?;
                tar.append(&name, &Entry::file(deb.size), self.store.blobs.read(deb)?)?;
            }
            Ok(())
        })?;
        Ok(container
            .output()?
            .split([' ', ',', '\n'])
            .map(String::from)
            .collect())
    }

    /// The `deb` lines that stand for the distribution's archives, if any do.
    fn base_sources(&self) -> Result<Vec<String>> {
        let suite = match &self.suite {
            Some(suite) if self.settings.mirrors.is_empty() => {
                return bootstrap::default_sources(suite);
            }
            Some(suite) => format!("{suite} main"),
            None => OWN_SUITE.to_owned(),
        };
        let line = |mirror: &String| {
            if mirror.starts_with("deb ") {
                mirror.clone()
            } else {
                format!("deb {mirror} {suite}")
            }
        };
        Ok(self.settings.mirrors.iter().map(line).collect())
    }

    fn ask_online(&self, root: &AptRoot<'_>, arguments: &[String], task: &Task) -> Result<String> {
        if self.is_isolated {
            return Err(super::network_refusal("asking apt"));
        }
        let mirrors = self.base_sources()?;
        let own = self.own_sources(root)?;
        let mut named = Vec::new();
        for repository in &root.repositories {
            if let Some(archive) = &repository.archive {
                named.push((archive.url.trim_end_matches('/'), repository.suite.as_str()));
            }
        }
        let mut files = Vec::new();
        for (name, text) in own.files(&mirrors, &named) {
            files.push((format!("sources.list.d/{name}"), text.into_bytes()));
        }
        let mut conf = self.settings.options().to_vec();
        if let Some(authorities) = certificate_authorities() {
            files.push(("ca.crt".to_owned(), authorities));
            conf.push(format!("Acquire::https::CAInfo \"{FOLDER}/ca.crt\";"));
        }
        files.push(("apt.conf".to_owned(), (conf.join("\n") + "\n").into_bytes()));
        files.extend(self.repository_files(root, own.main_archive(&mirrors), task)?);
        self.run_script(root, arguments, &files, task)
    }

    /// The key, source line and priority of each extra repository. One with no `url` is a suite of `main_archive`.
    fn repository_files(
        &self,
        root: &AptRoot<'_>,
        main_archive: Option<&str>,
        task: &Task,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let mut files = Vec::new();
        // apt wants one list of keys wherever a repository is named.
        let mut keys: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for Archive { url, key } in archives(root) {
            let (name, content) = self.key_file(key, task)?;
            keys.entry(url.trim_end_matches('/'))
                .or_default()
                .insert(format!("{FOLDER}/{name}"));
            files.push((name, content));
        }
        let mut lines = BTreeSet::new();
        for (index, repository) in root.repositories.iter().enumerate() {
            let suite = &repository.suite;
            let (options, url) = match (&repository.archive, main_archive) {
                (Some(Archive { url, .. }), _) => {
                    let keys = keys.get(url.trim_end_matches('/')).into_iter().flatten();
                    let keys = keys.map(String::as_str).collect_vec().join(",");
                    (format!("[signed-by={keys}] "), url.as_str())
                }
                (None, Some(url)) => (String::new(), url),
                (None, None) => {
                    let message = format!("the base has no mirror for the suite {suite}");
                    return Err(Error::environment(message).help("name one with --apt-mirror"));
                }
            };
            let components = repository.components.join(" ");
            let line = format!("deb {options}{url} {suite} {components}\n").into_bytes();
            if lines.insert(line.clone()) {
                files.push((
                    format!("sources.list.d/extra-{index:03}.list"),
                    line.clone(),
                ));
            }
            let label = Digest::of_json(&(url.trim_end_matches('/'), suite))?.hex();
            if let Some(preference) = preference(repository, &label) {
                // apt takes the first preference that matches, so the recipe's go before the base's.
                files.push((format!("preferences.d/000-{index:03}"), preference.into()));
                files.push((format!("labels/{label}"), line));
            }
        }
        Ok(files)
    }

    /// A key, under a file name by which apt knows its format.
    fn key_file(&self, key: &Download, task: &Task) -> Result<(String, Vec<u8>)> {
        let digest = pin_download(&self.pins, &self.downloader, key, &[], task)?;
        let blob = self.downloader.fetch_one(key, Some(&digest), task)?;
        let content = fs_err::read(self.store.blobs.path(&blob.digest))?;
        let extension = if content.contains_str("-----BEGIN PGP") {
            "asc"
        } else {
            "gpg"
        };
        Ok((format!("{}.{extension}", digest.hex()), content))
    }

    /// Runs `apt.sh`, and returns its standard output.
    fn run_script(
        &self,
        root: &AptRoot<'_>,
        arguments: &[String],
        files: &[(String, Vec<u8>)],
        task: &Task,
    ) -> Result<String> {
        let image = (root.load)()?;
        let engine = self.engine.get()?;
        // apt wants its lists to itself.
        let mut lists = lock(&self.lists);
        let lists = match &mut *lists {
            Some(lists) => lists,
            none => none.insert(engine.job_volume()?),
        };
        let script = ["bash", "-c", include_str!("apt.sh"), "apt.sh"].map(String::from);
        let container = engine.create(&ContainerSpec {
            image,
            argv: [&script, arguments].concat(),
            env: proxy_env(),
            // The mirror is one that this machine can reach, perhaps on its loopback.
            network: Network::Host,
            volumes: vec![Volume::scratch(FOLDER), lists.at("/tmp/.rocstack-lists")],
            ..Default::default()
        })?;
        task.phase(Phase::Resolving, "asking apt");
        container.upload(FOLDER, |tar| {
            files
                .iter()
                .try_for_each(|(name, content)| tar.file(name, content))
        })?;

        let mut listing = Vec::new();
        let mut transcript = Transcript::default();
        let mut complaints = Tail::default();
        let status = container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                listing.extend_from_slice(bytes);
            }
            transcript.write(bytes, |line| {
                if !["root ", "Date: ", "Get:", "Hit:"]
                    .iter()
                    .any(|start| line.starts_with(start))
                {
                    complaints.push(&without_secrets(line));
                }
            })
        })?;
        let error = match status {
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
            position: root.position.cloned(),
            ..error.output(&complaints.text())
        })
    }
}

fn archives<'a>(root: &AptRoot<'a>) -> impl Iterator<Item = &'a Archive> {
    root.repositories
        .iter()
        .copied()
        .filter_map(|repository| repository.archive.as_ref())
}

/// Those of `urls` that rocstack can download from, each with a slash at its end.
fn web_roots(urls: &[&str]) -> Vec<String> {
    let urls = urls.iter().filter(|url| url.starts_with("http"));
    roots_in(&urls.map(|url| format!("root {url}")).join("\n"))
}

/// The apt preference that gives a repository its priority. `apt.sh` gives the repository that `label`.
fn preference(repository: &AptRepository, label: &str) -> Option<String> {
    let priority = match repository.archive {
        // Without one, apt would keep away from a suite such as experimental.
        None => repository.priority.unwrap_or(500),
        Some(_) => repository.priority?,
    };
    let mut pins = Vec::new();
    for component in &repository.components {
        pins.push(format!("l={label},c={component}"));
    }
    if pins.is_empty() {
        pins.push(format!("l={label}"));
    }
    let stanza = |pin| format!("Package: *\nPin: release {pin}\nPin-Priority: {priority}\n");
    Some(pins.iter().map(stanza).join("\n"))
}
