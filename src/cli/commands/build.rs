//! `rocstack build`

use std::path::PathBuf;

use crate::builder::Builder;
use crate::cache::BuiltLayer;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::Code;
use crate::cli::print::variants::{self, Answer};
use crate::error::{Error, Result};
use crate::format::output::{BuildOutput, ImageSummary, LayerSummary};
use crate::image::Image;
use crate::oci::registry;
use crate::run::image::{build_and_deliver, open_variants};
use crate::store::Access;

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Build, and name the image", "rocstack build r.yaml --tag rccl:dev"),
    ("Build a working tree in place of a source", "rocstack build r.yaml --source rccl=~/rccl --incremental"),
    ("In CI, from the lock and a shared cache", "rocstack build r.yaml --locked --cache registry.example.org/cache"),
]))]
pub struct Args {
    /// The recipe to build
    recipe: PathBuf,
    /// Also give the image this name
    #[arg(short, long, value_name = "NAME")]
    tag: Vec<String>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        for tag in &self.tag {
            if registry::parse(tag)?.digest().is_some() {
                return Err(Error::input(format!(
                    "--tag {tag}: a tag cannot have a digest"
                )));
            }
        }
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        // Most recipes have the name of their file.
        let likely_name = self.recipe.file_stem().unwrap_or_default();
        session.runtime.look_early(&likely_name.to_string_lossy());
        let backend = &global.this_host(session);
        let mut builders = open_variants(context, backend, &self.flags.options(&self.recipe))?;
        if builders.len() > 1 && !self.tag.is_empty() {
            return Err(Error::input(format!(
                "--tag names one image, and the recipe has {} variants",
                builders.len()
            ))
            .help("choose one with --set"));
        }
        variants::for_each(&mut builders, global, |builder| {
            let image = build_and_deliver(builder, backend)?;
            for tag in &self.tag {
                session.runtime()?.tag(&image, tag)?;
            }
            let tag = self.tag.first().unwrap_or(&image.tag);
            let output = describe(builder, &image, tag)?;
            Ok(Answer::success(output, tag.clone()))
        })
    }
}

fn describe(builder: &Builder, image: &Image, tag: &str) -> Result<BuildOutput> {
    let summary = |name: &str, layer: &BuiltLayer| LayerSummary {
        name: name.to_owned(),
        key: layer.key,
        diff_id: layer.diff_id(),
        status: layer.status,
        size: layer.record.blob.size,
        unpinned: layer.unpinned,
        compiler_cache: layer.compiler_cache,
    };
    let base = builder.base.built()?.layer.as_ref();
    let mut output = BuildOutput {
        image: ImageSummary {
            tag: tag.to_owned(),
            config_digest: image.digest,
            gfx_targets: image.stack.gfx_targets.clone(),
        },
        base: base.map(|layer| summary("base", layer)),
        layers: Vec::new(),
        build_packages: Vec::new(),
    };
    if let Some(base) = builder.separate_build_base()
        && let Some(layer) = &base.built()?.layer
    {
        output.build_packages.push(summary(base.name, layer));
    }
    for id in builder.project.needed_steps() {
        let step = builder.project.step(id);
        let list = if step.is_private {
            &mut output.build_packages
        } else {
            &mut output.layers
        };
        list.push(summary(&step.name, builder.layer(id)?));
    }
    Ok(output)
}
