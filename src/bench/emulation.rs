//! What a run on emulated GPUs can and cannot show.

use std::io::Read;

use super::job::Job;
use super::{Judgement, Measure, Verdict};
use crate::build::Image;
use crate::error::{Error, Kind, Result};
use crate::gfx::{self, Targets};
use crate::launch::cluster::Enclosure;
use crate::launch::{EMULATOR, EMULATOR_DIR, EmulatedGpus};
use crate::oci::tar;

/// How `images/emulator/runtime/stop.cpp` starts the line that names what it lacks.
pub const LACKS: &str = "rocstack emulator: it lacks ";

/// How the line of a rank on an emulated GPU names its device.
pub const DEVICE: &str = "] Emulated gfx";

/// For whoever reads a result.
pub const CAVEAT: &str = "The GPUs were emulated on the CPU. That checks loading, set-up and values, and says nothing of speed, the driver or the hardware.";

pub fn require_emulator(image: &Image) -> Result<()> {
    if image.config.env.contains_key(EMULATOR) {
        return Ok(());
    }
    Err(Error::input("--emulate needs the emulator in the image")
        .help("add a layer that uses images/emulator.yaml, which `rocstack init` writes, to `image.layers`"))
}

/// The GPUs of a job with `ranks` ranks on each host.
pub fn gpus_for(job: &Job, ranks: u32, targets: &Targets) -> Result<EmulatedGpus> {
    let mut allowed = targets.emulated();
    if job.gpus > 0 && allowed.is_empty() {
        let known = if targets.built.is_empty() { &targets.supported } else { &targets.built };
        let error = Error::input(format!(
            "the emulator runs {}, and the stack is for {}",
            gfx::EMULATED.join(" and "),
            gfx::in_words(known)
        ));
        return Err(match gfx::EMULATED.iter().find(|gfx| targets.is_settable && targets.supports(gfx)) {
            Some(gfx) => error.help(format!("build it with `--set gpu_targets={gfx}`")),
            None => error,
        });
    }
    // It does not ask for the stack's GPUs, so it may bring code of its own.
    if allowed.is_empty() {
        allowed = gfx::EMULATED.to_vec();
    }
    Ok(EmulatedGpus { count: job.gpus.max(ranks), gfx: allowed.join(",") })
}

/// Why the emulator ended processes in a container. A wrapper cannot have hidden these lines.
pub fn stops_in(container: &dyn Enclosure) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    let read = container.archive(&format!("{EMULATOR_DIR}/stops")).and_then(|archive| {
        tar::read(archive, |_, _, content| Ok(content.take(64 << 10).read_to_end(&mut bytes).map(drop)?))
    });
    match read {
        Err(error) if error.kind != Kind::Missing => Err(error),
        _ => Ok(String::from_utf8_lossy(&bytes).lines().map(String::from).collect()),
    }
}

/// With no time left in a result, none can reach a limit, a comparison or a chart.
pub fn drop_times(judgement: &mut Judgement) {
    judgement.avg_busbw = None;
    for row in &mut judgement.rows {
        for half in [Some(&mut row.first), row.in_place.as_mut()].into_iter().flatten() {
            *half = Measure { wrong: half.wrong, ..Measure::default() };
        }
    }
}

/// Whatever else went wrong may have followed from the rank that the emulator ended.
pub fn overrule(judgement: &mut Judgement, lacks: &[String]) {
    if lacks.is_empty() {
        return;
    }
    judgement.verdict = Verdict::Invalid;
    judgement.diagnosis = lacks.iter().map(|what| format!("the emulator lacks {what}")).collect();
    judgement.diagnosis.push(
        "That says nothing of the program. Run it on a GPU, or give its suite `emulate: false`.".into(),
    );
    judgement.emulator_lacks = lacks.to_vec();
    for test in &mut judgement.tests {
        test.verdict = test.verdict.min(Verdict::Invalid);
    }
}
