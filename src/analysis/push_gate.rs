//! Decides whether runs prove an image, for `push --passed`.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use crate::error::Result;
use crate::model::bench::Bench;
use crate::model::case::{Case, CaseId};
use crate::model::judgement::Verdict;
use crate::model::proof::Exception;
use crate::model::report::{CaseResult, Report};
use crate::model::request::RunRequest;
use crate::oci::Digest;
use crate::text::{secrets, shell_words, some_of};

/// What the user takes in place of a whole proof.
#[derive(Default)]
pub struct Allowed {
    pub exceptions: BTreeSet<Exception>,
    pub skipped: bool,
    /// Overrides, each by its [`short_name`].
    pub overrides: Vec<String>,
}

/// Expands a bench section into its cases.
pub type Expand = fn(&Bench, &RunRequest) -> Result<Vec<Case>>;

pub enum Decision {
    /// The config digest of the image that passed.
    Proved(Digest),
    Refused(String),
}

/// Runs prove an image only if none of them failed, and between them they passed every case of `bench` as it is
/// now declared. Each comes with its name.
pub fn decide(
    runs: &[(String, Report)],
    bench: &Bench,
    expand: Expand,
    allowed: &Allowed,
) -> Result<Decision> {
    // Reports are scrubbed of secrets, so the cases that they are held against must be too.
    let declared_cases = |bench: &Bench| expand(&secrets::scrubbed(bench)?, &RunRequest::default());
    let mut digests = BTreeSet::new();
    let mut results: HashMap<CaseId, Vec<&CaseResult>> = HashMap::new();
    let declared = declared_cases(bench)?;
    let axes: HashMap<_, _> = declared
        .iter()
        .map(|case| (&case.id.suite, &case.id.sweep.0))
        .collect();
    // A variable that only `--sweep` has added is an override of the declared case.
    let declared_id = |result: &CaseResult| {
        let mut id = result.id();
        id.sweep.0.retain(|name, _| {
            axes.get(&result.suite)
                .is_some_and(|axes| axes.contains_key(name))
        });
        id
    };
    for (name, report) in runs {
        // A shard that skipped all of its cases has an error, but nothing against the image.
        let is_skip = |result: &CaseResult| result.verdict() == Verdict::Skip;
        let is_all_skipped = !report.runs.is_empty() && report.runs.iter().all(is_skip);
        let is_good = report.passed() || is_all_skipped && runs.len() > 1;
        let Some(image) = report.image.as_ref().filter(|_| is_good) else {
            let why = report.error.clone().unwrap_or_else(|| report.tally());
            return Ok(Decision::Refused(format!(
                "the run in {name} did not pass ({why})"
            )));
        };
        if report.is_emulated() && !allowed.exceptions.contains(&Exception::Emulated) {
            return Ok(Decision::Refused(format!(
                "the run in {name} was emulated; if that is enough, add --allow-emulated"
            )));
        }
        let changed = changed_cases(
            &declared,
            &declared_cases(&image.stack.bench)?,
            &report.runs.iter().map(declared_id).collect(),
        )?;
        if !changed.is_empty() {
            return Ok(Decision::Refused(format!(
                "the run in {name} had other settings than the recipe now has for {}",
                some_of(&changed, 20)
            )));
        }
        digests.insert(image.config_digest);
        for result in &report.runs {
            results.entry(declared_id(result)).or_default().push(result);
        }
    }
    let Ok(digest) = digests.into_iter().exactly_one() else {
        return Ok(Decision::Refused(
            "the runs were not all in one image".to_owned(),
        ));
    };
    if runs.iter().all(|(_, report)| !report.passed()) {
        return Ok(Decision::Refused("the runs skipped every suite".to_owned()));
    }
    let mut cases_by_gap: IndexMap<String, Vec<&CaseId>> = IndexMap::new();
    for case in &declared {
        let own = results.get(&case.id).map_or(&[][..], Vec::as_slice);
        if let Some(gap) = gap(case, own, allowed) {
            cases_by_gap.entry(gap).or_default().push(&case.id);
        }
    }
    if cases_by_gap.is_empty() {
        return Ok(Decision::Proved(digest));
    }
    let names = runs.iter().map(|(name, _)| name).collect_vec();
    let subject = if runs.len() == 1 {
        "the run"
    } else {
        "the runs"
    };
    let mut lines = cases_by_gap.iter().take(MAX_GAPS).map(|(gap, ids)| {
        let gap = gap.replacen(CASES, &some_of(ids, 20), 1);
        format!("{subject} in {} {gap}", some_of(&names, 4))
    });
    Ok(Decision::Refused(lines.join("\n")))
}

const MAX_GAPS: usize = 8;
/// Stands in a [`gap`] for the cases that have it.
const CASES: &str = "{CASES}";

/// The cases that have run, and that the run's own bench declared in another way.
fn changed_cases(
    declared: &[Case],
    recorded: &[Case],
    has_run: &HashSet<CaseId>,
) -> Result<Vec<CaseId>> {
    let digest = |case: &Case| Digest::of_json(&(&case.id, &case.declared));
    let recorded: HashSet<Digest> = recorded.iter().map(digest).try_collect()?;
    let mut changed = Vec::new();
    for case in declared.iter().filter(|case| has_run.contains(&case.id)) {
        if !recorded.contains(&digest(case)?) {
            changed.push(case.id.clone());
        }
    }
    Ok(changed)
}

/// What a case lacks, in words that follow "the run". One whole proof among its results is enough.
fn gap(case: &Case, results: &[&CaseResult], allowed: &Allowed) -> Option<String> {
    let mut gaps = Vec::new();
    for result in results {
        if result.verdict() == Verdict::Pass {
            gaps.push(gap_in_pass(result, allowed)?);
        }
    }
    if let Some(gap) = gaps.into_iter().next() {
        Some(gap)
    } else if results.is_empty() && !case.is_optional() {
        Some(format!("did not run {CASES}"))
    } else if allowed.skipped {
        None
    } else {
        Some(format!(
            "skipped {CASES}; if that is enough, add --allow-skipped"
        ))
    }
}

fn gap_in_pass(pass: &CaseResult, allowed: &Allowed) -> Option<String> {
    if pass.proofs.is_empty() {
        return Some(format!(
            "has no proofs for {CASES}, for an older rocstack made it; run it again"
        ));
    }
    let given = allowed
        .overrides
        .iter()
        .map(|name| short_name(name))
        .collect_vec();
    let mut overrides = pass.overrides.iter().collect_vec();
    overrides.retain(|name| !given.contains(&short_name(name)));
    if !overrides.is_empty() {
        let flags = overrides
            .iter()
            .flat_map(|name| ["--allow-override", short_name(name)]);
        return Some(format!(
            "replaced what the recipe or its image says of {CASES}, by {}; put that in the recipe, or if it only fits the host, add {}",
            overrides.iter().join(", "),
            shell_words(flags)
        ));
    }
    for proof in &pass.proofs {
        if let Some(exception) = proof.exception
            && !allowed.exceptions.contains(&exception)
        {
            return Some(format!(
                "has a claim of {CASES} that was not checked: {proof}; if that is enough, add {}",
                exception.flag()
            ));
        }
    }
    None
}

/// `timeout` for `--timeout`, and `NCCL_ALGO` for `--env NCCL_ALGO`.
fn short_name(name: &str) -> &str {
    let of_flag = name.strip_prefix("--");
    of_flag.map_or(name, |rest| {
        rest.split_once(' ').map_or(rest, |(_, name)| name)
    })
}
