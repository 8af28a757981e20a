//! Tells whether software or hardware makes a suite slow or fail, and names the bad host, link or GPU.

mod conclusion;
mod measures;
pub mod render;
mod rounds;
mod search;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::rounds::{Fleet, Rounds, TrialRun};
use self::search::{Findings, GoodImage, Mystery, Scale, Setup, Software, Trial};
use crate::analysis::{history, speed};
use crate::bench::preflight;
use crate::error::{Error, Result};
use crate::format::bundle::RecordedCase;
use crate::format::triage::{
    Culprit, SMALLEST_FOLDER, TRIAGE_FILE, TRIAGE_PAGE, TRIALS_FOLDER, TriageOutput, TrialSummary,
};
use crate::image::Image;
use crate::model::case::Case;
use crate::model::judgement::Verdict;
use crate::model::report::Report;
use crate::replay::write_bundle;
use crate::run::benches::{Outcome, set_hosts, warn_of_ignored_flags};
use crate::run::files::{ReportFiles, require_replaceable, write_text};
use crate::run::image::ImageInput;
use crate::run::{ImageSource, Run, out_folder, survey};
use crate::text::{secrets, shell_words, some_of};

pub struct Triage<'a> {
    pub run: Run<'a>,
    pub input: ImageInput,
    /// An image that is known to work.
    pub good: Option<ImageInput>,
    pub all_pairs: bool,
    /// The user's flags, for the command that the triage suggests next.
    pub flags: Vec<String>,
    pub out: Option<PathBuf>,
}

/// Moves aside the files of an earlier triage or run, so that they cannot be taken for this triage's.
pub fn clear(folder: &Path) -> Result<()> {
    out_folder::set_aside(folder)?;
    require_replaceable(&folder.join(TRIAGE_FILE))?;
    require_replaceable(&folder.join(TRIAGE_PAGE))
}

