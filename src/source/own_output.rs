//! Recognises what rocstack has written, wherever it lies and whatever it is named.
//!
//! A file is rocstack's if it is *signed*: its first bytes say what it is. Logs and other files that hold a program's
//! bytes cannot be, so they are rocstack's if a signed file in a folder above *vouches* for them.
//!
//! A list of paths would go stale, and be lost in a copy. `write_text` asserts that this module recognises what it
//! writes.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::model::report::REPORT_FILE;
use crate::oci::EntryPath;

/// How much of a file's start may be needed to tell whether it is signed.
pub const HEAD_BYTES: u64 = 32 << 10;

/// As a `.gitignore`, this vouches for all of its folder.
pub const FOLDER_MARK: &str = "# Written by rocstack, as is all of this folder.\n*\n";

/// The error in the placeholder report that is written when a run starts.
pub const UNFINISHED: &str = "the run did not finish";

/// How each kind of signed file starts.
const SIGNATURES: [&str; 6] = [
    // A report, or a matrix's.
    r#"\{\s*"format":\s*\d+,\s*(?:"variants":\s*\[\s*\{\s*"format":\s*\d+,\s*)?"rocstack":"#,
    // What `triage` has found.
    r#"\{\s*"format":\s*\d+,\s*"conclusion":\s*"\w+",\s*"bad_hosts":"#,
    // A lock.
    r#"\{\s*"version":\s*\d+,\s*"pins":\s*\[\s*(?:\]\s*\}|\{\s*"kind":\s*"[^"]*",\s*"for":)"#,
    // Any page.
    r"<!doctype html>\s*<html.*?</title>\s*<style>\s*:root \{ color-scheme: light dark; --ink: #1d2330;",
    // An exported image.
    r"oci-layout\x00.*dev\.rocstack\.stack",
    r"# Written by rocstack, as is all of this folder",
];

pub fn is_signed(head: &[u8]) -> bool {
    static ANY: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let signatures = SIGNATURES.join("|");
        Regex::new(&format!(r"(?s-u)\A(?:\xef\xbb\xbf)?(?:{signatures})")).ok()
    });
    ANY.as_ref().is_some_and(|any| any.is_match(head)) || is_bundle(head)
}

/// A bundle is a compressed tar that starts with its manifest.
fn is_bundle(head: &[u8]) -> bool {
    if !head.starts_with(b"\x1f\x8b") {
        return false;
    }
    let mut start = Vec::new();
    let _ = flate2::read::GzDecoder::new(head)
        .take(600)
        .read_to_end(&mut start);
    start.starts_with(b"bundle.json\0") && start.contains_str("\"format\":")
}

pub fn is_signed_file(file: &Path) -> bool {
    is_signed(&head(file, HEAD_BYTES))
}

/// A signed file that vouches for others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Voucher {
    Report,
    Triage,
    Mark,
    Cache,
    Prefixes,
}

/// The files under a folder that are vouched for.
pub struct OwnOutput {
    root: PathBuf,
    /// Whether each folder that has been looked at has that voucher.
    known: HashMap<(PathBuf, Voucher), bool>,
    case_files: HashMap<PathBuf, CaseFiles>,
}

impl OwnOutput {
    pub fn under(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            known: HashMap::new(),
            case_files: HashMap::new(),
        }
    }

    pub fn is_vouched_for(&mut self, path: &EntryPath) -> bool {
        let parts: Vec<&[u8]> = path.parts().collect();
        for depth in 0..parts.len() {
            let folder = || {
                self.root
                    .join(path.as_path().iter().take(depth).collect::<PathBuf>())
            };
            let is_vouched_for = match parts[depth..] {
                [b"junit.xml"] => self.has(folder(), Voucher::Report),
                [b"logs" | b"artifacts", name, ..] if is_numbered(name) => {
                    let folder = folder();
                    self.has(folder.clone(), Voucher::Report)
                        && self.is_case_file(folder, &parts[depth..].join(&b'/'))
                }
                [b"trials", _, ..] => {
                    let folder = folder();
                    self.has(folder.join("trials"), Voucher::Mark)
                        || self.has(folder, Voucher::Triage)
                }
                [b"keys", _] | [b"blobs", b"sha256", _] => self.has(folder(), Voucher::Cache),
                // An export that is the whole source was asked for by name.
                [b"env.sh"] | [b"opt", _, ..] if depth > 0 => self.has(folder(), Voucher::Prefixes),
                // An output that is being made, or whose job was killed.
                [name, _, ..] => name.starts_with(b".rocstack-partial-"),
                _ => false,
            };
            if is_vouched_for {
                return true;
            }
        }
        false
    }

    fn has(&mut self, folder: PathBuf, voucher: Voucher) -> bool {
        let known = self.known.entry((folder, voucher));
        *known.or_insert_with_key(|(folder, voucher)| has_voucher(folder, *voucher))
    }

    fn is_case_file(&mut self, folder: PathBuf, name: &[u8]) -> bool {
        let file = folder.join(name.to_path_lossy());
        let files = self.case_files.entry(folder);
        let files = files.or_insert_with_key(|folder| CaseFiles::of(&folder.join(REPORT_FILE)));
        let is_since = |start| modified(&file).is_some_and(|written| written >= start);
        files.listed.contains(&*name.to_str_lossy()) || files.unfinished_since.is_some_and(is_since)
    }
}

