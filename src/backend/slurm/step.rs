//! Runs commands on one node of a job, each as a Slurm step.

use std::ffi::OsStr;
use std::process::Command;

use crate::error::Result;
use crate::rt::process;

/// A job's id means something only on its own cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct JobId {
    pub number: String,
    /// `None` is the cluster of this machine.
    pub cluster: Option<String>,
}

impl JobId {
    /// Parses the last line of `sbatch --parsable`, which is `ID` or `ID;CLUSTER`.
    pub fn parse(output: &str) -> Option<Self> {
        let mut parts = output.lines().last()?.trim().split(';');
        Some(Self {
            number: parts.next()?.parse::<u64>().ok()?.to_string(),
            cluster: parts.next().map(String::from),
        })
    }

    /// One of Slurm's programs, set to ask the job's cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(self.cluster.iter().map(|name| format!("--clusters={name}")));
        command
    }
}

#[derive(Clone)]
pub struct JobNode {
    pub job: JobId,
    pub name: String,
    /// How many GPUs the job has there.
    pub gpus: u32,
}

impl JobNode {
    /// An `srun` of one task that gets all of the job's resources on this node, and shares them with other steps.
    pub fn srun(&self) -> Command {
        let mut srun = self.job.command("srun");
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
            format!("--jobid={}", self.job.number),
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
        // A site may bind each task to one core, which all the ranks that this task starts would share.
        srun.arg("--cpu-bind=none");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_on_another_cluster_is_asked_for_there() {
        let srun = |said| {
            let (job, name) = (JobId::parse(said).unwrap(), "n1".to_owned());
            format!("{:?}", JobNode { job, name, gpus: 0 }.srun())
        };
        assert!(srun("a site's banner\n7;gpu\n").contains(r#""--clusters=gpu" "--jobid=7""#));
        assert!(!srun("7").contains("--clusters") && JobId::parse("error").is_none());
    }
}
