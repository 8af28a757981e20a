//! Results for people and for CI systems: the terminal, JUnit and HTML, the comparison of two runs, and trends.

pub mod baseline;
mod chart;
pub mod compare;
mod compare_speeds;
pub mod differences;
pub mod files;
pub mod gate;
pub mod history;
pub mod html;
pub mod junit;
pub mod markdown;
mod page;
pub mod progress;
pub mod push_gate;
#[cfg(test)]
pub mod samples;
mod side_by_side;
pub mod speed;
mod summary;
pub mod table;
pub mod terminal;
pub mod timings;
pub mod triage;
