//! Runs the variants of a matrix. Their images are built side by side, and then their benches run one at a time,
//! so that no build or bench disturbs another's figures.

use std::path::Path;
use std::sync::Mutex;

use super::benches::{Benches, Outcome, new_report, run_benches};
use super::files::{VARIANTS_FOLDER, write_json, write_matrix_report};
use super::image::Target;
use super::{Delivered, ImageSource, Run, admit, out_folder, survey};
use crate::bench::runner::CaseEvent;
use crate::bench::selection::Shard;
use crate::bench::{cases, preflight};
use crate::builder::variants::AT_ONCE;
use crate::error::{Error, Kind, Result};
use crate::image::Image;
use crate::model::Name;
use crate::model::case::Case;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::rt;

/// One image, and what is to run in it.
pub struct Variant {
    pub target: Target,
    pub cases: Vec<Case>,
    /// An earlier run that this one may not be slower than.
    pub baseline: Option<Vec<Report>>,
}

/// The cases of each target. One that the shard leaves none of is dropped, and so never built.
pub fn choose_cases(
    targets: Vec<Target>,
    request: &RunRequest,
    mut shard: Option<Shard>,
) -> Result<Vec<Variant>> {
    /// In all variants together.
    const MAX_CASES: usize = 50_000;
    let are_several = targets.len() > 1;
    let mut variants = Vec::new();
    let mut total = 0;
    let mut weight = 0;
    for target in targets {
        let mut cases = target.cases(request)?;
        total += cases.len();
        if are_several && total > MAX_CASES {
            return Err(Error::input(format!(
                "the variants, with their sweeps and repeats, have over {MAX_CASES} cases"
            ))
            .help("fix an axis with --set, or choose a --suite"));
        }
        if let Some(shard) = &mut shard {
            shard.keep_own(&mut cases);
        }
        weight += cases::total_weight(&cases);
        cases::check_weight(weight)?;
        if !cases.is_empty() {
            variants.push(Variant {
                target,
                cases,
                baseline: None,
            });
        }
    }
    if variants.is_empty() {
        return Err(
            Error::new(Kind::Inconclusive, "this shard has no case, so nothing ran")
                .help("use fewer shards"),
        );
    }
    Ok(variants)
}

/// A matrix that is being run.
pub struct MatrixRun<'a> {
    pub run: Run<'a>,
    pub folder: &'a Path,
    /// Called before a variant's benches.
    pub on_start: &'a dyn Fn(&Target),
    pub listener: &'a mut dyn FnMut(CaseEvent<'_>),
    /// Called after them.
    pub on_end: &'a dyn Fn(&Target, &Outcome),
}

impl MatrixRun<'_> {
    /// One variant's failure stops no other. Returns every variant's report as the folder's own has it, and the
    /// outcomes of those that came before any interrupt.
    pub fn all(self, mut variants: Vec<Variant>) -> Result<(Vec<Report>, Vec<Outcome>)> {
        let mut reports = Vec::new();
        for Variant { target, .. } in &variants {
            let mut report = new_report(target.name(), self.run.request)?;
            target.describe(&mut report);
            reports.push(out_folder::unfinished(&report));
        }
        if let Some(first) = reports.first() {
            out_folder::begin(self.folder, first, write_json)?;
        }
        write_matrix_report(&reports, self.folder)?;
        let images = self.deliver_all(&mut variants)?;

        let mut outcomes = Vec::new();
        for (index, (variant, image)) in variants.iter_mut().zip(images).enumerate() {
            let Variant {
                target,
                cases,
                baseline,
            } = variant;
            let values = target
                .variant()
                .0
                .into_values()
                .collect::<Vec<_>>()
                .join("-");
            let name = format!(
                "{VARIANTS_FOLDER}/{:02}-{}",
                index + 1,
                Name::from_lossy(&values)
            );
            let benches = Benches {
                cases,
                folder: Some(self.folder.join(&name)),
                baseline: baseline.as_deref(),
                listener: self.listener,
                write: write_json,
            };
            (self.on_start)(target);
            let outcome = run_benches(self.run, &mut Delivered { target, image }, benches)?;
            (self.on_end)(target, &outcome);
            reports[index] = outcome.report.clone().under(&name);
            outcomes.push(outcome);
            if rt::check_interrupt().is_err() {
                break;
            }
            // The page grows with each variant, so it is drawn on the way only for the first few.
            if index < 16 && index + 1 < reports.len() {
                write_matrix_report(&reports, self.folder)?;
            }
        }
        rt::uninterrupted(|| write_matrix_report(&reports, self.folder))?;
        Ok((reports, outcomes))
    }

    /// Builds each variant whose benches can run.
    fn deliver_all(&self, variants: &mut [Variant]) -> Result<Vec<Result<Image>>> {
        let run @ Run {
            backend, request, ..
        } = self.run;
        let hosts = match variants.first_mut() {
            Some(first) => survey(backend, &mut first.target)?,
            None => None,
        };
        side_by_side(variants, |Variant { target, cases, .. }| {
            match &hosts {
                Some(hosts) => drop(preflight::plan(
                    cases,
                    hosts,
                    &target.targets(),
                    request.strict,
                )?),
                None => admit(run, target, cases)?,
            }
            target.deliver(backend)
        })
    }
}

/// Does `work` for every variant, a few at once, whether or not it fails for some.
pub fn side_by_side<V: Send, T: Send>(
    variants: &mut [V],
    work: impl Fn(&mut V) -> Result<T> + Sync,
) -> Result<Vec<Result<T>>> {
    let variants: Vec<Mutex<&mut V>> = variants.iter_mut().map(Mutex::new).collect();
    let results = rt::parallel(&variants, AT_ONCE, |variant| {
        Ok::<_, Error>(work(&mut rt::lock(variant)))
    })?;
    rt::check_interrupt()?;
    Ok(results)
}
