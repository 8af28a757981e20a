//! Finds the first bad commit of a git source, or the first bad value of a param, by running the benches.

mod mark;
mod range;
mod search;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use mark::mark;
use search::NextCandidate;

use crate::bench::event::Listener;
use crate::builder::{BuildContext, BuildOptions, Builder};
use crate::error::{Error, Kind, Result};
use crate::format::output::{BisectOutput, BisectStep};
use crate::format::records::{BisectProgress, Mark};
use crate::model::Name;
use crate::oci::Digest;
use crate::recipe::{GitSource, Origin, Recipe};
use crate::replay::write_bundle;
use crate::run::benches::{Benches, Outcome, run_benches};
use crate::run::image::{ImageInput, load_recipe};
use crate::run::{ImageSource, Run, out_folder, survey};
use crate::session::Session;
use crate::source;
use crate::source::lock::LockPolicy;
use crate::text::{count, printable};

/// What to vary.
pub enum Range {
    /// If `source` names a listed param, the search makes this the values between the ends.
    Commits {
        source: String,
        good: String,
        bad: String,
    },
    Values {
        param: String,
        values: Vec<String>,
    },
}

struct Candidate {
    /// A commit or a value.
    name: String,
    /// A commit's subject.
    about: String,
}

pub struct Bisection<'a> {
    pub context: &'a BuildContext,
    pub run: Run<'a>,
    pub recipe: BuildOptions,
    pub range: Range,
    /// Forget the steps of an interrupted search.
    pub restart: bool,
    pub out: Option<PathBuf>,
}

impl Bisection<'_> {
    pub fn search(mut self, listener: Listener<'_>) -> Result<BisectOutput> {
        if let Range::Commits { source, good, bad } = &self.range
            && let Some(values) = self.listed_range(source, good, bad)?
        {
            self.range = values;
        }
        let Session { store, events, .. } = self.run.session;
        let candidates = self.candidates()?;
        let mut good_end = self.input(&candidates[0].name)?;
        let key = self.progress_key(&candidates, &mut good_end)?;
        let folder = out_folder::given_or_new(self.out.as_deref(), good_end.name())?;
        out_folder::set_aside(&folder)?;

        let mut progress = self.saved_progress(&key);
        let mut steps = Vec::new();
        loop {
            let marks = candidates
                .iter()
                .map(|candidate| progress.marks.get(&candidate.name).copied())
                .collect_vec();
            let index = match search::next(&marks) {
                NextCandidate::Try(index) => index,
                end => {
                    // Resume only an interrupted search: after a finished one, the bench may have been fixed.
                    store.records.put(&key, &BisectProgress::default())?;
                    return Ok(conclude(end, &candidates, &marks, steps));
                }
            };
            let Candidate { name, about } = &candidates[index];
            events.note(format_args!("\ntrying {name} {}", printable(about)));
            let fingerprint = self.fingerprint(name);
            let outcome = self.run_candidate(name, &folder, listener)?;
            let repeats = self.run.request.select.repeats() as usize;
            let (mark, why) = mark(name, outcome, &mut progress.baseline, repeats)?;
            events.note(format_args!("{name} is {mark}: {why}"));
            steps.push(BisectStep {
                candidate: name.clone(),
                mark,
                why,
            });
            progress.marks.insert(name.clone(), mark);
            progress.fingerprints.insert(name.clone(), fingerprint);
            store.records.put(&key, &progress)?;
        }
    }

    /// At least two candidates, from the good end to the bad one.
    fn candidates(&self) -> Result<Vec<Candidate>> {
        let (varied, pairs, kind_if_too_few) = match &self.range {
            Range::Commits { source, good, bad } => {
                (source, self.commits(source, good, bad)?, Kind::Inconclusive)
            }
            Range::Values { param, values } => (
                param,
                values
                    .iter()
                    .unique()
                    .map(|value| (value.clone(), String::new()))
                    .collect(),
                Kind::Input,
            ),
        };
        if pairs.len() < 2 {
            return Err(Error::new(
                kind_if_too_few,
                format!("{varied} is the same at both ends"),
            ));
        }
        Ok(pairs
            .into_iter()
            .map(|(name, about)| Candidate { name, about })
            .collect())
    }

    fn commits(&self, source: &str, good: &str, bad: &str) -> Result<Vec<(String, String)>> {
        let Run {
            session, backend, ..
        } = self.run;
        let mut recipe = load_recipe(self.context, backend, &self.options())?;
        let sources = git_sources(&mut recipe);
        let Some((_, git)) = sources.iter().find(|(name, _)| name.as_str() == source) else {
            return Err(Error::input(format!("no git source is named `{source}`")));
        };
        session.require_network("the source's history")?;
        source::history(&session.store, git, good, bad)
    }

    /// No lock can have the pins of every candidate.
    fn options(&self) -> BuildOptions {
        BuildOptions {
            is_lock_read_only: true,
            policy: LockPolicy::Extend,
            ..self.recipe.clone()
        }
    }

    fn builder(&self, candidate: &str) -> Result<Builder> {
        let backend = self.run.backend;
        let mut options = self.options();
        if let Range::Values { param, .. } = &self.range {
            options.set.insert(param.clone(), candidate.to_owned());
        }
        let mut recipe = load_recipe(self.context, backend, &options)?;
        if let Range::Commits { source, .. } = &self.range {
            for (_, git) in git_sources(&mut recipe)
                .into_iter()
                .filter(|(name, _)| name.as_str() == source)
            {
                git.rev = candidate.to_owned();
            }
        }
        Builder::open(self.context, recipe, options, None)
    }

    fn input(&self, candidate: &str) -> Result<ImageInput> {
        Ok(ImageInput::Recipe(self.builder(candidate)?.into()))
    }

    /// A digest of the layer files, local sources, patches and lock that a candidate is built from. `None` if they
    /// cannot be read: the candidate's mark then holds until they can.
    fn fingerprint(&self, candidate: &str) -> Option<Digest> {
        self.builder(candidate)
            .and_then(|builder| builder.fingerprint())
            .ok()
    }

    /// The key of the saved progress. A search resumes only if nothing that could change a mark has changed.
    fn progress_key(&self, candidates: &[Candidate], good_end: &mut ImageInput) -> Result<Digest> {
        let hosts = survey(self.run.backend, good_end)?.unwrap_or_default();
        let (Range::Commits { source: varied, .. } | Range::Values { param: varied, .. }) =
            &self.range;
        let cases = good_end.cases(self.run.request)?;
        Digest::of_json(&(
            BuildOptions {
                path: std::path::absolute(&self.recipe.path)?,
                ..self.recipe.clone()
            }
            .arguments(),
            Digest::of(fs_err::read(&self.recipe.path)?),
            varied,
            candidates
                .iter()
                .map(|candidate| &candidate.name)
                .collect_vec(),
            cases
                .iter()
                .map(|case| (&case.id, &case.asked))
                .collect_vec(),
            hosts
                .iter()
                .map(|host| (&host.name, &host.info.summary))
                .collect_vec(),
        ))
    }

    fn saved_progress(&self, key: &Digest) -> BisectProgress {
        let Session { store, events, .. } = self.run.session;
        let saved = store.records.get::<BisectProgress>(key);
        let Some(progress) = saved.filter(|progress| !self.restart && !progress.marks.is_empty())
        else {
            return BisectProgress::default();
        };
        if progress
            .marks
            .keys()
            .any(|name| progress.fingerprints.get(name) != Some(&self.fingerprint(name)))
        {
            events.note("the inputs have changed since the interrupted search, so it starts again");
            return BisectProgress::default();
        }
        events.note(format_args!(
            "carrying on after {}",
            count(progress.marks.len(), "step")
        ));
        progress
    }

    fn run_candidate(
        &self,
        candidate: &str,
        folder: &Path,
        listener: Listener<'_>,
    ) -> Result<Outcome> {
        let mut input = self.input(candidate)?;
        // A param may change the benches too.
        let cases = &input.cases(self.run.request)?;
        let folder = Some(folder.join(Name::from_lossy(candidate).as_str()));
        let outcome = run_benches(self.run, &mut input, Benches::new(cases, folder), listener)?;
        write_bundle(self.run.session, &outcome, (&input).into());
        Ok(outcome)
    }
}

