//! A Slurm job whose nodes are the hosts: the allocation that rocstack is in, or one that it submits.

mod apptainer;

use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use apptainer::{Apptainer, Sandboxes};

use crate::build::Session;
use crate::error::{Context, Error, Result};
use crate::host::Readings;
use crate::rt::{self, Failure, process};

pub struct Job {
    pub id: String,
    /// If rocstack submitted the job, and has yet to end it.
    batch: Option<Batch>,
}

/// Tells `batch.sh` that rocstack lives, until it is sent the status to end with.
struct Batch {
    status: Sender<u8>,
    beating: JoinHandle<()>,
    _folder: tempfile::TempDir,
}

/// What Slurm has on record for a job.
struct Record {
    state: String,
    nodes: String,
    reason: String,
}

impl Record {
    fn is_waiting(&self) -> bool {
        matches!(&*self.state, "PENDING" | "CONFIGURING")
    }
}

/// The id of the allocation that this process is in.
pub fn enclosing() -> Option<String> {
    std::env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty())
}

/// sbatch and its options, of which a later one wins. A bench is not to share its nodes.
pub fn sbatch(name: &str, nodes: Option<u32>, options: &[String]) -> Vec<String> {
    let own = ["sbatch", "--parsable", "--exclusive", "--no-requeue", "--output=/dev/null", "--chdir=/"]
        .map(String::from);
    let particular =
        [Some(format!("--job-name=rocstack-{name}")), nodes.map(|nodes| format!("--nodes={nodes}"))];
    own.into_iter().chain(particular.into_iter().flatten()).chain(options.iter().cloned()).collect()
}

fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&process::output_of_group(command)?).trim().to_owned())
}

impl Job {
    pub fn adopt(id: String) -> Self {
        Self { id, batch: None }
    }

    /// Submits a job with the argv of [`sbatch`], and waits until it runs.
    pub fn submit(session: &Session, sbatch: &[String]) -> Result<Self> {
        let folder = session.store.scratch_dir()?;
        let (script, file) = (folder.path().join("batch.sh"), folder.path().join("beat"));
        fs_err::write(&script, include_str!("batch.sh"))?;
        fs_err::write(&file, "")?;
        let mut command = Command::new("sbatch");
        command.args(sbatch.iter().skip(1)).arg(&script).arg(&file);
        // Abandoning sbatch would leave a job whose id nobody knows.
        let said = rt::uninterrupted(|| text(&mut command))?;
        let id = said
            .lines()
            .last()
            .and_then(|line| line.split(';').next())
            .filter(|id| id.parse::<u64>().is_ok());
        let id = id.ok_or_else(|| Error::environment("sbatch gave no job id").output(&said))?.to_owned();
        let job = Self { id, batch: Some(Batch::start(folder, file)) };

        let task = session.events.task(format_args!("job {}", job.id));
        let (mut pause, mut reason) = (Duration::from_millis(200), None);
        loop {
            let record = job.record()?;
            if !record.is_waiting() {
                job.trouble_in(&record)
                    .map_or(Ok(()), |trouble| Err(unshared(Error::environment(trouble))))?;
                task.done(format_args!("running on {}", record.nodes));
                return Ok(job);
            }
            if reason.replace(record.reason.clone()).as_ref() != Some(&record.reason) {
                task.phase(format_args!("waiting in Slurm's queue ({})", record.reason));
            }
            rt::sleep(pause)?;
            pause = pause.mul_f32(1.3).min(Duration::from_secs(15));
        }
    }

    fn record(&self) -> Result<Record> {
        let ask = || {
            text(Command::new("squeue").args([
                "--noheader",
                "--states=all",
                "--format=%A|%T|%N|%r",
                "--jobs",
                &self.id,
            ]))
        };
        let said = rt::retry(|| ask().map_err(Failure::Passing))
            .context(format_args!("asking Slurm about job {}", self.id))?;
        // One task of an array has the id of the whole, and so gets the lines of all.
        let own = said.lines().find_map(|line| line.strip_prefix(&self.id)?.strip_prefix('|'));
        let mut fields = own.unwrap_or("unknown").splitn(3, '|').map(String::from);
        let [state, nodes, reason] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        Ok(Record { state, nodes, reason })
    }

