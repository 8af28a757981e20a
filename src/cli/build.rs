//! `rocstack build`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::flags::RecipeFlags;
use super::{Exit, Global, output};
use crate::build::{Builder, Image, Made};
use crate::error::{Error, Result};
use crate::oci::registry;
use crate::store::Access;

/// Build a recipe's image and load it into the engine
#[derive(clap::Args)]
pub struct Args {
    recipe: PathBuf,
    /// Also give the image this name
    #[arg(short, long, value_name = "NAME")]
    tag: Vec<String>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        for tag in &self.tag {
            if registry::parse(tag)?.digest().is_some() {
                return Err(Error::input(format!("--tag {tag}: a tag cannot have a digest")));
            }
        }
        let session = self.flags.machine.session(global, Access::Shared)?;
        let mut builder = self.flags.builder(&session, &self.recipe, global)?;
        let mut image = builder.repairing(|builder| builder.image(None))?;
        for tag in self.tag.iter().rev() {
            session.engine()?.tag(&image.tag, tag)?;
            image.tag = tag.clone();
        }
        if global.json { output::json(&describe(&builder, &image)?) } else { output::line(&image.tag) }?;
        Ok(Exit::SUCCESS)
    }
}

/// `layers` holds the recipe's own; the base and the layers of `build_packages` stand beside it.
pub fn describe(builder: &Builder<'_>, image: &Image) -> Result<Value> {
    let layer = |name: &str, made: &Made| json!({"name": name, "key": made.key, "diff_id": made.diff_id(), "status": made.status, "size": made.record.blob.size, "unpinned": made.unpinned});
    let (mut layers, mut private) = (Vec::new(), Vec::new());
    for id in builder.plan.order(&builder.plan.image) {
        let step = &builder.plan.steps[id];
        if step.private { &mut private } else { &mut layers }.push(layer(&step.name, builder.made(id)?));
    }
    Ok(json!({
        "image": {"tag": image.tag, "config_digest": image.digest, "gfx_targets": image.stack.gfx_targets},
        "base": builder.made_base()?.map(|made| layer("base", made)),
        "layers": layers,
        "build_packages": private,
    }))
}
