//! `rocstack gc`

use std::time::Duration;

use gc::Budget;

use crate::backend::kubernetes::leftovers;
use crate::cli::args::{Machine, examples};
use crate::cli::{Code, Global, print};
use crate::error::Result;
use crate::gc;
use crate::session::Session;
use crate::store::Access;
use crate::text::{count, parse_duration, parse_size, size};

/// Trim the store, and its images and volumes on the engine, least recently used first
#[derive(clap::Args)]
#[command(after_help = examples(&[("See what would go to bring the store under 50 GiB", "rocstack gc --max-size 50G --dry-run")]))]
pub struct Args {
    /// Keep no more than this in the store, such as 50G; 0 removes everything
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Remove what has not been used for this long [default: 30d, unless --max-size is given]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_age: Option<Duration>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let access = if self.dry_run {
            Access::Read
        } else {
            Access::Exclusive
        };
        let Session {
            store,
            engine,
            events,
            ..
        } = &Machine::default().session(global, access)?;
        let default_age = self
            .max_size
            .is_none()
            .then_some(Duration::from_secs(30 * 86_400));
        let pods = leftovers::remove_everywhere(store, events, self.dry_run);
        let mut garbage = gc::find(
            store,
            engine,
            events,
            Budget {
                max_size: self.max_size,
                max_age: self.max_age.or(default_age),
            },
        )?;
        garbage.summary.pods = pods;
        let (verb, result) = if self.dry_run {
            ("would remove", garbage.summary)
        } else {
            ("removed", gc::remove(store, engine, events, garbage)?)
        };

        let mut text = String::new();
        for name in result
            .images
            .iter()
            .chain(&result.volumes)
            .chain(&result.pods)
        {
            text += &format!("{verb} {name}\n");
        }
        text += &format!(
            "{verb} {} ({}), leaving {}",
            count(result.blobs.len(), "blob"),
            size(result.freed_bytes),
            size(result.kept_bytes)
        );
        print::result(global, &result, text)?;
        Ok(Code::SUCCESS)
    }
}
