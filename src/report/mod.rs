//! Readers of the event stream: the terminal, and the files that a run leaves.

pub mod progress;
