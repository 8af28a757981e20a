//! Says how each file differs between two builds of a layer, and guesses why.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::error::{Error, Result};
use crate::format::output::Difference;
use crate::oci::tar::{Entry, Node};
use crate::oci::{Blob, Digest, EntryPath, compress};
use crate::store::Store;

/// How much of a file, and how many files of a layer, are searched for a hint.
const HINT_BYTES: u64 = 32 << 20;
const HINT_FILES: usize = 50;

pub fn compare_layers(store: &Store, first: &Blob, second: &Blob) -> Result<Vec<Difference>> {
    let index = |layer| {
        let mut files: BTreeMap<EntryPath, (Entry, Digest)> = BTreeMap::new();
        store.blobs.read_tar(layer, |path, entry, content| {
            files.insert(path, (entry, Blob::of_reader(content)?.digest));
            Ok(())
        })?;
        Ok::<_, Error>(files)
    };
    let old = index(first)?;
    let new = index(second)?;
    let mut differences = BTreeMap::new();
    let mut suspects: Vec<&EntryPath> = Vec::new();
    for path in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let how = match (old.get(path), new.get(path)) {
            (Some(a), Some(b)) if a == b => continue,
            (Some(a), Some(b)) => {
                if differs_in_content(a, b) && suspects.len() < HINT_FILES {
                    suspects.push(path);
                }
                how(a, b)
            }
            (Some(_), None) => "only in the first build".to_owned(),
            (None, _) => "only in the second build".to_owned(),
        };
        let difference = Difference {
            path: format!("/{path}"),
            how,
            hint: None,
        };
        differences.insert(path, difference);
    }

    // The first build's files wait on disk, so that only one pair is in memory at a time.
    let scratch = store.scratch_dir()?;
    let kept = |path: &EntryPath| {
        let index = suspects.iter().position(|suspect| *suspect == path)?;
        Some(scratch.path().join(index.to_string()))
    };
    store.blobs.read_tar(first, |path, _, content| {
        if let Some(file) = kept(&path) {
            let mut file = fs_err::File::create(file)?;
            std::io::copy(&mut content.take(HINT_BYTES), &mut file)?;
        }
        Ok(())
    })?;
    store.blobs.read_tar(second, |path, _, content| {
        if let (Some(file), Some(found)) = (kept(&path), differences.get_mut(&path)) {
            let mut bytes = Vec::new();
            content.take(HINT_BYTES).read_to_end(&mut bytes)?;
            found.hint = hint(&fs_err::read(file)?, &bytes);
        }
        Ok(())
    })?;
    Ok(differences.into_values().collect())
}

/// A file's entry, and the digest of its content.
type File = (Entry, Digest);

fn are_both_files(a: &Entry, b: &Entry) -> bool {
    matches!((&a.node, &b.node), (Node::File { .. }, Node::File { .. }))
}

fn differs_in_content(a: &File, b: &File) -> bool {
    are_both_files(&a.0, &b.0) && a.1 != b.1
}

fn how(first: &File, second: &File) -> String {
    let (a, _) = first;
    let (b, _) = second;
    let mut ways = Vec::new();
    if differs_in_content(first, second) {
        ways.push("content".to_owned());
    }
    if !are_both_files(a, b) && a.node != b.node {
        ways.push("type or link target".to_owned());
    }
    if a.mode != b.mode {
        ways.push(format!("mode {:o} and {:o}", a.mode, b.mode));
    }
    if a.uid != b.uid || a.gid != b.gid {
        ways.push("owner".to_owned());
    }
    if a.capability != b.capability {
        ways.push("capabilities".to_owned());
    }
    ways.join(", ")
}

const DATE: &str = "a date or time: use SOURCE_DATE_EPOCH, or remove the file";

/// Guesses the cause from the text around the first few places that differ.
fn hint(a: &[u8], b: &[u8]) -> Option<&'static str> {
    if a.starts_with(&[0x1f, 0x8b]) && a.get(4..8) != b.get(4..8) {
        return Some("a date in the gzip header: use `gzip -n`");
    }
    let plain = |bytes: &[u8]| {
        let mut plain = Vec::new();
        let reader = compress::decompress(bytes).ok()?;
        reader.take(HINT_BYTES).read_to_end(&mut plain).ok()?;
        Some(plain)
    };
    let (a, b) = (plain(a)?, plain(b)?);
    let causes = [
        (
            r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d(\.\d+)?|(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d+",
            DATE,
        ),
        (
            r"(?i)\b(host(name)?|node|built (on|by))\b\W{1,4}[\w.-]+|\w@[\w.-]+",
            "a host name: give the build a fixed one",
        ),
        (
            r"(/[\w.+-]+){2,}",
            "a path, perhaps a temporary one: use a fixed folder such as $BUILD",
        ),
        // Timestamps come last, for a random number in a name can look like this too.
        (r"\b[12]\d{9}(\.?\d{3,9})?\b|\b20\d{6}(\d{6})?\b", DATE),
    ];
    let causes: Vec<_> = causes
        .iter()
        .filter_map(|(pattern, cause)| Some((Regex::new(&format!("(?-u){pattern}")).ok()?, *cause)))
        .collect();
    // A linker's build id comes first in a file, and differs only because something later does.
    let places = (0..a.len().min(b.len())).filter(|at| a[*at] != b[*at]);
    for at in places.take(200) {
        let line_start = a[..at].rfind_byteset(b"\n\0").map_or(0, |end| end + 1);
        let start = line_start.max(at.saturating_sub(120));
        let around = &a[start..a.len().min(at + 120)];
        for (pattern, cause) in &causes {
            let mut matches = pattern.find_iter(around);
            if matches.any(|found| found.range().contains(&(at - start))) {
                return Some(cause);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_causes_are_recognised() {
        let cases = [
            (
                "id=\x01\x02\0built Mon Jan  1 10:00:01 UTC 2024",
                "id=\x03\x04\0built Mon Jan  1 10:00:07 UTC 2024",
                Some("a date"),
            ),
            (
                "1704067200123456789\n",
                "1704067200123999999\n",
                Some("a date"),
            ),
            (
                "Configure host: runner-a7\n",
                "Configure host: runner-b2\n",
                Some("a host name"),
            ),
            (
                "dir=/tmp/tmp.Xa1b2/obj\n",
                "dir=/tmp/tmp.Qz9y8/obj\n",
                Some("a path"),
            ),
            (
                "/tmp/build.1704067200/obj",
                "/tmp/build.1911111111/obj",
                Some("a path"),
            ),
            ("2024-01-01 seed 17", "2024-01-01 seed 42", None),
        ];
        for (a, b, expected) in cases {
            assert_eq!(
                hint(a.as_bytes(), b.as_bytes())
                    .and_then(|hint| hint.split([':', ',']).next())
                    .map(|hint| hint.trim_end_matches(" or time")),
                expected,
                "{a}"
            );
        }
    }
}
