//! `--incremental`: `/src` and `$BUILD` live on in volumes, and only changed files are sent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Session;
use crate::engine::Container;
use crate::error::{Kind, Result};
use crate::oci::{Digest, EntryPath};
use crate::source::tree::{Leaf, Snapshot};
use crate::store::{Lock, Record};

/// In the `/src` volume. It tells whether the store's record is of the volume as it is now.
pub const TOKEN_FILE: &str = ".token";

/// What the `/src` volume holds. `None` is a path that a build may or may not have changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Held {
    /// Both volumes' names start with this.
    pub volumes: String,
    files: BTreeMap<EntryPath, Option<Leaf>>,
    #[serde(default)]
    token: String,
}

impl Record for Held {
    const KIND: &'static str = "workspaces";
}

type Files = BTreeMap<EntryPath, Leaf>;

#[derive(Default)]
pub struct Changes {
    /// The volume needs everything, and nothing was built from it yet.
    pub is_new: bool,
    pub sent: BTreeSet<EntryPath>,
    pub removed: Vec<EntryPath>,
    /// The files that should be there as they were sent.
    pub kept: Vec<EntryPath>,
    pub token: String,
}

pub struct Workspace<'a> {
    session: &'a Session,
    id: Digest,
    held: Held,
    /// What the volume will hold once the container has started.
    wanted: Files,
    _only_one: Lock,
}

impl<'a> Workspace<'a> {
    /// `id` covers every input but the sources' content: after any other change, old objects are wrong.
    pub fn open(session: &'a Session, id: Digest) -> Result<Self> {
        let _only_one = session.store.lock(&id, || ())?;
        let volumes = format!("rocstack-{}-{}", session.store.id, id.short());
        let held = Held { volumes, ..Held::default() };
        let mut workspace = Self { session, id, held, wanted: Files::new(), _only_one };
        let kept = session.engine()?.kept_volumes()?;
        let has_volumes = workspace.volumes().iter().all(|name| kept.contains(name));
        match session.store.get(&id) {
            Some(held) if has_volumes => workspace.held = held,
            _ => workspace.reset()?,
        }
        Ok(workspace)
    }

    pub fn volume(&self, target: &str) -> String {
        self.held.volumes.clone() + &target.replace('/', "-")
    }

    fn volumes(&self) -> [String; 2] {
        [self.volume("/src"), self.volume("/build")]
    }

    /// Empties the volumes, which no container may be using.
    pub fn reset(&mut self) -> Result<()> {
        self.held.files.clear();
        self.session.store.put(&self.id, &self.held)?;
        let engine = self.session.engine()?;
        for name in self.volumes() {
            engine.remove_volume(&name)?;
            engine.keep_volume(&name)?;
        }
        Ok(())
    }

    /// Takes the sources of the next build, and starts afresh if make could not tell what has changed.
    pub fn want(&mut self, sources: &[(EntryPath, Snapshot)]) -> Result<()> {
        self.wanted.clear();
        for (name, snapshot) in sources {
            self.wanted.extend(snapshot.tree.0.iter().map(|(path, leaf)| (name.join(path), leaf.clone())));
        }
        if !self.held.files.is_empty() && changes_a_link(&self.held.files, &self.wanted) {
            self.reset()?;
        }
        Ok(())
    }

    /// Whether the volume in `container` is the one on record. A store restored from a CI cache has an older record.
    pub fn is_in(&self, container: &Container) -> Result<bool> {
        if self.held.files.is_empty() {
            return Ok(true);
        }
        match container.read_file(&format!("/src/{TOKEN_FILE}")) {
            Err(error) if error.kind == Kind::Missing => Ok(false),
            token => Ok(token? == self.held.token.as_bytes()),
        }
    }

    /// Has the next build send these again.
    pub fn distrust(&mut self, paths: impl IntoIterator<Item = EntryPath>) {
        self.held.files.extend(paths.into_iter().map(|path| (path, None)));
    }

    /// What has to change in the volume.
    pub fn begin(&mut self) -> Result<Changes> {
        let mut changes = changes(&self.held.files, &self.wanted);
        changes.token = format!("{} {}", self.session.store.owner()?.name, jiff::Timestamp::now());
        self.held.token = changes.token.clone();
        self.distrust(changes.sent.iter().chain(&changes.removed).cloned());
        self.session.store.put(&self.id, &self.held)?;
        Ok(changes)
    }

    /// Records that the volume now holds what was wanted.
    pub fn commit(&mut self) -> Result<()> {
        self.held.files = self.wanted.iter().map(|(path, leaf)| (path.clone(), Some(leaf.clone()))).collect();
        self.session.store.put(&self.id, &self.held)
    }
}

fn changes(held: &BTreeMap<EntryPath, Option<Leaf>>, wanted: &Files) -> Changes {
    let mut changes = Changes { is_new: held.is_empty(), ..Changes::default() };
    for (path, leaf) in wanted {
        if !is_held(held, path, leaf) {
            changes.sent.insert(path.clone());
        } else if *leaf != Leaf::Dir {
            changes.kept.push(path.clone());
        }
    }
    // What lay in a folder that is now a file or a link went when that was replaced.
    let is_replaced = |folder: EntryPath| wanted.get(&folder).is_some_and(|leaf| *leaf != Leaf::Dir);
    for path in held.keys() {
        if !wanted.contains_key(path) && !path.ancestors().any(is_replaced) {
            changes.removed.push(path.clone());
        }
    }
    changes
}

fn is_held(held: &BTreeMap<EntryPath, Option<Leaf>>, path: &EntryPath, leaf: &Leaf) -> bool {
    held.get(path).is_some_and(|held| held.as_ref() == Some(leaf))
}

/// make goes by the time of a link's target, so a link that leads somewhere else can look old.
/// And a file that is sent again leaves its hard links behind.
fn changes_a_link(held: &BTreeMap<EntryPath, Option<Leaf>>, wanted: &Files) -> bool {
    let has_hard_links = wanted.values().any(|leaf| matches!(leaf, Leaf::HardLink(_)));
    let mut sent = wanted.iter().filter(|(path, leaf)| !is_held(held, path, leaf));
    sent.any(|(_, leaf)| has_hard_links || matches!(leaf, Leaf::Link(_)))
}
