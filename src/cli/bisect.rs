//! `rocstack bisect`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::bench_flags::BenchFlags;
use super::benches::Benches;
use super::flags::RecipeFlags;
use super::place::Place;
use super::target::Target;
use super::{Exit, Global, output, run};
use crate::bench::job::Job;
use crate::build::Builder;
use crate::error::{Error, Kind, Result, suggest};
use crate::oci::Digest;
use crate::recipe::{Name, Origin, Recipe};
use crate::replay::bisect::{Mark, Next, Progress, next};
use crate::report::Report;
use crate::report::compare::{Conclusion, compare};
use crate::source;
use crate::store::Access;
use crate::text::{count, printable, some_of};

/// Find the first bad commit of a git source, or the first bad value of a param
///
/// A candidate is bad if a bench does not pass. With --repeat 3 or more, it is also bad if it is slower
/// than the good end beyond the noise. One that does not build is skipped.
#[derive(clap::Args)]
pub struct Args {
    recipe: PathBuf,
    /// The git source or the param to vary
    #[arg(long, value_name = "NAME")]
    vary: String,
    /// A revision of the source that is good
    #[arg(long, value_name = "REV", requires = "bad", required_unless_present = "values")]
    good: Option<String>,
    /// A later revision that is bad
    #[arg(long, value_name = "REV", requires = "good")]
    bad: Option<String>,
    /// The param's values, from a good one to a bad one
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', conflicts_with_all = ["good", "bad"])]
    values: Vec<String>,
    /// Forget the steps of an interrupted search
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

/// A commit or a value, and what to show beside it.
type Candidate = (String, String);

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.bench.dry_run {
            return Err(Error::input(
                "a bisection has no dry run: each step depends on the last one's result",
            ));
        }
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let place = &Place::open(session, global, &self.bench.container)?;
        let candidates = self.candidates(place)?;
        let mut first = self.target(place, &candidates[0].0)?;
        first.survey(place)?;
        let jobs = run::jobs(&first, &self.bench)?;
        let benches = Benches {
            place,
            flags: &self.bench,
            name: first.name(),
            jobs: &jobs,
            baseline: None,
            quiet: !global.verbose,
        };
        let folder = benches.folder()?;

        let key = self.progress_key(&candidates, &jobs, place)?;
        let mut progress: Progress = session.store.get(&key).filter(|_| !self.restart).unwrap_or_default();
        let is_current =
            |name: &String| progress.fingerprints.get(name) == Some(&self.fingerprint(place, name).ok());
        if !progress.marks.keys().all(is_current) {
            session.events.note("the inputs have changed since the interrupted search, so it starts again");
            progress = Progress::default();
        }
        if !progress.marks.is_empty() {
            session.events.note(format_args!("carrying on after {}", count(progress.marks.len(), "step")));
        }
        let mut steps = Vec::new();
        let end = loop {
            let marks: Vec<_> =
                candidates.iter().map(|(name, _)| progress.marks.get(name).copied()).collect();
            let Next::Try(index) = next(&marks) else { break next(&marks) };
            let (name, about) = &candidates[index];
            session.events.note(format_args!("\ntrying {name} {}", printable(about)));
            // Without one, as for a source that cannot be had, the mark will hold for as long as that is so.
            let fingerprint = self.fingerprint(place, name).ok();
            let (mark, why) = self.try_one(&benches, name, &folder, &mut progress.baseline)?;
            session.events.note(format_args!(
                "{name} is {}: {why}",
                format!("{mark:?}").to_lowercase().replace("skip", "skipped")
            ));
            steps.push(json!({"candidate": name, "mark": mark, "why": why}));
            progress.marks.insert(name.clone(), mark);
            progress.fingerprints.insert(name.clone(), fingerprint);
            session.store.put(&key, &progress)?;
        };
        // Only an interrupted search is carried on: the next one may be of a mended bench.
        session.store.put(&key, &Progress::default())?;

