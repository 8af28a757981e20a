//! Rewrites a recipe so that another machine can build it: each input of this machine becomes a file beside it.
//! A replay loads the result like any other recipe, and so checks it like any other.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use super::{EDITS, FETCHED, LOCK, RECIPE};
use crate::builder::{Builder, FileSystem};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::image::LayerSource;
use crate::model::Name;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest, EntryPath};
use crate::plan::StepId;
use crate::recipe::{self, Archive, Base, Download, GitSource, Layer, Origin, Source, pip};
use crate::source::scan::{Keep, Scan};
use crate::source::{self, PinnedSource, Snapshot, SnapshotFiles, SourcePin, snapshot};
use crate::store::Store;
use crate::text::{is_local_url, public_url, without_credentials};

/// A replay runs the script of a larger fetch again.
const MAX_FETCHED: u64 = 256 << 20;

/// Files for a bundle, by their names in it.
#[derive(Default)]
pub struct Portable {
    /// The recipe and the lock, as JSON.
    pub texts: Vec<(&'static str, String)>,
    pub blobs: BTreeMap<String, Blob>,
    /// Source trees, each of which becomes a tar archive.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// Each `--prebuilt` layer, with the file that holds its folder.
    pub prebuilt: Vec<(String, String)>,
}

pub fn of_recipe(builder: &Builder, task: &Task) -> Result<Portable> {
    let mut rewriter = Rewriter {
        builder,
        store: builder.store(),
        task,
        portable: Portable::default(),
    };
    let mut recipe = builder.project.recipe.clone();
    let bases = [
        (&builder.build_base, "base.tar"),
        (&builder.base, "image-base.tar"),
    ];
    for (written, (base, name)) in recipe.bases_mut().zip(bases) {
        if let Base::Rootfs(path) = written {
            *path = rewriter.attach_base(builder.file_system(base, &[])?, name)?;
        }
    }
    let needed = builder.project.needed_steps();
    for (id, layer) in recipe.layers.values_mut().enumerate() {
        if needed.contains(&id) {
            rewriter.rewrite_layer(id, layer)?;
        } else {
            // Keep an unneeded layer for its name and its place in the graph, but pack none of its inputs.
            layer.sources.clear();
            layer.pip.retain(|line| pip::path_in(line).is_none());
            layer.secrets.clear();
            layer.repositories.clear();
        }
    }
    rewriter.require_no_secret()?;
    let texts = vec![
        (RECIPE, recipe::to_text(&recipe)?),
        (LOCK, builder.project.pins.used().to_text()?),
    ];
    Ok(Portable {
        texts,
        ..rewriter.portable
    })
}

struct Rewriter<'a> {
    builder: &'a Builder,
    store: &'a Store,
    task: &'a Task,
    portable: Portable,
}

