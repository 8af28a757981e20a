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
    /// One task with all that the job has on this node, beside any other steps.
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
        // Or the node would get the limits of the login node, whose memlock is low.
        srun.arg("--propagate=NONE");
        // A step that asks for none takes over the job's own request, which is for all nodes or for each task.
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

/// What one of Slurm's programs prints. Ctrl-C does not reach it.
pub fn output_text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&process::output_of_group(command)?)
        .trim()
        .to_owned())
}
