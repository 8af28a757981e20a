//! Proves that an image starts as its `entrypoint`, `cmd`, `user` and `workdir` say.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::oci::image::Start;
use crate::rt;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, LazyRuntime, Root};
use crate::text::shell_words;

const MARKER: &str = "rocstack: starting";
/// A command that still runs after this long has started. It may be a server, which never ends.
const GRACE: Duration = Duration::from_secs(2);
/// How a shell and the loader say that they cannot run a program. Any other status is the program's own business: it
/// may want arguments or a GPU.
const CANNOT_RUN: [i64; 2] = [126, 127];

pub fn check_start(runtime: &LazyRuntime, root: &Root, start: &Start) -> Result<()> {
    let mut command = [&start.entrypoint[..], &start.cmd].concat();
    if command.is_empty() {
        command.push("bash".to_owned());
    }
    let mut what = format!("the image cannot start `{}`", shell_words(&command));
    if let Some(user) = &start.user {
        what += &format!(" as {user}");
    }
    if let Some(workdir) = &start.workdir {
        what += &format!(" in {workdir}");
    }
    let help = "correct `entrypoint`, `cmd`, `user` or `workdir` under `image`, or add what they name to a layer";
    match try_start(runtime, root, start, command) {
        Ok(None) => Ok(()),
        Ok(Some(output)) => Err(Error::build(what).output(&output).help(help)),
        Err(error) if error.is_interrupt() => Err(error),
        // The runtime is at fault unless it can start the same image with none of those settings.
        Err(error) => {
            let plain = ["bash", "-c", ":"].map(String::from).into();
            let at_root = Start {
                workdir: Some("/".to_owned()),
                ..Start::default()
            };
            try_start(runtime, root, &at_root, plain)?;
            Err(Error::build(format!("{what}: {error}")).help(help))
        }
    }
}

/// Returns the command's output if it could not be run.
fn try_start(
    runtime: &LazyRuntime,
    root: &Root,
    start: &Start,
    command: Vec<String>,
) -> Result<Option<String>> {
    let script = ["/bin/bash", "-c", include_str!("start.sh"), "start", MARKER].map(String::from);
    let spec = ContainerSpec {
        argv: [&script[..], &command].concat(),
        user: start.user.clone(),
        workdir: start.workdir.clone(),
        ..Default::default()
    };
    let container = runtime.get()?.create(root, &spec)?;
    let mut process = container.start(None);
    let mut transcript = Transcript::default();
    let mut has_begun = false;
    let status = loop {
        let is_last_wait = has_begun;
        let status = process.follow(rt::after(GRACE), &mut |_, bytes| {
            transcript.write(bytes, |line| has_begun |= line == MARKER)
        })?;
        if status.is_some() || is_last_wait {
            break status;
        }
    };
    transcript.finish(|_| ());
    runtime.discard(container);
    let has_started = has_begun && status.is_none_or(|status| !CANNOT_RUN.contains(&status));
    Ok((!has_started).then(|| transcript.tail().replace(MARKER, "").trim().to_owned()))
}