impl Rewriter<'_> {
    fn attach(&mut self, name: String, blob: Blob) -> PathBuf {
        self.portable.blobs.insert(name.clone(), blob);
        name.into()
    }

    fn attach_base(&mut self, base: FileSystem, name: &str) -> Result<PathBuf> {
        let layer = base
            .diff_ids
            .first()
            .ok_or_else(|| Error::build("the base has no layer"))?;
        Ok(self.attach(name.to_owned(), base.fetch(layer)?))
    }

    fn attach_snapshot(&mut self, snapshot: Snapshot) -> PathBuf {
        let name = format!("sources/{}.tar", snapshot.content.short());
        self.portable.snapshots.insert(name.clone(), snapshot);
        name.into()
    }

    fn attach_patch(&mut self, folder: &str, source: &Name, patch: &[u8]) -> Result<PathBuf> {
        let blob = self.store.blobs.put(|out| Ok(out.write_all(patch)?))?;
        let name = format!("{folder}/{source}-{}.patch", blob.digest.short());
        Ok(self.attach(name, blob))
    }

    /// A secret may lie in a file of a local source, such as `.env`, or in a patch.
    fn require_no_secret(&self) -> Result<()> {
        let search = self.builder.project.search_for_secrets();
        if search.is_empty() {
            return Ok(());
        }
        let look = |path: EntryPath, entry: Entry, content: &mut dyn Read| match search
            .in_entry(&path, &entry, content)?
        {
            Some(what) => Err(search.refusal("it would hold", what, path.to_string())),
            None => Ok(()),
        };
        for snapshot in self.portable.snapshots.values() {
            SnapshotFiles::new(self.store, snapshot).read_in(
                &EntryPath::default(),
                |_| true,
                look,
            )?;
        }
        for (name, blob) in &self.portable.blobs {
            if name.ends_with(".patch") {
                look(
                    EntryPath::new(name)?,
                    Entry::file(blob.size),
                    &mut self.store.blobs.read(blob)?,
                )?;
            }
        }
        Ok(())
    }

    fn rewrite_layer(&mut self, id: StepId, layer: &mut Layer) -> Result<()> {
        let (context, project) = (&self.builder.context, &self.builder.project);
        let repositories = layer.repositories.iter_mut();
        for Archive { url, key } in repositories.flat_map(|each| &mut each.archive) {
            *url = public_url(url);
            let Some(key) = key else { continue };
            let sha256 =
                source::pin_download(&project.pins, &context.downloader, key, &[], self.task)?;
            // The signing key is found by its digest, so if its URL is secret, the repository's URL can stand in.
            *key = public_download(key, sha256).unwrap_or(Download {
                url: url.clone(),
                mirrors: Vec::new(),
                sha256: Some(sha256),
            });
        }
        let name = &project.step(id).name;
        if let Some(folder) = project.options.prebuilt.get(name) {
            let content = Scan::new(folder, &[], Keep::Everything)?.snapshot(self.store)?;
            if let Some(snapshot) = snapshot::find(self.store, &content) {
                let member = self.attach_snapshot(snapshot);
                self.portable
                    .prebuilt
                    .push((name.clone(), member.display().to_string()));
            }
        }
        for (name, source) in &mut layer.sources {
            if source.fetch().is_some() {
                self.rewrite_fetch(id, name, source)?;
            } else {
                self.rewrite_source(id, name, self.builder.source(id, name)?.1, source)?;
            }
        }
        Ok(())
    }

    /// Keeps the script, and attaches what it left if the store has that. Nothing is fetched for a bundle.
    fn rewrite_fetch(&mut self, id: StepId, name: &Name, source: &mut Source) -> Result<()> {
        for patch in &mut source.patches {
            *patch = self.attach_patch("patches", name, &source::read_patch(patch)?)?;
        }
        let Some(pinned) = self.builder.pinned_so_far(id, name) else {
            return Ok(());
        };
        let content = pinned.input.content;
        let is_small = |files: &Snapshot| {
            files
                .whole_archive()
                .is_some_and(|archive| archive.size <= MAX_FETCHED)
        };
        if let Some(snapshot) = snapshot::find(self.store, &content).filter(is_small) {
            let member = format!("{FETCHED}/{}.tar", content.short());
            self.portable.snapshots.insert(member, snapshot);
        }
        Ok(())
    }

    fn rewrite_source(
        &mut self,
        id: StepId,
        name: &Name,
        pinned: &PinnedSource,
        source: &mut Source,
    ) -> Result<()> {
        source.patches.clear();
        if let Some((original, edit)) = self.as_edit(id, name, pinned) {
            source.origin = original;
            if !edit.is_empty() {
                source.patches.push(self.attach_patch(EDITS, name, &edit)?);
            }
        } else if let Some(origin) = public_origin(pinned) {
            source.origin = origin;
        } else {
            let snapshot = self.builder.fetcher(id).snapshot(pinned, self.task)?;
            source.origin = Origin::Path {
                root: self.attach_snapshot(snapshot),
                subdirs: Vec::new(),
            };
        }
        for patch in &pinned.patches {
            source
                .patches
                .push(self.attach_patch("patches", name, patch)?);
        }
        Ok(())
    }

    /// A `--source` tree as a patch on the source that it replaced, if another machine can fetch that source.
    fn as_edit(&self, id: StepId, name: &Name, edited: &PinnedSource) -> Option<(Origin, Vec<u8>)> {
        // A fetch's pin follows the sources as they were, and would not be found for a patch on another.
        let mut layers = self.builder.project.recipe.layers.values();
        if layers.any(|layer| layer.fetches().next().is_some()) {
            return None;
        }
        let replaced = self.builder.project.replaced.get(&(id, name.clone()))?;
        if matches!(
            replaced.origin,
            Origin::Path { .. } | Origin::Fetch(_) | Origin::Stored(_)
        ) {
            return None;
        }
        let fetcher = self.builder.fetcher(id);
        let original = fetcher.pin(replaced, &[], self.task).ok()?;
        let origin = public_origin(&original)?;
        let old = fetcher.snapshot(&original, self.task).ok()?;
        let new = fetcher.snapshot(edited, self.task).ok()?;
        Some((origin, source::difference(self.store, &old, &new).ok()?))
    }
}

/// The source at its pin, if another machine can fetch it without this machine's secrets.
fn public_origin(source: &PinnedSource) -> Option<Origin> {
    match &source.pinned {
        SourcePin::Url(download, sha256) => public_download(download, *sha256).map(Origin::Url),
        SourcePin::Git(git, commit) if is_public(&git.url) => {
            // ssh needs its user name, which is no secret.
            let url = if git.url.starts_with("ssh:") {
                git.url.clone()
            } else {
                without_credentials(&git.url)
            };
            Some(Origin::Git(GitSource {
                url,
                rev: commit.clone(),
                ..git.clone()
            }))
        }
        SourcePin::Debian(package, _) => Some(Origin::Debian(package.clone())),
        SourcePin::Image(image, pin) => pin.digest.map(|_| Origin::Image(image.clone())),
        SourcePin::Git(..) | SourcePin::Fetch(_) | SourcePin::Local => None,
    }
}

fn public_download(download: &Download, sha256: Digest) -> Option<Download> {
    let mut urls = download
        .urls()
        .filter(|url| is_public(url))
        .map(without_credentials);
    Some(Download {
        url: urls.next()?,
        mirrors: urls.collect(),
        sha256: Some(sha256),
    })
}

/// A query string often holds a token.
fn is_public(url: &str) -> bool {
    !is_local_url(url) && !url.contains('?')
}
