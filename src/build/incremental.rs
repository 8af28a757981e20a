//! `--incremental`: `/src` and `$BUILD` live on in volumes, and only changed files are sent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Session;
use crate::error::Result;
use crate::oci::{Digest, EntryPath};
use crate::source::tree::{Leaf, Snapshot};
use crate::store::{Lock, Record};

/// What the `/src` volume holds. `None` is a path that a build which died may or may not have changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Held {
    /// Both volumes' names start with this.
    pub volumes: String,
    files: BTreeMap<EntryPath, Option<Leaf>>,
}

impl Record for Held {
    const KIND: &'static str = "workspaces";
}

#[derive(Default)]
pub struct Changes {
    /// The volume needs everything, and nothing was built from it yet.
    pub is_new: bool,
    pub sent: BTreeSet<EntryPath>,
    pub removed: Vec<EntryPath>,
}

pub struct Workspace<'a> {
    session: &'a Session,
    id: Digest,
    held: Held,
    /// What the volume will hold once the container has started.
    pending: Option<Held>,
    _only_one: Lock,
}

impl<'a> Workspace<'a> {
    /// `id` covers every input but the sources' content: after any other change, old objects are wrong.
    pub fn open(session: &'a Session, id: Digest) -> Result<Self> {
        let _only_one = session.store.lock(&id, || ())?;
        let held =
            Held { volumes: format!("rocstack-{}-{}", session.store.id, id.short()), ..Held::default() };
        let mut workspace = Self { session, id, held, pending: None, _only_one };
        let (engine, names) = (session.engine()?, ["/src", "/build"].map(|target| workspace.volume(target)));
        let kept = engine.kept_volumes()?;
        match session.store.get(&id).filter(|_| names.iter().all(|name| kept.contains(name))) {
            Some(held) => workspace.held = held,
            None => {
                session.store.put(&id, &workspace.held)?;
                names.iter().try_for_each(|name| {
                    engine.remove_volume(name).and_then(|()| engine.keep_volume(name))
                })?;
            }
        }
        Ok(workspace)
    }

    pub fn volume(&self, target: &str) -> String {
        self.held.volumes.clone() + &target.replace('/', "-")
    }

    /// What has to change in the volume.
    pub fn begin(&mut self, sources: &[(EntryPath, Snapshot)]) -> Result<Changes> {
        let leaves = sources.iter().flat_map(|(name, snapshot)| {
            snapshot.tree.0.iter().map(|(path, leaf)| (name.join(path), Some(leaf.clone())))
        });
        let wanted: BTreeMap<_, _> = leaves.collect();
        let held = &mut self.held.files;
        let is_new = held.is_empty();
        let sent: BTreeSet<_> = wanted
            .iter()
            .filter(|(path, leaf)| held.get(*path) != Some(leaf))
            .map(|(path, _)| path.clone())
            .collect();
        // What lay in a folder that is now a file or a link went when that was replaced.
        let is_replaced =
            |folder: EntryPath| wanted.get(&folder).is_some_and(|leaf| *leaf != Some(Leaf::Dir));
        let removed: Vec<_> = held
            .keys()
            .filter(|path| !wanted.contains_key(*path) && !path.ancestors().any(is_replaced))
            .cloned()
            .collect();
        held.extend(sent.iter().chain(&removed).map(|path| (path.clone(), None)));
        self.session.store.put(&self.id, &self.held)?;
        self.pending = Some(Held { volumes: self.held.volumes.clone(), files: wanted });
        Ok(if is_new { Changes { is_new, ..Changes::default() } } else { Changes { is_new, sent, removed } })
    }

    pub fn commit(&mut self) -> Result<()> {
        self.pending.take().map_or(Ok(()), |held| self.session.store.put(&self.id, &held))
    }
}
