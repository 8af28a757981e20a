//! `rocstack gc`

use std::time::Duration;

use itertools::chain;

use crate::cli::args::{MachineFlags, examples};
use crate::cli::{Code, Global, print};
use crate::error::Result;
use crate::gc::{self, Budget};
use crate::store::Access;
use crate::text::{count, parse_duration, parse_size, size};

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
        let session = MachineFlags::default().session(global, access)?;
        let budget = Budget {
            max_size: self.max_size,
            max_age: self.max_age,
        };
        let result = gc::collect(&session, budget, self.dry_run)?;

        let verb = if self.dry_run {
            "would remove"
        } else {
            "removed"
        };
        let mut text = String::new();
        for name in chain!(&result.images, &result.volumes, &result.pods) {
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
