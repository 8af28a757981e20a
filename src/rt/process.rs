//! Runs the host's programs (git, mmdebstrap, apt-config) so that an interrupt stops them too.

use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::error::{Error, Result};
use crate::text::{Tail, printable, without_credentials};

/// The standard output of a program that must succeed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    run(command, kill_process)
}

/// The same in a process group of its own, for a program that waits for its children to stop.
/// It cannot ask for a password there.
pub fn output_of_group(command: &mut Command) -> Result<Vec<u8>> {
    std::os::unix::process::CommandExt::process_group(command, 0);
    run(command, kill_process_group)
}

pub fn missing(command: &Command, error: &std::io::Error) -> Error {
    let program = command.get_program().display();
    Error::environment(format!("cannot run {program}: {error}")).help(format!("install {program}"))
}

fn run(command: &mut Command, kill: fn(Pid, Signal) -> rustix::io::Result<()>) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = super::wait(async { command.spawn() })?.map_err(|error| missing(command.as_std(), &error))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut ended = Box::pin(child.wait_with_output());
    let Output { status, stdout, stderr } = super::wait(&mut ended).inspect_err(|_| {
        if pid.is_some_and(|pid| kill(pid, Signal::TERM).is_ok()) {
            let _ = super::finish_within(std::time::Duration::from_secs(10), &mut ended);
        }
    })??;
    if status.success() {
        return Ok(stdout);
    }
    super::check_interrupt()?;
    let mut tail = Tail::default();
    String::from_utf8_lossy(&stderr).lines().for_each(|line| tail.push(&printable(line)));
    Err(Error::environment(format!("{program} failed ({status})")).output(&without_credentials(&tail.text())))
}
