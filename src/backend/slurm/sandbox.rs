//! Unpacks an image into the shared store, as a folder that Apptainer can run. That takes a tenth of the time
//! of making a SIF file, and needs no FUSE.

use std::io::{BufWriter, Write};
use std::process::Command;

use crate::error::Result;
use crate::event::{Phase, Task};
use crate::format::records::Sandbox;
use crate::image::archive::archive_of;
use crate::image::{LayerSource, sandbox_folder};
use crate::oci::image::ImageConfig;
use crate::rt::process;
use crate::store::Store;

pub fn unpack(
    store: &Store,
    config: &ImageConfig,
    layers: &dyn LayerSource,
    task: &Task,
) -> Result<()> {
    let digest = config.digest()?;
    let folder = sandbox_folder(store, &digest);
    let _only_one = store.lock(&digest, || {
        task.phase(
            Phase::Waiting,
            "waiting for another conversion of the image",
        )
    })?;
    if !folder.is_dir() {
        let scratch = store.scratch_dir()?;
        let mut archive = BufWriter::new(fs_err::File::create(scratch.path().join("image.tar"))?);
        let write_archive = archive_of(store, config, layers, 0, task)?;
        write_archive(&mut archive)?;
        archive.flush()?;

        task.phase(Phase::Unpacking, "converting the image");
        let mut build = Command::new(super::apptainer::program());
        build.args(["--quiet", "build", "--disable-cache", "--fix-perms"]);
        build.args(["--sandbox", "root", "oci-archive:image.tar"]);
        for name in ["APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"] {
            build.env(name, scratch.path());
        }
        process::output(build.current_dir(&scratch))?;

        fs_err::create_dir_all(scratch.path().join("root/rocstack"))?;
        rustix::fs::syncfs(archive.get_ref().file()).map_err(std::io::Error::from)?;
        fs_err::create_dir_all(folder.parent().unwrap_or(&folder))?;
        fs_err::rename(scratch.path().join("root"), &folder)?;
        task.done("converted");
    }
    store.records.put(
        &digest,
        &Sandbox {
            diff_ids: config.diff_ids.clone(),
        },
    )
}