    /// The record once it is other than `states`, or after as long as an epilog may take.
    fn record_after(&self, states: &[&str]) -> Result<Record> {
        let started = Instant::now();
        loop {
            let record = self.record()?;
            if !states.contains(&&*record.state) || started.elapsed() > Duration::from_secs(600) {
                return Ok(record);
            }
            rt::sleep(Duration::from_millis(500))?;
        }
    }

    /// Why the job no longer runs, if it does not.
    pub fn trouble(&self) -> Result<Option<String>> {
        Ok(self.trouble_in(&self.record_after(&["COMPLETING"])?))
    }

    fn trouble_in(&self, Record { state, nodes, reason }: &Record) -> Option<String> {
        let reason = if matches!(&**reason, "" | "None") { String::new() } else { format!(" ({reason})") };
        let nodes = if nodes.is_empty() { String::new() } else { format!(" on {nodes}") };
        (state != "RUNNING").then(|| format!("Slurm has job {}{nodes} as {state}{reason}", self.id))
    }

    pub fn nodes(&self) -> Result<Vec<String>> {
        let record = self.record()?;
        self.trouble_in(&record).map_or(Ok(()), |trouble| Err(Error::environment(trouble)))?;
        Ok(text(Command::new("scontrol").args(["show", "hostnames", &record.nodes]))?
            .lines()
            .map(String::from)
            .collect())
    }

    pub fn look_at(&self, node: &str) -> Result<Readings> {
        Ok(Readings::parse(&text(srun(&self.id, node).args(Readings::probe("/")))?))
    }

    /// Ends a job that rocstack submitted. A pass stands only if Slurm records it as completed.
    pub fn end(mut self, passed: bool) -> Result<()> {
        let Some(Batch { status, beating, _folder }) = self.batch.take() else { return Ok(()) };
        let _ = status.send(u8::from(!passed));
        let _ = beating.join();
        let record = self.record_after(&["RUNNING", "COMPLETING"]);
        if !record.as_ref().is_ok_and(|record| record.state != "RUNNING") {
            self.cancel();
        }
        match record? {
            record if passed && record.state != "COMPLETED" => Err(Error::environment(format!(
                "Slurm has job {} as {}, not COMPLETED",
                self.id, record.state
            ))),
            _ => Ok(()),
        }
    }

    fn cancel(&self) {
        let _ = rt::uninterrupted(|| text(Command::new("scancel").arg(&self.id)));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.batch.is_some() {
            self.cancel();
        }
    }
}

impl Batch {
    fn start(folder: tempfile::TempDir, file: PathBuf) -> Self {
        let (status, end) = channel();
        let beating = std::thread::spawn(move || {
            for beat in 0u64.. {
                match end.recv_timeout(Duration::from_secs(5)) {
                    Err(RecvTimeoutError::Timeout) => drop(std::fs::write(&file, beat.to_string())),
                    status => return drop(std::fs::write(&file, format!("end {}", status.unwrap_or(1)))),
                }
            }
        });
        Self { status, beating, _folder: folder }
    }
}

fn unshared(error: Error) -> Error {
    error.help("the store (ROCSTACK_HOME) must be on a file system that the nodes share with this host")
}

/// One task with all that the job has on `node`, beside any others.
fn srun(job: &str, node: &str) -> Command {
    let mut srun = Command::new("srun");
    // An allocation's variables would size each step as they do the job.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if (text.starts_with("SLURM_") || text.starts_with("SRUN_")) && !text.starts_with("SLURM_CONF") {
            srun.env_remove(&name);
        }
    }
    srun.args([format!("--jobid={job}"), format!("--nodelist={node}")]);
    srun.args(["--nodes=1", "--ntasks=1", "--overlap", "--whole", "--mpi=none"]);
    srun.args(["--quiet", "--export=ALL", "--chdir=/", "--job-name=rocstack"]);
    srun
}
