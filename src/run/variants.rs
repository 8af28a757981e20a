//! Runs the variants of a matrix. Their images are built side by side, and then their benches run one at a time,
//! so that no build or bench disturbs another's figures. A recipe with no matrix is a matrix of one.

use itertools::Itertools;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::benches::{Benches, Outcome, new_report, run_benches};
use super::files::{ReportFiles, VARIANTS_FOLDER, write_matrix_report};
use super::image::ImageInput;
use super::{ImageSource, Run, out_folder, survey};
use crate::bench::cases;
use crate::bench::event::{Listener, RunEvent};
use crate::bench::selection::Shard;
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
    pub input: ImageInput,
    pub cases: Vec<Case>,
    /// Earlier runs that this variant may not be slower than.
    pub baseline: Option<Vec<Report>>,
}

/// Pairs each image with its cases. A variant with no case in this shard is dropped, and so never built.
pub fn choose_cases(
    inputs: Vec<ImageInput>,
    request: &RunRequest,
    mut shard: Option<Shard>,
) -> Result<Vec<Variant>> {
    /// The most cases in all variants together.
    const MAX_CASES: usize = 50_000;
    let are_several = inputs.len() > 1;
    let mut variants = Vec::new();
    let mut total = 0;
    let mut weight = 0;
    for input in inputs {
        let mut cases = input.cases(request)?;
        total += cases.len();
        if are_several && total > MAX_CASES {
            return Err(Error::input(format!(
                "the variants, with their sweeps and repeats, have over {MAX_CASES} cases"
            ))
            .help("fix an axis with --set, or choose a --suite"));
        }
        if let Some(shard) = &mut shard {
            cases = shard.deal(cases);
        }
        weight += cases::total_weight(&cases);
        cases::check_weight(weight)?;
        if !cases.is_empty() {
            variants.push(Variant {
                input,
                cases,
                baseline: None,
            });
        }
    }
    if variants.is_empty() {
        return Err(empty_shard());
    }
    Ok(variants)
}

fn empty_shard() -> Error {
    Error::new(Kind::Inconclusive, "this shard has no case, so nothing ran")
        .help("use fewer shards")
}

/// A run of some variants. One variant's failure stops no other.
pub struct MatrixRun<'a> {
    run: Run<'a>,
    variants: Vec<Variant>,
    /// Each variant's image, where there are several to build ahead.
    images: Vec<Result<Image>>,
    pub results: RunResults,
}

/// A run's results so far.
pub struct RunResults {
    pub folder: PathBuf,
    /// There is no matrix, so the one variant has the output folder to itself.
    pub is_flat: bool,
    /// Every variant's report, with paths relative to `folder`.
    pub reports: Vec<Report>,
    /// The outcomes of the variants that have run.
    pub outcomes: Vec<Outcome>,
}

impl<'a> MatrixRun<'a> {
    /// Begins the output folder. With several variants, also builds each one whose benches can run.
    pub fn begin(run: Run<'a>, mut variants: Vec<Variant>, out: Option<&Path>) -> Result<Self> {
        let first = variants.first_mut().ok_or_else(empty_shard)?;
        // A mistake in --gpus or --iface should not leave an output folder behind.
        let hosts = survey(run.backend, &mut first.input)?;
        let mut results = RunResults {
            folder: out_folder::given_or_new(out, first.input.name())?,
            is_flat: first.input.variant().is_empty(),
            reports: Vec::new(),
            outcomes: Vec::new(),
        };
        if !results.is_flat {
            for variant in &variants {
                results.reports.push(out_folder::unfinished(&new_report(
                    &variant.input,
                    run.request,
                )?));
            }
            out_folder::begin(&results.folder, &results.reports[0], ReportFiles::JsonOnly)?;
            results.write()?;
        }

        let mut images = Vec::new();
        if variants.len() > 1 {
            images = side_by_side(&mut variants, |Variant { input, cases, .. }| {
                run.refuse_early(input, cases, hosts.as_deref())?;
                input.deliver(run.backend)
            })?;
        }
        Ok(Self {
            run,
            variants,
            images,
            results,
        })
    }

    /// Runs the next variant's benches. Returns `None` after the last variant, or after an interrupt.
    pub fn run_next(&mut self, listener: Listener<'_>) -> Result<Option<(&ImageInput, &Outcome)>> {
        let results = &mut self.results;
        let index = results.outcomes.len();
        let is_interrupted = index > 0 && rt::check_interrupt().is_err();
        let Some(variant) = self.variants.get_mut(index).filter(|_| !is_interrupted) else {
            results.write()?;
            return Ok(None);
        };
        // The page grows with each variant, so write interim reports only for the first few.
        if (1..=16).contains(&index) {
            results.write()?;
        }
        let mut benches = Benches::new(&variant.cases, Some(results.folder.clone()));
        benches.baseline = variant.baseline.as_deref();
        benches.built = self.images.get(index).cloned();
        let params = variant.input.variant();
        let values = Name::from_lossy(&params.0.values().join("-"));
        let subfolder = format!("{VARIANTS_FOLDER}/{:02}-{values}", index + 1);
        if !results.is_flat {
            benches.folder = Some(results.folder.join(&subfolder));
            benches.files = ReportFiles::JsonOnly;
            listener(RunEvent::VariantStarted(&params));
        }
        let outcome = run_benches(self.run, &mut variant.input, benches, listener)?;
        let report = outcome.report.clone();
        if results.is_flat {
            results.reports.push(report);
        } else {
            results.reports[index] = report.under(&subfolder);
        }
        results.outcomes.push(outcome);
        Ok(Some((&variant.input, &results.outcomes[index])))
    }
}

impl RunResults {
    /// The results of a run that has no variants to choose from, such as a replay.
    pub fn of_one(outcome: Outcome) -> Self {
        Self {
            folder: outcome.folder.clone(),
            is_flat: true,
            reports: vec![outcome.report.clone()],
            outcomes: vec![outcome],
        }
    }

    /// Puts an error in each report that has none.
    pub fn fail(&mut self, error: &Error) -> Result<()> {
        for report in self
            .reports
            .iter_mut()
            .filter(|report| report.error.is_none())
        {
            report.set_error(error);
        }
        for outcome in &mut self.outcomes {
            outcome.fail(error.clone())?;
        }
        self.write()
    }

    /// Writes the combined reports of all variants. With no matrix, the one variant has written them already.
    fn write(&self) -> Result<()> {
        if self.is_flat {
            return Ok(());
        }
        rt::uninterrupted(|| write_matrix_report(&self.reports, &self.folder))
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
