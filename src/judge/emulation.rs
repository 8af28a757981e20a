//! What a run on emulated GPUs can and cannot show.

use super::assessment::Assessment;
use crate::model::judgement::{Measure, Verdict};

/// How `images/emulator/runtime/stop.cpp` starts the line that names what it lacks.
pub const LACKS: &str = "rocstack emulator: it lacks ";

/// How the line of a rank on an emulated GPU names its device.
pub const DEVICE: &str = "] Emulated gfx";

/// Removes the times, so that none can reach a limit, a comparison or a chart.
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
        assessment.invalidate(format_args!("the emulator lacks {what}"));
    }
    assessment.remark(
        "That says nothing of the program. Run it on a GPU, or give its suite `emulate: false`.",
    );
    assessment.emulator_lacks = lacks.to_vec();
    for test in &mut assessment.tests {
        test.verdict = test.verdict.min(Verdict::Invalid);
    }
}
