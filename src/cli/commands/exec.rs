//! `rocstack exec` and `rocstack shell`

use std::path::PathBuf;

use crate::bench::event::RunEvent;
use crate::builder::{BuildContext, BuildOptions};
use crate::cli::args::run::ContainerFlags;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::{self, Code};
use crate::error::{Error, Result};
use crate::model::bench::Settings;
use crate::model::exit::{Exit, Stop};
use crate::model::workload::Workload;
use crate::replay::{Bundle, is_bundle};
use crate::report::terminal;
use crate::rt::stdio;
use crate::run::attached::{self, command_like, run_attached};
use crate::run::image::ImageInput;
use crate::run::{ImageSource, Run};
use crate::store::Access;
use crate::text::duration;

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Run a program once", "rocstack exec r.yaml -- rocminfo"),
    ("Run it as 8 ranks", "rocstack exec r.yaml --ranks 8 -- all_reduce_perf -b 1M -e 1G -f 2"),
]))]
pub struct Exec {
    #[command(flatten)]
    flags: AttachFlags,
    /// The program to run, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Look around in the image", "rocstack shell r.yaml"),
    ("Try a layer's script by hand", "rocstack shell r.yaml --layer rccl"),
    ("Look at a build where it fails", "rocstack shell r.yaml --layer rccl --failed"),
]))]
pub struct Shell {
    #[command(flatten)]
    flags: AttachFlags,
}

#[derive(clap::Args)]
struct AttachFlags {
    /// A recipe, a published reference or an OCI archive; with --layer, also a replay bundle
    recipe: PathBuf,
    /// Use this layer's build environment instead, with its sources and its script
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_IN_A_LAYER)]
    layer: Option<String>,
    /// Run that layer's script first, and start where it fails
    #[arg(long, requires = "layer")]
    failed: bool,
    /// Let a bundle's recipe give this host's network to the layers that ask for it, to apt, to pip and to fetches
    #[arg(long, requires = "layer")]
    allow_network: bool,
    #[command(flatten)]
    container: ContainerFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

const NOT_IN_A_LAYER: [&str; 10] = [
    "ranks",
    "gpus",
    "emulate",
    "mount",
    "device",
    "workdir",
    "cluster",
    "ranks_per_host",
    "gpus_per_rank",
    "only_rank",
];

impl Exec {
    pub fn run(self, global: &Global) -> Result<Code> {
        self.flags.run(&self.command, global)
    }
}

impl Shell {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.flags.container.has_ranks() {
            return Err(Error::input("a shell has no ranks")
                .help("use `rocstack exec --ranks`, or run mpirun in the shell"));
        }
        self.flags.run(&["bash".to_owned()], global)
    }
}

impl AttachFlags {
    fn run(&self, argv: &[String], global: &Global) -> Result<Code> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let backend = &*self.container.backend(session, global)?;
        let run = Run {
            session,
            backend,
            request: &self.container.request(),
        };
        match &self.layer {
            Some(layer) => self.run_in_layer(context, run, layer, argv),
            None => self.run_in_image(context, run, argv),
        }
    }

    fn run_in_image(&self, context: &BuildContext, run: Run<'_>, argv: &[String]) -> Result<Code> {
        if is_bundle(&self.recipe) {
            return Err(Error::input("this is a replay bundle")
                .help("open a bench's container with `rocstack replay --shell`, or a layer's with --layer"));
        }
        let mut input = ImageInput::open(context, run.backend, self.flags.options(&self.recipe))?;
        let command = command_like(
            &input.bench().defaults,
            argv,
            self.container.has_ranks(),
            run.request,
        );
        input.require_devices_granted(&command, run.request)?;
        attach(run, &mut input, &command, &self.container)
    }

    fn run_in_layer(
        &self,
        context: &BuildContext,
        run: Run<'_>,
        layer: &str,
        argv: &[String],
    ) -> Result<Code> {
        let options = BuildOptions {
            allows_network: self.allow_network,
            ..self.flags.options(&self.recipe)
        };
        // The builder needs the bundle's files for as long as it lives.
        let bundle = is_bundle(&self.recipe)
            .then(|| Bundle::open(context, &self.recipe))
            .transpose()?;
        let mut builder = match &bundle {
            Some(bundle) => bundle.builder(options)?,
            None => match ImageInput::open(context, run.backend, options)? {
                ImageInput::Recipe(builder) => *builder,
                ImageInput::Published(_) => {
                    return Err(Error::input(
                        "--layer needs the recipe: a published image has no build environment",
                    ));
                }
            },
        };
        let command = command_like(&Settings::default(), argv, false, run.request);
        code_of(attached::run_in_layer(
            &mut builder,
            layer,
            self.failed,
            &command,
            run.request,
        ))
    }
}

/// Runs `command`, attached to this process's standard streams.
pub fn attach(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    command: &Workload,
    flags: &ContainerFlags,
) -> Result<Code> {
    // Standard output is the command's own.
    let listener = &mut |event: RunEvent<'_>| match event {
        RunEvent::RanksPlaced(ranks) if flags.ranks.show_placement => {
            run.session.events.note(terminal::placement(ranks))
        }
        _ => {}
    };
    code_of(run_attached(run, source, command, listener))
}

/// The command's own status.
fn code_of(exit: Result<Exit>) -> Result<Code> {
    match exit {
        Err(_) if stdio::has_lost_its_reader() => Ok(Code::BROKEN_PIPE),
        Err(error) => Err(error),
        Ok(Exit {
            stop: Some(Stop::TimeLimit(limit)),
            ..
        }) => {
            let error =
                Error::environment(format!("the command was stopped after {}", duration(limit)));
            Ok(exit::report_as(&error, Code::TIMED_OUT, false))
        }
        Ok(Exit { status, .. }) => Ok(Code(u8::try_from(status).unwrap_or(u8::MAX))),
    }
}
