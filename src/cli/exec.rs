//! `rocstack exec` and `rocstack shell`

use std::path::PathBuf;

use super::bench_flags::{ContainerFlags, lease};
use super::flags::RecipeFlags;
use super::target::Target;
use super::{Exit, Global};
use crate::bench::{job, preflight};
use crate::build::Session;
use crate::engine::{Container, ContainerSpec};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::launch::{Launch, Site, interactive};
use crate::recipe::bench::{Launcher, Settings};
use crate::store::Access;
use crate::text::duration;

/// Run one command in the image, set up as a bench is; under mpirun with --ranks
#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    shell: Shell,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Open a shell in the image, set up as a bench is
#[derive(clap::Args)]
pub struct Shell {
    /// A recipe, a published reference or an OCI archive
    recipe: PathBuf,
    /// Use this layer's build environment instead, with its sources and its script
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ranks", "gpus", "mount", "device", "workdir"])]
    layer: Option<String>,
    #[command(flatten)]
    container: ContainerFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Exec {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.shell.start(self.command, global)
    }
}

impl Shell {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.container.ranks.is_some() {
            return Err(Error::input("a shell has no ranks")
                .help("use `rocstack exec --ranks`, or run mpirun in the shell"));
        }
        self.start(vec!["bash".to_owned()], global)
    }

    fn start(&self, argv: Vec<String>, global: &Global) -> Result<Exit> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let mut target = Target::open(session, &self.recipe, &self.flags, global)?;
        let ranks = self.container.ranks;
        let launcher = Some(if ranks.is_some() { Launcher::Mpirun } else { Launcher::None });
        let defaults =
            if self.layer.is_some() { Settings::default() } else { target.bench().defaults.clone() };
        let mut launch = job::launch(
            &Settings { launcher, ranks, gpus: None, wrap: None, ..defaults },
            argv,
            self.container.debug,
        );
        self.container.overrides().apply_to(&mut launch);

        match (&self.layer, &mut target) {
            (Some(_), Target::Published(_)) => {
                Err(Error::input("--layer needs the recipe: a published image has no build environment"))
            }
            (Some(layer), Target::Recipe(builder)) => {
                let id = builder.plan.find(layer)?;
                let spec = interactive::attach(ContainerSpec {
                    env: launch.variables(),
                    argv: launch.argv,
                    ..Default::default()
                });
                let container = builder.repairing(|builder| builder.build_environment(id, spec.clone()))?;
                if spec.tty {
                    session.events.note("the layer's script is: bash -euo pipefail /tmp/.rocstack/run");
                }
                relay(&container, &spec, &self.container)
            }
            (None, target) => {
                if let Target::Published(_) = target {
                    preflight::devices([&launch], &self.container.device)?;
                }
                let host = target.host(session, global)?;
                in_image(session, &host, &launch, &self.container, || target.image().map(|image| image.tag))
            }
        }
    }
}

/// Runs `launch` joined to this process's input and output.
pub fn in_image(
    session: &Session,
    host: &Host,
    launch: &Launch,
    flags: &ContainerFlags,
    image: impl FnOnce() -> Result<String>,
) -> Result<Exit> {
    preflight::mounts(launch)?;
    let allocation = flags.allocate(host)?;
    allocation
        .obstacle
        .iter()
        .for_each(|error| session.events.warn(format_args!("no GPU is passed: {error}")));
    let image = image()?;
    let _lease = launch
        .wants_gpus
        .then(|| lease(session, host, &allocation, &format!("a command in {image}")))
        .transpose()?;
    let site = Site::new(session.engine()?, host, &allocation, &image, &session.events);
    let spec = interactive::attach(site.spec(launch)?);
    relay(&site.create(&spec)?, &spec, flags)
}

fn relay(container: &Container, spec: &ContainerSpec, flags: &ContainerFlags) -> Result<Exit> {
    let timeout = flags.timeout.filter(|timeout| !timeout.is_zero());
    match interactive::run(container, spec.tty, timeout)? {
        Some(status) => Ok(Exit(u8::try_from(status).unwrap_or(u8::MAX))),
        None => {
            let error = Error::environment(format!(
                "the command was stopped after {}",
                duration(timeout.unwrap_or_default())
            ));
            Ok(super::exit::report_as(&error, Exit::TIMED_OUT, false))
        }
    }
}
