//! An image as one file system: a squashfs for enroot, or that in a SIF file for Apptainer.

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::sif;
use crate::error::{Context, Error, Result};
use crate::image::{Image, LayerSource};
use crate::oci::compress::Compression;
use crate::oci::image::ImageConfig;
use crate::oci::spool::Spool;
use crate::oci::tar::{Entry, Node};
use crate::oci::{EPOCH, EntryPath};
use crate::rt::process;
use crate::session::Session;
use crate::store::Staging;
use crate::text::shell_words;

const PROGRAM: &str = "mksquashfs";

#[derive(Clone, Copy, PartialEq)]
pub enum Wrapping {
    None,
    Sif,
}

/// Fails before the build if the export would fail after it.
pub fn require_mksquashfs() -> Result<()> {
    match process::find(PROGRAM) {
        Some(_) => Ok(()),
        None => Err(Error::environment("--squashfs and --sif need mksquashfs")
            .help("install squashfs-tools 4.5 or later")),
    }
}

pub fn export_squashfs(
    session: &Session,
    (image, layers): (&Image, &dyn LayerSource),
    path: &Path,
    wrapping: Wrapping,
    compression: Compression,
) -> Result<()> {
    let task = session.events.task("export");
    let mut spool = Spool::new(session.store.scratch_file()?);
    for diff_id in &image.config.diff_ids {
        let layer = layers.fetch(diff_id)?;
        task.detail(format_args!("reading {}", image.stack.layer_name(diff_id)));
        let applied = spool.apply_layer(session.store.blobs.read(&layer)?);
        session.store.blobs.check_on_error(&layer, applied)?;
    }
    add_own_files(&mut spool, &image.config)?;
    let files = spool.seal()?;

    let whole_path = std::path::absolute(path)?;
    let folder = whole_path.parent().unwrap_or(&whole_path);
    fs_err::create_dir_all(folder)?;
    let staging = Staging::new(folder)?;
    let offset = if wrapping == Wrapping::Sif {
        sif::DATA_OFFSET
    } else {
        0
    };
    let mut command = mksquashfs(&staging.path(), offset, compression, session.cores.total);
    task.transfer(format_args!("writing {}", path.display()), None);
    feed(&mut command, |out| files.write(task.meter(out)))?;

    let file = fs_err::File::options().write(true).open(staging.path())?;
    if wrapping == Wrapping::Sif {
        let size = file.metadata()?.len().saturating_sub(offset);
        file.file()
            .write_all_at(&sif::head(&image.digest, size), 0)?;
    }
    file.sync_all()?;
    staging.commit(&whole_path)?;
    task.done(path.display());
    Ok(())
}

fn mksquashfs(path: &Path, offset: u64, compression: Compression, threads: usize) -> Command {
    let mut command = Command::new(PROGRAM);
    // It refuses to be given the time twice.
    command.env_remove("SOURCE_DATE_EPOCH");
    command.arg("-").arg(path);
    command.args([
        "-tar",
        "-quiet",
        "-no-progress",
        "-noappend",
        "-exit-on-error",
        "-mem",
        "256M",
    ]);
    command.args(["-root-mode", "755", "-root-uid", "0", "-root-gid", "0"]);
    command.args([
        "-mkfs-time",
        &EPOCH.to_string(),
        "-all-time",
        &EPOCH.to_string(),
    ]);
    command.args([
        "-offset",
        &offset.to_string(),
        "-processors",
        &threads.to_string(),
    ]);
    let name = match compression {
        Compression::Gzip => "gzip",
        Compression::Zstd => "zstd",
    };
    command.args(["-comp", name, "-Xcompression-level", "3"]);
    command
}

fn feed(command: &mut Command, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut complaints = tempfile::tempfile()?;
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(complaints.try_clone()?);
    let mut child = command
        .spawn()
        .map_err(|error| process::missing(command, &error))?;
    let fed: Result<()> = child.stdin.take().map_or(Ok(()), |input| {
        let mut input = BufWriter::with_capacity(256 << 10, input);
        write(&mut input)?;
        Ok(input.flush()?)
    });
    let status = child.wait()?;
    crate::rt::check_interrupt()?;
    if !status.success() {
        io::Seek::rewind(&mut complaints)?;
        let said = io::read_to_string(complaints).unwrap_or_default();
        return Err(Error::environment(format!("{PROGRAM} failed ({status})"))
            .output(&said)
            .help("check that it is version 4.5 or later, and that the disk has room"));
    }
    fed.context("writing a squashfs")
}

/// Neither Apptainer nor enroot reads an image's config. Each takes the variables and the command from files.
fn add_own_files(spool: &mut Spool, config: &ImageConfig) -> Result<()> {
    let (mut environment, mut exports) = (String::new(), String::new());
    for (name, value) in &config.env {
        if !value.contains('\n') {
            environment += &format!("{name}={value}\n");
        }
        exports += &(shell_words(["export", &format!("{name}={value}")]) + "\n");
    }
    let script = start_script(config);
    for (path, mode, text) in [
        ("etc/environment", 0o644, &environment),
        ("etc/rc", 0o755, &script),
        (
            ".singularity.d/env/10-docker2singularity.sh",
            0o755,
            &exports,
        ),
        (".singularity.d/runscript", 0o755, &script),
    ] {
        let entry = Entry::new(
            Node::File {
                size: text.len() as u64,
            },
            mode,
        );
        spool.add(EntryPath::new(path)?, entry, text.as_bytes())?;
    }
    // A squashfs is read-only, so it must bring the places where things are mounted.
    let (folder, file) = (Entry::dir(), Entry::file(0));
    for (paths, entry) in [
        ("dev home proc sys tmp var/tmp", folder),
        (
            "etc/fstab etc/group etc/hosts etc/passwd etc/resolv.conf",
            file,
        ),
    ] {
        for path in paths.split(' ') {
            let path = EntryPath::new(path)?;
            if !spool.has(&path) {
                spool.add(path, entry.clone(), io::empty())?;
            }
        }
    }
    Ok(())
}

/// Starts what `docker run` would, with the script's arguments in place of the image's `cmd`.
fn start_script(config: &ImageConfig) -> String {
    let start = &config.start;
    let mut script = "#!/bin/sh\n".to_owned();
    if let Some(workdir) = &start.workdir {
        script += &format!("{} || exit\n", shell_words(["cd", workdir]));
    }
    let is_bare = start.entrypoint.is_empty() && start.cmd.is_empty();
    let cmd = if is_bare {
        "bash".to_owned()
    } else {
        shell_words(&start.cmd)
    };
    script
        + &format!(
            "[ $# -gt 0 ] || set -- {cmd}\nexec {} \"$@\"\n",
            shell_words(&start.entrypoint)
        )
}
