//! Finds and reads the text files that users keep.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::text::{decoded, size};

/// The paths in a folder. One that cannot be read has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The path in an environment variable, unless that is unset or empty.
pub fn env_path(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name)?;
    (!value.is_empty()).then(|| value.into())
}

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
