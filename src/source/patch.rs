//! Applies and makes patches with git, so that a build needs no `patch` program.

use std::path::Path;

use bstr::ByteSlice;

use super::scan::{self, Keep};
use super::snapshot;
use crate::error::{Context, Error, Kind, Result};
use crate::format::tree::Snapshot;
use crate::store::Store;

/// A patch saved with a BOM or with CRLF throughout is the same patch. One that only changes CRLF
/// files has plain line ends in its own headers, and is left as it is.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs_err::read(path).bad_input()?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let all_crlf = bytes.find_iter("\n").count() == bytes.find_iter("\r\n").count();
    Ok(if all_crlf {
        bytes.replace("\r\n", "\n")
    } else {
        bytes.to_vec()
    })
}

pub fn apply(store: &Store, snapshot: &Snapshot, patches: &[Vec<u8>]) -> Result<Snapshot> {
    let scratch = store.scratch_dir()?;
    let tree = scratch.path().join("tree");
    let file = scratch.path().join("patch");
    fs_err::create_dir(&tree)?;
    snapshot::write_to(snapshot, store, &tree)?;
    for (index, patch) in patches.iter().enumerate() {
        fs_err::write(&file, patch)?;
        let mut git = super::git::command(&tree);
        // Inside someone's repository, git would skip every file without a word.
        git.env("GIT_DIR", scratch.path().join("none"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        crate::rt::process::output(git.args(["apply", "--whitespace=nowarn"]).arg(&file))
            .map_err(|error| error.blame(Kind::Build))
            .context(format_args!(
                "patch {} of {} does not apply",
                index + 1,
                patches.len()
            ))?;
    }
    scan::snapshot_scratch(store, &tree, Keep::Everything)
}

/// The patch that turns `old` into `new`, proved by applying it.
pub fn difference(store: &Store, old: &Snapshot, new: &Snapshot) -> Result<Vec<u8>> {
    let scratch = store.scratch_dir()?;
    let git = |args: &[&str]| {
        let mut git = super::git::command(scratch.path());
        crate::rt::process::output(
            git.env("GIT_CONFIG_GLOBAL", "/dev/null")
                .arg("--git-dir=git")
                .args(args),
        )
    };
    git(&["init", "--quiet", "--bare", "--template="])?;
    let mut trees = Vec::new();
    for (name, snapshot) in [("old", old), ("new", new)] {
        fs_err::create_dir(scratch.path().join(name))?;
        snapshot::write_to(snapshot, store, &scratch.path().join(name))?;
        git(&["read-tree", "--empty"])?;
        git(&["--work-tree", name, "add", "--force", "--all"])?;
        trees.push(git(&["write-tree"])?.trim().to_str_lossy().into_owned());
    }
    let patch = git(&["diff-tree", "--patch", "--binary", &trees[0], &trees[1]])?;
    let patched = if patch.is_empty() {
        old.clone()
    } else {
        apply(store, old, std::slice::from_ref(&patch))?
    };
    if patched.tree == new.tree {
        Ok(patch)
    } else {
        Err(Error::build("no patch says all that differs"))
    }
}
