//! A Slurm job: the allocation that rocstack is in, or one that it submits.
//!
//! A submitted job only holds the nodes. A batch script that ran rocstack itself would outlive the login, but its
//! output would not reach the terminal, and `exec` would have no standard input.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::gres;
use super::step::{JobId, JobNode, output_text};
use crate::error::{Context, Error, Result};
use crate::event::{Events, Phase, Task};
use crate::host::host_list;
use crate::model::fault::Fault;
use crate::rt::{self, Failure};
use crate::store::Store;

/// The longest that a job's epilog is waited for.
const EPILOG_TIME: Duration = Duration::from_secs(600);

pub struct Job {
    id: JobId,
    /// Present while a job that rocstack submitted has yet to be ended.
    heartbeat: Option<Heartbeat>,
}

/// What `squeue` says of a job.
struct JobStatus {
    state: String,
    nodes: String,
    reason: String,
}

/// The id of the allocation that this process is in.
pub fn enclosing() -> Option<String> {
    std::env::var("SLURM_JOB_ID")
        .ok()
        .filter(|id| !id.is_empty())
}

impl Job {
    pub fn adopt(number: String) -> Self {
        Self {
            id: JobId {
                number,
                cluster: None,
            },
            heartbeat: None,
        }
    }

    /// Submits a job with the argv of [`super::request::sbatch`], and waits until it runs.
    pub fn submit(store: &Store, events: &Events, sbatch: &[String]) -> Result<Self> {
        let folder = store.scratch_dir()?;
        let script = folder.path().join("batch.sh");
        let heartbeat_file = folder.path().join("heartbeat");
        fs_err::write(&script, include_str!("batch.sh"))?;
        fs_err::write(&heartbeat_file, "")?;

        let mut command = Command::new("sbatch");
        command
            .args(sbatch.iter().skip(1))
            .arg(&script)
            .arg(&heartbeat_file);
        // Abandoning sbatch would leave a job whose id nobody knows.
        let output = rt::uninterrupted(|| output_text(&mut command))?;
        let id = JobId::parse(&output)
            .ok_or_else(|| Error::environment("sbatch gave no job id").output(&output))?;
        let task = events.task(format_args!("job {}", id.number));
        let job = Self {
            id,
            heartbeat: Some(Heartbeat::start(folder, heartbeat_file)),
        };
        job.wait_in_queue(&task)?;
        Ok(job)
    }

    fn wait_in_queue(&self, task: &Task) -> Result<()> {
        let mut pause = Duration::from_millis(200);
        let mut shown_reason = None;
        let mut status = self.status()?;
        while matches!(&*status.state, "PENDING" | "CONFIGURING") {
            if shown_reason.as_ref() != Some(&status.reason) {
                task.phase(
                    Phase::Waiting,
                    format_args!("waiting in Slurm's queue ({})", status.reason),
                );
                shown_reason = Some(status.reason);
            }
            rt::sleep(pause)?;
            pause = pause.mul_f32(1.3).min(Duration::from_secs(15));
            status = self.status()?;
        }
        if let Some(fault) = self.fault_in(&status) {
            return Err(Error::environment(fault).help(
                "the store (ROCSTACK_HOME) must be on a file system that the nodes share with this host",
            ));
        }
        task.done(format_args!("running on {}", status.nodes));
        Ok(())
    }

    fn status(&self) -> Result<JobStatus> {
        let args = [
            "--noheader",
            "--states=all",
            "--format=%A|%T|%N|%r",
            "--jobs",
            &self.id.number,
        ];
        let output = rt::retry(|| {
            output_text(self.id.command("squeue").args(args)).map_err(Failure::Retryable)
        })
        .context(format_args!("asking Slurm about job {}", self.id.number))?;
        // One task of a job array shares its id with the whole array, so squeue lists every task.
        let line = output
            .lines()
            .find_map(|line| line.strip_prefix(&self.id.number)?.strip_prefix('|'));
        let mut fields = line.unwrap_or("unknown").splitn(3, '|').map(String::from);
        let mut field = || fields.next().unwrap_or_default();
        Ok(JobStatus {
            state: field(),
            nodes: field(),
            reason: field(),
        })
    }

