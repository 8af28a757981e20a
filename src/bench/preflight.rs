//! Refuses what cannot work on a host, before anything long is built or pulled.

use super::place::{self, Obstacle};
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::image::Image;
use crate::judge::trace::TRACER;
use crate::launch::argv::EMULATOR;
use crate::model::case::Case;
use crate::model::gfx::GfxTargets;
use crate::model::request::RunRequest;
use crate::model::workload::{Placement, Workload};

/// Each case's placement, or the obstacle for which it is skipped. Any other obstacle is an error.
pub fn plan(
    cases: &[Case],
    hosts: &[Host],
    targets: &GfxTargets,
    strict: bool,
) -> Result<Vec<Result<Placement, Obstacle>>> {
    let mut plan = Vec::new();
    for case in cases {
        let placement = place::place(&case.asked, hosts, targets);
        match placement {
            Ok(_) => require_mounts(&case.asked)?,
            Err(obstacle) if !obstacle.skips(case, strict) => {
                return Err(*obstacle.error).context(cannot_run(case));
            }
            Err(_) => {}
        }
        plan.push(placement);
    }
    Ok(plan)
}

/// Refuses cases that would fail on any hosts that a scheduler could choose. `hosts` is how many it is asked for.
pub fn admit(cases: &[Case], hosts: Option<u32>) -> Result<()> {
    for case in cases {
        require_mounts(&case.asked)?;
        if let Some(hosts) = hosts.filter(|_| !case.is_optional()) {
            place::ranks_per_host(&case.asked, hosts, 0).context(cannot_run(case))?;
        }
    }
    Ok(())
}

pub fn cannot_run(case: &Case) -> String {
    format!("the suite `{}` cannot run", case.id.suite)
}

/// A mount that came with an image or a bundle has no source until the user gives one.
pub fn require_mounts(workload: &Workload) -> Result<()> {
    let mut mounts = workload.settings.mounts.iter().flatten();
    match mounts.find(|mount| mount.source.is_none()) {
        Some(mount) => Err(Error::input(format!(
            "the bench wants a folder of this host at {}",
            mount.target
        ))
        .help(format!("choose one with `--mount DIR:{}`", mount.target))),
        None => Ok(()),
    }
}

/// Refuses an image that lacks the tools that a workload needs.
pub fn require_tools(workload: &Workload, image: &Image) -> Result<()> {
    let needs = [
        (workload.observe.trace, TRACER, "--trace", "tracer"),
        (workload.is_emulated, EMULATOR, "--emulate", "emulator"),
    ];
    for (is_needed, variable, flag, tool) in needs {
        if is_needed && !image.config.env.contains_key(variable) {
            return Err(Error::input(format!("{flag} needs the {tool} in the image")).help(format!(
                "add a layer that uses images/{tool}.yaml, which `rocstack init` writes, to `image.layers`"
            )));
        }
    }
    Ok(())
}

/// Refuses devices that someone else's image or bundle asks for and the user's `flags` do not grant.
pub fn require_devices(workload: &Workload, flags: &RunRequest) -> Result<()> {
    let granted = flags.overrides.devices.as_deref().unwrap_or_default();
    let mut wanted = workload.settings.devices.iter().flatten();
    match wanted.find(|device| !granted.contains(device)) {
        Some(device) => Err(Error::input(format!("the bench wants the device {device}"))
            .help(format!("allow that with `--device {device}`"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::bench::Settings;
    use crate::model::gfx;
    use crate::testing::samples::{self, host};

    /// Plans a suite that needs two GPUs, with a stack for gfx90a.
    fn fate(host: &Host, optional: bool, any_host: bool) -> String {
        let case = samples::case(Settings {
            gpus: Some(2),
            optional: Some(optional),
            any_host,
            ..Settings::default()
        });
        let targets = GfxTargets {
            built: gfx::listed_in("gfx90a"),
            ..GfxTargets::default()
        };
        match plan(&[case], std::slice::from_ref(host), &targets, false) {
            Ok(planned) => if planned[0].is_err() { "skips" } else { "runs" }.to_owned(),
            Err(error) => error.message,
        }
    }

    #[test]
    fn only_too_few_gpus_skips_an_optional_suite() {
        let mut locked = host(&["gfx90a"; 2]);
        assert_eq!(fate(&locked, false, false), "runs");
        locked.selection.obstacle = Some(Error::environment("no access"));
        assert!(fate(&host(&["gfx90a"]), false, false).contains("needs 2 GPUs, and has 1"));
        assert_eq!(fate(&host(&["gfx90a"]), true, false), "skips");
        for (host, why) in [
            (host(&["gfx942"; 2]), "none for this host's gfx942"),
            (locked, "no access"),
        ] {
            assert!(fate(&host, true, false).contains(why));
            assert_eq!(fate(&host, true, true), "skips");
        }
    }
}
