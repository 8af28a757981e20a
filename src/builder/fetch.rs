//! `fetch` sources: a script runs with the network, and the lock pins what it leaves.

use std::collections::{BTreeMap, BTreeSet};

use globset::{Glob, GlobSet};
use itertools::Itertools;

use super::StepBuild;
use super::container::{Job, Mode};
use super::secrets::Search;
use crate::error::{Error, Kind, Result};
use crate::event::Phase;
use crate::format::lock::FetchPin;
use crate::model::tree::{Leaf, Tree};
use crate::oci::image::Env;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest, EntryPath};
use crate::packages::network_refusal;
use crate::plan::fetch::{View, view};
use crate::plan::{explain, key};
use crate::recipe::Fetch;
use crate::runtime::LocalContainer;
use crate::source::lock::PinRequest;
use crate::source::{self, Snapshot, SourceView, fetched, snapshot};
use crate::text::without_credentials;

impl<'a> StepBuild<'a> {
    /// Whether a script has to run for the step's fetches to be pinned, for which its parents must have been built.
    pub fn fetches_need_parents(self) -> Result<bool> {
        for fetch in self.step.layer.fetches() {
            let request = self.fetch_request(fetch)?;
            if self
                .builder
                .project
                .pins
                .will_resolve(&request, &self.pin_names(fetch))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn pin_fetch(self, fetch: &Fetch) -> Result<Digest> {
        let (pins, request) = (&self.builder.project.pins, self.fetch_request(fetch)?);
        let pin = pins.get_or(&request, &self.pin_names(fetch), || {
            let snapshot = self.run_fetch(fetch)?;
            self.through_cache(fetch, &snapshot.content, || archive_of(&snapshot))?;
            fetched::pin_of(&snapshot.tree)
        })?;
        Ok(pin.content)
    }

    /// The pinned `content`, from a cache or else from the script.
    pub fn fetch_again(self, fetch: &Fetch, content: &Digest) -> Result<Snapshot> {
        let store = self.builder.store();
        let archive = self.through_cache(fetch, content, || {
            let snapshot = self.run_fetch(fetch)?;
            if snapshot.content != *content {
                return Err(self.mismatch(fetch, content, &snapshot.tree)?);
            }
            archive_of(&snapshot)
        })?;
        if !snapshot::exists(store, content) {
            let blob = self
                .builder
                .context
                .cache
                .fetch(&archive, &self.step.name)?;
            source::import(store, store.blobs.read(&blob)?)?;
        }
        snapshot::find(store, content)
            .ok_or_else(|| Error::environment("a cache has other files for it than the lock pins"))
    }

    /// What a fetch left travels as a layer does, so that an empty runner need not run the script to compile an edit.
    fn through_cache(
        self,
        fetch: &Fetch,
        content: &Digest,
        make: impl FnOnce() -> Result<Blob>,
    ) -> Result<crate::cache::BuiltLayer> {
        let (cache, key) = (
            &self.builder.context.cache,
            key::derived("fetch", &(&fetch.name, content))?,
        );
        let archive = cache.get_or_build(&key, self.task, make)?;
        cache.share(&archive, &self.step.name);
        Ok(archive)
    }

    fn pin_names<'n>(self, fetch: &'n Fetch) -> [&'n str; 2]
    where
        'a: 'n,
    {
        [self.step.layer_name(), fetch.name.as_str()]
    }

    /// The pin follows the script and all that it sees.
    fn fetch_request(self, fetch: &Fetch) -> Result<PinRequest> {
        let view = view(&self.builder.project.plan, self.id, fetch)?;
        let mut sources = BTreeMap::new();
        for (name, globs) in &view.sources {
            let source = self.builder.source(self.id, name)?;
            let digest = match globs {
                None => Digest::of_json(&source.1.input)?,
                Some(globs) => {
                    let part = globs.iter().map(|glob| format!("{name}/{glob}")).join(" ");
                    let of_part = |files: &SourceView<'_>| matching(files.tree, globs)?.content();
                    self.builder
                        .fetcher(self.id)
                        .digest_of_part(source, &part, self.task, of_part)?
                }
            };
            sources.insert(name, digest);
        }
        let request = (
            without_credentials(&fetch.script),
            sources,
            self.environment_digest(&view)?,
        );
        PinRequest::new("fetch", &fetch.name, &request)
    }

    /// What a fetch's file system is made from. Unlike its layers' digests, this is known with nothing built.
    fn environment_digest(self, view: &View<'_>) -> Result<Digest> {
        let (plan, layer) = (&self.builder.project.plan, &self.step.layer);
        let mut beneath = Vec::new();
        for id in plan.order(&view.parents) {
            let step = self.builder.step(id, self.task);
            let packages = step
                .packages()?
                .iter()
                .map(|file| file.sha256)
                .collect_vec();
            beneath.push((
                step.script_digest()?,
                packages,
                step.wheel_builds()?,
                step.early_inputs()?.method,
            ));
        }
        let own = layer
            .packages
            .iter()
            .chain(&layer.pip)
            .filter(|_| view.has_packages);
        let own = own.map(|line| without_credentials(line)).collect_vec();
        let env = plan.env(&Env::new(), &view.parents);
        Digest::of_json(&(self.base().identity()?, beneath, env, own, &layer.prefix))
    }

    fn run_fetch(self, fetch: &Fetch) -> Result<Snapshot> {
        let (builder, layer) = (self.builder, &self.step.layer);
        let who = format!("the fetch of {}", fetch.name);
        if builder.project.is_isolated() {
            return Err(network_refusal(&who));
        }
        builder
            .context
            .session
            .require_network("what its script fetches")?;
        let mut job = Job {
            script: fetch.script.clone(),
            folder: format!("/src/{}", fetch.name),
            has_network: true,
            secrets: builder.project.secrets(&fetch.secrets, "its script")?,
            ..Job::new(Mode::Helper)
        };
        let view = view(&builder.project.plan, self.id, fetch)?;
        job.parents = Some(view.parents);
        if view.has_packages {
            self.add_packages(&mut job)?;
        }
        for (name, globs) in view.sources {
            let mut files = self.patched_source(name)?;
            if let Some(globs) = globs {
                files.tree = matching(&files.tree, globs)?;
            }
            job.sources.insert(name.clone(), files);
        }
        job.empty_source = Some(fetch.name.clone());
        let container = self.prepare(&job, Job::script_command(), None)?;
        self.task
            .phase(Phase::Fetching, format_args!("fetching {}", fetch.name));
        let log = format!("{}-{}", self.step.name, fetch.name);
        self.run_helper(&*container, &job, "its script", &log)
            .map_err(|error| error.at(&layer.sources[&fetch.name].position))?;
        let search = self.search_for_secrets(&job)?;
        let snapshot = source::from_spool(
            builder.store(),
            self.files_left(&*container, fetch, &search)?,
        )?;
        builder.context.session.runtime.discard(container);
        if snapshot.tree.files().is_empty() {
            return Err(
                Error::build(format!("its script left no file in {}", job.folder))
                    .help("what it leaves in the folder where it starts is the source"),
            );
        }
        Ok(snapshot)
    }

    /// A clone's `.git` differs each time, so it is left out, as it is of any source.
    fn files_left(
        self,
        container: &dyn LocalContainer,
        fetch: &Fetch,
        search: &Search,
    ) -> Result<Spool> {
        let (top, folder) = (
            EntryPath::new(fetch.name.as_str())?,
            format!("/src/{}", fetch.name),
        );
        let inner = |path: &EntryPath| {
            let is_kept =
                |path: &EntryPath| !path.is_root() && !path.parts().contains(&&b".git"[..]);
            path.strip_prefix(&top).filter(is_kept)
        };
        if !search.is_empty() {
            tar::read(
                container.archive(&folder)?,
                |path, entry, content| match search
                    .in_entry(&path, &entry, content)?
                    .filter(|_| inner(&path).is_some())
                {
                    Some(what) => {
                        Err(search.refusal("its script left", what, format!("/src/{path}")))
                    }
                    None => Ok(()),
                },
            )?;
        }
        let mut spool = Spool::new(self.builder.store().scratch_file()?);
        tar::read(container.archive(&folder)?, |path, mut entry, content| {
            let Some(path) = inner(&path) else {
                return Ok(());
            };
            if let Node::HardLink(first) = &mut entry.node {
                *first = first.strip_prefix(&top).unwrap_or_default();
            }
            spool.add(path, entry, content)
        })?;
        Ok(spool)
    }

    /// The error for a fetch that has left `tree`, and not the `expected` content.
    fn mismatch(self, fetch: &Fetch, expected: &Digest, tree: &Tree) -> Result<Error> {
        let pins = self.builder.project.pins.all::<FetchPin>();
        let pin = pins.iter().find(|pin| pin.content == *expected);
        let pin =
            pin.ok_or_else(|| Error::build("its script left other files than the lock pins"))?;
        let changes =
            explain::differences(&pin.files, &fetched::listing_like(pin, tree)?).join(", ");
        let error = Error::build(format!(
            "its script left other files than the lock pins: {changes}"
        ));
        Ok(error.help(format!(
            "have the script ask for exact versions and remove what varies, or take today's with `rocstack lock --update {}`",
            fetch.name
        )))
    }
}

fn archive_of(snapshot: &Snapshot) -> Result<Blob> {
    let vanished = || Error::new(Kind::Corrupt, "a snapshot has vanished from the store");
    snapshot.whole_archive().ok_or_else(vanished)
}

/// The entries that a glob matches, with all that is in them.
fn matching(tree: &Tree, globs: &[Glob]) -> Result<Tree> {
    let globs = GlobSet::new(globs).map_err(Error::input)?;
    let is_match = |path: &EntryPath| globs.is_match(path.as_path());
    let mut wanted = BTreeSet::new();
    for (path, leaf) in &tree.0 {
        if is_match(path) || path.ancestors().any(|folder| is_match(&folder)) {
            wanted.insert(path);
            if let Leaf::HardLink(first) = leaf {
                wanted.insert(first);
            }
        }
    }
    let mut part = Tree::default();
    for (path, leaf) in tree.0.iter().filter(|(path, _)| wanted.contains(path)) {
        part.insert(path.clone(), leaf.clone());
    }
    Ok(part)
}
