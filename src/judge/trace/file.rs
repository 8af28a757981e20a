//! A rank's trace file, as `images/tracer/trace.c` lays it out. The rank may have died at any store.

use std::rc::Rc;

use super::{Call, RankTrace};
use crate::model::report::TraceTotal;
use crate::text::printable;

const HEADER: usize = 64;
const SLOTS: usize = 64;
const EVENTS: usize = 16_384;
/// The size in bytes of a total, and of an event.
const ITEM: usize = 56;
pub const SIZE: usize = HEADER + (SLOTS + EVENTS) * ITEM;

fn words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let chunks: &[[u8; 8]; N] = bytes.as_chunks().0.first_chunk()?;
    Some(chunks.map(u64::from_le_bytes))
}

pub fn parse(bytes: &[u8]) -> Option<(u32, RankTrace)> {
    let [rank, ranks, slots, written] = words(bytes.strip_prefix(b"RSTRACE1")?)?;
    let rank = u32::try_from(rank).ok()?;
    let (totals, ring) = bytes.get(HEADER..SIZE)?.split_at(SLOTS * ITEM);
    let total = |item: &[u8]| {
        let (name, counts) = item.split_at(32);
        let [calls, bytes, nanoseconds] = words(counts)?;
        let call =
            printable(&String::from_utf8_lossy(name.split(|b| *b == 0).next()?)).into_owned();
        Some(TraceTotal {
            rank,
            call,
            calls,
            bytes,
            seconds: nanoseconds as f64 / 1e9,
        })
    };
    let totals: Vec<TraceTotal> = totals
        .chunks(ITEM)
        .take(usize::try_from(slots).ok()?)
        .filter_map(total)
        .collect();
    let names: Vec<Rc<str>> = totals
        .iter()
        .map(|total| total.call.as_str().into())
        .collect();
    let call = |number: u64| {
        let [slot, ordinal, sequence, position, bytes, start, end] =
            words(ring.get((number % EVENTS as u64) as usize * ITEM..)?)?;
        let name = names.get(usize::try_from(slot).ok()?)?.clone();
        (start > 0).then(|| Call {
            name,
            ordinal,
            place: (sequence > 0).then_some((sequence, position)),
            bytes,
            start,
            end: (end > 0).then_some(end),
        })
    };
    let calls = (written.saturating_sub(EVENTS as u64)..written)
        .filter_map(call)
        .collect();
    let trace = RankTrace {
        ranks,
        totals,
        calls,
    };
    Some((rank, trace))
}
