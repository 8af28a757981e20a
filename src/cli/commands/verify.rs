//! `rocstack verify`

use std::path::PathBuf;

use itertools::chain;

use crate::builder::verify::{Verified, verify};
use crate::builder::{Builder, public_variant};
use crate::cli::args::{RecipeFlags, examples};
use crate::cli::print::variants::{self, Answer};
use crate::cli::{Code, Global};
use crate::error::{Error, Result};
use crate::format::output::VerifyOutput;
use crate::rt;
use crate::run::image::open_variants;
use crate::store::Access;
use crate::text::{count, printable};

#[derive(clap::Args)]
#[command(after_help = examples(&[("Check that one layer is reproducible", "rocstack verify r.yaml --layer rccl")]))]
pub struct Args {
    /// The recipe to verify
    recipe: PathBuf,
    /// Only this layer
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.flags.incremental || !self.flags.prebuilt.is_empty() {
            return Err(Error::input(
                "an --incremental or --prebuilt layer cannot be built again from its recipe",
            ));
        }
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let options = self.flags.options(&self.recipe);
        let mut builders = open_variants(context, &global.this_host(&context.session), &options)?;
        // Variants are verified one at a time, so that a layer that they share is built again only once.
        let verified = Verified::default();
        let mut answers = Vec::new();
        for builder in &mut builders {
            rt::check_interrupt()?;
            let variant = public_variant(&builder.project.recipe);
            answers.push((variant, self.verify(builder, &verified)));
        }
        variants::print(answers, global)
    }

    fn verify(&self, builder: &mut Builder, verified: &Verified) -> Result<Answer<VerifyOutput>> {
        let find = |name| builder.project.plan.find(name);
        let only = self.layer.as_deref().map(find).transpose()?;
        let json = builder.repairing(|builder| verify(builder, only, verified))?;
        Ok(Answer {
            text: in_words(&json),
            code: Code::success_if(json.reproducible),
            json,
        })
    }
}

fn in_words(result: &VerifyOutput) -> String {
    let mut text = String::new();
    let layers = chain!(&result.base, &result.build_packages, &result.layers);
    for layer in layers.filter(|layer| !layer.reproducible) {
        let files = count(layer.differences.len(), "file");
        text += &format!("{} differs in {files}:\n", layer.name);
        for difference in &layer.differences {
            text += &format!("  {}: {}", printable(&difference.path), difference.how);
            if let Some(hint) = difference.hint {
                text += &format!("; it looks like {hint}");
            }
            text += "\n";
        }
    }
    if !result.reproducible {
        text += "not ";
    }
    text + "reproducible"
}
