//! Compares two runs, and decides whether a difference in speed is more than noise.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::Report;
use super::differences::{self, changed};
use super::table::{align, cells, figure};
use crate::bench::{Measure, Row, Run, Verdict};
use crate::text::size;

/// With fewer on either side, nothing is known of the noise.
pub const MIN_SAMPLES: usize = 3;
/// A size is not called unchanged if B's best repeat has less than this share of A's usual speed.
const DOUBTFUL_BEST: f64 = 0.75;
/// Nor if B's median has less than this share of A's. A machine with two speeds can halve a median by itself.
const DOUBTFUL_MEDIAN: f64 = 0.4;

/// On a terminal, of each kind.
const SHOWN_DIFFERENCES: usize = 20;

/// In rising order of what a gate must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    Unchanged,
    Improvement,
    Inconclusive,
    Regression,
}

impl Display for Conclusion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub conclusion: Conclusion,
    pub stack: Vec<String>,
    pub host: Vec<String>,
    /// The benches' commands and variables.
    pub setup: Vec<String>,
    pub benches: Vec<BenchChange>,
}

#[derive(Serialize)]
pub struct BenchChange {
    /// Its runs' name. `name` adds the series, where there are several.
    #[serde(skip)]
    pub bench: String,
    pub name: String,
    pub conclusion: Conclusion,
    pub reason: String,
    pub sizes: Vec<SizeChange>,
}

#[derive(Serialize)]
pub struct SizeChange {
    pub size: u64,
    pub a: Sample,
    pub b: Sample,
    /// Of the median speed: -50 is twice the time.
    pub change_percent: f64,
    pub conclusion: Conclusion,
}

/// The repeats of one size, with their medians.
#[derive(Serialize)]
pub struct Sample {
    pub samples: usize,
    pub time_us: Option<f64>,
    pub busbw: Option<f64>,
    /// The fastest repeat's speed less the slowest's, as a share of the median.
    pub scatter_percent: Option<f64>,
    /// Sorted. The inverse of time where there is one, since a small size's bandwidth prints as 0.00.
    #[serde(skip)]
    speeds: Vec<f64>,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    values
}

fn quantile(sorted: &[f64], fraction: f64) -> Option<f64> {
    let at = sorted.len().checked_sub(1)? as f64 * fraction;
    let (below, above) = (sorted.get(at.floor() as usize)?, sorted.get(at.ceil() as usize)?);
    Some(below + (above - below) * at.fract())
}

impl Sample {
    fn new(repeats: &[Measure]) -> Self {
        let median =
            |value: fn(&Measure) -> Option<f64>| quantile(&sorted(repeats.iter().filter_map(value)), 0.5);
        let speed = |measure: &Measure| measure.time_us.map(f64::recip).or(measure.bandwidth());
        let speeds = sorted(repeats.iter().filter_map(speed).filter(|speed| *speed > 0.0));
        let scatter = || Some((speeds.last()? - speeds.first()?) / quantile(&speeds, 0.5)? * 100.0);
        Self {
            samples: speeds.len(),
            time_us: median(|measure| measure.time_us),
            busbw: median(Measure::bandwidth),
            scatter_percent: scatter(),
            speeds,
        }
    }

    pub fn median_row(&self) -> Row {
        Row {
            first: Measure { time_us: self.time_us, busbw: self.busbw, ..Measure::default() },
            ..Row::default()
        }
    }

    /// How close the upper quartile comes to the best repeat: 1 on a quiet machine.
    fn steadiness(&self) -> Option<f64> {
        Some(quantile(&self.speeds, 0.75)? / self.speeds.last()?)
    }

    /// Noise only ever slows a run, and can slow most repeats of one, so the fast ends are compared.
    /// The thresholds are those of AMD's cluster validation suite.
    fn is_slower_than(&self, other: &Self, size: u64, steadiness: f64) -> bool {
        let threshold = match size {
            ..=0x10_0000 => 0.125,
            0x10_0001..=0x400_0000 => 0.061,
            _ => 0.03,
        };
        self.never_reaches((1.0 - threshold) * steadiness, other)
    }

