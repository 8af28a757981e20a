//! `rocstack inspect`

use std::path::PathBuf;

use itertools::Itertools;

use crate::builder::Builder;
use crate::builder::image::assemble;
use crate::builder::image::installed::add_installed;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::error::Result;
use crate::format::output::InspectOutput;
use crate::image::Image;
use crate::model::stack::Stack;
use crate::model::trimming::Trimming;
use crate::oci::Digest;
use crate::publish::sbom;
use crate::report::table::Table;
use crate::run::image::ImageInput;
use crate::store::Access;
use crate::text::{count, printable, size};

#[derive(clap::Args)]
#[command(after_help = examples(&[("Save a published image's SBOM", "rocstack inspect registry.example.org/rccl:nightly --sbom >sbom.json")]))]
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
    pub fn run(self, global: &Global) -> Result<Code> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let backend = global.this_host(&context.session);
        let options = self.flags.options(&self.recipe);
        let (image, manifest) = match ImageInput::open(context, &backend, options)? {
            ImageInput::Recipe(mut builder) => {
                (builder.repairing(|builder| self.image_of(builder))?, None)
            }
            ImageInput::Published(published) => {
                (published.image()?, Some(published.manifest_digest))
            }
        };
        let (digest, stack) = (image.digest, image.stack);
        if self.sbom {
            print::json(&sbom::spdx(&stack, &digest))?;
        } else if self.provenance {
            print::json(&sbom::provenance(&stack, &digest, manifest.as_ref()))?;
        } else {
            let mut text = format!("{}\n\n{}", fact_table(&stack, &digest), layer_table(&stack));
            for (layer, trimming) in stack.trimmings() {
                text += &format!("\n\n{}", trimming_in_words(layer, trimming));
            }
            let output = InspectOutput {
                config_digest: digest,
                digest: manifest,
                env: image.config.env,
                stack,
            };
            print::result(global, &output, text)?;
        }
        Ok(Code::SUCCESS)
    }

    fn image_of(&self, builder: &Builder) -> Result<Image> {
        let (mut image, file_system) = assemble(builder)?;
        if self.sbom {
            add_installed(builder, &file_system, &mut image.stack)?;
        }
        Ok(image)
    }
}

fn fact_table(stack: &Stack, digest: &Digest) -> Table {
    let or_none = |list: String| {
        if list.is_empty() {
            "none known".to_owned()
        } else {
            list
        }
    };
    let mut table = Table::default();
    table.row(&["name", &stack.name]);
    table.row(&["config digest", &digest.to_string()]);
    let packages = count(stack.base.packages.len(), "pinned package");
    table.row(&["base", &format!("{} ({packages})", stack.base.description)]);
    if let Some(base) = &stack.build_base {
        table.row(&["built on", &base.description]);
    }
    table.row(&["gfx targets", &or_none(stack.gfx_targets.iter().join(", "))]);
    let mut suites = stack.bench.suites.iter().map(|suite| &suite.name);
    table.row(&["suites", &or_none(suites.join(", "))]);
    for (name, value) in &stack.params {
        table.row(&["param", &format!("{name}={value}")]);
    }
    table
}

fn layer_table(stack: &Stack) -> Table {
    let mut table = Table::with_headings(&["layer", "size", "ships", "holds"]).align_right(1..2);
    for layer in &stack.layers {
        let ships = match (&layer.shipped, &layer.prefix) {
            (None, _) => "no".to_owned(),
            (Some(_), None) => "/".to_owned(),
            (Some(_), Some(prefix)) => prefix.to_string(),
        };
        let mut holds = layer.versions();
        if let Some(why) = &layer.unpinned {
            holds.insert(0, format!("UNPINNED ({why})"));
        }
        table.row_with_list(&[&layer.name, &size(layer.size), &ships], &holds);
    }
    table
}

fn trimming_in_words(layer: &str, trimming: &Trimming) -> String {
    let files = count(trimming.files_left_out as usize, "file");
    let mut text = format!(
        "{layer}: `keep` left out {files}, {}",
        size(trimming.bytes_left_out)
    );
    let mut left_out = Table::with_headings(&["left out", "size"]).align_right(1..2);
    for part in &trimming.largest_left_out {
        left_out.row(&[&*printable(&part.path), &size(part.size)]);
    }
    if !trimming.largest_left_out.is_empty() {
        text += &format!("\n\n{left_out}");
    }
    let mut kept = Table::with_headings(&["stayed", "size", "why"]).align_right(1..2);
    for file in &trimming.largest_kept {
        kept.row(&[
            &*printable(&file.path),
            &size(file.size),
            &printable(&file.why),
        ]);
    }
    if !trimming.largest_kept.is_empty() {
        text += &format!("\n\n{kept}");
    }
    if !trimming.unmatched.is_empty() {
        text += &format!(
            "\n\nno file matches {}",
            printable(&trimming.unmatched.join(", "))
        );
    }
    text
}
