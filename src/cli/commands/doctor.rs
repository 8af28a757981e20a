//! `rocstack doctor`

use std::path::PathBuf;

use console::style;
use itertools::Itertools;

use crate::backend;
use crate::cli::args::hosts::HostFlags;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::doctor::examine;
use crate::error::{Kind, Result};
use crate::format::output::{HealthCheck, HealthLevel};
use crate::host::Depth;
use crate::model::host::Gpu;
use crate::report::table::Table;
use crate::run::image::ImageInput;
use crate::store::Access;
use crate::text::some_of;

#[derive(clap::Args)]
#[command(after_help = examples(&[("Check the host, and whether a recipe's suites can run on it", "rocstack doctor r.yaml"), ("Check four hosts, and show where they differ", "rocstack doctor r.yaml --hosts gpu[01-04]")]))]
#[command(mut_arg("gpus", |flag| flag.help("Check the suites on only these GPUs. On Kubernetes, ask for so many, such as 0-7 for eight")))]
pub struct Args {
    /// Also check that the benches of this recipe or published image can run here
    recipe: Option<PathBuf>,
    /// Read each host from a container with root's SYS_ADMIN right, which PCIe ACS takes. Trust the image first
    #[arg(long, conflicts_with_all = ["slurm", "kube"])]
    as_root: bool,
    #[command(flatten)]
    hosts: HostFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let options = self.hosts.options(global)?;
        let backend = &*backend::open(session, &options)?;
        let open =
            |recipe: &PathBuf| ImageInput::open(context, backend, self.flags.options(recipe));
        let input = self.recipe.as_ref().map(open).transpose()?;
        let depth = if self.as_root {
            Depth::DoctorAsRoot
        } else {
            Depth::Doctor
        };
        let result = examine(session, backend, &options.survey, input, depth)?;
        let mut text = String::new();
        if !result.gpus.is_empty() {
            text = format!("{}\n\n", gpu_table(&result.gpus));
        }
        text += &check_table(&result.findings).to_string();
        print::result(global, &result, text)?;
        let has_error = result
            .findings
            .iter()
            .any(|finding| finding.level == HealthLevel::Error);
        Ok(if has_error {
            Kind::Environment.into()
        } else {
            Code::SUCCESS
        })
    }
}

fn gpu_table(gpus: &[Gpu]) -> Table {
    let mut table =
        Table::with_headings(&["GPU", "gfx", "render node", "partitions", "XGMI peers"]);
    for Gpu {
        index,
        gfx,
        render_node,
        partitions,
        xgmi_peers,
        ..
    } in gpus
    {
        table.row(&[
            &index.to_string(),
            gfx,
            render_node,
            &partitions.to_string(),
            &xgmi_peers.iter().join(","),
        ]);
    }
    table
}

fn check_table(checks: &[HealthCheck]) -> Table {
    let mut table = Table::default();
    for HealthCheck {
        check,
        level,
        message,
        fix,
        hosts,
    } in checks
    {
        let label = match level {
            HealthLevel::Ok => style("ok").green(),
            HealthLevel::Warning => style("warning").yellow(),
            HealthLevel::Error => style("error").red().bold(),
        };
        let hosts = if hosts.is_empty() {
            String::new()
        } else {
            format!("{}: ", some_of(hosts, 4))
        };
        table.labelled_row(label, &[*check, &format!("{hosts}{message}")]);
        if let Some(fix) = fix {
            table.row(&["", "", &format!("fix: {fix}")]);
        }
    }
    table
}
