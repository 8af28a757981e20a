//! Packages: real apt says which files a request means, and rocstack downloads those itself.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::OnceLock;

use bstr::ByteSlice;
use percent_encoding::percent_decode_str;

use super::base::PackagesPin;
use super::container::{CONTROL, proxy_env};
use super::{Builder, bootstrap};
use crate::engine::{ContainerSpec, Network, Output, Volume};
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::recipe::{Base, Repository};
use crate::rt;
use crate::source::download::Downloader;
use crate::source::lock::Ask;
use crate::source::{ArchiveFile, SourcePackages, pin_download};
use crate::text::{Lines, Tail, count, some_of, without_credentials};

/// This machine's settings. None of them is in a key or a lock.
#[derive(Debug, Default)]
pub struct AptSettings {
    /// URLs, or whole `deb` lines.
    pub mirrors: Vec<String>,
    given: Vec<(String, String)>,
    options: OnceLock<Vec<String>>,
}

impl AptSettings {
    pub fn new(mirrors: Vec<String>, given: Vec<(String, String)>) -> Self {
        Self { mirrors, given, options: OnceLock::new() }
    }

    /// Lines of `apt.conf`: the `Acquire::` options of this machine's apt, then those given.
    pub(super) fn options(&self) -> &[String] {
        self.options.get_or_init(|| {
            let dump =
                rt::process::output(Command::new("apt-config").args(["dump", "--no-empty", "Acquire"]))
                    .unwrap_or_default();
            // These describe that apt's own version and files, not the network.
            let local = [
                "IndexTargets",
                "CompressionTypes",
                "Changelogs",
                "Snapshots",
                "cdrom",
                "Languages",
                "Auto-Detect",
                "AutoDetect",
            ];
            let host = dump
                .to_str_lossy()
                .lines()
                .filter(|line| !local.iter().any(|word| line.contains(word)))
                .map(String::from)
                .collect::<Vec<_>>();
            host.into_iter()
                .chain(self.given.iter().map(|(name, value)| format!("{name} \"{value}\";")))
                .collect()
        })
    }

    fn proxies(&self) -> Vec<(&'static str, String)> {
        let proxy = |scheme: &'static str| {
            let name = format!("Acquire::{scheme}::Proxy");
            let mut values = self
                .options()
                .iter()
                .filter_map(|line| line.split_once(' '))
                .filter(|(key, _)| key.eq_ignore_ascii_case(&name));
            Some((scheme, values.next_back()?.1.trim_matches(['"', ';']).to_owned()))
                .filter(|(_, address)| address.contains("://"))
        };
        ["http", "https"].into_iter().filter_map(proxy).collect()
    }
}

fn roots_in(listing: &str) -> Vec<String> {
    let roots = listing.lines().filter_map(|line| line.strip_prefix("root "));
    Vec::from_iter(
        roots.map(|root| format!("{}/", root.trim_end_matches('/'))).collect::<indexmap::IndexSet<_>>(),
    )
}

/// The files in a listing of `root URL` lines and `'URL' NAME_VERSION… SIZE SHA256:…` lines.
pub fn parse_listing(listing: &str) -> Result<Vec<ArchiveFile>> {
    let plain = |url: &str| percent_decode_str(&without_credentials(url)).decode_utf8_lossy().into_owned();
    let roots: Vec<String> = roots_in(listing).iter().map(|root| plain(root)).collect();
    let parse = |line: &str| {
        let [url, local_name, size, sha256] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (url, local_name) = (plain(url.trim_matches('\'')), plain(local_name));
        let file = roots.iter().filter_map(|root| url.strip_prefix(root)).min_by_key(|file| file.len())?;
        let (name, rest) = local_name.split_once('_')?;
        let version = ["_", ".orig", ".tar", ".dsc"]
            .iter()
            .fold(rest, |rest, end| rest.split(end).next().unwrap_or(rest));
        Some(ArchiveFile {
            name: name.into(),
            version: version.into(),
            file: file.into(),
            size: size.parse().ok()?,
            sha256: sha256.parse().ok()?,
        })
    };
    let unreadable = |line| {
        Error::environment(format!("apt gave no SHA-256 or repository for {}", without_credentials(line)))
    };
    let mut files = listing
        .lines()
        .filter(|line| line.starts_with('\''))
        .map(|line| parse(line).ok_or_else(|| unreadable(line)))
        .collect::<Result<Vec<_>>>()?;
    files.sort_by(|a, b| (&a.name, &a.file).cmp(&(&b.name, &b.file)));
    Ok(files)
}

