//! Reads the files that users keep.

use std::io::Read;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::text::{decoded, size};

/// Reads a text file of at most `limit` bytes, with Unix line ends.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(fs_err::File::open(path).bad_input()?)
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .bad_input()?;
    let path = path.display();
    if bytes.len() as u64 > limit {
        return Err(Error::input(format!(
            "{path} is over the limit of {}",
            size(limit)
        )));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::input(format!("{path} is not UTF-8 text")).help("save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n"))
}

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
