//! The path of an entry in a layer or source tree.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::GlobSet;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Relative, with no `.`, `..` or empty part, and in any encoding. The root is the empty path.
/// A folder sorts right before its contents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct EntryPath(Vec<u8>);

impl EntryPath {
    pub fn new(path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        let parts: Vec<&[u8]> = path
            .split(|b| *b == b'/')
            .filter(|part| !matches!(*part, b"" | b"."))
            .collect();
        if parts.contains(&&b".."[..]) || path.contains(&0) {
            let path = String::from_utf8_lossy(path);
            return Err(Error::input(format!("the path {path:?} leaves its folder")));
        }
        Ok(Self(parts.join(&b'/')))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|b| *b == b'/').filter(|part| !part.is_empty())
    }

    pub fn name(&self) -> &[u8] {
        self.parts().last().unwrap_or_default()
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..memchr::memrchr(b'/', &self.0).unwrap_or(0)].to_vec())
    }

    /// The folders above this entry, nearest first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.parent()), |path| Some(path.parent()))
            .take_while(|path| !path.is_root())
    }

    pub fn join(&self, rest: &Self) -> Self {
        let parts: Vec<_> = self.parts().chain(rest.parts()).collect();
        Self(parts.join(&b'/'))
    }

    pub fn strip_prefix(&self, folder: &Self) -> Option<Self> {
        let rest = self.as_path().strip_prefix(folder.as_path()).ok()?;
        Some(Self(rest.as_os_str().as_bytes().to_vec()))
    }

    /// Whether one of these globs of absolute paths matches this entry, or a folder that it lies in.
    pub fn is_matched_by(&self, globs: &GlobSet) -> bool {
        if globs.is_empty() {
            return false;
        }
        let absolute = Path::new("/").join(self.as_path());
        let mut paths = absolute.ancestors().filter(|path| path.parent().is_some());
        paths.any(|path| globs.is_match(path))
    }

    /// Whether this is `folder` or lies in it.
    pub fn is_within(&self, folder: impl AsRef<Path>) -> bool {
        self.as_path().starts_with(folder)
    }
}

impl Ord for EntryPath {
    fn cmp(&self, other: &Self) -> Ordering {
        let slash_first = |b: &u8| if *b == b'/' { 0 } else { *b };
        self.0
            .iter()
            .map(slash_first)
            .cmp(other.0.iter().map(slash_first))
    }
}

impl PartialOrd for EntryPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for EntryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

/// JSON holds only Unicode, so other bytes are stored percent-encoded.
impl From<EntryPath> for String {
    fn from(path: EntryPath) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(&path.0, ESCAPED).to_string()
    }
}

impl TryFrom<String> for EntryPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new(percent_decode_str(&text).collect::<Vec<u8>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: impl AsRef<[u8]>) -> EntryPath {
        EntryPath::new(text).unwrap()
    }

    #[test]
    fn spellings_of_one_path_are_equal() {
        assert_eq!(path("./a//b/"), path("/a/./b"));
        assert!(EntryPath::new("a/../../b").is_err());
    }

    #[test]
    fn a_folder_sorts_right_before_its_contents() {
        assert!(path("a") < path("a/z") && path("a/z") < path("a-b"));
    }

    #[test]
    fn any_bytes_survive_json() {
        let odd = path(b"caf\xe9/100%41\n");
        assert_eq!(
            serde_json::from_str::<EntryPath>(&serde_json::to_string(&odd).unwrap()).unwrap(),
            odd
        );
    }
}
