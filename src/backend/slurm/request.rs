//! What a run asks of sbatch.

use std::process::Command;

use super::step::output_text;
use crate::backend::Need;
use crate::error::Result;

/// The sbatch command for `gpus` on each node. The user's `options` come last, and so win.
fn sbatch_with(need: &Need<'_>, gpus: u32, options: &[String]) -> Vec<String> {
    let mut argv = [
        "sbatch",
        "--parsable",
        "--exclusive",
        "--no-requeue",
        "--output=/dev/null",
        "--chdir=/",
    ]
    .map(String::from)
    .to_vec();
    argv.push(format!("--job-name=rocstack-{}", need.name));
    if let Some(hosts) = need.hosts {
        argv.push(format!("--nodes={hosts}"));
    }
    if !need.host_names.is_empty() {
        argv.push(format!("--nodelist={}", need.host_names.join(",")));
    }
    if gpus > 0 {
        argv.push(format!("--gres=gpu:{gpus}"));
    }
    argv.extend_from_slice(options);
    argv
}

/// The sbatch command. It asks for the run's GPUs, unless the user does, or Slurm takes the job only without them, as
/// on a site that does not count its GPUs.
pub fn sbatch(need: &Need<'_>, options: &[String]) -> Vec<String> {
    let variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let plain = sbatch_with(need, 0, options);
    if need.gpus == 0
        || options
            .iter()
            .cloned()
            .chain(variables)
            .any(|word| names_gpus(&word))
    {
        return plain;
    }
    let with_gpus = sbatch_with(need, need.gpus, options);
    if try_out(&with_gpus).is_err() && try_out(&plain).is_ok() {
        return plain;
    }
    with_gpus
}

/// Whether an option or a variable of sbatch asks for GPUs.
fn names_gpus(word: &str) -> bool {
    let starts = [
        "--gpus",
        "--gres=",
        "--tres-per-task",
        "--ntasks-per-gpu",
        "-G",
        "SBATCH_GPUS",
    ];
    starts.iter().any(|start| word.starts_with(start)) || ["--gres", "SBATCH_GRES"].contains(&word)
}

/// Has Slurm check a request, and submits nothing.
pub fn try_out(sbatch: &[String]) -> Result<()> {
    let mut command = Command::new("sbatch");
    command.arg("--test-only").args(sbatch.iter().skip(1));
    // A real job would wait for nodes that are busy, down or reserved now.
    let passing = [
        "nodes are busy",
        "node not available",
        "Nodes required for job are DOWN",
    ];
    match output_text(command.arg("--wrap=true")) {
        Err(error)
            if error
                .output
                .iter()
                .any(|said| passing.iter().any(|why| said.contains(why))) =>
        {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_request_for_gpus_stands_alone() {
        let need = Need {
            gpus: 8,
            ..Need::default()
        };
        for option in ["--gpus-per-node=4", "--gres=gpu:mi300:4", "-G4"] {
            let argv = sbatch(&need, &[option.to_owned()]).join(" ");
            assert!(argv.ends_with(option) && !argv.contains("gpu:8"), "{argv}");
        }
        assert!(!names_gpus("--gres-flags=enforce-binding"));
    }
}
