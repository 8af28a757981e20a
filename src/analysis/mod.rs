//! What reports say of speed and of proof: comparisons, trends and gates. Nothing here reads or writes a file.

pub mod baseline;
pub mod compare;
pub mod compare_speeds;
pub mod differences;
pub mod gate;
pub mod history;
pub mod push_gate;
pub mod speed;
