//! The earlier run that `--baseline` holds a run against, which may be pooled from a folder of runs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::history::{CaseHistory, NightFacts};
use crate::model::case::CaseId;
use crate::model::judgement::Verdict;
use crate::model::point::Point;
use crate::model::report::{CaseResult, Report};
use crate::text::count;

/// What two runs must share for one's speed to be a bar for the other's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// Each gfx target, with the number of GPUs that its card is partitioned into.
    gpus: BTreeSet<(String, usize)>,
    hosts: usize,
}

impl Hardware {
    pub fn of(report: &Report) -> Self {
        let gpus = report.host.gpus.iter();
        Self {
            gpus: gpus.map(|gpu| (gpu.gfx.clone(), gpu.partitions)).collect(),
            hosts: report.hosts.len().max(1),
        }
    }

    /// "2 hosts with gfx942".
    pub fn in_words(&self) -> String {
        let mut kinds = self.gpus.iter().map(|(gfx, partitions)| match partitions {
            ..=1 => gfx.clone(),
            _ => format!("{gfx} in {partitions} partitions"),
        });
        let gpus = if self.gpus.is_empty() {
            "no GPU".to_owned()
        } else {
            kinds.join(" and ")
        };
        format!("{} with {gpus}", count(self.hosts, "host"))
    }
}

/// The runs that are pooled together.
type PoolId = (Point, Hardware);
/// A case, with its number of ranks.
type RankedCase = (CaseId, Option<u32>);

struct Pool {
    /// The latest run, without its results.
    report: Report,
    cases: HashMap<RankedCase, CaseHistory>,
}

/// A report for each variant of a recipe and each kind of hardware among `runs`, the latest first. A case's
/// results there are those of a few runs at its latest level.
///
/// Each run is read once for its speeds, and the chosen ones again for their results, so only one is whole in memory.
pub fn pool(
    runs: &[PathBuf],
    recipe: &str,
    mut read: impl FnMut(&Path) -> Vec<Report>,
) -> Vec<Report> {
    let mut read = |run: usize| {
        let reports = read(&runs[run]).into_iter();
        reports.filter(|report| report.name == recipe)
    };
    let mut pools: IndexMap<PoolId, Pool> = IndexMap::new();
    for run in 0..runs.len() {
        for report in read(run) {
            add_night(&mut pools, run, report);
        }
    }

    // The index of a run, the index of a pool, and a case.
    let mut chosen: HashSet<(usize, usize, RankedCase)> = HashSet::new();
    let mut to_read = BTreeSet::new();
    for (index, pool) in pools.values_mut().enumerate() {
        for (case, history) in pool.cases.drain() {
            for night in history.at_latest_level() {
                chosen.insert((night.run, index, case.clone()));
                to_read.insert((night.started.clone(), night.run));
            }
        }
    }
    for run in to_read.into_iter().rev().map(|(_, run)| run).unique() {
        for report in read(run) {
            let Some((index, _, pool)) = pools.get_full_mut(&pool_id(&report)) else {
                continue;
            };
            for result in report.runs.into_iter().filter(counts) {
                if chosen.contains(&(run, index, ranked_case(&result))) {
                    pool.report.runs.push(result);
                }
            }
        }
    }
    let reports = pools.into_values().map(|pool| pool.report);
    reports
        .sorted_by(|a, b| b.started.cmp(&a.started))
        .collect()
}

fn add_night(pools: &mut IndexMap<PoolId, Pool>, run: usize, mut report: Report) {
    let results = std::mem::take(&mut report.runs);
    let by_case = results.iter().filter(|result| counts(result));
    let by_case = by_case.into_group_map_by(|result| ranked_case(result));
    if by_case.is_empty() {
        return;
    }
    let facts = Rc::new(NightFacts::new(run, &report));
    let pool = pools.entry(pool_id(&report)).or_insert_with(|| Pool {
        report: report.clone(),
        cases: HashMap::new(),
    });
    if report.started > pool.report.started {
        pool.report = report;
    }
    for (case, repeats) in by_case {
        pool.cases.entry(case).or_default().add(&facts, &repeats);
    }
}

/// Whether a result ran on real hardware and passed, or failed only its own baseline.
fn counts(result: &CaseResult) -> bool {
    (result.verdict() == Verdict::Pass || result.slower_than_baseline) && !result.emulated
}

fn pool_id(report: &Report) -> PoolId {
    (report.params.clone(), Hardware::of(report))
}

fn ranked_case(result: &CaseResult) -> RankedCase {
    (result.id(), result.judgement.ranks)
}