impl Builder<'_> {
    /// The files that a step's `packages` add to what is beneath it.
    pub(super) fn packages(&self, id: StepId, task: &Task) -> Result<&[ArchiveFile]> {
        let (step, slot) = (&self.plan.steps[id], &self.slots[id].packages);
        if step.layer.packages.is_empty() {
            return Ok(&[]);
        }
        if let Some(packages) = slot.get() {
            return Ok(packages);
        }
        // The answer depends on what is installed already, so new pins below mean new pins here.
        let mut installed = vec![self.base_identity()?];
        for below in &step.beneath {
            installed.extend(self.packages(*below, task)?.iter().map(|package| package.sha256));
        }
        let mut repositories = Vec::new();
        for Repository { url, suite, components, key, priority } in self.plan.repositories(id) {
            let key = pin_download(&self.pins, &self.session.downloader, key, &self.names(id), task)?;
            repositories.push((without_credentials(url), suite, components, key, priority));
        }
        let asked = &step.layer.packages;
        let ask = Ask::new("packages", some_of(asked, 6), &(asked, repositories, installed))?;
        let resolve = || {
            self.session.downloader.require_network(&format!("the package list for {}", step.name))?;
            if step.beneath.iter().any(|id| self.made(*id).is_err()) {
                self.make(&step.beneath)?;
            }
            let listing = self
                .ask_apt(Some(id), "install", asked, task)
                .context(format_args!("resolving the packages of {}", step.name))?;
            Ok(PackagesPin { packages: parse_listing(&listing)? })
        };
        let packages = self.pins.get_or(&ask, &self.names(id), resolve)?.packages;
        // As the key has them, so that an edited lock cannot make one key mean two things.
        let by_name: BTreeMap<_, _> =
            packages.into_iter().map(|package| (package.name.clone(), package)).collect();
        Ok(slot.get_or_init(|| by_name.into_values().collect()))
    }

    /// Downloads the files that the store lacks, from the repositories that `step` or the base sees.
    pub(super) fn download_packages(
        &self,
        files: &[ArchiveFile],
        step: Option<StepId>,
        task: &Task,
    ) -> Result<Vec<Blob>> {
        let store = &self.session.store;
        let blobs: Vec<Blob> =
            files.iter().map(|file| Blob { digest: file.sha256, size: file.size }).collect();
        // A base's packages run their scripts outside any container. If someone else chose them,
        // only the mirror can vouch for them: their recipe may have put anything in the store.
        let afresh = self.options.foreign && step.is_none();
        let missing: Vec<_> = files
            .iter()
            .zip(&blobs)
            .filter(|(_, blob)| afresh || !store.has_blob(blob))
            .map(|(file, _)| file)
            .collect();
        let Some(first) = missing.first() else { return Ok(blobs) };
        self.session.downloader.require_network(&format!("the package {} {}", first.name, first.version))?;
        let roots = self.roots(step, task)?;
        let downloader = Downloader::new(store.clone(), false, self.session.apt.proxies());
        task.transfer(
            format_args!("downloading {}", count(missing.len(), "package")),
            Some(missing.iter().map(|file| file.size).sum()),
        );
        let download = |file: &&ArchiveFile| {
            const ESCAPED: &percent_encoding::AsciiSet =
                &percent_encoding::CONTROLS.add(b'+').add(b' ').add(b'%').add(b'#').add(b'?');
            let path = percent_encoding::utf8_percent_encode(&file.file, ESCAPED);
            let urls: Vec<String> = roots.iter().map(|root| format!("{root}{path}")).collect();
            match downloader.fetch(&urls, Some(&file.sha256).filter(|_| !afresh), task) {
                Ok(blob) if blob.digest != file.sha256 => {
                    Err(Error::build(format!("the mirror's {} is not the one that the lock pins", file.name)))
                }
                Ok(_) => Ok(None),
                Err(error) if error.kind == Kind::Missing => {
                    Ok(Some(format!("{} {}", file.name, file.version)))
                }
                Err(error) => Err(error),
            }
        };
        let dropped: Vec<String> = rt::parallel(&missing, 8, download)?.into_iter().flatten().collect();
        if dropped.is_empty() {
            return Ok(blobs);
        }
        Err(Error::environment(format!("the mirror no longer has {}, which {} pins", some_of(&dropped, 10), self.pins.path.display()))
            .help("keep these versions by naming a snapshot mirror with --apt-mirror, or take today's with `rocstack lock --update`"))
    }

    fn roots(&self, step: Option<StepId>, task: &Task) -> Result<Vec<String>> {
        let mut sources = self.base_sources()?;
        if sources.is_empty() {
            sources = Vec::from_iter(self.ask_apt(step, "roots", &[], task)?.lines().map(String::from));
        }
        let extra = step
            .into_iter()
            .flat_map(|id| self.plan.repositories(id))
            .map(|repository| repository.url.as_str());
        let base = sources.iter().filter_map(|line| line.split(' ').find(|word| word.starts_with("http")));
        Ok(roots_in(&extra.chain(base).map(|url| format!("root {url}\n")).collect::<String>()))
    }

    /// The `deb` lines that stand in for the base's own, if any do.
    fn base_sources(&self) -> Result<Vec<String>> {
        let line = |mirror: &String, suite: &str| {
            if mirror.starts_with("deb ") { mirror.clone() } else { format!("deb {mirror} {suite}") }
        };
        match (&self.recipe.base, &self.session.apt.mirrors[..]) {
            (Base::Debian(suite), []) => bootstrap::default_sources(suite),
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
        let mut seen = Vec::new();
        for Repository { url, suite, components, key, priority } in
            step.into_iter().flat_map(|id| self.plan.repositories(id))
        {
            // apt refuses a repository that is listed twice under two key files.
            if seen.contains(&(url, suite, components)) {
                continue;
            }
            seen.push((url, suite, components));
            let (name, downloader) = (format!("extra-{}", seen.len()), &self.session.downloader);
            let digest: Digest = pin_download(&self.pins, downloader, key, &[], task)?;
            let key = fs_err::read(
                self.session.store.blob_path(&downloader.fetch_one(key, Some(&digest), task)?.digest),
            )?;
            let key_file = format!(
                "{}.{}",
                digest.hex(),
                if key.contains_str("-----BEGIN PGP") { "asc" } else { "gpg" }
            );
            let line =
                format!("deb [signed-by={CONTROL}/{key_file}] {url} {suite} {}\n", components.join(" "));
            files.extend([(key_file, key), (format!("sources.list.d/{name}.list"), line.into_bytes())]);
            if let (Some(priority), Some(host)) =
                (priority, reqwest::Url::parse(url).ok().as_ref().and_then(|url| url.host_str()))
            {
                files.push((
                    format!("preferences.d/{name}"),
                    format!("Package: *\nPin: origin \"{host}\"\nPin-Priority: {priority}\n").into_bytes(),
                ));
            }
        }
        Ok(files)
    }

    /// Runs `apt.sh` on the file system beneath `step`, or on the base alone.
    fn ask_apt(&self, step: Option<StepId>, verb: &str, packages: &[String], task: &Task) -> Result<String> {
        let online = verb != "roots";
        if online && self.options.isolated {
            return Err(super::needs_network("asking apt"));
        }
        let files =
            if online { self.apt_files(step, task)? } else { vec![("apt.conf".to_owned(), Vec::new())] };
        let script = ["bash", "-c", include_str!("apt.sh"), "apt.sh", verb].map(String::from);
        let container = self.session.engine()?.create(&ContainerSpec {
            image: self.load_file_system(step.map_or(&[], |id| &self.plan.steps[id].beneath), task)?,
            argv: [&script, packages].concat(),
            env: if online { proxy_env() } else { Default::default() },
            // The mirror is one that this machine can reach, perhaps on its loopback.
            network: if online { Network::Host } else { Network::None },
            volumes: vec![Volume::scratch(CONTROL)],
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

impl SourcePackages for Builder<'_> {
    fn pin(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile> {
        let distribution = match &self.recipe.base {
            Base::Debian(name) | Base::Image(name) => name,
            Base::Rootfs(_) => &self.base_identity()?.to_string(),
        };
        let ask = Ask::new("source package", package, &(package, distribution))?;
        self.pins.get_or(&ask, names, || {
            self.session.downloader.require_network(&format!("the source package {package}"))?;
            let files = parse_listing(&self.ask_apt(None, "source", &[package.to_owned()], task)?)?;
            // A native package has one tarball, and no ".orig" in its name.
            let tarballs = files.into_iter().filter(|file| {
                file.file.contains(".tar.") && !file.file.contains(".debian.") && !file.file.ends_with(".asc")
            });
            tarballs
                .max_by_key(|file| file.file.contains(".orig.tar."))
                .ok_or_else(|| Error::input(format!("the source package {package} has no upstream tarball")))
        })
    }

    fn download(&self, file: &ArchiveFile, task: &Task) -> Result<Blob> {
        self.download_packages(std::slice::from_ref(file), None, task)?;
        Ok(Blob { digest: file.sha256, size: file.size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_loses_its_mirror() {
        let sha = Digest::of("").hex();
        let listing = format!(
            "root http://me:secret@mirror.example/debian/\nroot http://mirror.example/debian/security/\nReading package lists...\n\
             'http://mirror.example/debian/security/pool/g/g%2b%2b_14%7e1_amd64.deb' g++_4%3a14~1_amd64.deb 7 SHA256:{sha}\n\
             'http://me:secret@mirror.example/debian/pool/r/rccl_5.4.3.orig.tar.gz' rccl_5.4.3.orig.tar.gz 9 SHA256:{sha}\n"
        );
        let files = parse_listing(&listing).unwrap();
        let seen: Vec<_> =
            files.iter().map(|file| format!("{} {} {}", file.name, file.version, file.file)).collect();
        assert_eq!(
            seen,
            ["g++ 4:14~1 pool/g/g++_14~1_amd64.deb", "rccl 5.4.3 pool/r/rccl_5.4.3.orig.tar.gz"]
        );
    }
}
