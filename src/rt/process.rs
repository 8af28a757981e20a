//! Runs the host's programs (git, mmdebstrap, apt-config) so that an interrupt stops them too.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::family;
use crate::error::{Error, Kind, Result};
use crate::text::secrets;
use crate::text::{Tail, duration, printable, shell_words, without_secrets};

/// The standard output of a program that must succeed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    run(command, None)
}

/// Like [`output`], for a program that talks to a server. Stops it once it has moved no byte for the silence limit.
pub fn output_unless_stalled(command: &mut Command) -> Result<Vec<u8>> {
    run(command, Some(super::silence_limit()?))
}

/// Like [`output`], in a process group of its own. Ctrl-C misses the program there, and it cannot ask for a password.
pub fn output_of_group(command: &mut Command) -> Result<Vec<u8>> {
    std::os::unix::process::CommandExt::process_group(command, 0);
    run(command, None)
}

/// Where a program is in `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

/// Puts a command's words in the debug log. Its variables may hold secrets, and are left out.
pub(super) fn log(command: &Command) {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    tracing::debug!(
        "running {}",
        shell_words(words.map(|word| secrets::scrub(&word.to_string_lossy())))
    );
}

pub fn missing(command: &Command, error: &std::io::Error) -> Error {
    let program = command.get_program().display();
    Error::environment(format!("cannot run {program}: {error}")).help(format!("install {program}"))
}

/// Ends once a process and its descendants have read and written nothing for `limit`.
async fn stall(pid: Option<Pid>, limit: Option<Duration>) -> Duration {
    let (Some(pid), Some(limit)) = (pid, limit) else {
        return std::future::pending().await;
    };
    let mut last = None;
    let mut since = Instant::now();
    loop {
        tokio::time::sleep((limit / 10).max(Duration::from_millis(100))).await;
        let now = family::activity(pid);
        if now.is_none() || now != last {
            last = now;
            since = Instant::now();
        } else if since.elapsed() >= limit {
            return limit;
        }
    }
}

fn run(command: &mut Command, silence_limit: Option<Duration>) -> Result<Vec<u8>> {
    log(command);
    let program = command.get_program().to_string_lossy().into_owned();
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let child = super::wait(async { command.spawn() })?
        .map_err(|error| missing(command.as_std(), &error))?;
    let pid = family::pid_of(&child);
    let mut ended = Box::pin(child.wait_with_output());
    let waited = super::wait(async {
        tokio::select! {
            output = &mut ended => Ok(output),
            limit = stall(pid, silence_limit) => {
                Err(Error::new(Kind::Stalled, format!("{program} got nothing for {}", duration(limit)))
                    .help("if the server is only slow, raise ROCSTACK_SILENCE_LIMIT"))
            }
        }
    });
    let output = match waited.flatten() {
        Ok(output) => output?,
        Err(error) => {
            // git does not pass a signal on to its helpers.
            for member in pid.map(family::members).unwrap_or_default() {
                let _ = kill_process(member, Signal::TERM);
            }
            super::finish_within(Duration::from_secs(10), ended)?;
            return Err(error);
        }
    };
    let status = output.status;
    if status.success() {
        return Ok(output.stdout);
    }
    super::check_interrupt()?;
    let mut tail = Tail::default();
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        tail.push(&printable(line));
    }
    Err(Error::environment(format!("{program} failed ({status})"))
        .output(&without_secrets(&tail.text())))
}
