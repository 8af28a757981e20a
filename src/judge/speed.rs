//! Holds a case's table against `expect.min_busbw`.

use itertools::Itertools;

use super::assessment::Assessment;
use super::claims::Claim;
use crate::model::bench::MinBusbw;
use crate::model::case::PlacedCase;
use crate::model::host::describe;
use crate::model::judgement::{Row, Verdict};
use crate::model::proof::Exception;

pub fn assess(placed: &PlacedCase, whole: &mut Assessment) {
    let is_emulated = placed.launch.emulated.is_some();
    if is_emulated && whole.verdict() == Verdict::Timeout {
        whole.remark(
            "Emulated GPUs are slow. If it was still printing, give it smaller sizes in `emulated_args`.",
        );
    }
    let (Verdict::Pass, Some(min_busbw)) = (whole.verdict(), &placed.case.expect().min_busbw)
    else {
        return;
    };
    let claim = Claim::MinBusbw;
    if is_emulated {
        return whole.excuse(
            claim,
            Exception::Emulated,
            "min_busbw does not apply to an emulated run",
        );
    }
    let floor = match min_busbw {
        MinBusbw::Always(floor) => *floor,
        MinBusbw::ByTarget(floors) => {
            let gpus = &placed.placement.gpus;
            let each: Option<Vec<f64>> = gpus
                .iter()
                .map(|gpu| floors.get(&gpu.gfx).copied())
                .collect();
            let Some(floor) = each.into_iter().flatten().reduce(f64::min) else {
                let listed = floors.keys().join(", ");
                let why = format!(
                    "min_busbw has figures for {listed}, and this host has {}",
                    describe(gpus)
                );
                return whole.doubt(claim, why);
            };
            floor
        }
    };
    let Some((size, bandwidth)) = slowest_at_largest_size(&whole.rows) else {
        return whole.doubt(claim, "min_busbw is expected, but no bandwidth was read");
    };
    let measured = format!("{bandwidth} GB/s at {size} bytes");
    if bandwidth >= floor {
        whole.hold(claim, format_args!("{measured} is at least {floor} GB/s"));
    } else {
        whole.refute(
            claim,
            Verdict::Slow,
            format_args!("{measured} is under the expected {floor} GB/s"),
        );
    }
}

/// The largest size, and the lowest bandwidth of any series or half there.
fn slowest_at_largest_size(rows: &[Row]) -> Option<(u64, f64)> {
    let largest = rows.iter().map(|row| row.size).max()?;
    let last = rows.iter().filter(|row| row.size == largest);
    let bandwidths = last
        .flat_map(Row::halves)
        .filter_map(|half| half.bandwidth());
    Some((largest, bandwidths.reduce(f64::min)?))
}
