//! The table that sums a run up, for the terminal, the page and a CI job. The repeats of a case are one row.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::table::figure;
use crate::analysis::speed::repeats::Repeats;
use crate::analysis::speed::{median, speeds};
use crate::model::case::CaseId;
use crate::model::judgement::{Judgement, Measure, Verdict};
use crate::model::metric::Metric;
use crate::model::point::Point;
use crate::model::report::{CaseResult, Report};
use crate::text::duration;

/// The repeats of one case in one variant.
pub struct Group<'a> {
    pub variant: &'a Point,
    pub id: CaseId,
    pub results: Vec<&'a CaseResult>,
}

pub fn groups(reports: &[Report]) -> Vec<Group<'_>> {
    let mut groups = Vec::new();
    for report in reports {
        let mut by_id: IndexMap<CaseId, Vec<&CaseResult>> = IndexMap::new();
        for result in &report.runs {
            by_id.entry(result.id()).or_default().push(result);
        }
        groups.extend(by_id.into_iter().map(|(id, results)| Group {
            variant: &report.params,
            id,
            results,
        }));
    }
    groups
}

impl<'a> Group<'a> {
    pub fn title(&self) -> String {
        self.variant.after(&self.id)
    }

    pub fn judgements(&self) -> impl Iterator<Item = &'a Judgement> {
        self.results.iter().map(|result| &result.judgement)
    }

    /// The worst verdict of the repeats.
    pub fn verdict(&self) -> Verdict {
        self.worst().map_or(Verdict::Skip, CaseResult::verdict)
    }

    /// The first repeat that has that verdict.
    pub fn worst(&self) -> Option<&'a CaseResult> {
        self.results
            .iter()
            .copied()
            .min_by_key(|result| (std::cmp::Reverse(result.verdict()), !result.flaky))
    }

    /// For each series, the medians at each size. An in-place half is a series of its own, and comes second.
    pub fn curves(&self) -> IndexMap<(&'a str, bool), BTreeMap<u64, Measure>> {
        let mut repeats: IndexMap<_, BTreeMap<u64, Vec<Measure>>> = IndexMap::new();
        for row in self.judgements().flat_map(|each| &each.rows) {
            for (half, is_in_place) in row.halves().zip([false, true]) {
                let sizes = repeats
                    .entry((row.series.as_str(), is_in_place))
                    .or_default();
                sizes.entry(row.size).or_default().push(half);
            }
        }
        let medians = |measures: Vec<Measure>| Measure {
            time_us: median(measures.iter().filter_map(|measure| measure.time_us)),
            busbw: median(measures.iter().filter_map(Measure::bandwidth)),
            ..Measure::default()
        };
        let curve = |sizes: BTreeMap<u64, Vec<Measure>>| {
            sizes
                .into_iter()
                .map(|(size, measures)| (size, medians(measures)))
                .collect()
        };
        repeats
            .into_iter()
            .map(|(series, sizes)| (series, curve(sizes)))
            .collect()
    }

    /// Each metric, with the median of its repeats.
    pub fn metrics(&self) -> Vec<Metric> {
        let all = || self.judgements().flat_map(|each| &each.metrics);
        let with_median = |metric: &Metric| {
            let values = all()
                .filter(|other| other.name == metric.name)
                .map(|other| other.value);
            Metric {
                value: median(values).unwrap_or(metric.value),
                ..metric.clone()
            }
        };
        all()
            .unique_by(|metric| &metric.name)
            .map(with_median)
            .collect()
    }

    /// The fastest repeat's speed less the slowest's, in percent of the median: at the largest size, or else of
    /// the first metric.
    fn scatter(&self) -> Option<f64> {
        let all = speeds(self.judgements());
        let (_, readings) = all.values().next()?.last_key_value()?;
        Repeats(readings)
            .medians()
            .scatter_percent
            .filter(|_| readings.len() > 1)
    }

    /// The cells in the order of [`COLUMNS`]. A cell with nothing to say is empty.
    fn cells(&self) -> [String; COLUMNS.len()] {
        let number =
            |value: Option<f64>| value.map(|value| figure(Some(value))).unwrap_or_default();
        let bad = self
            .judgements()
            .filter(|each| each.verdict.is_bad())
            .count();
        let runs = match (self.results.len(), bad) {
            (1, _) => String::new(),
            (runs, 0) => runs.to_string(),
            (runs, bad) => format!("{bad} of {runs} bad"),
        };
        let seconds = median(self.results.iter().map(|result| result.seconds))
            .filter(|_| self.verdict() != Verdict::Skip);
        let time = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let ranks = self.judgements().find_map(|each| each.ranks);
        let averages = self.judgements().filter_map(|each| each.avg_busbw);
        let largest_rows = self.judgements().filter_map(Judgement::largest_row);
        let transports = self.judgements().flat_map(|each| &each.transport);
        [
            self.variant.to_string(),
            self.id.suite.clone(),
            self.id.sweep.after(&self.id.bin),
            ranks.iter().join(""),
            runs,
            number(median(averages)),
            number(median(largest_rows.filter_map(|row| row.bandwidth()))),
            self.scatter()
                .map(|percent| format!("{percent:.1}%"))
                .unwrap_or_default(),
            time.map(duration).unwrap_or_default(),
            transports.sorted().dedup().join(","),
            self.metrics().iter().join(", "),
        ]
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
}

const fn text(heading: &'static str) -> Column {
    Column {
        heading,
        is_number: false,
    }
}

const fn number(heading: &'static str) -> Column {
    Column {
        heading,
        is_number: true,
    }
}

/// The columns after the verdict.
const COLUMNS: [Column; 11] = [
    text("variant"),
    text("suite"),
    text("bin"),
    number("ranks"),
    number("runs"),
    number("avg GB/s"),
    number("GB/s at max size"),
    number("scatter"),
    number("time"),
    text("transport"),
    text("metrics"),
];

#[derive(Serialize)]
pub struct Summary {
    /// The columns that are not empty in every row.
    pub columns: Vec<Column>,
    /// A row for each group, with its verdict.
    pub rows: Vec<(Verdict, Vec<String>)>,
}

impl Summary {
    pub fn new(groups: &[Group<'_>]) -> Self {
        let cells = groups.iter().map(Group::cells).collect_vec();
        let used = (0..COLUMNS.len())
            .filter(|index| cells.iter().any(|row| !row[*index].is_empty()))
            .collect_vec();
        let mut rows = Vec::new();
        for (group, cells) in groups.iter().zip(&cells) {
            let shown = used.iter().map(|index| match cells[*index].as_str() {
                "" => "-".to_owned(),
                cell => cell.to_owned(),
            });
            rows.push((group.verdict(), shown.collect()));
        }
        let columns = used.iter().map(|index| COLUMNS[*index]).collect();
        Self { columns, rows }
    }
}

/// What there is to say of a case: its diagnosis, and how its earlier tries ended.
pub fn notes(result: &CaseResult) -> Vec<String> {
    let mut lines = result.judgement.diagnosis.clone();
    let flaky = if result.flaky { "flaky: " } else { "" };
    for (attempt, number) in result.attempts.iter().zip(1..) {
        let why = attempt.diagnosis.first().map_or("", String::as_str);
        lines.push(format!(
            "{flaky}try {number} was {}: {why}",
            attempt.verdict
        ));
    }
    lines
}
