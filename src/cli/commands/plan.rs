//! `rocstack plan`

use std::path::PathBuf;
use std::time::Duration;

use crate::builder::Builder;
use crate::builder::preview::{Preview, preview};
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::Code;
use crate::cli::print::variants::{self, Answer};
use crate::error::Result;
use crate::format::output::{PlanOutput, PlannedLayer, PlannedStatus};
use crate::report::table::Table;
use crate::run::image::open_variants;
use crate::source::lock::LockPolicy;
use crate::store::Access;
use crate::text::duration;

#[derive(clap::Args)]
#[command(after_help = examples(&[("See what another RCCL would rebuild", "rocstack plan r.yaml --set rccl_rev=develop")]))]
pub struct Args {
    /// The recipe to plan
    recipe: PathBuf,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let context = &self.flags.machine.context(global, Access::Read)?;
        let mut options = self.flags.options(&self.recipe);
        options.policy = if self.flags.locked {
            LockPolicy::Locked
        } else {
            LockPolicy::Preview
        };
        let mut builders = open_variants(context, &global.this_host(&context.session), &options)?;
        variants::for_each(&mut builders, global, plan)
    }
}

fn plan(builder: &mut Builder) -> Result<Answer<PlanOutput>> {
    let Preview {
        base,
        build_base,
        steps,
    } = preview(builder)?;

    let mut table =
        Table::with_headings(&["layer", "status", "last build", "why"]).align_right(2..3);
    add_row(&mut table, &base);
    let mut result = PlanOutput {
        base,
        layers: Vec::new(),
        build_packages: Vec::new(),
    };
    if let Some(base) = build_base {
        add_row(&mut table, &base);
        result.build_packages.push(base);
    }
    for (id, layer) in steps {
        add_row(&mut table, &layer);
        let list = if builder.project.step(id).is_private {
            &mut result.build_packages
        } else {
            &mut result.layers
        };
        list.push(layer);
    }
    Ok(Answer::success(result, table.to_string()))
}

fn add_row(table: &mut Table, layer: &PlannedLayer) {
    let status = match layer.status {
        PlannedStatus::Cached => "cached",
        PlannedStatus::Remote => "remote",
        PlannedStatus::Build => "build",
    };
    let took = layer
        .last_build_seconds
        .map(|seconds| duration(Duration::from_secs_f64(seconds)))
        .unwrap_or_default();
    table.row_with_list(&[&layer.name, status, &took], &layer.reasons);
}
