//! Compares the speeds of one case in two runs, A and B, series by series.

use itertools::Itertools;

use super::speed::repeats::{MIN_REPEATS, Pair, Repeats, changes};
use super::speed::{Change, Series, Sizes, Threshold, percent, speeds};
use crate::format::comparison::{BenchChange, Conclusion, MetricChange, SizeChange};
use crate::model::bench::Tolerance;
use crate::model::case::CaseId;
use crate::model::report::CaseResult;
use crate::text::quantity;

/// A change for each series that either side has.
pub fn compare_speeds(
    id: &CaseId,
    [a, b]: [&[&CaseResult]; 2],
    tolerance: Option<Tolerance>,
) -> Vec<BenchChange> {
    let [a, b] = [a, b].map(|side| speeds(side.iter().map(|result| &result.judgement)));
    let all = b.keys().chain(a.keys()).unique().collect_vec();
    let is_first_half =
        |series: &&&Series| matches!(series, Series::Table { is_in_place, .. } if !is_in_place);
    let are_several = all.iter().filter(is_first_half).count() > 1;
    let none = Sizes::new();
    let mut benches = Vec::new();
    for series in all {
        let [a, b] = [&a, &b].map(|side| side.get(series).unwrap_or(&none));
        let mut bench = BenchChange {
            case: id.clone(),
            name: name_of(id, series, are_several),
            conclusion: Conclusion::Inconclusive,
            reason: String::new(),
            sizes: size_changes(series, a, b, tolerance),
            metric: None,
        };
        let conclusions = bench.sizes.iter().map(|size| size.conclusion);
        bench.conclusion = conclusions.max().unwrap_or(Conclusion::Inconclusive);
        match series {
            Series::Table { .. } => explain_table(&mut bench, a.len()),
            Series::Metric { name, unit, .. } => explain_metric(&mut bench, name, unit, [a, b]),
        }
        benches.push(bench);
    }
    benches
}

fn name_of(id: &CaseId, series: &Series, are_several: bool) -> String {
    match series {
        Series::Metric { name, .. } => format!("{id} ({name})"),
        Series::Table { name, is_in_place } => match (are_several, is_in_place) {
            (false, false) => id.to_string(),
            (false, true) => format!("{id} (in place)"),
            (true, false) => format!("{id} ({name})"),
            (true, true) => format!("{id} ({name}, in place)"),
        },
    }
}

/// A change for each size that both runs have.
fn size_changes(
    series: &Series,
    a: &Sizes,
    b: &Sizes,
    tolerance: Option<Tolerance>,
) -> Vec<SizeChange> {
    let mut shared = Vec::new();
    let mut pairs = Vec::new();
    for (size, in_a) in a {
        if let Some(in_b) = b.get(size) {
            shared.push(*size);
            pairs.push(Pair {
                a: Repeats(in_a),
                b: Repeats(in_b),
                threshold: Threshold::new(tolerance, series.question(*size)),
            });
        }
    }
    let mut sizes = Vec::new();
    for (size, Pair { a, b, .. }, change) in itertools::izip!(shared, &pairs, changes(&pairs)) {
        let conclusion = match change {
            _ if a.0.len().min(b.0.len()) < MIN_REPEATS => Conclusion::Inconclusive,
            Change::Slower(_) => Conclusion::Regression,
            Change::Faster(_) => Conclusion::Improvement,
            Change::Same => Conclusion::Unchanged,
            Change::Unknown(_) => Conclusion::Inconclusive,
        };
        sizes.push(SizeChange {
            size,
            a: a.medians(),
            b: b.medians(),
            change_percent: percent(b.speed() - a.speed()),
            conclusion,
        });
    }
    sizes
}

/// Why a series is inconclusive, if that is for want of repeats.
fn lack_of_repeats(sizes: &[SizeChange]) -> Option<String> {
    let has_few = |size: &SizeChange| size.a.samples.min(size.b.samples) < MIN_REPEATS;
    let reason = format!("the noise is not known: run both with --repeat {MIN_REPEATS} or more");
    sizes.iter().any(has_few).then_some(reason)
}

