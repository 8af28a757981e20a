//! Reads many runs, and keeps only what a trend needs of each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indexmap::{IndexMap, IndexSet};

use crate::analysis::speed::repeats::Repeats;
use crate::analysis::speed::{LogSpeed, Series, speeds};
use crate::error::{Context, Error, Result};
use crate::model::bench::Tolerance;
use crate::model::case::CaseId;
use crate::model::host::HostSummary;
use crate::model::judgement::Verdict;
use crate::model::point::Point;
use crate::model::report::{CaseResult, Report};
use crate::oci::Digest;
use crate::rt;

/// A case in one variant of one recipe. Its figures with another number of ranks are another bench's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BenchId {
    pub recipe: String,
    pub variant: Point,
    pub case: CaseId,
    pub ranks: Option<u32>,
}

/// One output folder.
pub struct PastRun {
    pub path: PathBuf,
    pub started: jiff::Timestamp,
    pub variants: Vec<PastVariant>,
}

pub struct PastVariant {
    pub conditions: Conditions,
    pub curves: Vec<Curve>,
}

/// What may explain a change.
pub struct Conditions {
    pub recipe: Option<String>,
    pub host: HostSummary,
    pub hosts: Vec<String>,
    /// The base's key, and each layer's diff ID.
    pub layers: IndexMap<String, Digest>,
    /// Each git source's commit, by the source's name.
    pub commits: BTreeMap<String, String>,
    pub params: BTreeMap<String, String>,
}

pub struct Curve {
    /// An index into a table of series, such as [`Runs::series`].
    pub series: usize,
    /// Each size, with the median speed there. A metric has only the size 0.
    pub speeds: Box<[(u64, LogSpeed)]>,
    /// The case's own tolerance.
    pub tolerance: Option<Tolerance>,
}

pub struct Runs {
    /// Oldest first.
    pub runs: Vec<PastRun>,
    pub series: IndexSet<(BenchId, Series)>,
}

/// `read` gives the reports of one of the runs at `paths`.
pub fn read_runs(paths: &[PathBuf], read: fn(&Path) -> Result<Vec<Report>>) -> Result<Runs> {
    let series = Mutex::new(IndexSet::new());
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(8);
    let mut runs = rt::parallel(paths, threads, |path| {
        let reports = read(path)?;
        let started = reports.first().map_or("", |report| &report.started).parse();
        let started = started
            .map_err(Error::input)
            .context(format_args!("the start time in {}", path.display()))?;
        let variants = reports.iter().map(|report| PastVariant {
            conditions: conditions(report),
            curves: curves(report, &series),
        });
        Ok(PastRun {
            path: path.clone(),
            started,
            variants: variants.collect(),
        })
    })?;
    runs.sort_by(|a, b| (a.started, &a.path).cmp(&(b.started, &b.path)));
    let series = std::mem::take(&mut *rt::lock(&series));
    Ok(Runs { runs, series })
}

pub fn conditions(report: &Report) -> Conditions {
    let mut found = Conditions {
        recipe: report.recipe.clone(),
        host: report.host.clone(),
        hosts: report.hosts.clone(),
        layers: IndexMap::new(),
        commits: BTreeMap::new(),
        params: BTreeMap::new(),
    };
    if let Some(stack) = report.image.as_ref().map(|image| &image.stack) {
        found.params = stack.params.clone();
        found.layers.insert("base".to_owned(), stack.base.key);
        for layer in &stack.layers {
            found.layers.insert(layer.name.clone(), layer.diff_id);
            for source in &layer.sources {
                if let Some(commit) = &source.commit {
                    found.commits.insert(source.name.clone(), commit.clone());
                }
            }
        }
    }
    found
}

/// Only a case that has proved its figures has any, and an emulated one never does.
fn curves(report: &Report, series: &Mutex<IndexSet<(BenchId, Series)>>) -> Vec<Curve> {
    let has_figures = |result: &&CaseResult| {
        matches!(result.verdict(), Verdict::Pass | Verdict::Slow) && !result.emulated
    };
    let mut by_bench: IndexMap<_, Vec<_>> = IndexMap::new();
    for result in report.runs.iter().filter(has_figures) {
        let bench = BenchId {
            recipe: report.name.clone(),
            variant: report.params.clone(),
            case: result.id(),
            ranks: result.judgement.ranks,
        };
        by_bench.entry(bench).or_default().push(result);
    }
    let mut curves = Vec::new();
    for (bench, repeats) in by_bench {
        let index = |own| rt::lock(series).insert_full((bench.clone(), own)).0;
        curves.extend(curves_of_case(&repeats, index));
    }
    curves
}

/// `index` gives each series its number.
pub fn curves_of_case(
    repeats: &[&CaseResult],
    mut index: impl FnMut(Series) -> usize,
) -> Vec<Curve> {
    let mut curves = Vec::new();
    for (series, sizes) in speeds(repeats.iter().map(|result| &result.judgement)) {
        let medians = sizes
            .iter()
            .map(|(size, readings)| (*size, Repeats(readings).speed()));
        curves.push(Curve {
            series: index(series),
            speeds: medians.collect(),
            tolerance: repeats.first().and_then(|result| result.tolerance),
        });
    }
    curves
}