        let suspects = match &end {
            Next::Found(index) => &candidates[*index..=*index],
            Next::Among(range) => &candidates[range.clone()],
            _ => &[],
        };
        let (first_bad, conclusion) = match (end, suspects) {
            (_, [(name, about)]) => (Some(name), format!("the first bad one is {name} {}", printable(about))),
            (Next::WrongEnd(end), _) if progress.marks.get(&candidates[end].0) == Some(&Mark::Skip) => {
                (None, format!("{}, at one end, could not be judged", candidates[end].0))
            }
            (Next::WrongEnd(0), _) => {
                (None, "the good end is not good, so there is nothing to search".to_owned())
            }
            (Next::WrongEnd(_), _) => (
                None,
                "the bad end is not bad; for a slowdown, add --repeat 5 or expect.min_busbw".to_owned(),
            ),
            _ => (
                None,
                format!(
                    "some could not be judged, so the first bad one is any of: {}",
                    Vec::from_iter(suspects.iter().map(|(name, _)| name.as_str())).join(", ")
                ),
            ),
        };
        let suspects = Vec::from_iter(suspects.iter().map(|(name, _)| name));
        match global.json {
            true => output::json(
                &json!({"first_bad": first_bad, "suspects": suspects, "conclusion": conclusion, "steps": steps}),
            ),
            false => output::line(conclusion.trim_end()),
        }?;
        Ok(if first_bad.is_some() { Exit::SUCCESS } else { Kind::Inconclusive.into() })
    }

    /// At least two, from the good end to the bad one.
    fn candidates(&self, place: &Place<'_>) -> Result<Vec<Candidate>> {
        let candidates = match self.good.as_ref().zip(self.bad.as_ref()) {
            None => Vec::from_iter(
                indexmap::IndexSet::<&String>::from_iter(&self.values)
                    .into_iter()
                    .map(|value| (value.clone(), String::new())),
            ),
            Some((good, bad)) => {
                let (session, mut recipe) = (place.session, self.flags.load_for(place, &self.recipe, None)?);
                let known: Vec<Name> = git_sources(&mut recipe).map(|(name, _)| name.clone()).collect();
                let Some((_, git)) = git_sources(&mut recipe).find(|(name, _)| name.as_str() == self.vary)
                else {
                    return Err(Error::input(format!("no git source is named `{}`", self.vary))
                        .help(suggest(&self.vary, known)));
                };
                session.downloader.require_network("the source's history")?;
                source::history(&session.store, git, good, bad)?
            }
        };
        if candidates.len() < 2 {
            return Err(Error::new(
                if self.values.is_empty() { Kind::Inconclusive } else { Kind::Input },
                format!("{} is the same at both ends", self.vary),
            ));
        }
        Ok(candidates)
    }

    fn target<'a>(&self, place: &Place<'a>, candidate: &str) -> Result<Target<'a>> {
        Ok(Target::Recipe(self.builder(place, candidate)?.into()))
    }

    fn builder<'a>(&self, place: &Place<'a>, candidate: &str) -> Result<Builder<'a>> {
        let varied = (!self.values.is_empty()).then(|| (self.vary.clone(), candidate.to_owned()));
        let mut recipe = self.flags.load_for(place, &self.recipe, varied)?;
        for (_, git) in
            git_sources(&mut recipe).filter(|(name, _)| self.values.is_empty() && name.as_str() == self.vary)
        {
            git.rev = candidate.to_owned();
        }
        let mut options = self.flags.options(&self.recipe);
        // No lock can have the pins of every candidate.
        (options.variant, options.policy) = (true, source::lock::Policy::Extend);
        Builder::new(place.session, recipe, options)
    }

    /// Covers the layer files, local sources, patches and lock that a candidate is built from.
    fn fingerprint(&self, place: &Place<'_>, candidate: &str) -> Result<Digest> {
        self.builder(place, candidate)?.fingerprint()
    }

    /// A search carries on only if nothing that could change a mark has changed.
    fn progress_key(&self, candidates: &[Candidate], jobs: &[Job], place: &Place<'_>) -> Result<Digest> {
        let invocation = self.flags.options(&std::path::absolute(&self.recipe)?).invocation;
        Digest::of_json(&(
            invocation,
            Digest::of(fs_err::read(&self.recipe)?),
            &self.vary,
            candidates,
            jobs,
            format!("{:?}", self.bench.container.spread()),
            Vec::from_iter(place.nodes().into_iter().map(|node| (&node.name, &node.host.facts))),
        ))
    }

    /// The first candidate to be tried is the good end, and becomes the `baseline`.
    fn try_one(
        &self,
        benches: &Benches<'_>,
        candidate: &str,
        folder: &Path,
        baseline: &mut Option<Report>,
    ) -> Result<(Mark, String)> {
        let mut target = self.target(benches.place, candidate)?;
        // A param may change the benches too.
        let jobs = run::jobs(&target, &self.bench)?;
        let folder = folder.join(Name::from_lossy(candidate).as_str());
        let outcome = Benches { jobs: &jobs, ..*benches }
            .run(folder, &target.gfx_targets(), || target.image(benches.place.elsewhere()))?;
        outcome.bundle(benches.place.session, target.origin());
        let report = outcome.report;
        match outcome.error {
            // A nightly that was never published cannot be built either.
            Some(error) if matches!(error.kind, Kind::Build | Kind::Missing) => {
                return Ok((Mark::Skip, error.message));
            }
            Some(error) if error.kind == Kind::Inconclusive => return Ok((Mark::Skip, error.message)),
            Some(error) => return Err(error),
            None if report.runs.iter().any(|run| run.host_trouble) => {
                return Err(Error::environment(format!(
                    "{candidate} could not be judged, for trouble with a host"
                ))
                .help(format!("see {}; the same command carries on", outcome.folder.display())));
            }
            None if report.is_bad_only_for_the_emulator() => {
                let lacks: Vec<_> =
                    report.runs.iter().flat_map(|run| &run.judgement.emulator_lacks).collect();
                return Ok((Mark::Skip, format!("the emulator lacks {}", printable(&some_of(&lacks, 1)))));
            }
            None if report.has_bad_run() => return Ok((Mark::Bad, report.tally())),
            None => {}
        }
        let comparison = compare(baseline.get_or_insert_with(|| report.clone()), &report);
        Ok(match comparison.benches.into_iter().find(|bench| bench.conclusion == Conclusion::Regression) {
            Some(bench) => (Mark::Bad, format!("{} is slower than at the good end", printable(&bench.name))),
            None => (Mark::Good, report.tally()),
        })
    }
}

fn git_sources(recipe: &mut Recipe) -> impl Iterator<Item = (&Name, &mut crate::recipe::GitSource)> {
    let sources = recipe.layers.values_mut().flat_map(|layer| &mut layer.sources);
    sources.filter_map(
        |(name, source)| if let Origin::Git(git) = &mut source.origin { Some((name, git)) } else { None },
    )
}
