//! A file for each command.

pub mod bisect;
pub mod build;
pub mod compare;
pub mod doctor;
pub mod exec;
pub mod gc;
pub mod history;
pub mod init;
pub mod inspect;
pub mod judge;
pub mod lock;
pub mod plan;
pub mod push;
pub mod replay;
pub mod run;
pub mod triage;
pub mod verify;