fn conclude(
    end: NextCandidate,
    candidates: &[Candidate],
    marks: &[Option<Mark>],
    steps: Vec<BisectStep>,
) -> BisectOutput {
    let mut output = BisectOutput {
        first_bad: None,
        suspects: Vec::new(),
        conclusion: String::new(),
        steps,
    };
    output.conclusion = match end {
        NextCandidate::Found(index) => {
            let Candidate { name, about } = &candidates[index];
            output.first_bad = Some(name.clone());
            output.suspects.push(name.clone());
            format!("the first bad one is {name} {}", printable(about))
        }
        NextCandidate::Among(range) => {
            output.suspects = candidates[range]
                .iter()
                .map(|candidate| candidate.name.clone())
                .collect();
            format!(
                "some could not be judged, so the first bad one is any of: {}",
                output.suspects.join(", ")
            )
        }
        NextCandidate::WrongEnd(index) if marks[index] == Some(Mark::Skip) => {
            format!(
                "{}, at one end, could not be judged",
                candidates[index].name
            )
        }
        NextCandidate::WrongEnd(0) => "the good end is not good, so there is nothing to search".to_owned(),
        NextCandidate::WrongEnd(_) | NextCandidate::Try(_) => {
            "the bad end is not bad; for a slowdown, add --repeat 5, and for a small one --tolerance".to_owned()
        }
    };
    output
}

fn git_sources(recipe: &mut Recipe) -> Vec<(&Name, &mut GitSource)> {
    let mut sources = Vec::new();
    for (name, source) in recipe
        .layers
        .values_mut()
        .flat_map(|layer| &mut layer.sources)
    {
        if let Origin::Git(git) = &mut source.origin {
            sources.push((name, git));
        }
    }
    sources
}