fn explain_table(bench: &mut BenchChange, sizes_in_a: usize) {
    let shared = bench.sizes.len();
    let is_such = |size: &&SizeChange| size.conclusion == bench.conclusion;
    let such = format!(
        "{} of {shared} sizes",
        bench.sizes.iter().filter(is_such).count()
    );
    bench.reason = match bench.conclusion {
        Conclusion::Regression => format!("B is slower beyond the noise at {such}"),
        Conclusion::Inconclusive if shared == 0 => "the two runs share no size".to_owned(),
        Conclusion::Inconclusive => lack_of_repeats(&bench.sizes)
            .unwrap_or_else(|| format!("B is slower at {such}, but the noise leaves a doubt")),
        _ if shared < sizes_in_a => {
            bench.conclusion = Conclusion::Inconclusive;
            format!("B has only {shared} of A's {sizes_in_a} sizes")
        }
        Conclusion::Improvement => format!("B is faster beyond the noise at {such}"),
        Conclusion::Unchanged => "no change is beyond the tolerance".to_owned(),
    };
}

/// Puts the metric's values in place of its one size.
fn explain_metric(bench: &mut BenchChange, name: &str, unit: &str, sides: [&Sizes; 2]) {
    let sizes = std::mem::take(&mut bench.sizes);
    let [Some(a), Some(b)] = sides.map(|side| Repeats(side.get(&0)?).value()) else {
        bench.reason = "only one run has it, with this unit and this `better`".to_owned();
        return;
    };
    let reason = match bench.conclusion {
        Conclusion::Regression => "B is worse beyond the noise".to_owned(),
        Conclusion::Inconclusive => lack_of_repeats(&sizes)
            .unwrap_or_else(|| "B is worse, but the noise leaves a doubt".to_owned()),
        Conclusion::Improvement => "B is better beyond the noise".to_owned(),
        Conclusion::Unchanged => "no change is beyond the tolerance".to_owned(),
    };
    bench.reason = format!("{reason} ({} -> {})", quantity(a, ""), quantity(b, unit));
    bench.metric = Some(MetricChange {
        name: name.to_owned(),
        unit: unit.to_owned(),
        a,
        b,
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::comparison::Conclusion::*;
    use crate::model::metric::Better;
    use crate::testing::random::Random;
    use crate::testing::samples::{id, metric_result, table_result};

    const STEADY: &[f64] = &[100.0, 100.1, 99.9];

    fn conclusion_of(sides: [Vec<CaseResult>; 2], tolerance: Option<&str>) -> Conclusion {
        let [a, b] = sides.each_ref().map(|side| side.iter().collect_vec());
        let tolerance = tolerance.map(|text| text.parse().unwrap());
        let benches = compare_speeds(&id("s"), [&a, &b], tolerance);
        benches.iter().map(|bench| bench.conclusion).max().unwrap()
    }

    /// For each size from 1 MiB up, the times of A's repeats and of B's.
    fn tables(sizes: &[[&[f64]; 2]]) -> [Vec<CaseResult>; 2] {
        [0, 1].map(|side| {
            let repeat = |index: usize| table_result("s", sizes.iter().map(|at| at[side][index]));
            (0..sizes[0][side].len()).map(repeat).collect()
        })
    }

    fn conclusion(sizes: &[[&[f64]; 2]]) -> Conclusion {
        conclusion_of(tables(sizes), None)
    }

    #[test]
    fn a_regression_is_past_the_tolerance_of_its_size() {
        let (slow, slightly_slow): (&[f64], &[f64]) =
            (&[200.0, 201.0, 199.0], &[110.0, 110.1, 109.9]);
        assert_eq!(conclusion(&[[STEADY, slow]; 2]), Regression);
        assert_eq!(conclusion(&[[slow, STEADY]; 2]), Improvement);
        // 9% is within the default up to 1 MiB, and past it above.
        let small = [[STEADY, slightly_slow], [STEADY, STEADY]];
        assert_eq!(conclusion(&small), Unchanged);
        assert_eq!(conclusion_of(tables(&small), Some("5")), Regression);
        let large = [[STEADY, slightly_slow]; 3];
        assert_eq!(conclusion(&large), Regression);
        assert_eq!(conclusion_of(tables(&large), Some("10%")), Unchanged);
    }

    #[test]
    fn a_steady_slowdown_at_one_size_is_a_regression() {
        for slow in [[1000.0, 1001.0, 999.0], [120.0, 120.1, 119.9]] {
            let (same, slower) = ([STEADY; 2], [STEADY, &slow]);
            assert_eq!(conclusion(&[same, slower, same]), Regression);
            assert_eq!(conclusion(&[same, same, slower]), Regression);
            assert_eq!(conclusion(&[slower]), Regression);
        }
    }

    #[test]
    fn a_machine_with_two_speeds_neither_fakes_nor_hides_a_regression() {
        let sometimes_slow: &[f64] = &[100.0, 104.0, 210.0, 215.0, 220.0];
        let mostly_slow: &[f64] = &[104.0, 205.0, 210.0, 220.0, 230.0];
        let doubled: &[f64] = &[200.0, 205.0, 210.0, 420.0, 440.0];
        assert_eq!(conclusion(&[[sometimes_slow, mostly_slow]; 4]), Unchanged);
        assert_eq!(conclusion(&[[sometimes_slow, doubled]; 4]), Regression);
    }

    #[test]
    fn a_slowdown_that_is_not_proved_is_not_unchanged() {
        let spares_one: [&[f64]; 2] = [STEADY, &[100.0, 150.0, 150.0, 150.0, 150.0]];
        let scattered: [&[f64]; 2] = [
            &[100.0, 115.0, 130.0, 145.0, 160.0],
            &[140.0, 160.0, 180.0, 200.0, 220.0],
        ];
        let wild: [&[f64]; 2] = [
            &[20.0, 100.0, 200.0, 300.0, 400.0],
            &[60.0, 300.0, 600.0, 900.0, 1200.0],
        ];
        for sizes in [spares_one, scattered, wild, [&[1.0], &[9.0]]] {
            assert_eq!(conclusion(&[sizes; 4]), Inconclusive, "{sizes:?}");
        }
        let (same, lone): ([&[f64]; 2], [&[f64]; 2]) = (
            [&[95.0, 100.0, 105.0]; 2],
            [&[95.0, 100.0, 105.0], &[118.0, 124.0, 130.0]],
        );
        assert_eq!(conclusion(&[same, lone, same]), Inconclusive);
    }

    #[test]
    fn a_metric_of_any_sign_compares() {
        for (a, b, expected) in [
            (100.0, 0.0, Regression),
            (0.0, -1.0, Regression),
            (-10.0, -20.0, Regression),
            (5.0, -5.0, Regression),
            (-10.0, -10.1, Unchanged),
            (0.0, 0.0, Unchanged),
            (0.0, 3.0, Improvement),
        ] {
            for (better, sign) in [(Better::Higher, 1.0), (Better::Lower, -1.0)] {
                let sides = [a, b].map(|value| vec![metric_result("s", value * sign, better); 3]);
                assert_eq!(conclusion_of(sides, None), expected, "{a} -> {b}");
            }
        }
    }

    /// `--nocapture` shows the figures.
    #[test]
    fn noise_is_no_regression_and_hides_none() {
        const TRIALS: usize = 300;
        let mut random = Random(1);
        let mut tally = |noise, slowdown: f64| {
            let mut side = |time: f64| {
                let mut repeat = || {
                    let times = (0..12).map(|_| time / random.disturbance(noise, 0.03));
                    table_result("s", times.collect_vec())
                };
                (0..5).map(|_| repeat()).collect_vec()
            };
            let trial = |_| conclusion_of([side(1.0), side(slowdown)], None);
            let counts = (0..TRIALS).map(trial).sorted().dedup_with_count();
            let counts: Vec<(usize, Conclusion)> = counts.collect();
            println!("noise {noise}, times x{slowdown}: {counts:?}");
            move |wanted| counts.iter().find(|c| c.1 == wanted).map_or(0, |c| c.0)
        };
        assert!(tally(0.01, 1.0)(Unchanged) >= TRIALS * 98 / 100);
        assert!(tally(0.05, 1.0)(Regression) <= TRIALS / 100);
        assert!(tally(0.01, 1.1)(Regression) >= TRIALS * 99 / 100);
        assert!(tally(0.05, 1.1)(Unchanged) <= TRIALS * 5 / 100);
    }
}
