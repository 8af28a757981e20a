//! What a run on emulated GPUs can and cannot show.

use std::io::Read;

use super::assessment::Assessment;
use crate::backend::Container;
use crate::error::{Error, Result};
use crate::format::case::{Case, EmulatedGpus};
use crate::format::judgement::{Measure, Verdict};
use crate::gfx::{self, Targets};
use crate::launch::EMULATOR_DIR;
use crate::launch::collect::read_archive;

/// How `images/emulator/runtime/stop.cpp` starts the line that names what it lacks.
pub const LACKS: &str = "rocstack emulator: it lacks ";

/// How the line of a rank on an emulated GPU names its device.
pub const DEVICE: &str = "] Emulated gfx";

/// For whoever reads a result.
pub const CAVEAT: &str = "The GPUs were emulated on the CPU. That checks loading, set-up and values, and says nothing of speed, the driver or the hardware.";

/// The GPUs of a case with `ranks` ranks on each host.
pub fn gpus_for(case: &Case, ranks: u32, targets: &Targets) -> Result<EmulatedGpus> {
    let mut allowed = targets.emulated();
    if case.gpus > 0 && allowed.is_empty() {
        let known = if targets.built.is_empty() {
            &targets.supported
        } else {
            &targets.built
        };
        let error = Error::input(format!(
            "the emulator runs {}, and the stack is for {}",
            gfx::EMULATED.join(" and "),
            gfx::in_words(known)
        ));
        return Err(
            match gfx::EMULATED
                .iter()
                .find(|gfx| targets.is_settable && targets.supports(gfx))
            {
                Some(gfx) => error.help(format!("build it with `--set gpu_targets={gfx}`")),
                None => error,
            },
        );
    }
    // It does not ask for the stack's GPUs, so it may bring code of its own.
    if allowed.is_empty() {
        allowed = gfx::EMULATED.to_vec();
    }
    Ok(EmulatedGpus {
        count: case.gpus.max(ranks),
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

/// With no time left in a result, none can reach a limit, a comparison or a chart.
pub fn drop_times(assessment: &mut Assessment) {
    let without_times = |half: Measure| Measure {
        wrong: half.wrong,
        ..Measure::default()
    };
    assessment.avg_busbw = None;
    assessment.metrics.clear();
    for row in &mut assessment.rows {
        row.first = without_times(row.first);
        row.in_place = row.in_place.map(without_times);
    }
}

/// If the emulator lacks something, whatever else went wrong may have followed from the rank that it ended.
pub fn overrule(assessment: &mut Assessment, lacks: &[String]) {
    if lacks.is_empty() {
        return;
    }
    assessment.findings.clear();
    for what in lacks {
        assessment.find(Verdict::Invalid, format_args!("the emulator lacks {what}"));
    }
    assessment.remark(
        "That says nothing of the program. Run it on a GPU, or give its suite `emulate: false`.",
    );
    assessment.emulator_lacks = lacks.to_vec();
    for test in &mut assessment.tests {
        test.verdict = test.verdict.min(Verdict::Invalid);
    }
}
