//! Derives a launch from a workload and its placement.

use crate::model::bench::Launcher;
use crate::model::launch::{Launch, Mpirun};
use crate::model::workload::{Placement, Workload};
use crate::oci::image::Env;

/// `image` has the image's own variables. The launch is not watched, and knows nothing of the image's mpirun.
pub fn launch_for(workload: &Workload, placement: &Placement, image: &Env) -> Launch {
    let settings = workload.settings.clone();
    let expect = settings.expect.unwrap_or_default();
    let mut env = Env::new();
    let mut passed = Vec::new();
    for (name, value) in settings.env {
        match value {
            Some(value) => drop(env.insert(name, value)),
            None => passed.push(name),
        }
    }
    for (name, mut folders) in settings.paths {
        folders.extend(env.get(&name).or(image.get(&name)).cloned());
        // An empty item would put the current folder on the path.
        folders.retain(|folder| !folder.is_empty());
        env.insert(name, folders.join(":"));
    }
    let mpirun = Mpirun {
        ranks: placement.ranks(),
        args: settings.mpi_args.unwrap_or_default(),
        other: match settings.launcher {
            Some(Launcher::Other(argv)) => Some(argv),
            _ => None,
        },
    };
    // A limit on a metric holds for each rank, so their lines must be told apart.
    let needs_tags = workload.observe.only_rank.is_some() || !expect.metrics.is_empty();
    Launch {
        argv: workload.argv.clone(),
        mpirun: workload.has_launcher().then_some(mpirun),
        env,
        passed,
        workdir: settings.workdir,
        mounts: settings.mounts.unwrap_or_default(),
        devices: settings.devices.unwrap_or_default(),
        memory: settings.memory,
        wants_gpus: workload.wants_gpus(),
        emulated: placement.emulated.clone(),
        watch_loader: !expect.libraries.is_empty(),
        trace: workload.observe.trace,
        wrap: settings.wrap.unwrap_or_default(),
        gpus_per_rank: workload.gpu_share(),
        tag_output: needs_tags && workload.is_under_mpirun(),
        keeps_cores: workload.observe.cores,
        mpi: None,
        watch: None,
    }
}
