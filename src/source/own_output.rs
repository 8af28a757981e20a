//! Recognises what rocstack has written into a source's folder: reports, caches and exports.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::oci::EntryPath;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Reports,
    Cache,
    Prefixes,
}

pub struct OwnOutput {
    root: PathBuf,
    /// Whether each folder that has been looked at is of that kind.
    known: HashMap<(PathBuf, Kind), bool>,
}

impl OwnOutput {
    pub fn under(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            known: HashMap::new(),
        }
    }

    pub fn has(&mut self, path: &EntryPath) -> bool {
        let parts: Vec<&[u8]> = path.parts().collect();
        for depth in 0..parts.len() {
            let kind = match parts[depth..] {
                [
                    b"report.json" | b"report.html" | b"junit.xml" | b"compare.html"
                    | b"replay.tar.gz",
                ] => Kind::Reports,
                [b"logs" | b"artifacts", [b'0'..=b'9', b'0'..=b'9', ..], ..] => Kind::Reports,
                [b"keys", _] | [b"blobs", b"sha256", _] => Kind::Cache,
                // An export that is the whole source was asked for by name.
                [b"env.sh"] | [b"opt", _, ..] if depth > 0 => Kind::Prefixes,
                _ => continue,
            };
            let folder = self
                .root
                .join(path.as_path().iter().take(depth).collect::<PathBuf>());
            if *self
                .known
                .entry((folder, kind))
                .or_insert_with_key(|(folder, kind)| is_of_kind(folder, *kind))
            {
                return true;
            }
        }
        path.name().ends_with(b".tar") && is_exported_image(&self.root.join(path.as_path()))
    }
}

fn is_of_kind(folder: &Path, kind: Kind) -> bool {
    match kind {
        Kind::Reports => head(&folder.join("report.json"), 40).contains_str("\n  \"rocstack\": "),
        Kind::Prefixes => head(&folder.join("env.sh"), 100).contains_str("\nROCSTACK_ROOT="),
        Kind::Cache => {
            let mut entries = folder
                .join("keys")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            entries.any(|entry| head(&entry.path(), 100).contains_str("dev.rocstack.layer"))
        }
    }
}

fn is_exported_image(file: &Path) -> bool {
    let start = head(file, 32 << 10);
    start.starts_with(b"oci-layout\0") && start.contains_str("dev.rocstack.stack")
}

fn head(file: &Path, bytes: u64) -> Vec<u8> {
    let mut head = Vec::new();
    if file.is_file() {
        let _ = std::fs::File::open(file).and_then(|file| file.take(bytes).read_to_end(&mut head));
    }
    head
}
