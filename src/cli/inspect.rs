//! `rocstack inspect`

use std::path::PathBuf;

use serde_json::json;

use super::bench_flags::ContainerFlags;
use super::flags::RecipeFlags;
use super::place::Place;
use super::target::Target;
use super::{Exit, Global, output};
use crate::error::Result;
use crate::publish::sbom;
use crate::report::table::{align, cells};
use crate::store::Access;
use crate::text::{count, size};

/// Show what an image holds: layers, sizes, versions and gfx targets
#[derive(clap::Args)]
pub struct Args {
    /// A recipe, which is built if need be, a published reference or an OCI archive
    recipe: PathBuf,
    /// Print its SPDX bill of materials
    #[arg(long, conflicts_with = "provenance")]
    sbom: bool,
    /// Print its SLSA provenance
    #[arg(long)]
    provenance: bool,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = self.flags.machine.session(global, Access::Shared)?;
        let here = ContainerFlags::default();
        let (config, stack, manifest) =
            match Target::open(&Place::open(&session, global, &here)?, &self.recipe, &self.flags)? {
                Target::Recipe(mut builder) => builder.repairing(|builder| {
                    builder.assemble().map(|(image, _)| (image.config, image.stack, None))
                })?,
                Target::Published(published) => {
                    (published.config, published.stack, Some(published.manifest_digest))
                }
            };
        let digest = config.digest()?;
        if self.sbom {
            output::json(&sbom::spdx(&stack, &digest))?;
        } else if self.provenance {
            output::json(&sbom::provenance(&stack, &digest, manifest.as_ref()))?;
        } else if global.json {
            output::json(
                &json!({"config_digest": digest, "digest": manifest, "env": config.env, "stack": stack}),
            )?;
        } else {
            let list =
                |items: Vec<&str>| if items.is_empty() { "none known".to_owned() } else { items.join(", ") };
            let mut facts = vec![
                cells(["name", &stack.name]),
                cells(["config digest", &digest.to_string()]),
                cells([
                    "base",
                    &format!(
                        "{} ({})",
                        stack.base.description,
                        count(stack.base.packages.len(), "pinned package")
                    ),
                ]),
                cells(["gfx targets", &list(stack.gfx_targets.iter().map(String::as_str).collect())]),
                cells([
                    "suites",
                    &list(stack.bench.suites.iter().map(|suite| suite.name.as_str()).collect()),
                ]),
            ];
            facts.extend(
                stack.params.iter().map(|(name, value)| cells(["param", &format!("{name}={value}")])),
            );
            let mut layers = vec![cells(["layer", "size", "ships", "holds"])];
            for layer in &stack.layers {
                let ships = layer.shipped.map_or("no".to_owned(), |_| {
                    layer.prefix.as_ref().map_or("/".to_owned(), ToString::to_string)
                });
                let holds: Vec<String> = layer
                    .unpinned
                    .iter()
                    .map(|why| format!("UNPINNED ({why})"))
                    .chain(layer.versions())
                    .collect();
                layers.push(cells([
                    &layer.name,
                    &size(layer.size),
                    &ships,
                    holds.first().map_or("", String::as_str),
                ]));
                layers.extend(holds.iter().skip(1).map(|version| cells(["", "", "", version])));
            }
            output::line(format_args!("{}\n\n{}", align(&facts, 0..0), align(&layers, 1..2)))?;
        }
        Ok(Exit::SUCCESS)
    }
}
