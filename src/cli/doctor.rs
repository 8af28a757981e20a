//! `rocstack doctor`

use std::path::PathBuf;

use console::style;
use serde_json::json;

use super::bench_flags::BenchFlags;
use super::flags::RecipeFlags;
use super::place::{self, Place};
use super::target::Target;
use super::{Exit, Global, output, run};
use crate::bench::preflight;
use crate::build::Session;
use crate::error::{Error, Kind, Result};
use crate::host::doctor::{self, Finding, Level};
use crate::host::{Host, Readings};
use crate::launch::memlock_limit;
use crate::report::table::{align, cells};
use crate::store::Access;

/// Check this host: the engine, the GPUs, the disk and the kernel's settings
#[derive(clap::Args)]
pub struct Args {
    /// Also check that the benches of this recipe or published image can run here
    recipe: Option<PathBuf>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let mut findings = vec![doctor::engine(session.engine()), doctor::disk(session.store.root())];
        findings.extend(doctor::tools());
        let host = match place::host(session, global, || any_image(session)) {
            Ok(host) => host,
            Err(error) if error.kind == Kind::Environment => {
                findings.push(Finding::error("host", &error));
                Host::new("/".into(), Readings::default())
            }
            Err(error) => return Err(error),
        };
        findings.extend(host.findings(rustix::process::getuid().as_raw()));
        findings.push(match any_image(session).and_then(|image| memlock_limit(session.engine()?, &image)) {
            Ok(limit) => doctor::memlock(limit, "a container"),
            Err(_) => doctor::memlock(
                rustix::process::getrlimit(rustix::process::Resource::Memlock).maximum,
                "with no image to try, this process",
            ),
        });
        if let Some(recipe) = &self.recipe {
            let flags = BenchFlags::default();
            let target = Target::open(&Place::open(session, global, &flags.container)?, recipe, &self.flags)?;
            findings.extend(suites(&target, &host, &flags)?);
        }

        if global.json {
            output::json(&json!({"gpus": host.facts.gpus, "findings": findings}))?;
        } else {
            print(&host, &findings)?;
        }
        Ok(if findings.iter().any(|finding| finding.level == Level::Error) {
            Kind::Environment.into()
        } else {
            Exit::SUCCESS
        })
    }
}

fn any_image(session: &Session) -> Result<String> {
    let tags = session.engine()?.tags(Some("localhost/rocstack/*"))?;
    tags.into_iter().next().ok_or_else(|| {
        Error::environment("the engine has no image to look at its host with").help("build any recipe first")
    })
}

fn suites(target: &Target<'_>, host: &Host, flags: &BenchFlags) -> Result<Vec<Finding>> {
    let (node, targets) = (flags.container.lone_node(host.clone())?, target.gfx_targets());
    let mut jobs = run::jobs(target, flags)?;
    jobs.dedup_by(|a, b| a.suite == b.suite);
    let finding = |job: &crate::bench::job::Job| match preflight::fit(
        job,
        &[&node],
        flags.container.spread(),
        &targets,
    )
    .obstacle
    {
        None => Finding::ok("suite", format!("`{}` can run", job.suite)),
        Some(obstacle) if obstacle.skips(job, false) => Finding::warning(
            "suite",
            format!("`{}` will be skipped: {}", job.suite, obstacle.error),
            obstacle.error.help.as_deref().unwrap_or_default(),
        ),
        Some(preflight::Obstacle { error, .. }) => Finding::error(
            "suite",
            &Error { message: format!("`{}` cannot run: {error}", job.suite), ..*error },
        ),
    };
    Ok(jobs.iter().map(finding).collect())
}

fn print(host: &Host, findings: &[Finding]) -> Result<()> {
    if !host.facts.gpus.is_empty() {
        let mut rows = vec![cells(["GPU", "gfx", "render node", "partitions", "XGMI peers"])];
        for gpu in &host.facts.gpus {
            let peers = Vec::from_iter(gpu.xgmi_peers.iter().map(ToString::to_string)).join(",");
            rows.push(cells([
                &gpu.index.to_string(),
                &gpu.gfx,
                &gpu.render_node,
                &gpu.partitions.to_string(),
                &peers,
            ]));
        }
        output::line(align(&rows, 0..0) + "\n")?;
    }
    let mut rows = Vec::new();
    for Finding { check, level, message, fix } in findings {
        let level = match level {
            Level::Ok => style("ok").green(),
            Level::Warning => style("warning").yellow(),
            Level::Error => style("error").red().bold(),
        };
        rows.push([vec![level.to_string()], cells([check, message])].concat());
        rows.extend(fix.iter().map(|fix| cells(["", "", &format!("fix: {fix}")])));
    }
    output::line(align(&rows, 0..0))
}
