//! Self-contained pages, with no script and nothing to fetch. The templates escape every value.

use indexmap::IndexMap;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::Report;
use super::chart::{Chart, Scale, Series, chart};
use super::compare::{Comparison, Sample};
use crate::bench::emulation::CAVEAT;
use crate::bench::{Row, Run};
use crate::error::{Error, Result};
use crate::host::describe;
use crate::text::{shell_words, size};

/// A page shows this many rows of a bench. report.json has them all.
const ROWS: usize = 500;

fn render(template: &str, context: &Value) -> Result<String> {
    let render = || {
        let mut environment = Environment::new();
        environment.add_template("page.html", include_str!("templates/page.html"))?;
        environment.add_template("chart.html", include_str!("templates/chart.html"))?;
        environment.add_filter("size", size);
        environment.add_filter("figure", super::table::figure);
        environment.render_named_str("this.html", template, Serde(context))
    };
    render().map_err(|error| Error::caused_by(&error))
}

fn charts(series: impl Fn(fn(&Row) -> Option<f64>) -> Vec<Series>) -> Vec<Chart> {
    let bandwidth = chart("Bandwidth (GB/s)", Scale::Linear, series(Row::bandwidth));
    bandwidth.into_iter().chain(chart("Latency (µs)", Scale::Log, series(|row| row.first.time_us))).collect()
}

fn run_view(run: &Run) -> Value {
    let rows = &run.judgement.rows[..run.judgement.rows.len().min(ROWS)];
    let tests = &run.judgement.tests[..run.judgement.tests.len().min(ROWS)];
    let series = |value: fn(&Row) -> Option<f64>| {
        let mut series: IndexMap<String, Vec<(u64, f64)>> = IndexMap::new();
        for row in rows {
            let in_place =
                row.in_place.map(|first| (format!("{} in place", row.series), Row { first, ..row.clone() }));
            for (label, row) in [(row.series.clone(), row.clone())].into_iter().chain(in_place) {
                series.entry(label).or_default().extend(value(&row).map(|value| (row.size, value)));
            }
        }
        series.into_iter().take(6).map(|(label, points)| Series { label, points }).collect()
    };
    json!({
        "suite": run.suite, "bin": run.bin, "repeat": run.repeat, "verdict": run.judgement.verdict, "bad": run.judgement.verdict.is_bad(),
        "ranks": run.judgement.ranks, "average": run.judgement.avg_busbw, "largest": run.judgement.largest_row().and_then(Row::bandwidth),
        "seconds": run.seconds, "diagnosis": run.judgement.diagnosis, "tail": run.log_tail, "log": run.log, "files": run.files.len(),
        "command": shell_words(&run.command), "rows": rows, "trace": run.trace, "tests": tests, "charts": charts(series),
    })
}

pub fn report(report: &Report) -> Result<String> {
    let layers = report.image.iter().flat_map(|image| &image.stack.layers);
    let layers = layers.map(|layer| json!({"name": layer.name, "ships": layer.shipped.is_some(), "size": layer.size, "unpinned": layer.unpinned, "versions": layer.versions()}));
    let context = json!({
        "name": report.name, "started": report.started, "version": report.rocstack, "error": report.error,
        "tally": report.tally(), "passed": report.passed(), "caveat": report.is_emulated().then_some(CAVEAT), "host": report.host, "gpus": describe(&report.host.gpus),
        "image": report.image.as_ref().map(|image| json!({"tag": image.tag, "digest": image.config_digest, "base": image.stack.base.description, "params": Vec::from_iter(&image.stack.params), "targets": image.stack.gfx_targets})),
        "layers": Vec::from_iter(layers),
        "runs": Vec::from_iter(report.runs.iter().map(run_view)),
    });
    render(include_str!("templates/report.html"), &context)
}

pub fn comparison(comparison: &Comparison, labels: [&str; 2]) -> Result<String> {
    let charts_of = |bench: &super::compare::BenchChange| {
        charts(|value| {
            let line = |label: &str, side: fn(&super::compare::SizeChange) -> &Sample| Series {
                label: label.to_owned(),
                points: bench
                    .sizes
                    .iter()
                    .take(ROWS)
                    .filter_map(|change| Some((change.size, value(&side(change).median_row())?)))
                    .collect(),
            };
            vec![line("A", |change| &change.a), line("B", |change| &change.b)]
        })
    };
    let charts: Vec<_> = comparison.benches.iter().map(charts_of).collect();
    render(
        include_str!("templates/compare.html"),
        &json!({"comparison": comparison, "charts": charts, "labels": labels}),
    )
}
