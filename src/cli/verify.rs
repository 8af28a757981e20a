//! `rocstack verify`

use std::path::PathBuf;

use serde_json::json;

use super::flags::RecipeFlags;
use super::{Exit, Global, output};
use crate::error::{Error, Result};
use crate::store::Access;
use crate::text::{count, printable};

/// Build each layer again, and name every file that comes out differently
#[derive(clap::Args)]
pub struct Args {
    recipe: PathBuf,
    /// Only this layer
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.flags.incremental || !self.flags.prebuilt.is_empty() {
            return Err(Error::input(
                "an --incremental or --prebuilt layer cannot be built again from its recipe",
            ));
        }
        let session = self.flags.machine.session(global, Access::Shared)?;
        let mut builder = self.flags.builder(&session, &self.recipe, global)?;
        let only = self.layer.map(|name| builder.plan.find(&name)).transpose()?;
        let (base, steps) = builder.repairing(|builder| builder.verify(only))?;
        let reproducible = base.iter().chain(&steps).all(|layer| layer.reproducible);
        if global.json {
            let (private, layers): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.name.contains(':'));
            output::json(
                &json!({"reproducible": reproducible, "base": base, "layers": layers, "build_packages": private}),
            )?;
            return Ok(Exit::success_if(reproducible));
        }
        for layer in base.iter().chain(&steps).filter(|layer| !layer.reproducible) {
            output::line(format_args!(
                "{} differs in {}:",
                layer.name,
                count(layer.differences.len(), "file")
            ))?;
            for difference in &layer.differences {
                let hint = difference.hint.map(|hint| format!("; it looks like {hint}")).unwrap_or_default();
                output::line(format_args!("  {}: {}{hint}", printable(&difference.path), difference.how))?;
            }
        }
        output::line(if reproducible { "reproducible" } else { "not reproducible" })?;
        Ok(Exit::success_if(reproducible))
    }
}
