//! `rocstack lock`

use std::path::PathBuf;

use crate::builder::variants;
use crate::cli::args::{RecipeFlags, examples};
use crate::cli::{Code, Global, print};
use crate::error::{Error, Result};
use crate::format::output::LockOutput;
use crate::run::image::open_variants;
use crate::source::lock::LockPolicy;
use crate::store::Access;

#[derive(clap::Args)]
#[command(after_help = examples(&[("Pin what the lock lacks", "rocstack lock r.yaml"), ("Move one source to the newest commit of its branch", "rocstack lock r.yaml --update rccl")]))]
pub struct Args {
    /// The recipe to pin
    recipe: PathBuf,
    /// Pin anew: everything, or only `base` or this layer, source, package or listed param
    #[arg(long, value_name = "NAME")]
    update: Option<Option<String>>,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.flags.locked && self.update.is_some() {
            return Err(Error::input(
                "--update writes the lock, which --locked forbids",
            ));
        }
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let mut options = self.flags.options(&self.recipe);
        options.policy = self.update.map_or(options.policy, LockPolicy::Update);
        // A lock that `--lock` names is meant for these params, so it is written even with `--set`.
        options.is_lock_read_only &= options.lock.is_none();
        let mut builders = open_variants(context, &global.this_host(session), &options)?;
        variants::lock(&mut builders)?;
        let Some(pins) = builders.first().map(|builder| &builder.project.pins) else {
            return Ok(Code::SUCCESS);
        };
        if global.json {
            print::json(&LockOutput {
                path: pins.writes_file().then(|| pins.path.clone()),
                lock: pins.used(),
            })?;
        } else if pins.writes_file() {
            print::line(pins.path.display())?;
        } else {
            session.events.note(format_args!(
                "{} is unchanged, and these pins serve only --offline; to keep them, name a file with --lock",
                pins.path.display()
            ));
        }
        Ok(Code::SUCCESS)
    }
}
