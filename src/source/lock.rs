//! The lock: what each open-ended request of a recipe was found to mean.
//!
//! A pin is found by the digest of what was asked for, so renaming a layer keeps its pins, and the
//! lock holds no address or credential.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Context, Error, Kind, Result};
use crate::event::Events;
use crate::oci::Digest;
use crate::rt::lock;
use crate::store::{self, Record, Store};

const VERSION: u32 = 1;

pub struct Ask {
    kind: &'static str,
    /// For people who read the lock or an error.
    pub what: String,
    id: Digest,
}

impl Ask {
    pub fn new(kind: &'static str, what: impl Display, request: &impl Serialize) -> Result<Self> {
        Ok(Self { kind, what: what.to_string(), id: Digest::of_json(&(kind, request))? })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Pin {
    kind: String,
    #[serde(rename = "for")]
    what: String,
    id: Digest,
    #[serde(flatten)]
    answer: Value,
}

#[derive(Serialize, Deserialize)]
pub struct LockFile {
    version: u32,
    pins: Vec<Pin>,
}

impl Record for LockFile {
    const KIND: &'static str = "pins";
}

impl LockFile {
    fn new<'a>(pins: impl Iterator<Item = &'a Pin>) -> Self {
        let mut pins: Vec<Pin> = pins.cloned().collect();
        pins.sort_by(|a, b| (&a.kind, &a.what, a.id).cmp(&(&b.kind, &b.what, b.id)));
        Self { version: VERSION, pins }
    }

    fn read(path: &Path) -> Result<Self> {
        let text = crate::text::read_file(path, 64 << 20)?;
        let lock = crate::text::versioned_json(&text, "version", VERSION)
            .context(format_args!("reading the lock {}", path.display()));
        lock.map_err(|error| match error.help {
            Some(_) => error,
            None => error.help("restore it from version control, or delete it to pin everything anew"),
        })
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Policy {
    /// Pin what is not pinned yet.
    #[default]
    Extend,
    /// Pin anew what goes by this name, or everything.
    Update(Option<String>),
    /// A missing pin is the user's error.
    Locked,
    /// A missing pin is [`Kind::Inconclusive`].
    Preview,
}

#[derive(Default)]
struct State {
    pins: BTreeMap<Digest, Pin>,
    used: BTreeSet<Digest>,
    fresh: BTreeSet<Digest>,
    /// New pins go to the store and not to the file.
    in_store: bool,
}

pub struct Pins {
    store: Arc<Store>,
    events: Events,
    pub path: PathBuf,
    pub policy: Policy,
    state: Mutex<State>,
}

impl Pins {
    /// For a `variant` of the recipe, the file is read but never written.
    pub fn open(
        store: Arc<Store>,
        events: Events,
        path: PathBuf,
        policy: Policy,
        variant: bool,
    ) -> Result<Self> {
        let file = path.exists().then(|| LockFile::read(&path)).transpose()?;
        let folder = path.parent().filter(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        let in_store = variant || rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err();
        let pins = Self { store, events, path, policy, state: Mutex::default() };
        let kept = (in_store && pins.policy != Policy::Locked)
            .then(|| pins.store.get::<LockFile>(&pins.store_key()))
            .flatten();
        let all = kept.into_iter().chain(file).flat_map(|file| file.pins).map(|pin| (pin.id, pin));
        *lock(&pins.state) = State { pins: all.collect(), in_store, ..State::default() };
        Ok(pins)
    }

    fn store_key(&self) -> Digest {
        Digest::of(std::path::absolute(&self.path).unwrap_or_default().as_os_str().as_bytes())
    }

    pub fn can_resolve(&self) -> bool {
        matches!(self.policy, Policy::Extend | Policy::Update(_))
    }

    pub fn has(&self, ask: &Ask) -> bool {
        lock(&self.state).pins.contains_key(&ask.id)
    }

    /// The answer to `ask`. A new one is saved at once, so that a later failure does not lose it.
    pub fn get_or<T: Serialize + DeserializeOwned>(
        &self,
        ask: &Ask,
        names: &[&str],
        resolve: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(answer) = self.get(ask, names)? {
            return Ok(answer);
        }
        let missing = format!("{} has no {} pin for {}", self.path.display(), ask.kind, ask.what);
        match self.policy {
            Policy::Locked => {
                return Err(Error::input(missing).help("run `rocstack lock`, or leave out --locked"));
            }
            Policy::Preview => {
                return Err(Error::new(
                    Kind::Inconclusive,
                    format!("no {} pin yet for {}", ask.kind, ask.what),
                ));
            }
            _ => {}
        }
        let _only_one = self.store.lock(&ask.id, || ())?;
        // Another job on the same recipe may have just found the answer, and both must use one.
        if self.policy == Policy::Extend && self.path.exists() {
            let theirs = LockFile::read(&self.path)?.pins.into_iter().filter(|pin| pin.id == ask.id);
            lock(&self.state).pins.extend(theirs.map(|pin| (pin.id, pin)));
        }
        if let Some(answer) = self.get(ask, names)? {
            return Ok(answer);
        }
        let answer = resolve()?;
        let pin = Pin {
            kind: ask.kind.to_owned(),
            what: ask.what.clone(),
            id: ask.id,
            answer: serde_json::to_value(&answer)?,
        };
        let mut state = lock(&self.state);
        state.pins.insert(ask.id, pin);
        state.used.insert(ask.id);
        state.fresh.insert(ask.id);
        self.save(&state)?;
        Ok(answer)
    }

    fn get<T: DeserializeOwned>(&self, ask: &Ask, names: &[&str]) -> Result<Option<T>> {
        let mut state = lock(&self.state);
        let outdated = match &self.policy {
            Policy::Update(name) => {
                name.as_deref().is_none_or(|name| names.contains(&name)) && !state.fresh.contains(&ask.id)
            }
            _ => false,
        };
        let Some(pin) = state.pins.get(&ask.id).filter(|_| !outdated) else { return Ok(None) };
        let answer = T::deserialize(&pin.answer).map_err(|why| {
            Error::input(format!("{}: the pin for {} is damaged: {why}", self.path.display(), ask.what))
                .help("run `rocstack lock --update`")
        })?;
        state.used.insert(ask.id);
        Ok(Some(answer))
    }

    /// Ends a pass over the recipe. If it was `complete`, the pins that nothing asked for are dropped.
    pub fn finish(&self, complete: bool) -> Result<()> {
        let mut state = lock(&self.state);
        if !self.can_resolve() || state.in_store {
            return Ok(());
        }
        let State { pins, used, fresh, .. } = &mut *state;
        let before = pins.len();
        pins.retain(|id, _| !complete || used.contains(id));
        let is_new = !fresh.is_empty() || pins.len() < before || !self.path.exists();
        fresh.clear();
        if is_new {
            self.save(&state)?;
            self.events.note(format_args!("wrote {}", self.path.display()));
        }
        Ok(())
    }

    /// The pins that this job has used.
    pub fn used(&self) -> LockFile {
        let state = lock(&self.state);
        LockFile::new(state.used.iter().filter_map(|id| state.pins.get(id)))
    }

    pub fn writes_file(&self) -> bool {
        !lock(&self.state).in_store
    }

    fn save(&self, state: &State) -> Result<()> {
        let file = LockFile::new(state.pins.values());
        if state.in_store {
            return self.store.put(&self.store_key(), &file);
        }
        store::write_atomically(&self.path, |out| Ok(out.write_all(file.to_text()?.as_bytes())?))
    }
}
