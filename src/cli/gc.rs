//! `rocstack gc`

use std::time::Duration;

use super::flags::Machine;
use super::{Exit, Global, output};
use crate::build::gc::Budget;
use crate::error::Result;
use crate::store::Access;
use crate::text::{count, parse_duration, parse_size, size};

/// Trim the store, and its images and volumes on the engine, least recently used first
#[derive(clap::Args)]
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
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = Machine::default()
            .session(global, if self.dry_run { Access::Read } else { Access::Exclusive })?;
        let by_default = self.max_size.is_none().then_some(Duration::from_secs(30 * 86_400));
        let mut garbage =
            session.find_garbage(Budget { max_size: self.max_size, max_age: self.max_age.or(by_default) })?;
        if !self.dry_run {
            session.remove_garbage(&mut garbage)?;
        }
        if global.json {
            output::json(&garbage)?;
            return Ok(Exit::SUCCESS);
        }
        let verb = if self.dry_run { "would remove" } else { "removed" };
        garbage
            .images
            .iter()
            .chain(&garbage.volumes)
            .try_for_each(|name| output::line(format_args!("{verb} {name}")))?;
        output::line(format_args!(
            "{verb} {} ({}), leaving {}",
            count(garbage.blobs.len(), "blob"),
            size(garbage.freed_bytes),
            size(garbage.kept_bytes)
        ))?;
        Ok(Exit::SUCCESS)
    }
}
