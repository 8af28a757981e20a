//! Gets files out of a stopped container with its own `tar`. That costs a start, but is quicker than the engine's
//! archives, and can pick single files.

use std::collections::BTreeSet;
use std::io::Write;

use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::{Blob, EntryPath, tar};
use crate::rt;
use crate::rt::running::Channel;
use crate::runtime::{LocalContainer, WriteLayer};

/// Offers `write` the container's prefix, or if it has none, the `wanted` files. `None` if that has failed in any
/// way, as it does with no GNU tar. The engine must then be asked.
pub fn stream_layer(
    container: &dyn LocalContainer,
    wanted: &BTreeSet<EntryPath>,
    task: &Task,
    write: WriteLayer<'_>,
) -> Result<Option<Blob>> {
    task.detail("reading it with tar");
    let attempt = rt::pipe(
        |out| run(container, wanted, &mut task.meter(out)),
        |archive| write(&mut |visit| tar::read(&mut *archive, visit)),
    );
    rt::check_interrupt()?;
    Ok(attempt.ok().and_then(|((), layer)| layer))
}

fn run(
    container: &dyn LocalContainer,
    wanted: &BTreeSet<EntryPath>,
    out: &mut impl Write,
) -> Result<()> {
    let mut list = Vec::new();
    for path in wanted {
        list.extend([path.as_bytes(), b"\0"].concat());
    }
    container.upload("/tmp", &|tar| {
        tar.dir(".rocstack", 0o755)?;
        tar.file(".rocstack/enter.sh", include_bytes!("tar.sh"))?;
        tar.file(".rocstack/wanted", &list)
    })?;
    let process = container.start(None);
    let status = process.finish(&mut |channel, bytes| match channel {
        Channel::Stdout => Ok(out.write_all(bytes)?),
        Channel::Stderr => Ok(()),
    })?;
    if status != 0 {
        return Err(Error::environment(format!("tar exited with {status}")));
    }
    Ok(())
}
