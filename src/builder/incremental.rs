//! `--incremental`: `/src` and `$BUILD` live on in volumes, and only changed files are sent.

use std::collections::{BTreeMap, BTreeSet};

use super::container::Sources;
use crate::error::Result;
use crate::format::records::WorkspaceRecord;
use crate::model::tree::Leaf;
use crate::oci::{Digest, EntryPath};
use crate::runtime::{ContainerSpec, LocalContainer, Root, Runtime, unless_missing};
use crate::store::{Lock, Store};

/// A file in the `/src` volume that tells whether the store's record describes the volume as it is now.
pub const TOKEN_FILE: &str = ".token";

type Files = BTreeMap<EntryPath, Leaf>;
/// `None` is a file that a build may have changed.
type HeldFiles = BTreeMap<EntryPath, Option<Leaf>>;

#[derive(Default)]
pub struct Changes {
    /// The volume needs everything, and nothing was built from it yet.
    pub is_new: bool,
    pub sent: BTreeSet<EntryPath>,
    /// The files that should be there as they were sent.
    pub kept: Vec<EntryPath>,
    pub token: String,
}

pub struct Workspace<'a> {
    store: &'a Store,
    runtime: &'a dyn Runtime,
    id: Digest,
    record: WorkspaceRecord,
    /// What the volume will hold once the container has started.
    wanted: Files,
    _only_one: Lock,
}

impl<'a> Workspace<'a> {
    pub fn open(store: &'a Store, runtime: &'a dyn Runtime, id: Digest) -> Result<Self> {
        let _only_one = store.lock(&id, || ())?;
        let volumes = format!("rocstack-{}-{}", store.id, id.short());
        let record = WorkspaceRecord {
            volumes,
            ..WorkspaceRecord::default()
        };
        let mut workspace = Self {
            store,
            runtime,
            id,
            record,
            wanted: Files::new(),
            _only_one,
        };
        let kept = runtime.kept_volumes()?;
        let has_volumes = workspace.volumes().iter().all(|name| kept.contains(name));
        match store.records.get::<WorkspaceRecord>(&id) {
            Some(held) if has_volumes && !held.files.is_empty() => workspace.record = held,
            _ => workspace.reset()?,
        }
        Ok(workspace)
    }

    pub fn volume(&self, target: &str) -> String {
        self.record.volumes.clone() + &target.replace('/', "-")
    }

    /// Whether nothing has been built in it yet.
    pub fn is_empty(&self) -> bool {
        self.record.files.is_empty()
    }

    fn volumes(&self) -> [String; 2] {
        [self.volume("/src"), self.volume("/build")]
    }

    /// Empties the volumes, which no container may be using.
    fn reset(&mut self) -> Result<()> {
        self.record.files.clear();
        self.store.records.put(&self.id, &self.record)?;
        for name in self.volumes() {
            self.runtime.remove_volume(&name)?;
            self.runtime.keep_volume(&name)?;
        }
        Ok(())
    }

    /// A container for a build of `sources`. The volumes start afresh wherever they cannot be trusted.
    pub fn create_container(
        &mut self,
        root: &Root,
        spec: &ContainerSpec,
        sources: &Sources,
    ) -> Result<Box<dyn LocalContainer>> {
        self.want(sources)?;
        let mut container = self.runtime.create(root, spec)?;
        if self.is_on_record(&*container)? {
            return Ok(container);
        }
        container.remove()?;
        self.reset()?;
        self.runtime.create(root, spec)
    }

    /// Takes the sources of the next build, and starts afresh if make could not tell what has changed.
    fn want(&mut self, sources: &Sources) -> Result<()> {
        self.wanted.clear();
        for (name, snapshot) in sources {
            let name = EntryPath::new(name.as_str())?;
            for (path, leaf) in &snapshot.tree.0 {
                self.wanted.insert(name.join(path), leaf.clone());
            }
        }
        let held = &self.record.files;
        if !held.is_empty() && (removes(held, &self.wanted) || changes_a_link(held, &self.wanted)) {
            self.reset()?;
        }
        Ok(())
    }

    /// Whether the volume in `container` is the one on record. A store restored from a CI cache has an older record.
    fn is_on_record(&self, container: &dyn LocalContainer) -> Result<bool> {
        if self.record.files.is_empty() {
            return Ok(true);
        }
        let token = unless_missing(container.read_file(&format!("/src/{TOKEN_FILE}")))?;
        Ok(token.as_deref() == Some(self.record.token.as_bytes()))
    }

    /// Has the next build send these files again.
    pub fn distrust(&mut self, paths: impl IntoIterator<Item = EntryPath>) {
        for path in paths {
            self.record.files.insert(path, None);
        }
    }

    /// What has to change in the volume. Until [`Self::commit`] the store's record lists no file, so the next build
    /// starts afresh if this one fails or is stopped: make would take a half-written target for up to date.
    pub fn begin(&mut self) -> Result<Changes> {
        let mut changes = changes(&self.record.files, &self.wanted);
        changes.token = format!("{} {}", self.store.owner()?.name, jiff::Timestamp::now());
        self.record.token = changes.token.clone();
        let unfinished = WorkspaceRecord {
            volumes: self.record.volumes.clone(),
            ..WorkspaceRecord::default()
        };
        self.store.records.put(&self.id, &unfinished)?;
        Ok(changes)
    }

    /// Records that the volumes hold what was wanted, and a finished build of it.
    pub fn commit(&mut self) -> Result<()> {
        let wanted = self.wanted.clone().into_iter();
        self.record.files = wanted.map(|(path, leaf)| (path, Some(leaf))).collect();
        self.store.records.put(&self.id, &self.record)
    }
}

fn changes(held: &HeldFiles, wanted: &Files) -> Changes {
    let mut changes = Changes {
        is_new: held.is_empty(),
        ..Changes::default()
    };
    for (path, leaf) in wanted {
        if !is_held(held, path, leaf) {
            changes.sent.insert(path.clone());
        } else if *leaf != Leaf::Dir {
            changes.kept.push(path.clone());
        }
    }
    changes
}

/// make does not notice a file that has gone, so what was built from it would still ship.
fn removes(held: &HeldFiles, wanted: &Files) -> bool {
    held.iter().any(|(path, old)| match wanted.get(path) {
        Some(new) => (*new == Leaf::Dir) != (*old == Some(Leaf::Dir)),
        None => true,
    })
}

fn is_held(held: &HeldFiles, path: &EntryPath, leaf: &Leaf) -> bool {
    held.get(path)
        .is_some_and(|held| held.as_ref() == Some(leaf))
}

/// make goes by the time of a link's target, so a link that leads somewhere else can look old.
/// And a file that is sent again leaves its hard links behind.
fn changes_a_link(held: &HeldFiles, wanted: &Files) -> bool {
    let is_hard_link = |leaf: &Leaf| matches!(leaf, Leaf::HardLink(_));
    let has_hard_links = wanted.values().any(is_hard_link);
    wanted.iter().any(|(path, leaf)| {
        !is_held(held, path, leaf) && (has_hard_links || matches!(leaf, Leaf::Link(_)))
    })
}