/// Takes out the reports that a variant may be held against: one for each kind of hardware. A run of one image takes a
/// baseline of one image, whatever its params are.
pub fn take_variant(reports: &mut Vec<Report>, variant: &Point, is_alone: bool) -> Vec<Report> {
    let is_any = is_alone && reports.iter().map(|report| &report.params).all_equal();
    reports
        .extract_if(.., |report| is_any || report.params == *variant)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::metric::Better;
    use crate::testing::samples::{host, metric_result};

    /// Three repeats of each case. A negative speed stands for a night that was slower than its baseline.
    fn night(day: usize, speed: f64, cases: usize) -> Report {
        let mut report = Report::new("r");
        report.started = format!("2026-01-01T{day:05}");
        for case in 0..cases {
            let mut result = metric_result(&case.to_string(), speed.abs(), Better::Higher);
            if speed < 0.0 {
                result.slower_than_baseline = true;
                result.judgement.verdict = Verdict::Slow;
            }
            report.runs.extend(vec![result; 3]);
        }
        report
    }

    /// The pooled reports, and how many times a night was read.
    fn pooled(nights: &[Report]) -> (Vec<Report>, usize) {
        let runs = (0..nights.len()).map(|run| PathBuf::from(run.to_string()));
        let mut reads = 0;
        let reports = pool(&runs.collect_vec(), "r", |run| {
            reads += 1;
            vec![nights[run.to_str().unwrap().parse::<usize>().unwrap()].clone()]
        });
        (reports, reads)
    }

    fn values(report: &Report) -> Vec<f64> {
        let values = report.runs.iter().map(|r| r.judgement.metrics[0].value);
        values.dedup().collect()
    }

    /// The speeds in the baseline. Each stretch is a number of nights and their speed.
    fn bar(stretches: &[(usize, f64)]) -> Vec<f64> {
        let speeds = stretches
            .iter()
            .flat_map(|(count, speed)| vec![*speed; *count]);
        let nights = speeds.enumerate().map(|(day, speed)| night(day, speed, 1));
        values(&pooled(&nights.collect_vec()).0[0])
    }

    #[test]
    fn the_bar_is_the_latest_level() {
        assert_eq!(bar(&[(25, 100.0), (5, 120.0)]), [120.0]);
        assert_eq!(bar(&[(25, 120.0), (5, 100.0)]), [100.0]);
        for odd in [50.0, 125.0] {
            assert_eq!(bar(&[(29, 100.0), (1, odd)]), [100.0]);
            assert_eq!(bar(&[(1, odd), (2, 100.0)]), [100.0]);
        }
    }

    #[test]
    fn red_nights_outweigh_a_lucky_first_night_but_no_level() {
        assert_eq!(bar(&[(1, 125.0), (2, -100.0)]), [125.0]);
        assert_eq!(bar(&[(1, 125.0), (3, -100.0)]), [100.0]);
        assert_eq!(bar(&[(1, 125.0), (3, -100.0), (1, 100.0)]), [100.0]);
        assert_eq!(bar(&[(2, 100.0), (50, -80.0)]), [100.0]);
    }

    #[test]
    fn a_creep_does_not_lower_the_bar() {
        assert_eq!(bar(&[(10, 100.0), (10, 96.0), (10, 92.0)]), [100.0]);
        let drift = (1..=10).map(|night| (1, 100.0 - f64::from(night)));
        let stretches = [(20, 100.0)].into_iter().chain(drift).collect_vec();
        assert!(bar(&stretches).iter().all(|speed| *speed >= 98.0));
    }

    #[test]
    fn each_kind_of_gpu_has_its_own_pool() {
        let on = |day: usize| {
            let (gfx, speed) = [("gfx90a", 50.0), ("gfx942", 100.0)][day % 2];
            let mut report = night(day, speed, 1);
            report.host.gpus = host(&[gfx]).selection.gpus;
            report
        };
        let (reports, _) = pooled(&(0..10).map(on).collect_vec());
        assert_eq!(reports.iter().map(values).collect_vec(), [[100.0], [50.0]]);
    }

    #[test]
    fn a_pool_grows_with_the_cases_and_not_with_the_nights() {
        for (days, cases) in [(10, 10), (60, 10), (10, 100)] {
            let nights = (0..days).map(|day| night(day, 100.0, cases)).collect_vec();
            let (reports, reads) = pooled(&nights);
            assert_eq!((reports[0].runs.len(), reads), (9 * cases, days + 3));
        }
    }
}
