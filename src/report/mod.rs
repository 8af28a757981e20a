//! Results for people and for CI systems: the terminal, JUnit and HTML, and the comparison of two runs.

mod chart;
pub mod compare;
pub mod differences;
pub mod files;
pub mod gate;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod progress;
mod repeats;
pub mod table;
pub mod terminal;
