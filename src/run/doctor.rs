//! Checks whether this machine can build, and can run a target's benches.

use itertools::Itertools;
use rustix::process::{Resource, getrlimit, getuid};

use super::ImageSource;
use super::target::Target;
use crate::backend::SurveyOptions;
use crate::backend::docker::{Docker, memlock_limit};
use crate::bench::cases::CaseOptions;
use crate::bench::preflight;
use crate::bench::preflight::Obstacle;
use crate::builder::{BuildOptions, Session};
use crate::error::{Error, Kind, Result};
use crate::format::output::{DoctorOutput, HealthCheck};
use crate::host::{Host, HostFiles, HostInfo, doctor};
use crate::launch::placement::PlacementOptions;

/// `target` is a recipe or a published image, whose suites are checked too.
pub fn examine(
    session: &Session,
    options: &SurveyOptions,
    target: Option<BuildOptions>,
) -> Result<DoctorOutput> {
    let backend = Docker::new(session, options);
    let mut findings = vec![
        doctor::engine(session.engine.get()),
        doctor::disk(session.store.root()),
    ];
    findings.extend(doctor::tools());
    let info = match backend.read_host(|| any_image(session)) {
        Ok(info) => info,
        Err(error) if error.kind == Kind::Environment => {
            findings.push(HealthCheck::error("host", &error));
            HostInfo::new("/".into(), HostFiles::default())
        }
        Err(error) => return Err(error),
    };
    findings.extend(doctor::machine(&info, getuid().as_raw()));
    findings.push(
        match any_image(session).and_then(|image| memlock_limit(session.engine.get()?, &image)) {
            Ok(limit) => doctor::memlock(limit, "a container"),
            Err(_) => doctor::memlock(
                getrlimit(Resource::Memlock).maximum,
                "with no image to try, this process",
            ),
        },
    );
    if let Some(target) = target {
        findings.extend(check_suites(
            &Target::open(session, &backend, target)?,
            &[options.lone_host(info.clone())?],
        )?);
    }
    Ok(DoctorOutput {
        gpus: info.summary.gpus,
        findings,
    })
}

fn any_image(session: &Session) -> Result<String> {
    let tags = session.engine.get()?.tags(Some("localhost/rocstack/*"))?;
    let no_image = || {
        Error::environment("the engine has no image to look at its host with")
            .help("build any recipe first")
    };
    tags.into_iter().next().ok_or_else(no_image)
}

fn check_suites(target: &Target, hosts: &[Host]) -> Result<Vec<HealthCheck>> {
    let mut checks = Vec::new();
    for case in target
        .cases(&CaseOptions::default())?
        .iter()
        .unique_by(|case| &case.suite)
    {
        let suite = &case.suite;
        checks.push(
            match preflight::fit(case, hosts, PlacementOptions::default(), &target.targets())
                .obstacle
            {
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
            },
        );
    }
    Ok(checks)
}
