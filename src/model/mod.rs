//! The nouns of rocstack, with no I/O. Most are stored or printed as JSON, so a change here can be a change to what
//! users keep; `format`'s snapshots show that.

pub mod bench;
pub mod case;
pub mod exit;
pub mod fault;
pub mod gfx;
pub mod host;
pub mod judgement;
pub mod key;
pub mod launch;
pub mod metric;
mod names;
pub mod point;
pub mod proof;
pub mod report;
pub mod request;
pub mod stack;
pub mod tree;
pub mod trimming;
pub mod version;
pub mod workload;

use serde::{Deserialize, Deserializer};

pub use self::names::{Name, Prefix, env_name};

/// Reads an `Option` that may be null but not missing. serde would take a missing one for `None`.
pub fn required<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer)
}

/// Implements `Display` for an enum of plain variants, as the variant's name in lower case.
macro_rules! display_in_lower_case {
    ($name:ty) => {
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    };
}
pub(crate) use display_in_lower_case;