    fn may_be_slower_than(&self, other: &Self) -> bool {
        let medians = quantile(&self.speeds, 0.5).zip(quantile(&other.speeds, 0.5));
        self.never_reaches(DOUBTFUL_BEST, other)
            || medians.is_some_and(|(median, others)| median < others * DOUBTFUL_MEDIAN)
    }

    /// Whether its best repeat is under this share of the other's upper quartile.
    fn never_reaches(&self, share: f64, other: &Self) -> bool {
        let ends = self.speeds.last().zip(quantile(&other.speeds, 0.75));
        ends.is_some_and(|(best, usual)| *best < usual * share)
    }
}

pub fn compare(a: &Report, b: &Report) -> Comparison {
    let (before, after) = (by_bench(a), by_bench(b));
    let mut benches = Vec::new();
    for (name, runs) in &after {
        benches.extend(bench(name, before.get(name).map_or(&[], Vec::as_slice), runs));
    }
    for (name, runs) in before.iter().filter(|(name, _)| !after.contains_key(*name)) {
        benches.extend(bench(name, runs, &[]));
    }
    let pairs = after.iter().filter_map(|(name, runs)| before.get(name)?.first().zip(runs.first()));
    let setup = pairs.flat_map(|(a, b)| differences::setups(a, b)).collect();
    let conclusion = benches.iter().map(|bench| bench.conclusion).max().unwrap_or(Conclusion::Inconclusive);
    let stack = a.image.as_ref().zip(b.image.as_ref()).map(|(a, b)| {
        let mut differences = differences::stacks(&a.stack, &b.stack);
        differences.extend(changed("image", a.config_digest.short(), b.config_digest.short()));
        differences
    });
    // A run that was cut short cannot vouch for the benches that it never reached.
    let conclusion = if b.error.is_some() { conclusion.max(Conclusion::Inconclusive) } else { conclusion };
    Comparison {
        conclusion,
        stack: stack.unwrap_or_default(),
        host: differences::clusters(a, b),
        setup,
        benches,
    }
}

fn by_bench(report: &Report) -> IndexMap<String, Vec<&Run>> {
    let mut benches: IndexMap<_, Vec<_>> = IndexMap::new();
    for run in report.runs.iter().filter(|run| run.judgement.verdict != Verdict::Skip) {
        benches.entry(run.name()).or_default().push(run);
    }
    benches
}

/// A data type and operation, and whether it is the table's in-place half.
type Series<'a> = (&'a str, bool);

/// The repeats of each size.
type Sweep = BTreeMap<u64, Vec<Measure>>;

fn by_series<'a>(runs: &[&'a Run]) -> IndexMap<Series<'a>, Sweep> {
    let mut series: IndexMap<_, Sweep> = IndexMap::new();
    for row in runs.iter().flat_map(|run| &run.judgement.rows) {
        for (half, is_in_place) in row.halves().zip([false, true]) {
            if !is_in_place || half.time_us.is_some_and(|time| time > 0.0) {
                series
                    .entry((row.series.as_str(), is_in_place))
                    .or_default()
                    .entry(row.size)
                    .or_default()
                    .push(half);
            }
        }
    }
    series
}

