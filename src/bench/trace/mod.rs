//! What the tracer recorded in each rank: totals, a merged timeline, and who is at fault for a hang.

mod blame;
mod file;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

pub use blame::blame;

use crate::error::Result;
use crate::store::write_atomically;

/// Holds the path of the tracer's library, in an image that has it.
pub const TRACER: &str = "ROCSTACK_TRACER";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub rank: u32,
    pub call: String,
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: std::rc::Rc<str>,
    /// Counts this function's calls from 1.
    ordinal: u64,
    /// Which library's collectives on all ranks it belongs to, and its position among them.
    place: Option<(u64, u64)>,
    bytes: u64,
    /// Nanoseconds since 1970.
    start: u64,
    end: Option<u64>,
}

#[derive(Debug, Default)]
pub struct RankTrace {
    /// The size of the job that it took itself to be in, or 0 if it never learned that.
    pub ranks: u64,
    pub totals: Vec<Total>,
    /// The latest, oldest first.
    calls: Vec<Call>,
}

pub type Traces = BTreeMap<u32, RankTrace>;

/// Reads the trace files among `files`. Of a rank's processes, the one that made the most calls counts.
pub fn read(files: &[PathBuf]) -> Result<Traces> {
    let mut traces = Traces::new();
    for path in files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "trace")) {
        let mut bytes = Vec::new();
        fs_err::File::open(path)?.take(file::SIZE as u64).read_to_end(&mut bytes)?;
        if let Some((rank, trace)) = file::parse(&bytes).filter(|(rank, trace)| {
            traces.get(rank).is_none_or(|known| known.calls.len() < trace.calls.len())
        }) {
            traces.insert(rank, trace);
        }
    }
    Ok(traces)
}

/// Writes the Trace Event format, which Perfetto opens. A call that never returned ends at `now`.
pub fn write_timeline(traces: &Traces, path: &Path, now: u64) -> Result<()> {
    let origin = traces.values().flat_map(|trace| &trace.calls).map(|call| call.start).min().unwrap_or(0);
    let micros = |nanos: u64| nanos as f64 / 1000.0;
    let events = traces.iter().flat_map(|(rank, trace)| {
        // Perfetto takes process 0 for the kernel's idle task.
        let id = u64::from(*rank) + 1;
        let name = json!({"ph": "M", "name": "process_name", "pid": id, "tid": id, "args": {"name": format!("rank {rank}")}});
        [name].into_iter().chain(trace.calls.iter().map(move |call| {
            let args = json!({"bytes": call.bytes, "number": call.ordinal, "returned": call.end.is_some()});
            let length = call.end.unwrap_or(now).saturating_sub(call.start);
            json!({"ph": "X", "name": *call.name, "pid": id, "tid": id, "ts": micros(call.start - origin), "dur": micros(length), "args": args})
        }))
    });
    write_atomically(path, |out: &mut dyn Write| {
        write!(out, "{{\"traceEvents\": [")?;
        for (index, event) in events.enumerate() {
            write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        Ok(writeln!(out, "\n]}}")?)
    })
}
