//! Runs commands on one node of a job, each as a Slurm step.

use std::ffi::OsStr;
use std::process::Command;

use crate::error::Result;
use crate::rt::process;

#[derive(Clone)]
pub struct JobNode {
    pub job: String,
    pub name: String,
    /// How many GPUs the job has there.
    pub gpus: u32,
}

impl JobNode {
    /// An `srun` of one task that gets all of the job's resources on this node, and shares them with other steps.
    pub fn srun(&self) -> Command {
        let mut srun = Command::new("srun");
        // An allocation's variables would size each step as they do the job.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if (text.starts_with("SLURM_") || text.starts_with("SRUN_"))
                && !text.starts_with("SLURM_CONF")
            {
                srun.env_remove(&name);
            }
        }
        srun.args([
            format!("--jobid={}", self.job),
            format!("--nodelist={}", self.name),
        ]);
        srun.args([
            "--nodes=1",
            "--ntasks=1",
            "--overlap",
            "--whole",
            "--mpi=none",
        ]);
        srun.args([
            "--quiet",
            "--export=ALL",
            "--chdir=/",
            "--job-name=rocstack",
        ]);
        // By default a step inherits the limits of the login node, whose memlock is low.
        srun.arg("--propagate=NONE");
        // Without --gres, a step inherits the job's own GPU request, which may be for all nodes or for each task.
        if self.gpus > 0 {
            srun.arg(format!("--gres=gpu:{}", self.gpus));
        }
        srun
    }

    /// What a command prints on the node.
    pub fn output(&self, argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        output_text(self.srun().args(argv))
    }
}

/// The output of one of Slurm's programs. Ctrl-C does not reach the program.
pub fn output_text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&process::output_of_group(command)?)
        .trim()
        .to_owned())
}
