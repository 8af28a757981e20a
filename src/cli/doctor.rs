//! `rocstack doctor`

use std::path::PathBuf;

use console::style;
use itertools::Itertools;

use super::exit::Code;
use super::flags::{Global, RecipeFlags, examples};
use super::output;
use crate::error::{Kind, Result};
use crate::format::host::Gpu;
use crate::format::output::{HealthCheck, Level};
use crate::report::table::Table;
use crate::run::doctor::examine;
use crate::store::Access;

/// Check this host: the engine, the GPUs, the disk and the kernel's settings
#[derive(clap::Args)]
#[command(after_help = examples(&[("Check the host, and whether a recipe's suites can run on it", "rocstack doctor r.yaml")]))]
pub struct Args {
    /// Also check that the benches of this recipe or published image can run here
    recipe: Option<PathBuf>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let target = self
            .recipe
            .as_ref()
            .map(|recipe| self.flags.options(recipe));
        let result = examine(session, &global.survey_options(), target)?;
        let mut text = String::new();
        if !result.gpus.is_empty() {
            text = format!("{}\n\n", gpu_table(&result.gpus));
        }
        text += &check_table(&result.findings).to_string();
        output::result(global, &result, text)?;
        let has_error = result
            .findings
            .iter()
            .any(|finding| finding.level == Level::Error);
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
    } in checks
    {
        let label = match level {
            Level::Ok => style("ok").green(),
            Level::Warning => style("warning").yellow(),
            Level::Error => style("error").red().bold(),
        };
        table.labelled_row(label, &[check, message.as_str()]);
        if let Some(fix) = fix {
            table.row(&["", "", &format!("fix: {fix}")]);
        }
    }
    table
}