impl Triage<'_> {
    /// Returns the findings, the names of all hosts or GPUs, and the output folder.
    pub fn search(mut self) -> Result<(TriageOutput, Vec<String>, PathBuf)> {
        let case = self.only_case()?;
        warn_of_ignored_flags(self.run, std::slice::from_ref(&case));
        if self.all_pairs && !case.asked.has_launcher() {
            return Err(Error::input(format!(
                "--all-pairs needs a suite with ranks, and `{}` has no launcher",
                case.id.suite
            )));
        }
        let folder = out_folder::given_or_new(self.out.as_deref(), self.input.name())?;
        let trials_folder = folder.join(TRIALS_FOLDER);
        out_folder::create_own(&trials_folder)?;
        let repeat = self.run.request.select.repeats() as usize;
        let mut rounds = Rounds {
            run: self.run,
            setup: Setup {
                units: 0,
                has_groups: case.asked.has_launcher(),
                all_pairs: self.all_pairs,
                repeat,
                has_good: self.good.is_some(),
            },
            case: &case,
            folder: &trials_folder,
            software: Software::Suspect,
            fleet: Fleet::default(),
            trials: Vec::new(),
            records: Vec::new(),
        };
        preflight::require_mounts(&case.asked)?;
        match survey(self.run.backend, &mut self.input)? {
            Some(hosts) => rounds.set_fleet(&hosts, &self.input.targets())?,
            // Skip `preflight::admit`: each trial sets its own ranks, so the suite's need not fit the hosts.
            None => self.run.backend.admit(
                &self
                    .run
                    .need_of_cases(&self.input, std::slice::from_ref(&case)),
            )?,
        }
        // Both images are built first, so that no build comes between two rounds.
        let image = self.run.image(&mut self.input, Some(&case.asked))?;
        preflight::require_tools(&case.asked, &image)?;
        let good_image = self
            .good
            .as_mut()
            .map(|good| good.deliver(self.run.backend))
            .transpose()?;
        let found = loop {
            let (input, image) = match (rounds.software, &self.good, &good_image) {
                (Software::Good, Some(good), Some(image)) => (good, image),
                _ => (&self.input, &image),
            };
            if let Some(found) = rounds.run_with(input, image)? {
                break found;
            }
        };

        let names = rounds.fleet.names();
        let mut output = self.describe(&found, &rounds, &names);
        if let (Culprit::Software, Some(good_image)) = (output.conclusion, &good_image) {
            let reports = [good_image, &image].map(|image| self.report(image));
            let slower = match found.good_image {
                Some(GoodImage::IsFaster { share, .. }) => Some((1.0 - share) * 100.0),
                Some(GoodImage::WorksOn(_)) => found.margin.map(|margin| -speed::percent(-margin)),
                _ => None,
            };
            (output.layers, output.next) =
                history::software_change(&reports[0], &reports[1], case.id.clone(), slower);
            if let Some(command) = output.next.as_mut().filter(|_| !self.flags.is_empty()) {
                *command += &format!(" {}", shell_words(&self.flags));
            }
        }
        if output.conclusion != Culprit::Healthy {
            self.keep_smallest(&found, &rounds, &mut output, image, &folder)?;
        }
        write_text(
            &folder.join(TRIAGE_FILE),
            &(serde_json::to_string_pretty(&output)? + "\n"),
        )?;
        write_text(&folder.join(TRIAGE_PAGE), &render::page(&output, &names)?)?;
        Ok((output, names, folder))
    }

    fn only_case(&self) -> Result<Case> {
        let mut cases = self.input.cases(self.run.request)?;
        cases.retain(|case| case.repeat == 1);
        cases.into_iter().exactly_one().map_err(|cases| {
            Error::input(format!(
                "triage runs one case, and there are {}",
                some_of(&cases.map(|case| case.id).collect_vec(), 6)
            ))
            .help("choose one with --suite, --bin and --env")
        })
    }

    fn report(&self, image: &Image) -> Report {
        let mut report = Report {
            image: Some(image.info()),
            ..Report::new(self.input.name())
        };
        self.input.describe(&mut report);
        report
    }

    fn describe(&self, found: &Findings, rounds: &Rounds<'_>, names: &[String]) -> TriageOutput {
        let lost = self.run.backend.lost_hosts();
        let mut explanation = lost
            .iter()
            .map(|(name, why)| format!("{name} cannot be reached: {why}"))
            .collect_vec();
        explanation.extend(conclusion::explain(
            found,
            rounds.setup,
            &rounds.trials,
            names,
        ));
        let mut output = TriageOutput {
            format: 1,
            conclusion: conclusion::culprit(found, !lost.is_empty()),
            bad_hosts: lost.iter().map(|(name, _)| name.clone()).collect(),
            bad_links: found
                .bad_links
                .iter()
                .map(|link| [names[link[0]].clone(), names[link[1]].clone()])
                .collect(),
            bad_gpus: Vec::new(),
            rounds: rounds.trials.last().map_or(0, |trial| trial.round + 1),
            explanation,
            exclude: None,
            layers: Vec::new(),
            next: None,
            bundle: None,
            trials: summaries(rounds, names),
        };
        // Leaving out one end of a link is enough.
        let left_out = found
            .bad_units
            .iter()
            .copied()
            .chain(found.bad_links.iter().map(|link| link[1]))
            .sorted()
            .dedup()
            .collect_vec();
        let has_any = !left_out.is_empty() || !lost.is_empty();
        if let Some(gpus) = rounds.fleet.gpus() {
            output.bad_gpus = found.bad_units.iter().map(|unit| gpus[*unit]).collect();
            let kept = gpus
                .iter()
                .enumerate()
                .filter(|(unit, _)| !left_out.contains(unit))
                .map(|(_, index)| index)
                .join(",");
            output.exclude = has_any.then(|| format!("--gpus {kept}"));
        } else {
            output
                .bad_hosts
                .extend(found.bad_units.iter().map(|unit| names[*unit].clone()));
            let hosts = left_out
                .iter()
                .map(|unit| &rounds.fleet.hosts[*unit])
                .collect_vec();
            output.exclude = self.run.backend.exclusion(&hosts).filter(|_| has_any);
        }
        output
    }

    /// Writes the reports and the bundle of the smallest run that shows what was found.
    fn keep_smallest(
        &self,
        found: &Findings,
        rounds: &Rounds<'_>,
        output: &mut TriageOutput,
        image: Image,
        folder: &Path,
    ) -> Result<()> {
        let is_bad = |index: &usize| {
            rounds.trials[*index].software == Software::Suspect
                && output.trials[*index].verdict.is_bad()
        };
        let merit = |index: &usize| {
            let Trial {
                group, has_failed, ..
            } = &rounds.trials[*index];
            let is_blamed = group.iter().any(|unit| found.bad_units.contains(unit))
                || found.bad_links.contains(group);
            // If the suite cannot run on one unit at all, such a failure shows nothing about that unit.
            let fails_alone_anyway =
                group.len() == 1 && rounds.setup.has_groups && !search::runs_alone(&rounds.trials);
            (fails_alone_anyway, !is_blamed, !has_failed, group.len())
        };
        let last_of_suspect = rounds
            .trials
            .iter()
            .rposition(|trial| trial.software == Software::Suspect);
        let is_evenly_slow = matches!(found.good_image, Some(GoodImage::IsFaster { .. }))
            || matches!(found.mystery, Some(Mystery::EvenlySlow(_)));
        let smallest = if is_evenly_slow {
            last_of_suspect
        } else {
            (0..rounds.trials.len()).filter(is_bad).min_by_key(merit)
        };
        let Some(index) = smallest else {
            return Ok(());
        };

        let TrialRun {
            case,
            ranks,
            result,
        } = &rounds.records[index];
        let mut result = result.clone();
        if result.verdict() == Verdict::Pass {
            result.slower_than_baseline = true;
            result.judgement.verdict = Verdict::Slow;
            result
                .judgement
                .diagnosis
                .insert(0, "it was slower than other runs of the triage".to_owned());
        }
        let folder = folder.join(SMALLEST_FOLDER);
        out_folder::begin(&folder, &self.report(&image), ReportFiles::All)?;
        for file in result
            .all_files()
            .filter(|file| rounds.folder.join(file).is_file())
        {
            fs_err::create_dir_all(folder.join(file).parent().unwrap_or(&folder))?;
            fs_err::copy(rounds.folder.join(file), folder.join(file))?;
        }
        // A replay runs the case once, with this trial's time limit.
        let mut request = self.run.request.clone();
        request.select.repeat = None;
        request.overrides.timeout = case.asked.settings.timeout;
        request.overrides.retries = Some(0);
        let mut report = Report {
            request: Some(secrets::scrubbed(&request)?),
            runs: vec![result],
            ..self.report(&image)
        };
        set_hosts(
            &mut report,
            &rounds.fleet.hosts_of(&rounds.trials[index].group)?,
        );
        let outcome =
            Outcome::written(report, folder, image, vec![RecordedCase::new(case, *ranks)])?;
        output.bundle = write_bundle(self.run.session, &outcome, (&self.input).into());
        let TrialSummary {
            on, diagnosis, log, ..
        } = &output.trials[index];
        output.explanation.push(format!(
            "The smallest bad run was on {} ({}). Its log is {log}.",
            some_of(on, 8),
            diagnosis.as_deref().unwrap_or("it was slow")
        ));
        Ok(())
    }
}