/// One change for each series of the bench, or none if it passed on both sides with no figures.
fn bench(name: &str, a: &[&Run], b: &[&Run]) -> Vec<BenchChange> {
    let plain = |conclusion, reason: String| {
        vec![BenchChange {
            bench: name.to_owned(),
            name: name.to_owned(),
            conclusion,
            reason,
            sizes: Vec::new(),
        }]
    };
    let worst = |runs: &[&Run]| {
        runs.iter().map(|run| run.judgement.verdict).max().filter(|verdict| *verdict > Verdict::Slow)
    };
    let ranks = |runs: &[&Run]| runs.iter().map(|run| run.judgement.ranks).collect::<BTreeSet<_>>();
    let is_emulated = |runs: &[&Run]| runs.iter().any(|run| run.emulated);
    match (worst(a), worst(b)) {
        _ if a.is_empty() => return plain(Conclusion::Inconclusive, "it did not run in A".into()),
        _ if b.is_empty() => return plain(Conclusion::Inconclusive, "it did not run in B".into()),
        _ if is_emulated(a) != is_emulated(b) => {
            let side = if is_emulated(a) { "A" } else { "B" };
            return plain(Conclusion::Inconclusive, format!("only {side} was emulated"));
        }
        (None, Some(now)) => {
            return plain(Conclusion::Regression, format!("it passed in A, and its verdict in B is {now}"));
        }
        (Some(was), None) => {
            return plain(Conclusion::Improvement, format!("its verdict in A was {was}, and it passes in B"));
        }
        (Some(was), Some(now)) => {
            return plain(Conclusion::Inconclusive, format!("its verdicts are {was} in A and {now} in B"));
        }
        _ if is_emulated(a) => {
            return plain(
                Conclusion::Inconclusive,
                "it passes in both, but emulated runs have no speed".into(),
            );
        }
        _ if ranks(a) != ranks(b) => {
            return plain(Conclusion::Inconclusive, "the numbers of ranks differ".into());
        }
        _ => {}
    }
    let mut changes = speeds(name, &by_series(a), &by_series(b));
    let is_under_floor = |runs: &[&Run]| {
        runs.iter().any(|run| run.judgement.verdict == Verdict::Slow && !run.slower_than_baseline)
    };
    if is_under_floor(b) && !is_under_floor(a) {
        changes.splice(
            0..0,
            plain(Conclusion::Regression, "it passed in A, and its verdict in B is slow".into()),
        );
    }
    changes
}

/// A change for each series that either side has.
fn speeds(
    bench: &str,
    before: &IndexMap<Series<'_>, Sweep>,
    after: &IndexMap<Series<'_>, Sweep>,
) -> Vec<BenchChange> {
    let all: IndexSet<&Series<'_>> = after.keys().chain(before.keys()).collect();
    let are_several = all.iter().filter(|(_, is_in_place)| !is_in_place).count() > 1;
    let none = Sweep::new();
    let mut changes = Vec::new();
    for key @ (series, is_in_place) in all {
        let name = match (are_several, is_in_place) {
            (false, false) => bench.to_owned(),
            (false, true) => format!("{bench} (in place)"),
            (true, false) => format!("{bench} ({series})"),
            (true, true) => format!("{bench} ({series}, in place)"),
        };
        let a = before.get(key).unwrap_or(&none);
        let b = after.get(key).unwrap_or(&none);
        // Size 0 is a collective that did nothing, unless it is all there is, as for a barrier.
        let sizes = a.iter().filter(|(size, _)| **size > 0 || a.len() == 1);
        let shared = sizes
            .clone()
            .filter_map(|(size, then)| Some((*size, Sample::new(then), Sample::new(b.get(size)?))));
        let mut change = BenchChange { bench: bench.to_owned(), ..conclude(name, shared.collect()) };
        let (had, has) = (sizes.count(), change.sizes.len());
        if 0 < has && has < had && change.conclusion < Conclusion::Inconclusive {
            change.conclusion = Conclusion::Inconclusive;
            change.reason = format!("B has only {has} of A's {had} sizes");
        }
        changes.push(change);
    }
    changes
}

