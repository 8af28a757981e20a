//! Reads many runs, and keeps only what a trend needs of each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::levels::median;
use crate::error::{Context, Error, Result};
use crate::format::case::CaseId;
use crate::format::host::HostSummary;
use crate::format::judgement::Verdict;
use crate::format::point::Point;
use crate::format::report::{CaseResult, Report};
use crate::oci::Digest;
use crate::report::baseline::is_folder_of_runs;
use crate::report::files::runs_in;
use crate::report::repeats::speed;
use crate::rt;

/// A case in one variant of one recipe. Its figures with another number of ranks are another bench's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BenchId {
    pub recipe: String,
    pub variant: Point,
    pub case: CaseId,
    pub ranks: Option<u32>,
}

/// A metric, or one series of a bench's table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Measured {
    Metric { name: String, unit: String },
    Sizes { series: String, is_in_place: bool },
}

/// One output folder.
pub struct PastRun {
    pub path: PathBuf,
    pub started: jiff::Timestamp,
    pub variants: Vec<PastVariant>,
}

pub struct PastVariant {
    pub circumstances: Circumstances,
    pub curves: Vec<Curve>,
}

/// What may explain a change.
pub struct Circumstances {
    pub recipe: Option<String>,
    pub host: HostSummary,
    pub hosts: Vec<String>,
    /// The base's key, and each layer's diff ID.
    pub layers: IndexMap<String, Digest>,
    /// By the name of its source.
    pub commits: BTreeMap<String, String>,
    pub params: BTreeMap<String, String>,
}

pub struct Curve {
    /// An index into [`Runs::series`].
    pub series: usize,
    /// Each size, with the logarithm of the median speed there. A metric has only the size 0.
    pub speeds: Box<[(u64, f64)]>,
}

pub struct Runs {
    /// Oldest first.
    pub runs: Vec<PastRun>,
    pub series: IndexSet<(BenchId, Measured)>,
}

/// Each of `paths` is a run, or a folder of runs. `read` gives the reports of one.
pub fn read_runs(paths: &[PathBuf], read: fn(&Path) -> Result<Vec<Report>>) -> Result<Runs> {
    let each = paths.iter().flat_map(|path| {
        if is_folder_of_runs(path) {
            runs_in(path)
        } else {
            vec![path.clone()]
        }
    });
    // A link such as `latest` must not count as one more run.
    let folders = each
        .sorted_by_key(|path| path.is_symlink())
        .unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()))
        .collect_vec();
    let series = Mutex::new(IndexSet::new());
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(8);
    let mut runs = rt::parallel(&folders, threads, |path| {
        let reports = read(path)?;
        let started = reports.first().map_or("", |report| &report.started).parse();
        let started = started
            .map_err(Error::input)
            .context(format_args!("the start time in {}", path.display()))?;
        let variants = reports.iter().map(|report| PastVariant {
            circumstances: circumstances(report),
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

pub fn circumstances(report: &Report) -> Circumstances {
    let mut found = Circumstances {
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
            found.commits.extend(
                layer
                    .sources
                    .iter()
                    .filter_map(|source| Some((source.name.clone(), source.commit.clone()?))),
            );
        }
    }
    found
}

/// Only a case that has proved its figures has any, and an emulated one never does.
fn curves(report: &Report, series: &Mutex<IndexSet<(BenchId, Measured)>>) -> Vec<Curve> {
    let has_figures = |result: &&CaseResult| {
        matches!(result.verdict(), Verdict::Pass | Verdict::Slow) && !result.emulated
    };
    let mut repeats: BTreeMap<usize, Vec<(u64, f64)>> = BTreeMap::new();
    for result in report.runs.iter().filter(has_figures) {
        let bench = BenchId {
            recipe: report.name.clone(),
            variant: report.params.clone(),
            case: result.id(),
            ranks: result.judgement.ranks,
        };
        let mut add = |measured, speeds: Vec<(u64, f64)>| {
            if !speeds.is_empty() {
                let (index, _) = rt::lock(series).insert_full((bench.clone(), measured));
                repeats.entry(index).or_default().extend(speeds);
            }
        };
        for metric in &result.judgement.metrics {
            let measured = Measured::Metric {
                name: metric.name.clone(),
                unit: metric.unit.clone(),
            };
            add(
                measured,
                metric
                    .speed_or_extreme()
                    .map(|speed| (0, speed))
                    .into_iter()
                    .collect(),
            );
        }
        let table = &result.judgement.rows;
        for rows in table.chunk_by(|a, b| a.series == b.series) {
            // Size 0 is a collective that did nothing, unless it is all there is, as for a barrier.
            let sized = rows.iter().filter(|row| row.size > 0 || rows.len() == 1);
            for is_in_place in [false, true] {
                let speeds = sized.clone().filter_map(|row| {
                    Some((row.size, speed(&row.halves().nth(is_in_place.into())?)?))
                });
                add(
                    Measured::Sizes {
                        series: rows[0].series.clone(),
                        is_in_place,
                    },
                    speeds.collect(),
                );
            }
        }
    }
    let mut curves = Vec::new();
    for (series, mut speeds) in repeats {
        speeds.sort_by_key(|(size, _)| *size);
        let medians = speeds.chunk_by(|a, b| a.0 == b.0).map(|same| {
            (
                same[0].0,
                median(same.iter().map(|(_, speed)| speed.ln()).collect()),
            )
        });
        curves.push(Curve {
            series,
            speeds: medians.collect(),
        });
    }
    curves
}
