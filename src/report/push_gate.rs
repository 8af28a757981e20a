//! Decides whether runs prove an image, for `push --passed`.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use crate::bench::cases;
use crate::bench::options::CaseOptions;
use crate::error::Result;
use crate::format::bench::Bench;
use crate::format::judgement::Verdict;
use crate::format::report::Report;
use crate::oci::Digest;
use crate::text::some_of;

/// What a run proves, for `push --passed`.
pub enum Proof {
    /// The config digest of the image that passed.
    Of(Digest),
    /// Why it proves nothing, in words that follow "the run".
    None(String),
}

/// A run proves its image only if it passed every case of `bench` that is not optional, as that case now stands.
pub fn proved_image(report: &Report, bench: &Bench, allow_emulated: bool) -> Result<Proof> {
    let Some(image) = report.image.as_ref().filter(|_| report.passed()) else {
        return Ok(Proof::None(format!(
            "did not pass ({})",
            report.error.clone().unwrap_or_else(|| report.tally())
        )));
    };
    if report.is_emulated() && !allow_emulated {
        return Ok(Proof::None(
            "was emulated; if that is enough, add --allow-emulated".to_owned(),
        ));
    }
    let options = CaseOptions::default();
    let recorded: HashSet<Digest> = cases::expand(&image.stack.bench, &options)?
        .iter()
        .map(Digest::of_json)
        .try_collect()?;
    let mut missing = Vec::new();
    let mut changed = Vec::new();
    let mut overrides = BTreeSet::new();
    for case in cases::expand(bench, &options)?
        .iter()
        .filter(|case| !case.optional)
    {
        let passes = report
            .runs
            .iter()
            .filter(|result| result.id() == case.id() && result.verdict() == Verdict::Pass)
            .collect_vec();
        overrides.extend(passes.iter().flat_map(|result| &result.overrides));
        if passes.is_empty() {
            missing.push(case.id());
        } else if !recorded.contains(&Digest::of_json(case)?) {
            changed.push(case.id());
        }
    }
    if !missing.is_empty() {
        return Ok(Proof::None(format!(
            "did not run {}",
            some_of(&missing, 20)
        )));
    }
    if !changed.is_empty() {
        return Ok(Proof::None(format!(
            "had other settings than the recipe now has for {}",
            some_of(&changed, 20)
        )));
    }
    if !overrides.is_empty() {
        return Ok(Proof::None(format!(
            "replaced what the recipe or its image says, by {}",
            overrides.iter().join(", ")
        )));
    }
    Ok(Proof::Of(image.config_digest))
}
