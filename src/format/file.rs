//! Reads the files that users keep.

use crate::error::{Context, Error, Result};

/// JSON that a user has kept. One whose version is above `known` is refused as too new, not as damaged.
pub fn parse_versioned<T: serde::de::DeserializeOwned>(text: &str, known: u32) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versions {
        format: Option<u64>,
        version: Option<u64>,
    }
    let Versions { format, version } = serde_json::from_str(text).bad_input()?;
    for (field, found) in [("format", format), ("version", version)] {
        if let Some(found) = found.filter(|found| *found > known.into()) {
            return Err(Error::input(format!(
                "it has {field} {found}, and this rocstack reads {known}"
            ))
            .help("upgrade rocstack"));
        }
    }
    serde_json::from_str(text).bad_input()
}