/// Summarises each trial. Speeds are compared only among trials with the same group size and image.
fn summaries(rounds: &Rounds<'_>, names: &[String]) -> Vec<TrialSummary> {
    let kind = |trial: &Trial| (trial.group.len(), trial.software == Software::Good);
    let kinds = rounds.trials.iter().into_group_map_by(|trial| kind(trial));
    let scales: HashMap<_, _> = kinds
        .into_iter()
        .map(|(kind, trials)| (kind, Scale::of(&trials)))
        .collect();
    let mut summaries = Vec::new();
    for (trial, TrialRun { result, .. }) in rounds.trials.iter().zip(&rounds.records) {
        let scale = &scales[&kind(trial)];
        let verdict = match (trial.has_failed, scale.is_slow(trial)) {
            (true, _) => result.verdict(),
            (false, true) => Verdict::Slow,
            (false, false) => Verdict::Pass,
        };
        summaries.push(TrialSummary {
            round: trial.round + 1,
            on: trial
                .group
                .iter()
                .map(|unit| names[*unit].clone())
                .collect(),
            good_image: trial.software == Software::Good,
            verdict,
            speed: scale
                .share(trial)
                .map(|share| (share * 1000.0).round() / 10.0),
            diagnosis: result.judgement.diagnosis.first().cloned(),
            log: format!("{TRIALS_FOLDER}/{}", result.log),
        });
    }
    summaries
}
