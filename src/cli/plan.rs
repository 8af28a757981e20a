//! `rocstack plan`

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::flags::RecipeFlags;
use super::{Exit, Global, output};
use crate::build::preview::Outlook;
use crate::build::{Builder, Options};
use crate::error::Result;
use crate::report::table::{align, cells};
use crate::source::lock::Policy;
use crate::store::Access;
use crate::text::duration;

/// Show what would be built or pulled, and why. Nothing is written
#[derive(clap::Args)]
pub struct Args {
    recipe: PathBuf,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = self.flags.machine.session(global, Access::Read)?;
        let policy = if self.flags.locked { Policy::Locked } else { Policy::Preview };
        let options = Options { policy, ..self.flags.options(&self.recipe) };
        let (base, steps) =
            Builder::new(&session, self.flags.load(&session, &self.recipe, global)?, options)?.preview()?;
        if global.json {
            let (private, layers): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.private);
            output::json(&json!({"base": base, "layers": layers, "build_packages": private}))?;
            return Ok(Exit::SUCCESS);
        }
        let mut rows = vec![cells(["layer", "status", "last build", "why"])];
        for step in [&base].into_iter().chain(&steps) {
            let status = match step.status {
                Outlook::Cached => "cached",
                Outlook::Remote => "remote",
                Outlook::Build => "build",
            };
            let took = step
                .last_build_seconds
                .map(|seconds| duration(Duration::from_secs_f64(seconds)))
                .unwrap_or_default();
            rows.push(cells([&step.name, status, &took, step.reasons.first().map_or("", String::as_str)]));
            rows.extend(step.reasons.iter().skip(1).map(|reason| cells(["", "", "", reason])));
        }
        output::line(align(&rows, 2..3))?;
        Ok(Exit::SUCCESS)
    }
}
