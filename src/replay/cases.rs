//! The cases of a replay: the recorded bench and request, with the user's flags on top.

use std::collections::HashMap;

use crate::bench::cases;
use crate::bench::departures::{self, Departures};
use crate::error::Result;
use crate::format::bundle::{BundleManifest, RecordedCase};
use crate::model::bench::Settings;
use crate::model::case::{Case, CaseId};
use crate::model::request::{RunRequest, Selection};
use crate::model::workload::Workload;
use crate::oci::image::Env;

/// Names a case as the recorded run did, whatever `flags` do to its sweep.
pub fn recorded_id(id: &CaseId, flags: &RunRequest) -> CaseId {
    let mut id = id.clone();
    let Settings { env, sweep, .. } = &flags.overrides;
    id.sweep
        .0
        .retain(|name, _| !env.contains_key(name) && !sweep.contains_key(name));
    id
}

/// The recorded cases that `flags` select, without repeats. Each keeps its recorded ranks, unless `flags` set them.
pub fn with_flags(manifest: &BundleManifest, flags: &RunRequest) -> Result<Vec<Case>> {
    let mut request = flags.clone().over(&manifest.request);
    request.select = Selection::default();
    let recorded: HashMap<CaseId, &RecordedCase> = manifest
        .cases
        .iter()
        .map(|case| (recorded_id(&case.id, flags), case))
        .collect();
    // Which of this machine's variables a bench sees is the user's choice, by --env or in their own --matrix.
    let may_pass = |name: &String| {
        flags.overrides.env.contains_key(name)
            || flags.suites.is_some() && !request.overrides.env.contains_key(name)
    };
    let mut replayed = Vec::new();
    for case in cases::expand(&manifest.bench, &request)? {
        let mut asked = Workload::clone(&case.asked);
        asked
            .settings
            .env
            .retain(|name, value| value.is_some() || may_pass(name));
        if flags.suites.is_none() {
            let Some(then) = recorded.get(&recorded_id(&case.id, flags)) else {
                continue;
            };
            if !flags.overrides.counts_ranks() && asked.has_launcher() {
                asked.settings.ranks = Some(then.ranks);
                asked.settings.ranks_per_host = None;
            }
            // Other arguments or ranks may need other GPUs.
            let has_recorded_args =
                flags.args.is_none() && request.emulate == manifest.request.emulate;
            if has_recorded_args && !flags.overrides.counts_ranks() {
                asked.gpu_need = then.gpu_need;
            }
        }
        let case = case.with(asked);
        cases::check(&case)?;
        replayed.push(case);
    }
    cases::select(replayed, &flags.select)
}

/// How `replayed`, the result of [`with_flags`], differs from the recorded cases.
pub fn departures(
    manifest: &BundleManifest,
    flags: &RunRequest,
    replayed: &[Case],
) -> Result<Departures> {
    let recorded = with_flags(manifest, &RunRequest::default())?;
    let recorded: HashMap<CaseId, &Case> = recorded
        .iter()
        .map(|case| (recorded_id(&case.id, flags), case))
        .collect();
    let mut found = Departures::default();
    for case in replayed {
        match recorded.get(&recorded_id(&case.id, flags)) {
            Some(then) => {
                let ranks = [then.asked.ranks(), case.asked.ranks()];
                found
                    .0
                    .extend(departures::between(&then.asked, &case.asked, ranks, &Env::new()).0);
            }
            None => found.add("--matrix", true, true),
        }
    }
    Ok(found)
}
