//! Runs real apt in a throw-away container.

pub mod bootstrap;
pub mod download;
pub mod listing;
mod local;
pub mod pinning;
pub mod settings;
pub mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use itertools::Itertools;

use self::listing::{date_in, parse_listing, roots_in};
use self::sources::{OWN_SUITE, OwnSources, url_in};
use super::AptSettings;
use crate::error::{Error, Position, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::oci::Digest;
use crate::recipe::{AptRepository, Archive, Base, Download};
use crate::rt::http::proxy_env;
use crate::rt::lock;
use crate::rt::running::Channel;
use crate::rt::tls::certificate_authorities;
use crate::rt::transcript::Transcript;
use crate::runtime::{CONTROL, ContainerSpec, JobVolume, Network, Root, Volume};
use crate::session::Session;
use crate::source::download::Downloader;
use crate::source::lock::Pins;
use crate::source::pin_download;
use crate::text::{Tail, without_secrets};

/// A file system for apt to look at.
pub struct AptRoot<'a> {
    /// The repositories besides the base's own.
    pub repositories: Vec<&'a AptRepository>,
    /// Loads the file system into the runtime.
    pub load: Box<dyn Fn() -> Result<Root> + Sync + 'a>,
    /// The layer that errors point at.
    pub position: &'a Position,
}

/// Resolves, pins and downloads one recipe's Debian packages.
pub struct Apt {
    pub(super) session: Session,
    pub(super) pins: Arc<Pins>,
    /// Downloads the repositories' keys.
    downloader: Arc<Downloader>,
    /// Downloads packages, through apt's proxies.
    mirror: Downloader,
    settings: Arc<AptSettings>,
    /// The suite of a `debian` base.
    suite: Option<String>,
    /// No container may have this host's network.
    is_isolated: bool,
    /// Where the containers keep the package lists for each other.
    lists: Mutex<Option<Box<dyn JobVolume>>>,
}

impl Apt {
    pub fn new(
        session: Session,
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
        let (store, shared) = (session.store.clone(), settings.clone());
        Self {
            mirror: Downloader::new(store, session.is_offline, move || shared.proxies()),
            session,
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
        self.files_for("install", root, packages, task)
    }

    /// `verb` is one of `apt.sh`'s.
    fn files_for(
        &self,
        verb: &str,
        root: &AptRoot<'_>,
        packages: &[String],
        task: &Task,
    ) -> Result<PackagesPin> {
        let listing = self.ask_online(root, verb, packages, task)?;
        Ok(PackagesPin {
            packages: parse_listing(&listing)?,
            covers_scripts: true,
            listed: date_in(&listing),
            builds: Vec::new(),
        })
    }

    /// The URLs under which most packages are found. Given any mirror, this looks into no `root`.
    fn mirror_urls(&self, root: Option<&AptRoot<'_>>) -> Result<Vec<String>> {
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
    fn own_urls(&self, root: &AptRoot<'_>) -> Result<Vec<String>> {
        let own = self.own_sources(root)?;
        Ok(web_roots(&own.urls_beside(&self.base_sources()?)))
    }

    fn own_sources(&self, root: &AptRoot<'_>) -> Result<OwnSources> {
        let spec = ContainerSpec::bash(&["-c", sources::PRINT]);
        let container = self.session.runtime()?.create(&(root.load)()?, &spec)?;
        let mut printed = Vec::new();
        // With no bash there are no sources, and `apt.sh` fails with the reason.
        container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                printed.extend_from_slice(bytes);
            }
            Ok(())
        })?;
        self.session.runtime.discard(container);
        Ok(OwnSources::parse(&printed.to_str_lossy()))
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

    /// Gives `apt.sh` its sources and keys, and returns what it prints.
    fn ask_online(
        &self,
        root: &AptRoot<'_>,
        verb: &str,
        packages: &[String],
        task: &Task,
    ) -> Result<String> {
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
            conf.push(format!("Acquire::https::CAInfo \"{CONTROL}/ca.crt\";"));
        }
        files.push(("apt.conf".to_owned(), (conf.join("\n") + "\n").into_bytes()));
        files.extend(self.repository_files(root, own.main_archive(&mirrors), task)?);
        let mut spec = ContainerSpec::bash(&["-c", include_str!("apt.sh"), "apt.sh", verb]);
        spec.argv.extend_from_slice(packages);
        self.run_script(root, spec, &files, task)
    }

    /// The key, source line and priority of each extra repository. A repository with no `url` is a suite of
    /// `main_archive`.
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
            let Some(key) = key else { continue };
            let (name, content) = self.key_file(key, task)?;
            keys.entry(url.trim_end_matches('/'))
                .or_default()
                .insert(format!("{CONTROL}/{name}"));
            files.push((name, content));
        }
        let mut lines = BTreeSet::new();
        for (index, repository) in root.repositories.iter().enumerate() {
            let suite = &repository.suite;
            let (options, url) = match (&repository.archive, main_archive) {
                (Some(Archive { url, key: None }), _) => {
                    ("[trusted=yes] ".to_owned(), url.as_str())
                }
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
                let name = format!("sources.list.d/extra-{index:03}.list");
                files.push((name, line.clone()));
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
        let content = fs_err::read(self.session.store.blobs.path(&blob.digest))?;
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
        mut spec: ContainerSpec,
        files: &[(String, Vec<u8>)],
        task: &Task,
    ) -> Result<String> {
        let (loaded, runtime) = ((root.load)()?, self.session.runtime()?);
        // apt wants its lists to itself.
        let mut lists = lock(&self.lists);
        let lists = match &mut *lists {
            Some(lists) => lists,
            none => none.insert(runtime.job_volume()?),
        };
        let lists = Volume {
            name: Some(lists.name().to_owned()),
            target: "/tmp/.rocstack-lists".to_owned(),
        };
        spec.volumes = vec![Volume::scratch(CONTROL), lists];
        spec.env = proxy_env();
        // The mirror is one that this machine can reach, perhaps on its loopback.
        spec.network = Network::Host;
        let container = runtime.create(&loaded, &spec)?;
        task.phase(Phase::Resolving, "asking apt");
        container.upload(CONTROL, &|tar| {
            let mut files = files.iter();
            files.try_for_each(|(name, content)| tar.file(name, content))
        })?;

        let mut listing = Vec::new();
        let mut transcript = Transcript::default();
        let mut complaints = Tail::default();
        let status = container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                listing.extend_from_slice(bytes);
            }
            transcript.write(bytes, |line| {
                let chatter = ["root ", "Date: ", "Get:", "Hit:"];
                if !chatter.iter().any(|start| line.starts_with(start)) {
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
        Err(error.output(&complaints.text()).at(root.position))
    }
}

fn archives<'a>(root: &AptRoot<'a>) -> impl Iterator<Item = &'a Archive> {
    let repositories = root.repositories.iter().copied();
    repositories.filter_map(|repository| repository.archive.as_ref())
}

/// The `urls` that rocstack can download from, each with a slash at its end.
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
