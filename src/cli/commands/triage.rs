//! `rocstack triage`

use std::path::PathBuf;

use crate::backend;
use crate::builder::BuildOptions;
use crate::cli::args::run::BenchFlags;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::error::{Context, Kind, Result};
use crate::format::triage::Culprit;
use crate::run::Run;
use crate::run::image::ImageInput;
use crate::store::Access;
use crate::triage::{self, Triage};

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Find the bad hosts among 32", "rocstack triage r.yaml --suite all-reduce --hosts gpu[01-32]"),
    ("Also try last week's image", "rocstack triage r.yaml --suite all-reduce --slurm --nodes 32 --good registry.example.org/rccl:last-week"),
    ("Find the bad GPU of this host", "rocstack triage r.yaml --suite all-reduce"),
]))]
#[command(
    mut_arg("repeat", |flag| flag.help("Run each host in at least this many pairs"))
)]
pub struct Args {
    /// A recipe, a published reference or an OCI archive
    recipe: PathBuf,
    /// An image that is known to work: a reference, an archive or a recipe
    #[arg(long, value_name = "REF")]
    good: Option<PathBuf>,
    /// Run every pair, which shows a single slow link. It takes about a round for each host
    #[arg(long)]
    all_pairs: bool,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if let Some(folder) = &self.bench.out {
            triage::clear(folder)?;
        }
        let request = &self.bench.request()?;
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let mut hosts = self.bench.container.hosts.options(global)?;
        hosts.goes_on_without_lost_hosts = true;
        let backend = &*backend::open(session, &hosts)?;
        let own = self.flags.options(&self.recipe);
        // The flags that change a recipe apply to the suspect, and not to `--good`.
        let open_good = |path: &PathBuf| {
            let options = BuildOptions {
                path: path.clone(),
                policy: own.policy.clone(),
                ..BuildOptions::default()
            };
            ImageInput::open(context, backend, options).context("--good")
        };
        let triage = Triage {
            run: Run {
                session,
                backend,
                request,
            },
            good: self.good.as_ref().map(open_good).transpose()?,
            input: ImageInput::open(context, backend, own)?,
            all_pairs: self.all_pairs,
            flags: crate::cli::args::given::for_case(request),
            out: self.bench.out.clone(),
        };
        let (result, names, folder) = triage.search()?;
        print::result(global, &result, triage::render::in_words(&result, &names))?;
        session
            .events
            .note(format_args!("the evidence is in {}", folder.display()));
        Ok(match result.conclusion {
            Culprit::Healthy => Code::SUCCESS,
            Culprit::Hardware | Culprit::Software => Code::FAILURE,
            Culprit::Inconclusive => Kind::Inconclusive.into(),
        })
    }
}
