//! `rocstack lock`

use std::path::PathBuf;

use serde_json::json;

use super::flags::RecipeFlags;
use super::{Exit, Global, output};
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::source::lock::Policy;
use crate::store::Access;

/// Pin the base, the packages, the downloads and the commits of a recipe
#[derive(clap::Args)]
pub struct Args {
    recipe: PathBuf,
    /// Pin anew: everything, or only `base` or this layer, source or package
    #[arg(long, value_name = "NAME")]
    update: Option<Option<String>>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.flags.locked && self.update.is_some() {
            return Err(Error::input("--update writes the lock, which --locked forbids"));
        }
        let session = self.flags.machine.session(global, Access::Shared)?;
        let mut options = self.flags.options(&self.recipe);
        options.policy = self.update.map_or(options.policy, Policy::Update);
        // A lock that is named outright is the one for these params.
        options.variant &= options.lock.is_none();
        let mut builder = Builder::new(&session, self.flags.load(&session, &self.recipe, global)?, options)?;
        builder.repairing(Builder::lock)?;
        let pins = &builder.pins;
        if global.json {
            output::json(&json!({"path": pins.writes_file().then_some(&pins.path), "lock": pins.used()}))?;
        } else if pins.writes_file() {
            output::line(pins.path.display())?;
        } else {
            session.events.note(format_args!(
                "{} is unchanged, and these pins serve only --offline; to keep them, name a file with --lock",
                pins.path.display()
            ));
        }
        Ok(Exit::SUCCESS)
    }
}
