//! Gets files out of a stopped container with its own `tar`. That costs a start, but is quicker than the engine's
//! archives, and can pick single files.

use std::io::{Read, Write};

use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::EntryPath;
use crate::rt;
use crate::rt::running::Channel;
use crate::runtime::docker::EngineContainer;

/// Gives `read` an archive of the container's prefix, or if it has none, of the `wanted` files. `None` if that has
/// failed in any way, as it does with no GNU tar. The engine must then be asked.
pub fn read_with_own_tar<T: Send>(
    container: &EngineContainer,
    wanted: &[EntryPath],
    task: &Task,
    read: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
) -> Result<Option<T>> {
    task.detail("reading it with tar");
    let attempt = rt::pipe(|out| run(container, wanted, &mut task.meter(out)), read);
    rt::check_interrupt()?;
    Ok(attempt.ok().map(|((), value)| value))
}

fn run(container: &EngineContainer, wanted: &[EntryPath], out: &mut impl Write) -> Result<()> {
    let mut list = Vec::new();
    for path in wanted {
        list.extend([path.as_bytes(), b"\0"].concat());
    }
    container.upload("/tmp", |tar| {
        tar.dir(".rocstack", 0o755)?;
        tar.file(".rocstack/enter.sh", include_bytes!("tar.sh"))?;
        tar.file(".rocstack/wanted", &list)
    })?;
    let status = container
        .start(None)
        .finish(&mut |channel, bytes| match channel {
            Channel::Stdout => Ok(out.write_all(bytes)?),
            Channel::Stderr => Ok(()),
        })?;
    if status != 0 {
        return Err(Error::environment(format!(
            "tar exited with status {status}"
        )));
    }
    Ok(())
}
