//! Self-contained pages, with no script and nothing to fetch. The templates escape every value.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::chart::{Chart, Scale, Series, chart};
use super::table::figure;
use crate::bench::emulation::CAVEAT;
use crate::error::{Error, Result};
use crate::format::comparison::Comparison;
use crate::format::host::{HostSummary, describe};
use crate::format::judgement::{Measure, Row, TestResult, Transport, Verdict};
use crate::format::report::{
    CaseResult, FoldedStack, ImageInfo, RankPlacement, Report, TraceTotal,
};
use crate::format::stack::LayerInfo;
use crate::text::{shell_words, size};

/// A page shows this many rows of a bench. report.json has them all.
const ROWS: usize = 500;

/// The most lines in one chart, for which there are colours.
const MAX_SERIES: usize = 6;

/// What the report's template shows.
#[derive(Serialize)]
struct ReportPage<'a> {
    name: &'a str,
    started: &'a str,
    version: &'a str,
    error: Option<&'a str>,
    tally: String,
    passed: bool,
    caveat: Option<&'static str>,
    host: &'a HostSummary,
    gpus: String,
    image: Option<&'a ImageInfo>,
    /// What each of the image's layers holds.
    versions: Vec<Vec<String>>,
    runs: Vec<CaseView<'a>>,
}

#[derive(Serialize)]
struct CaseView<'a> {
    suite: &'a str,
    bin: &'a str,
    repeat: u32,
    verdict: Verdict,
    ranks: Option<u32>,
    average: Option<f64>,
    largest: Option<f64>,
    seconds: f64,
    diagnosis: &'a [String],
    tail: Option<&'a str>,
    log: &'a str,
    files: usize,
    command: String,
    rows: &'a [Row],
    transport: &'a BTreeSet<Transport>,
    stacks: &'a [FoldedStack],
    placement: &'a [RankPlacement],
    trace: &'a [TraceTotal],
    tests: &'a [TestResult],
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct ComparisonPage<'a> {
    comparison: &'a Comparison,
    /// By bench.
    charts: Vec<Vec<Chart>>,
    labels: [String; 2],
}

pub fn report(report: &Report) -> Result<String> {
    let layers = report.image.iter().flat_map(|image| &image.stack.layers);
    let page = ReportPage {
        name: &report.name,
        started: &report.started,
        version: &report.rocstack,
        error: report.error.as_deref(),
        tally: report.tally(),
        passed: report.passed(),
        caveat: report.is_emulated().then_some(CAVEAT),
        host: &report.host,
        gpus: describe(&report.host.gpus),
        image: report.image.as_ref(),
        versions: layers.map(LayerInfo::versions).collect(),
        runs: report.runs.iter().map(case_view).collect(),
    };
    render(include_str!("templates/report.html"), &page)
}

fn case_view(result: &CaseResult) -> CaseView<'_> {
    let judgement = &result.judgement;
    let rows = &judgement.rows[..judgement.rows.len().min(ROWS)];
    let mut curves = Curves::new();
    for row in rows {
        curves
            .entry(row.series.clone())
            .or_default()
            .push((row.size, row.first));
        if let Some(half) = row.in_place {
            curves
                .entry(format!("{} in place", row.series))
                .or_default()
                .push((row.size, half));
        }
    }
    CaseView {
        suite: &result.suite,
        bin: &result.bin,
        repeat: result.repeat,
        verdict: judgement.verdict,
        ranks: judgement.ranks,
        average: judgement.avg_busbw,
        largest: judgement.largest_row().and_then(Row::bandwidth),
        seconds: result.seconds,
        diagnosis: &judgement.diagnosis,
        tail: result.log_tail.as_deref(),
        log: &result.log,
        files: result.files.len(),
        command: shell_words(&result.command),
        rows,
        transport: &judgement.transport,
        stacks: &result.stacks,
        placement: &result.placement[..result.placement.len().min(ROWS)],
        trace: &result.trace,
        tests: &judgement.tests[..judgement.tests.len().min(ROWS)],
        charts: charts(&curves),
    }
}

pub fn comparison(comparison: &Comparison, labels: [String; 2]) -> Result<String> {
    let mut page = ComparisonPage {
        comparison,
        charts: Vec::new(),
        labels,
    };
    for bench in &comparison.benches {
        let mut curves = Curves::new();
        for change in bench.sizes.iter().take(ROWS) {
            for (label, sample) in [("A", &change.a), ("B", &change.b)] {
                let medians = Measure {
                    time_us: sample.time_us,
                    busbw: sample.busbw,
                    ..Measure::default()
                };
                curves
                    .entry(label.to_owned())
                    .or_default()
                    .push((change.size, medians));
            }
        }
        page.charts.push(charts(&curves));
    }
    render(include_str!("templates/compare.html"), &page)
}

/// By label, what was measured at each size.
type Curves = IndexMap<String, Vec<(u64, Measure)>>;

fn charts(curves: &Curves) -> Vec<Chart> {
    let series = |value: fn(&Measure) -> Option<f64>| {
        let mut series = Vec::new();
        for (label, measures) in curves.iter().take(MAX_SERIES) {
            let points = measures
                .iter()
                .filter_map(|(size, measure)| Some((*size, value(measure)?)))
                .collect();
            series.push(Series {
                label: label.clone(),
                points,
            });
        }
        series
    };
    let bandwidth = chart(
        "Bandwidth (GB/s)",
        Scale::Linear,
        series(Measure::bandwidth),
    );
    let latency = chart(
        "Latency (µs)",
        Scale::Log,
        series(|measure| measure.time_us),
    );
    [bandwidth, latency].into_iter().flatten().collect()
}

fn render(template: &str, page: &impl Serialize) -> Result<String> {
    let render = || {
        let mut environment = Environment::new();
        environment.add_template("page.html", include_str!("templates/page.html"))?;
        environment.add_template("chart.html", include_str!("templates/chart.html"))?;
        environment.add_filter("size", size);
        environment.add_filter("figure", figure);
        environment.render_named_str("this.html", template, Serde(page))
    };
    render().map_err(|error| Error::caused_by(&error))
}
