//! What the tracer recorded in each rank: totals, a merged timeline, and who is at fault for a hang.

mod blame;
mod file;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;

pub use blame::blame;

use crate::error::Result;
use crate::format::timeline::{CallDetails, ProcessName, TraceEvent};
use crate::model::report::TraceTotal;

/// Holds the path of the tracer's library, in an image that has it.
pub const TRACER: &str = "ROCSTACK_TRACER";

#[derive(Clone, Debug)]
pub struct Call {
    pub name: std::rc::Rc<str>,
    /// Counts this function's calls from 1.
    ordinal: u64,
    /// The call's sequence (one library's collectives on all ranks), and its position in that sequence.
    place: Option<(u64, u64)>,
    bytes: u64,
    /// Nanoseconds since 1970.
    start: u64,
    end: Option<u64>,
}

#[derive(Debug, Default)]
pub struct RankTrace {
    /// The job's size as this rank saw it, or 0 if it never learned that.
    pub ranks: u64,
    pub totals: Vec<TraceTotal>,
    /// The latest calls, oldest first.
    calls: Vec<Call>,
}

pub type Traces = BTreeMap<u32, RankTrace>;

/// Reads the trace files among `files`. Of a rank's processes, the one that made the most calls counts.
pub fn read(files: &[PathBuf]) -> Result<Traces> {
    let mut traces = Traces::new();
    for path in files {
        if path.extension() != Some("trace".as_ref()) {
            continue;
        }
        let mut bytes = Vec::new();
        fs_err::File::open(path)?
            .take(file::SIZE as u64)
            .read_to_end(&mut bytes)?;
        if let Some((rank, trace)) = file::parse(&bytes)
            && traces
                .get(&rank)
                .is_none_or(|known| known.calls.len() < trace.calls.len())
        {
            traces.insert(rank, trace);
        }
    }
    Ok(traces)
}

/// Writes the Trace Event format, which Perfetto opens. A call that never returned ends now.
pub fn write_timeline(traces: &Traces, out: &mut dyn Write) -> Result<()> {
    let now = u64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap_or(0);
    let origin = traces
        .values()
        .flat_map(|trace| &trace.calls)
        .map(|call| call.start)
        .min()
        .unwrap_or(0);
    let micros = |nanos: u64| nanos as f64 / 1000.0;

    write!(out, "{{\"traceEvents\": [")?;
    let mut separator = "\n";
    let mut write_event = |event: TraceEvent<'_>| -> Result<()> {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(&mut *out, &event)?)
    };
    for (rank, trace) in traces {
        // Perfetto takes process 0 for the kernel's idle task.
        let pid = u64::from(*rank) + 1;
        write_event(TraceEvent::Metadata {
            name: "process_name",
            pid,
            tid: pid,
            args: ProcessName {
                name: format!("rank {rank}"),
            },
        })?;
        for call in &trace.calls {
            write_event(TraceEvent::Complete {
                name: &call.name,
                pid,
                tid: pid,
                ts: micros(call.start - origin),
                dur: micros(call.end.unwrap_or(now).saturating_sub(call.start)),
                args: CallDetails {
                    bytes: call.bytes,
                    number: call.ordinal,
                    returned: call.end.is_some(),
                },
            })?;
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}