/// The logs and artifacts of a report's cases.
struct CaseFiles {
    listed: HashSet<String>,
    /// An unfinished or killed run lists no files, so every file that is newer than its report counts.
    unfinished_since: Option<SystemTime>,
}

impl CaseFiles {
    /// The report is searched and not parsed. That is far faster, and works for one that is damaged or newer.
    fn of(report: &Path) -> Self {
        static PATH: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#""(?:logs|artifacts)/(?:[^"\\]|\\.)*""#).ok());
        let text = head(report, 1 << 30);
        let paths = PATH.iter().flat_map(|path| path.find_iter(&text));
        let listed = paths.filter_map(|path| serde_json::from_slice(path.as_bytes()).ok());
        Self {
            listed: listed.collect(),
            unfinished_since: modified(report).filter(|_| text.contains_str(UNFINISHED)),
        }
    }
}

/// A case's files are named for its number, as in `01-sum-all_reduce_perf.log`.
fn is_numbered(name: &[u8]) -> bool {
    let digits = name.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits >= 2 && name.get(digits) == Some(&b'-')
}

fn has_voucher(folder: &Path, voucher: Voucher) -> bool {
    match voucher {
        Voucher::Report => is_signed_file(&folder.join(REPORT_FILE)),
        Voucher::Triage => is_signed_file(&folder.join("triage.json")),
        Voucher::Mark => is_signed_file(&folder.join(".gitignore")),
        Voucher::Prefixes => head(&folder.join("env.sh"), 100).contains_str("\nROCSTACK_ROOT="),
        Voucher::Cache => {
            let entries = folder.join("keys").read_dir();
            let mut entries = entries.into_iter().flatten().flatten();
            entries.any(|entry| head(&entry.path(), 100).contains_str("dev.rocstack.layer"))
        }
    }
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.symlink_metadata().ok()?.modified().ok()
}

fn head(file: &Path, bytes: u64) -> Vec<u8> {
    let mut head = Vec::new();
    if file.is_file() {
        let _ = std::fs::File::open(file).and_then(|file| file.take(bytes).read_to_end(&mut head));
    }
    head
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::lock::LockFile;
    use crate::format::report::MatrixReport;
    use crate::model::report::Report;

    #[test]
    fn rocstacks_files_are_signed_however_they_are_saved() {
        let report = Report::new("r");
        for text in [
            serde_json::to_string(&report).unwrap(),
            serde_json::to_string_pretty(&MatrixReport::new(vec![report])).unwrap(),
            LockFile::new([].iter()).to_text().unwrap(),
            FOLDER_MARK.to_owned(),
        ] {
            assert!(is_signed(text.as_bytes()), "{text}");
            let on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert!(is_signed(on_windows.as_bytes()), "{text}");
        }
    }

    #[test]
    fn an_output_that_is_being_made_is_rocstacks() {
        let root = tempfile::tempdir().unwrap();
        let staging = crate::store::Staging::new(root.path()).unwrap();
        let file = staging.path();
        let file = file.strip_prefix(root.path()).unwrap().to_str().unwrap();
        assert!(OwnOutput::under(root.path()).is_vouched_for(&EntryPath::new(file).unwrap()));
    }

    #[test]
    fn lookalikes_are_not_signed() {
        for text in [
            "",
            r#"{"format": 1, "name": "rocstack"}"#,
            r#"{"version": 2, "pins": [{"identity": "a"}]}"#,
            r#"assert x == '{"format": 1, "rocstack": "1"}'"#,
            "<!doctype html>\n<html><title>rocstack</title>",
        ] {
            assert!(!is_signed(text.as_bytes()), "{text}");
        }
        assert!(!is_signed(b"\x1f\x8bnot compressed"));
    }
}