fn conclude(name: String, samples: Vec<(u64, Sample, Sample)>) -> BenchChange {
    // A few repeats say little of one size's noise, so it is taken from all sizes, once for each side.
    let each = sorted(samples.iter().flat_map(|(_, a, b)| [a.steadiness(), b.steadiness()]).flatten());
    let steadiness = quantile(&each, 0.5).unwrap_or(1.0).powi(2);
    let alone = |(size, a, b): &(u64, Sample, Sample)| match () {
        () if a.samples.min(b.samples) < MIN_SAMPLES => Conclusion::Inconclusive,
        () if b.is_slower_than(a, *size, steadiness) => Conclusion::Regression,
        () if a.is_slower_than(b, *size, steadiness) => Conclusion::Improvement,
        () => Conclusion::Unchanged,
    };
    let alone: Vec<Conclusion> = samples.iter().map(alone).collect();
    let mut sizes = Vec::new();
    for (at, (size, a, b)) in samples.into_iter().enumerate() {
        // As in AMD's rule, an adjacent size must agree.
        let neighbour_agrees =
            [at.wrapping_sub(1), at + 1].iter().any(|other| alone.get(*other) == Some(&alone[at]));
        let conclusion = match alone[at] {
            Conclusion::Regression if neighbour_agrees => Conclusion::Regression,
            _ if b.may_be_slower_than(&a) => Conclusion::Inconclusive,
            conclusion if neighbour_agrees || conclusion == Conclusion::Inconclusive => conclusion,
            Conclusion::Regression if alone.len() == 1 => Conclusion::Inconclusive,
            _ => Conclusion::Unchanged,
        };
        let ratio = quantile(&b.speeds, 0.5).zip(quantile(&a.speeds, 0.5)).map_or(1.0, |(b, a)| b / a);
        sizes.push(SizeChange { size, a, b, change_percent: (ratio - 1.0) * 100.0, conclusion });
    }
    let conclusion = sizes.iter().map(|change| change.conclusion).max().unwrap_or(Conclusion::Inconclusive);
    let such = sizes.iter().filter(|change| change.conclusion == conclusion).count();
    let reason = match conclusion {
        Conclusion::Regression => format!("B is slower beyond the noise at {such} of {} sizes", sizes.len()),
        Conclusion::Improvement => format!("B is faster beyond the noise at {such} of {} sizes", sizes.len()),
        Conclusion::Unchanged => "no change is beyond the noise".to_owned(),
        Conclusion::Inconclusive if sizes.is_empty() => "the two runs share no size".to_owned(),
        Conclusion::Inconclusive if !alone.contains(&Conclusion::Inconclusive) => {
            format!(
                "B is slower at {such} of {} sizes, but the noise or the sizes beside leave a doubt",
                sizes.len()
            )
        }
        Conclusion::Inconclusive => {
            format!("the noise is not known: run both with --repeat {MIN_SAMPLES} or more")
        }
    };
    BenchChange { bench: String::new(), name, conclusion, reason, sizes }
}

fn percent(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.0}%"))
}

