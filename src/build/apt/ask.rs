//! Runs real apt in a throw-away container on a step's file system.

use bstr::ByteSlice;

use crate::build::container::{CONTROL, proxy_env};
use crate::build::{Builder, bootstrap, needs_network};
use crate::engine::{ContainerSpec, Network, Volume};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::Digest;
use crate::plan::StepId;
use crate::recipe::{Base, Repository};
use crate::rt::{self, streamed::Output};
use crate::source::pin_download;
use crate::text::{Lines, Tail, without_credentials};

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
    pub(super) fn ask_apt(
        &self,
        step: Option<StepId>,
        verb: &str,
        packages: &[String],
        task: &Task,
    ) -> Result<String> {
        let online = verb != "roots";
        if online && self.options.isolated {
            return Err(needs_network("asking apt"));
        }
        let files =
            if online { self.apt_files(step, task)? } else { vec![("apt.conf".to_owned(), Vec::new())] };
        let script = ["bash", "-c", include_str!("apt.sh"), "apt.sh", verb].map(String::from);
        let image = self.load_file_system(step.map_or(&[], |id| &self.plan.steps[id].beneath), task)?;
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
