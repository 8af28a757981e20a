//! Results for people and for CI systems: the terminal, JUnit and HTML, the comparison of two runs, and trends.

mod chart;
pub mod history;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod page;
pub mod progress;
mod side_by_side;
mod summary;
pub mod table;
pub mod terminal;
pub mod timings;