impl Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "conclusion: {}", self.conclusion)?;
        for bench in &self.benches {
            writeln!(f, "\n{}: {}: {}", crate::text::printable(&bench.name), bench.conclusion, bench.reason)?;
            let mut rows = vec![cells([
                "size",
                "A (us)",
                "B (us)",
                "A (GB/s)",
                "B (GB/s)",
                "A scatter",
                "B scatter",
                "speed",
            ])];
            for SizeChange { size: bytes, a, b, change_percent, conclusion } in &bench.sizes {
                let mark = if matches!(conclusion, Conclusion::Regression | Conclusion::Improvement) {
                    conclusion.to_string()
                } else {
                    String::new()
                };
                rows.push(cells([
                    &size(*bytes),
                    &figure(a.time_us),
                    &figure(b.time_us),
                    &figure(a.busbw),
                    &figure(b.busbw),
                    &percent(a.scatter_percent),
                    &percent(b.scatter_percent),
                    &format!("{change_percent:+.1}%"),
                    &mark,
                ]));
            }
            if rows.len() > 1 {
                writeln!(f, "{}", align(&rows, 0..8))?;
            }
        }
        for (title, lines) in [("stacks", &self.stack), ("hosts", &self.host), ("commands", &self.setup)] {
            write!(f, "\n{title}{}", if lines.is_empty() { ": the same" } else { ":" })?;
            for line in lines.iter().take(SHOWN_DIFFERENCES) {
                write!(f, "\n  {}", crate::text::printable(line))?;
            }
            if lines.len() > SHOWN_DIFFERENCES {
                write!(
                    f,
                    "\n  and {} more, which the page and --json list",
                    lines.len() - SHOWN_DIFFERENCES
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each size from 1 MiB up, the times of A's repeats and of B's.
    fn conclusion(sizes: &[(&[f64], &[f64])]) -> Conclusion {
        let sample = |times: &[f64]| {
            let measure = |time: &f64| Measure { time_us: Some(*time), ..Measure::default() };
            Sample::new(&times.iter().map(measure).collect::<Vec<_>>())
        };
        conclude(
            String::new(),
            sizes.iter().zip(20..).map(|((a, b), power)| (1 << power, sample(a), sample(b))).collect(),
        )
        .conclusion
    }

    #[test]
    fn a_regression_is_past_the_threshold_at_two_adjacent_sizes() {
        let (steady, slow, slightly_slow, noisy): (&[f64], &[f64], &[f64], &[f64]) = (
            &[100.0, 100.1, 99.9],
            &[200.0, 201.0, 199.0],
            &[110.0, 110.1, 109.9],
            &[90.0, 100.0, 200.0, 210.0, 220.0],
        );
        assert_eq!(conclusion(&[(steady, slow), (steady, slow)]), Conclusion::Regression);
        assert_eq!(conclusion(&[(slow, steady), (slow, steady)]), Conclusion::Improvement);
        assert_eq!(conclusion(&[(steady, slow), (steady, steady), (steady, slow)]), Conclusion::Inconclusive);
        assert_eq!(conclusion(&[(steady, noisy), (steady, noisy)]), Conclusion::Unchanged);
        // 9% is under the threshold up to 1 MiB, and over it above.
        assert_eq!(conclusion(&[(steady, slightly_slow); 2]), Conclusion::Unchanged);
        assert_eq!(conclusion(&[(steady, slightly_slow); 3]), Conclusion::Regression);
    }

    #[test]
    fn a_machine_with_two_speeds_neither_fakes_nor_hides_one() {
        let (fast, mostly_slow, doubled): (&[f64], &[f64], &[f64]) = (
            &[100.0, 103.0, 105.0, 108.0, 110.0],
            &[104.0, 210.0, 215.0, 220.0, 230.0],
            &[200.0, 205.0, 210.0, 420.0, 440.0],
        );
        assert_eq!(conclusion(&[(fast, mostly_slow); 4]), Conclusion::Unchanged);
        assert_eq!(
            conclusion(&[(&[100.0, 104.0, 210.0, 215.0, 220.0][..], doubled); 4]),
            Conclusion::Regression
        );
        let scattered: (&[f64], &[f64]) =
            (&[100.0, 115.0, 130.0, 145.0, 160.0], &[140.0, 160.0, 180.0, 200.0, 220.0]);
        assert_eq!(conclusion(&[scattered; 4]), Conclusion::Unchanged);
    }

    #[test]
    fn a_large_slowdown_that_is_not_proved_is_not_unchanged() {
        let (steady, tenfold): (&[f64], &[f64]) = (&[100.0, 100.1, 99.9], &[1000.0, 1001.0, 999.0]);
        assert_eq!(
            conclusion(&[(steady, steady), (steady, steady), (steady, tenfold)]),
            Conclusion::Inconclusive
        );
        let scattered: (&[f64], &[f64]) =
            (&[20.0, 100.0, 200.0, 300.0, 400.0], &[60.0, 300.0, 600.0, 900.0, 1200.0]);
        assert_eq!(conclusion(&[scattered; 4]), Conclusion::Inconclusive);
    }

    #[test]
    fn single_samples_prove_nothing() {
        assert_eq!(conclusion(&[(&[1.0], &[9.0]), (&[1.0], &[9.0])]), Conclusion::Inconclusive);
    }
}
