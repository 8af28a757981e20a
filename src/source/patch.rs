//! Applies patches to a snapshot with git, so that a build needs no `patch` program.

use std::path::Path;

use bstr::ByteSlice;

use super::scan::{self, Keep};
use super::tree::Snapshot;
use crate::error::{Context, Kind, Result};
use crate::store::Store;

/// A patch saved with a BOM or with CRLF throughout is the same patch. One that only changes CRLF
/// files has plain line ends in its own headers, and is left as it is.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs_err::read(path).bad_input()?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let all_crlf = bytes.find_iter("\n").count() == bytes.find_iter("\r\n").count();
    Ok(if all_crlf { bytes.replace("\r\n", "\n") } else { bytes.to_vec() })
}

pub fn apply(store: &Store, snapshot: &Snapshot, patches: &[Vec<u8>]) -> Result<Snapshot> {
    let scratch = store.scratch_dir()?;
    let (tree, file) = (scratch.path().join("tree"), scratch.path().join("patch"));
    fs_err::create_dir(&tree)?;
    snapshot.write_to(store, &tree)?;
    for (index, patch) in patches.iter().enumerate() {
        fs_err::write(&file, patch)?;
        let mut git = super::git::command(&tree);
        // Inside someone's repository, git would skip every file without a word.
        git.env("GIT_DIR", scratch.path().join("none")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        crate::rt::process::output(git.args(["apply", "--whitespace=nowarn"]).arg(&file))
            .map_err(|error| error.blame(Kind::Build))
            .context(format_args!("patch {} of {} does not apply", index + 1, patches.len()))?;
    }
    scan::snapshot_scratch(store, &tree, Keep::Everything)
}
