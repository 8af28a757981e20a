//! Checks whether this machine can build, and whether a back end's hosts can run an image's benches.

pub mod fleet;
pub mod host;

use itertools::Itertools;
use rustix::process::getuid;

use crate::backend::{Backend, Examined, SurveyOptions};
use crate::bench::place::{Obstacle, place};
use crate::error::{Kind, Result};
use crate::format::output::{DoctorOutput, HealthCheck};
use crate::host::{Depth, Host, short_name};
use crate::model::request::RunRequest;
use crate::run::ImageSource;
use crate::run::image::ImageInput;
use crate::session::Session;

/// Checks this machine and the hosts. With an image `input`, also checks that its suites can run there.
pub fn examine(
    session: &Session,
    backend: &dyn Backend,
    options: &SurveyOptions,
    mut input: Option<ImageInput>,
    depth: Depth,
) -> Result<DoctorOutput> {
    let examined = match &mut input {
        Some(input) => backend.examine(
            Some(&mut |probe| input.load_probe_image(backend, probe)),
            depth,
        )?,
        None => backend.examine(None, depth)?,
    };
    let mut findings = vec![host::disk(session.store.root())];
    findings.extend(host::tools());
    let hosts = match &examined[..] {
        [only] if only.name.is_empty() => {
            findings.extend(check_host(only)?);
            only.machine
                .iter()
                .map(|machine| options.lone_host(machine.info.clone()))
                .try_collect()?
        }
        all => check_cluster(all, options, &mut findings)?,
    };
    if let Some(input) = input.filter(|_| !hosts.is_empty()) {
        findings.extend(check_suites(&input, &hosts)?);
    }
    let first = examined.iter().find_map(|host| host.machine.as_ref().ok());
    Ok(DoctorOutput {
        gpus: first
            .map(|machine| machine.info.summary.gpus.clone())
            .unwrap_or_default(),
        findings,
    })
}

fn check_host(host: &Examined) -> Result<Vec<HealthCheck>> {
    let mut checks = host.runtimes.clone();
    match &host.machine {
        Ok(machine) => checks.extend(host::machine(&machine.info, getuid().as_raw())),
        Err(error) if error.kind == Kind::Environment => {
            checks.push(HealthCheck::error("host", error))
        }
        Err(error) if error.kind == Kind::Inconclusive => {
            checks.push(HealthCheck::warning(
                "host",
                error,
                error.help.as_deref().unwrap_or_default(),
            ));
            return Ok(checks);
        }
        Err(error) => return Err(error.clone()),
    }
    match host.limits {
        Some(limits) => checks.extend(host::limits(limits)),
        None => checks.push(HealthCheck::warning(
            "memlock",
            "with no image there to try, a bench's limits are not known",
            "run any recipe first",
        )),
    }
    Ok(checks)
}

/// Adds the findings on each host and on all together. Returns the hosts, unless they cannot form a cluster.
fn check_cluster(
    examined: &[Examined],
    options: &SurveyOptions,
    findings: &mut Vec<HealthCheck>,
) -> Result<Vec<Host>> {
    let mut checks = Vec::new();
    let mut facts = Vec::new();
    let mut machines = Vec::new();
    for host in examined {
        let name = short_name(&host.name);
        checks.push((name.clone(), check_host(host)?));
        if let Ok(machine) = &host.machine {
            facts.push((name, fleet::facts(&machine.info, host.limits)));
            machines.push((host.name.clone(), machine.clone()));
        }
    }
    findings.extend(fleet::fold(checks));
    findings.extend(fleet::differences(&facts));
    if machines.is_empty() {
        return Ok(Vec::new());
    }
    let hosts = options.cluster(machines);
    findings.push(match &hosts {
        Ok(hosts) => {
            let subnets = hosts
                .iter()
                .filter_map(|host| Some(host.interface.as_ref()?.subnet))
                .unique()
                .join(", ");
            HealthCheck::ok(
                "network",
                format!("the ranks would reach each other in {subnets}"),
            )
        }
        Err(error) => HealthCheck::error("network", error),
    });
    Ok(hosts.unwrap_or_default())
}

fn check_suites(input: &ImageInput, hosts: &[Host]) -> Result<Vec<HealthCheck>> {
    let mut checks = Vec::new();
    for case in input
        .cases(&RunRequest::default())?
        .iter()
        .unique_by(|case| &case.id.suite)
    {
        let suite = &case.id.suite;
        checks.push(match place(&case.asked, hosts, &input.targets()).err() {
            None => HealthCheck::ok("suite", format!("`{suite}` can run")),
            Some(obstacle) if obstacle.skips(case, false) => {
                let fix = obstacle.error.help.as_deref().unwrap_or_default();
                HealthCheck::warning(
                    "suite",
                    format!("`{suite}` will be skipped: {}", obstacle.error),
                    fix,
                )
            }
            Some(Obstacle { error, .. }) => HealthCheck {
                message: format!("`{suite}` cannot run: {error}"),
                ..HealthCheck::error("suite", &error)
            },
        });
    }
    Ok(checks)
}