    /// Waits until the job has left `states`.
    fn status_after(&self, states: &[&str]) -> Result<JobStatus> {
        let started = Instant::now();
        loop {
            let status = self.status()?;
            if !states.contains(&&*status.state) || started.elapsed() > EPILOG_TIME {
                return Ok(status);
            }
            rt::sleep(Duration::from_millis(500))?;
        }
    }

    /// Why the job no longer runs, if it does not.
    pub fn fault(&self) -> Result<Option<Fault>> {
        Ok(self.fault_in(&self.status_after(&["COMPLETING"])?))
    }

    fn fault_in(
        &self,
        JobStatus {
            state,
            nodes,
            reason,
        }: &JobStatus,
    ) -> Option<Fault> {
        if state == "RUNNING" {
            return None;
        }
        let nodes = if nodes.is_empty() {
            String::new()
        } else {
            format!(" on {nodes}")
        };
        let reason = if matches!(&**reason, "" | "None") {
            String::new()
        } else {
            format!(" ({reason})")
        };
        Some(Fault::Scheduler(format!(
            "Slurm has job {}{nodes} as {state}{reason}",
            self.id.number
        )))
    }

    pub fn nodes(&self) -> Result<Vec<JobNode>> {
        let status = self.status()?;
        if let Some(fault) = self.fault_in(&status) {
            return Err(Error::environment(fault));
        }
        let details = output_text(self.id.command("scontrol").args([
            "--details",
            "show",
            "job",
            &self.id.number,
        ]))?;
        let mut gpus = HashMap::new();
        for (nodes, count) in gres::gpus_by_nodes(&details, &self.id.number) {
            gpus.extend(
                host_list::expand(nodes)?
                    .into_iter()
                    .map(|name| (name, count)),
            );
        }
        let node = |name| JobNode {
            job: self.id.clone(),
            gpus: gpus.get(&name).copied().unwrap_or(0),
            name,
        };
        Ok(host_list::expand(&status.nodes)?
            .into_iter()
            .map(node)
            .collect())
    }

    /// Ends a job that rocstack submitted. A pass stands only if Slurm records the job as completed.
    pub fn end(mut self, has_passed: bool) -> Result<()> {
        let Some(heartbeat) = self.heartbeat.take() else {
            return Ok(());
        };
        let _folder = heartbeat.stop(if has_passed { 0 } else { 1 });
        let status = self
            .status_after(&["RUNNING", "COMPLETING"])
            .inspect_err(|_| self.cancel())?;
        if status.state == "RUNNING" {
            self.cancel();
        }
        if has_passed && status.state != "COMPLETED" {
            return Err(Error::environment(format!(
                "Slurm has job {} as {}, not COMPLETED",
                self.id.number, status.state
            )));
        }
        Ok(())
    }

    fn cancel(&self) {
        let _ = rt::uninterrupted(|| output_text(self.id.command("scancel").arg(&self.id.number)));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.heartbeat.is_some() {
            self.cancel();
        }
    }
}

/// Keeps changing the file that `batch.sh` watches, which tells it that rocstack lives.
struct Heartbeat {
    final_status: Sender<u8>,
    thread: JoinHandle<()>,
    folder: tempfile::TempDir,
}

impl Heartbeat {
    fn start(folder: tempfile::TempDir, file: PathBuf) -> Self {
        let (final_status, receiver) = channel();
        let thread = std::thread::spawn(move || {
            let mut count = 0u64;
            let status = loop {
                match receiver.recv_timeout(Duration::from_secs(5)) {
                    Err(RecvTimeoutError::Timeout) => count += 1,
                    status => break status.unwrap_or(1),
                }
                let _ = std::fs::write(&file, count.to_string());
            };
            let _ = std::fs::write(&file, format!("end {status}"));
        });
        Self {
            final_status,
            thread,
            folder,
        }
    }

    /// Tells `batch.sh` to exit with `status`. Keep the returned folder until it has exited.
    fn stop(self, status: u8) -> tempfile::TempDir {
        let _ = self.final_status.send(status);
        let _ = self.thread.join();
        self.folder
    }
}
