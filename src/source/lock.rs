//! The lock: what each open-ended request of a recipe was found to mean.
//!
//! A pin is found by the digest of what was asked for, so renaming a layer keeps its pins, and the
//! lock holds no address or credential.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Kind, Result};
use crate::event::Events;
use crate::format::lock::{LockFile, Pin};
use crate::oci::Digest;
use crate::rt::lock;
use crate::store::{self, Store};

/// Something that a recipe leaves open, such as a branch.
#[derive(Clone)]
pub struct PinRequest {
    kind: &'static str,
    /// For people who read the lock or an error.
    pub what: String,
    id: Digest,
}

/// The kinds of pin whose answer should never change, and so is not looked up again on each run.
const LASTING: [&str; 2] = ["content", "fetch"];

impl PinRequest {
    pub fn new(kind: &'static str, what: impl Display, request: &impl Serialize) -> Result<Self> {
        Ok(Self {
            kind,
            what: what.to_string(),
            id: Digest::of_json(&(kind, request))?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum LockPolicy {
    /// Pin what is not pinned yet.
    #[default]
    Extend,
    /// Update the pins with this name, or all pins.
    Update(Option<String>),
    /// A missing pin is the user's error.
    Locked,
    /// A missing pin is [`Kind::Inconclusive`].
    Preview,
}

/// Where a recipe's pins are, and what may be done about a missing one.
pub struct LockOptions {
    pub path: PathBuf,
    pub policy: LockPolicy,
    /// The recipe has been changed by flags, so the file is read but never written.
    pub is_read_only: bool,
    pub is_offline: bool,
    /// What to do about a pin that `--locked` misses.
    pub remedy: String,
}

/// What this process has resolved outside any lock. All steps of a bisection must see the same.
#[derive(Default)]
pub struct UnlockedPins(Mutex<BTreeMap<Digest, Pin>>);

/// The pins of earlier builds, for a request whose answer has left its server.
pub trait PinArchive: Send + Sync {
    /// The pin with this ID, if there is one, and if `failure` shows that no other answer can be had.
    fn recall(&self, id: &Digest, failure: &Error) -> Option<Pin>;
}

#[derive(Default)]
struct State {
    pins: BTreeMap<Digest, Pin>,
    used: BTreeSet<Digest>,
    /// UnlockedPins by this job.
    fresh: BTreeSet<Digest>,
    /// Pins that [`Pins::adopt`] has copied to a new id.
    superseded: BTreeSet<Digest>,
    has_changed: bool,
}

pub struct Pins {
    store: Arc<Store>,
    events: Events,
    resolved: Arc<UnlockedPins>,
    pub path: PathBuf,
    pub policy: LockPolicy,
    /// New pins go to the file. Otherwise they go to the store, for `--offline` and `plan`.
    writes_file: bool,
    is_offline: bool,
    remedy: String,
    archive: OnceLock<Box<dyn PinArchive>>,
    state: Mutex<State>,
}

impl Pins {
    pub fn open(
        store: Arc<Store>,
        events: Events,
        resolved: Arc<UnlockedPins>,
        options: LockOptions,
    ) -> Result<Self> {
        let folder = options.path.parent().filter(|folder| folder.is_dir());
        let folder = folder.unwrap_or(Path::new("."));
        let is_writable = rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
        let state = Mutex::new(State {
            pins: pins_in(&options.path)?,
            ..State::default()
        });
        Ok(Self {
            store,
            events,
            resolved,
            path: options.path,
            policy: options.policy,
            writes_file: is_writable && !options.is_read_only,
            is_offline: options.is_offline,
            remedy: options.remedy,
            archive: OnceLock::new(),
            state,
        })
    }

    fn describe_missing(&self, request: &PinRequest) -> String {
        let PinRequest { kind, what, .. } = request;
        format!("{} has no {kind} pin for {what}", self.path.display())
    }

    fn store_key(&self) -> Digest {
        let path = std::path::absolute(&self.path).unwrap_or_default();
        Digest::of(path.as_os_str().as_bytes())
    }

    pub fn can_resolve(&self) -> bool {
        matches!(self.policy, LockPolicy::Extend | LockPolicy::Update(_))
    }

    pub fn has(&self, request: &PinRequest) -> bool {
        lock(&self.state).pins.contains_key(&request.id)
    }

    /// Whether [`Self::get_or`] may have to look the answer up.
    pub fn will_resolve(&self, request: &PinRequest, names: &[&str]) -> bool {
        let state = lock(&self.state);
        self.can_resolve()
            && (!state.pins.contains_key(&request.id) || self.is_outdated(&state, request, names))
    }

    fn is_outdated(&self, state: &State, request: &PinRequest, names: &[&str]) -> bool {
        self.is_to_update(names) && !state.fresh.contains(&request.id)
    }

    /// Whether `lock --update` asks for a new pin of what goes by these names.
    pub fn is_to_update(&self, names: &[&str]) -> bool {
        let LockPolicy::Update(name) = &self.policy else {
            return false;
        };
        name.as_deref().is_none_or(|name| names.contains(&name))
    }

    /// The answer to `request`, if there is one. Does not mark the pin as used.
    pub fn peek<T: DeserializeOwned>(&self, request: &PinRequest) -> Option<T> {
        T::deserialize(&lock(&self.state).pins.get(&request.id)?.answer).ok()
    }

    /// Every answer that is a `T`. Does not mark the pins as used.
    pub fn all<T: DeserializeOwned>(&self) -> Vec<T> {
        let state = lock(&self.state);
        let answers = state.pins.values().map(|pin| T::deserialize(&pin.answer));
        answers.flatten().collect()
    }

    /// Copies the pin of `older`, which is how older locks word the request, to `request`.
    pub fn adopt(&self, older: &PinRequest, request: &PinRequest) {
        let mut state = lock(&self.state);
        if let Some(mut pin) = state.pins.get(&older.id).cloned() {
            pin.id = request.id;
            state.pins.insert(pin.id, pin);
            state.superseded.insert(older.id);
            state.has_changed = true;
        }
    }

    /// The answer to `request`. A new one is saved at once, so that a later failure does not lose it.
    pub fn get_or<T: Serialize + DeserializeOwned>(
        &self,
        request: &PinRequest,
        names: &[&str],
        resolve: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(answer) = self.get(request, names)? {
            return Ok(answer);
        }
        if self.policy == LockPolicy::Locked {
            return Err(Error::input(self.describe_missing(request)).local_help(&self.remedy));
        }
        let _only_one = self
            .can_resolve()
            .then(|| self.store.lock(&request.id, || ()))
            .transpose()?;
        if let Some(pin) = self.found_elsewhere(request)? {
            lock(&self.state).pins.insert(request.id, pin);
        }
        if let Some(answer) = self.get(request, names)? {
            return Ok(answer);
        }
        if self.policy == LockPolicy::Preview {
            return Err(Error::new(
                Kind::Inconclusive,
                format!("no {} pin yet for {}", request.kind, request.what),
            ));
        }
        let answer = resolve().or_else(|failure| self.archived(request, failure))?;
        let pin = Pin {
            kind: request.kind.to_owned(),
            what: request.what.clone(),
            id: request.id,
            answer: serde_json::to_value(&answer)?,
        };
        self.save(&pin)?;
        let mut state = lock(&self.state);
        state.pins.insert(request.id, pin);
        state.used.insert(request.id);
        state.fresh.insert(request.id);
        state.has_changed = true;
        Ok(answer)
    }

    pub fn set_archive(&self, archive: Box<dyn PinArchive>) {
        let _ = self.archive.set(archive);
    }

    /// The archive's answer, or else the `failure` to find a new one. `lock --update` takes no old answer.
    fn archived<T: DeserializeOwned>(&self, request: &PinRequest, failure: Error) -> Result<T> {
        if self.policy == LockPolicy::Extend
            && !failure.is_interrupt()
            && let Some(archive) = self.archive.get()
            && let Some(pin) = archive.recall(&request.id, &failure)
            && let Ok(answer) = T::deserialize(&pin.answer)
        {
            let what = &request.what;
            self.events.note(format_args!(
                "{what} is gone; taking its {} pin from a cache",
                request.kind
            ));
            return Ok(answer);
        }
        Err(failure)
    }

    /// Keeps a pin in the lock that was asked for before these pins were opened.
    pub fn mark_used(&self, request: &PinRequest) {
        lock(&self.state).used.insert(request.id);
    }

    /// A pin that was not in the lock when this job began, and that it may use.
    fn found_elsewhere(&self, request: &PinRequest) -> Result<Option<Pin>> {
        if matches!(self.policy, LockPolicy::Update(_)) {
            return Ok(None);
        }
        if self.writes_file {
            // Another job on the same recipe may have just found the answer, and both must use one.
            return Ok(pins_in(&self.path)?.remove(&request.id));
        }
        if let Some(pin) = lock(&self.resolved.0).get(&request.id) {
            return Ok(Some(pin.clone()));
        }
        let kept = self.kept_in_store().remove(&request.id);
        if LASTING.contains(&request.kind) {
            return Ok(kept);
        }
        let unlocked = self.describe_missing(request);
        if self.policy == LockPolicy::Extend && !self.is_offline {
            self.events
                .note(format_args!("{unlocked}, so each run looks it up"));
            return Ok(None);
        }
        if kept.is_some() {
            self.events
                .note(format_args!("{unlocked}; taking what it meant last time"));
        }
        Ok(kept)
    }

    fn kept_in_store(&self) -> BTreeMap<Digest, Pin> {
        let kept = self.store.records.get::<LockFile>(&self.store_key());
        kept.map(LockFile::into_map).unwrap_or_default()
    }

    fn get<T: DeserializeOwned>(&self, request: &PinRequest, names: &[&str]) -> Result<Option<T>> {
        let mut state = lock(&self.state);
        let outdated = self.is_outdated(&state, request, names);
        let Some(pin) = state.pins.get(&request.id).filter(|_| !outdated) else {
            return Ok(None);
        };
        let answer = T::deserialize(&pin.answer).map_err(|why| {
            Error::input(format!(
                "{}: the pin for {} is damaged: {why}",
                self.path.display(),
                request.what
            ))
            .help("run `rocstack lock --update`")
        })?;
        state.used.insert(request.id);
        Ok(Some(answer))
    }

    /// Ends a pass over the recipe. If it was `complete`, the pins that nothing asked for are dropped.
    pub fn finish(&self, complete: bool) -> Result<()> {
        if !self.can_resolve() || !self.writes_file {
            return Ok(());
        }
        let mut state = lock(&self.state);
        let mut unused: BTreeSet<Digest> = state.pins.keys().copied().collect();
        unused.retain(|id| !state.used.contains(id) && (complete || state.superseded.contains(id)));
        if !state.has_changed && unused.is_empty() && self.path.exists() {
            return Ok(());
        }
        state.has_changed = false;
        state.pins.retain(|id, _| !unused.contains(id));
        self.update(|saved| {
            saved.retain(|id, _| !unused.contains(id));
            for (id, pin) in &state.pins {
                saved.entry(*id).or_insert_with(|| pin.clone());
            }
        })?;
        self.events
            .note(format_args!("wrote {}", self.path.display()));
        Ok(())
    }

    /// The pins that this job has used.
    pub fn used(&self) -> LockFile {
        let state = lock(&self.state);
        LockFile::new(state.used.iter().filter_map(|id| state.pins.get(id)))
    }

    pub fn writes_file(&self) -> bool {
        self.writes_file
    }

    fn save(&self, pin: &Pin) -> Result<()> {
        if !self.writes_file {
            lock(&self.resolved.0).insert(pin.id, pin.clone());
        }
        self.update(|saved| drop(saved.insert(pin.id, pin.clone())))
    }

    /// Rereads the saved pins before changing them, to keep what other jobs have added.
    fn update(&self, change: impl FnOnce(&mut BTreeMap<Digest, Pin>)) -> Result<()> {
        let _only_one = self.store.lock(&self.store_key(), || ())?;
        let mut saved = if self.writes_file {
            pins_in(&self.path)?
        } else {
            self.kept_in_store()
        };
        change(&mut saved);
        let file = LockFile::new(saved.values());
        if !self.writes_file {
            return self.store.records.put(&self.store_key(), &file);
        }
        store::write_atomically(&self.path, |out| {
            Ok(out.write_all(file.to_text()?.as_bytes())?)
        })
    }
}

fn pins_in(path: &Path) -> Result<BTreeMap<Digest, Pin>> {
    if path.exists() {
        LockFile::read(path).map(LockFile::into_map)
    } else {
        Ok(BTreeMap::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, serde::Deserialize)]
    struct Answer {
        number: u32,
    }

    fn open(
        folder: &tempfile::TempDir,
        policy: LockPolicy,
        is_read_only: bool,
        is_offline: bool,
    ) -> Pins {
        let events = Events::new(|_| ());
        let store = Arc::new(Store::for_test(&folder.path().join("store")));
        let path = folder.path().join("r.lock");
        let options = LockOptions {
            path,
            policy,
            is_read_only,
            is_offline,
            remedy: String::new(),
        };
        Pins::open(store, events, Arc::default(), options).unwrap()
    }

    /// What `name` is taken to mean, on a day when it means `today`.
    fn answer(pins: &Pins, name: &str, today: u32) -> Result<u32> {
        let request = PinRequest::new("commit", name, &name)?;
        pins.get_or(&request, &[name], || Ok(Answer { number: today }))
            .map(|answer| answer.number)
    }

    #[test]
    fn a_pin_holds_until_it_is_updated_or_nothing_asks_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let with = |policy| open(&folder, policy, false, false);
        let both = |pins: Pins, today| ["a", "b"].map(|name| answer(&pins, name, today).unwrap());
        let refusal = |policy| answer(&with(policy), "a", 1).unwrap_err().kind;
        assert_eq!(refusal(LockPolicy::Locked), Kind::Input);
        assert_eq!(refusal(LockPolicy::Preview), Kind::Inconclusive);
        assert_eq!(both(with(LockPolicy::Extend), 1), [1, 1]);
        assert_eq!(both(with(LockPolicy::Extend), 2), [1, 1]);
        assert_eq!(both(with(LockPolicy::Update(Some("b".into()))), 3), [1, 3]);
        assert_eq!(both(with(LockPolicy::Locked), 4), [1, 3]);

        let pins = with(LockPolicy::Extend);
        answer(&pins, "a", 5).unwrap();
        pins.finish(true).unwrap();
        assert_eq!(both(with(LockPolicy::Extend), 6), [1, 6]);
    }

    #[test]
    fn a_variant_looks_a_name_up_on_each_run_unless_it_is_offline() {
        let folder = tempfile::tempdir().unwrap();
        let ask = |policy, is_offline, today| {
            answer(&open(&folder, policy, true, is_offline), "a", today)
        };
        assert_eq!(ask(LockPolicy::Extend, false, 1).unwrap(), 1);
        assert_eq!(ask(LockPolicy::Extend, false, 2).unwrap(), 2);
        assert_eq!(ask(LockPolicy::Extend, true, 3).unwrap(), 2);
        assert!(ask(LockPolicy::Locked, false, 4).is_err());
        assert!(!folder.path().join("r.lock").exists());
    }

    #[test]
    fn jobs_that_run_at_once_lose_no_pin() {
        for is_read_only in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let names = ["a", "b", "c", "d"];
            let jobs = names.map(|_| open(&folder, LockPolicy::Extend, is_read_only, false));
            for (pins, name) in jobs.iter().zip(names) {
                answer(pins, name, 1).unwrap();
                pins.finish(true).unwrap();
            }
            let later = open(&folder, LockPolicy::Extend, is_read_only, true);
            assert_eq!(names.map(|name| answer(&later, name, 2).unwrap()), [1; 4]);
        }
    }
}
