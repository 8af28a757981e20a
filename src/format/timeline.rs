//! `timeline.json`, in the Trace Event format that Perfetto reads.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(tag = "ph")]
pub enum TraceEvent<'a> {
    /// Gives a process its name.
    #[serde(rename = "M")]
    Metadata {
        name: &'a str,
        pid: u64,
        tid: u64,
        args: ProcessName,
    },
    /// Times are in microseconds.
    #[serde(rename = "X")]
    Complete {
        name: &'a str,
        pid: u64,
        tid: u64,
        ts: f64,
        dur: f64,
        args: CallDetails,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct ProcessName {
    pub name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct CallDetails {
    pub bytes: u64,
    pub number: u64,
    pub returned: bool,
}
