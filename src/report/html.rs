//! The pages of a run and of a comparison.

use itertools::Itertools;
use serde::Serialize;

use super::chart::{Chart, Curves, speed_charts};
use super::page::render;
use super::side_by_side::{Contest, contests};
use super::summary::{Group, Summary, groups, notes};
use crate::error::Result;
use crate::format::comparison::Comparison;
use crate::model::host::{HostSummary, describe};
use crate::model::judgement::{Measure, Row, TestResult, Verdict};
use crate::model::proof::Proof;
use crate::model::report::{
    CaseResult, EMULATION_CAVEAT, FoldedStack, ImageInfo, RankPlacement, Report, TraceTotal, tally,
};
use crate::model::stack::LayerInfo;
use crate::text::{shell_words, some_of};

/// A page shows this many rows or files of a bench. report.json has them all.
const ROWS: usize = 500;

/// What the report's template shows.
#[derive(Serialize)]
struct ReportPage<'a> {
    name: &'a str,
    tally: String,
    passed: bool,
    /// When, where and from which commit.
    facts: Vec<String>,
    /// The params that all variants share.
    params: String,
    caveat: Option<&'static str>,
    host: Option<&'a HostSummary>,
    gpus: String,
    summary: Summary,
    contests: Vec<Contest>,
    /// A view for each row of the summary.
    cases: Vec<CaseView<'a>>,
    variants: Vec<VariantView<'a>>,
}

#[derive(Serialize)]
struct VariantView<'a> {
    label: String,
    error: Option<&'a str>,
    build_log: Option<&'a str>,
    image: Option<&'a ImageInfo>,
    /// What each of the image's layers holds.
    versions: Vec<Vec<String>>,
}

/// The repeats of a case. The charts have their medians, and the details are those of the worst.
#[derive(Serialize)]
struct CaseView<'a> {
    title: String,
    verdict: Verdict,
    /// The case passed at its first try, and the page shows its curves elsewhere.
    is_folded: bool,
    notes: Vec<String>,
    proofs: &'a [Proof],
    metrics: Vec<String>,
    charts: Vec<Chart>,
    repeats: usize,
    repeat: u32,
    tail: Option<&'a str>,
    command: String,
    artifacts: Vec<&'a String>,
    logs: Vec<&'a String>,
    rows: &'a [Row],
    stacks: &'a [FoldedStack],
    placement: &'a [RankPlacement],
    trace: &'a [TraceTotal],
    tests: &'a [TestResult],
}

#[derive(Serialize)]
struct ComparisonPage<'a> {
    comparison: &'a Comparison,
    /// The charts of each bench.
    charts: Vec<Vec<Chart>>,
    labels: [String; 2],
}

/// `reports` has one for each variant.
pub fn report(reports: &[Report]) -> Result<String> {
    let groups = groups(reports);
    // A variant that ended early may know nothing of its host.
    let first = reports
        .iter()
        .find(|report| report.host != HostSummary::default())
        .or(reports.first());
    let page = ReportPage {
        name: first.map_or("", |report| &report.name),
        tally: tally(reports),
        passed: reports.iter().all(Report::passed),
        facts: first.map(facts).unwrap_or_default(),
        params: shared_params(reports),
        caveat: reports
            .iter()
            .any(Report::is_emulated)
            .then_some(EMULATION_CAVEAT),
        host: first.map(|report| &report.host),
        gpus: first
            .map(|report| describe(&report.host.gpus))
            .unwrap_or_default(),
        summary: Summary::new(&groups),
        contests: contests(&groups),
        cases: groups
            .iter()
            .filter_map(|group| Some(case_view(group, group.worst()?)))
            .collect(),
        variants: reports.iter().map(variant_view).collect(),
    };
    render(include_str!("templates/report.html"), &page)
}

fn facts(report: &Report) -> Vec<String> {
    let mut facts = vec![report.started.clone()];
    if report.hosts.is_empty() {
        facts.extend(report.host.name.clone());
    } else {
        facts.push(some_of(&report.hosts, 4));
    }
    facts.push(describe(&report.host.gpus));
    if let Some(commit) = &report.commit {
        facts.push(format!("commit {commit:.12}"));
    }
    facts.push(format!("rocstack {}", report.rocstack));
    facts
}

fn shared_params(reports: &[Report]) -> String {
    let stacks = reports
        .iter()
        .filter_map(|report| Some(&report.image.as_ref()?.stack))
        .collect_vec();
    let params = stacks.iter().take(1).flat_map(|stack| &stack.params);
    let shared = params.filter(|(name, value)| {
        stacks
            .iter()
            .all(|stack| stack.params.get(*name) == Some(value))
    });
    shared
        .map(|(name, value)| format!("{name}={}", console::truncate_str(value, 40, "…")))
        .join(" · ")
}

fn variant_view(report: &Report) -> VariantView<'_> {
    let layers = report.image.iter().flat_map(|image| &image.stack.layers);
    VariantView {
        label: report.params.to_string(),
        error: report.error.as_deref(),
        build_log: report.build_log.as_deref(),
        image: report.image.as_ref(),
        versions: layers.map(LayerInfo::versions).collect(),
    }
}

fn case_view<'a>(group: &Group<'a>, worst: &'a CaseResult) -> CaseView<'a> {
    fn first_rows<T>(all: &[T]) -> &[T] {
        &all[..all.len().min(ROWS)]
    }
    let mut curves = Curves::new();
    for ((series, is_in_place), curve) in group.curves() {
        let half = if is_in_place { " in place" } else { "" };
        curves.insert(format!("{series}{half}"), curve);
    }
    let files = group
        .results
        .iter()
        .flat_map(|result| result.all_files())
        .take(ROWS);
    let (artifacts, logs) =
        files.partition(|file| file.split('/').take(3).any(|folder| folder == "artifacts"));
    let is_one_of_several = !group.variant.is_empty() || !group.id.sweep.is_empty();
    CaseView {
        title: group.title(),
        verdict: worst.verdict(),
        is_folded: is_one_of_several && !worst.verdict().is_bad() && !worst.flaky,
        notes: group
            .results
            .iter()
            .flat_map(|result| notes(result))
            .unique()
            .take(ROWS)
            .collect(),
        proofs: first_rows(&worst.proofs),
        metrics: group.metrics().iter().map(ToString::to_string).collect(),
        charts: speed_charts(&curves),
        repeats: group.results.len(),
        repeat: worst.repeat,
        tail: worst.log_tail.as_deref(),
        command: shell_words(&worst.command),
        artifacts,
        logs,
        rows: first_rows(&worst.judgement.rows),
        stacks: &worst.stacks,
        placement: first_rows(&worst.placement),
        trace: &worst.trace,
        tests: first_rows(&worst.judgement.tests),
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
        for change in &bench.sizes {
            for (label, sample) in [("A", &change.a), ("B", &change.b)] {
                let medians = Measure {
                    time_us: sample.time_us,
                    busbw: sample.busbw,
                    ..Measure::default()
                };
                curves
                    .entry(label.to_owned())
                    .or_default()
                    .insert(change.size, medians);
            }
        }
        page.charts.push(speed_charts(&curves));
    }
    render(include_str!("templates/compare.html"), &page)
}
