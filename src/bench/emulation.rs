//! The GPUs that a case gets under `--emulate`, and what the emulator leaves in its container.

use crate::error::{Error, Result};
use crate::launch::EMULATOR_DIR;
use crate::launch::collect::read_archive;
use crate::model::gfx::{self, GfxTargets};
use crate::model::launch::EmulatedGpus;
use crate::runtime::Container;
use std::io::Read;

/// The GPUs of a host that has `ranks` ranks, which need `needed` between them.
pub fn gpus_for(needed: u32, ranks: u32, targets: &GfxTargets) -> Result<EmulatedGpus> {
    let mut allowed = targets.emulated();
    if needed > 0 && allowed.is_empty() {
        let known = if targets.built.is_empty() {
            &targets.supported
        } else {
            &targets.built
        };
        let error = Error::input(format!(
            "the emulator runs {}; the stack is for {}",
            gfx::EMULATED.join(", "),
            gfx::in_words(known)
        ));
        for gfx in gfx::EMULATED {
            if targets.is_settable && targets.supports(gfx) {
                return Err(error.help(format!("build it with `--set gpu_targets={gfx}`")));
            }
        }
        return Err(error);
    }
    // The workload does not ask for the stack's GPUs, so it may bring code of its own.
    if allowed.is_empty() {
        allowed = gfx::EMULATED.to_vec();
    }
    Ok(EmulatedGpus {
        count: needed.max(ranks),
        gfx: allowed.join(","),
    })
}

/// Why the emulator ended processes in a container. A wrapper cannot have hidden these lines.
pub fn stops_in(container: &dyn Container) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    read_archive(
        container,
        &format!("{EMULATOR_DIR}/stops"),
        |_, _, content| {
            content.take(64 << 10).read_to_end(&mut bytes)?;
            Ok(())
        },
    )?;
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .map(String::from)
        .collect())
}
