//! `rocstack bisect`

use std::path::PathBuf;

use crate::analysis::speed::repeats::MIN_REPEATS;
use crate::bisect::{Bisection, Range};
use crate::cli::args::run::BenchFlags;
use crate::cli::args::run::RetryFlag;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::cli::print::run::printer;
use crate::error::{Error, Kind, Result};
use crate::model::bench::Tolerance;
use crate::run::Run;
use crate::store::Access;

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Find the commit that broke a suite", "rocstack bisect r.yaml --vary rccl --good v1 --bad main --suite sum"),
    ("Find the nightly that broke it", "rocstack bisect r.yaml --vary rocm_version --good 10.3.0a20261001 --bad latest"),
    ("Find the version that slowed it", "rocstack bisect r.yaml --vary mpi_version --values 5.0.7,5.0.8,5.0.9 --repeat 5"),
]))]
pub struct Args {
    /// The recipe that has the source or the param
    recipe: PathBuf,
    /// The git source or the param to vary
    #[arg(long, value_name = "NAME")]
    vary: String,
    /// A revision of the source, or a value of a listed param, that is good
    #[arg(
        long,
        value_name = "REV",
        requires = "bad",
        required_unless_present = "values"
    )]
    good: Option<String>,
    /// A later revision or value that is bad
    #[arg(long, value_name = "REV", requires = "good")]
    bad: Option<String>,
    /// The param's values, from a good one to a bad one
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', conflicts_with_all = ["good", "bad"])]
    values: Vec<String>,
    /// How much slower than the good end counts as slower, in place of expect.tolerance
    #[arg(long, value_name = "PERCENT")]
    tolerance: Option<Tolerance>,
    /// Forget the steps of an interrupted search
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    retries: RetryFlag,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let mut request = self.retries.add_to(self.bench.request()?);
        request.tolerance = self.tolerance;
        if self.tolerance.is_some() && (request.select.repeats() as usize) < MIN_REPEATS {
            return Err(Error::input(format!(
                "--tolerance needs --repeat {MIN_REPEATS} or more, which shows the noise"
            )));
        }
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let backend = &*self.bench.container.backend(session, global)?;
        let bisection = Bisection {
            context,
            run: Run {
                session,
                backend,
                request: &request,
            },
            recipe: self.flags.options(&self.recipe),
            range: match (self.good, self.bad) {
                (Some(good), Some(bad)) => Range::Commits {
                    source: self.vary,
                    good,
                    bad,
                },
                _ => Range::Values {
                    param: self.vary,
                    values: self.values,
                },
            },
            restart: self.restart,
            out: self.bench.out.clone(),
        };
        let mut print = printer(global, &self.bench.container);
        let result = bisection.search(&mut |event| {
            if global.verbose {
                print(event);
            }
        })?;
        print::result(global, &result, result.conclusion.trim_end())?;
        Ok(if result.first_bad.is_some() {
            Code::SUCCESS
        } else {
            Kind::Inconclusive.into()
        })
    }
}
