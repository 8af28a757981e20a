//! Files in Git LFS. A repository holds only their pointers, which a build must not take for the files.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use super::{Snapshot, SnapshotFiles, snapshot};
use crate::error::{Error, Result};
use crate::format::records::PassedCheck;
use crate::oci::{Blob, Digest, EntryPath};
use crate::rt::process::output_unless_stalled;
use crate::store::Store;

/// A pointer's size in bytes, with room for two of the format's extensions.
const POINTER_SIZES: Range<u64> = 100..320;

const HELP: &str = "to build with the pointers, set `lfs: false` on the source";

/// The pointers among a snapshot's files, each with the content that it stands for.
pub fn pointers(store: &Store, snapshot: &Snapshot) -> Result<Vec<(EntryPath, Blob)>> {
    let files = SnapshotFiles::new(store, snapshot);
    let mut pointers = Vec::new();
    for (path, leaf) in &snapshot.tree.0 {
        if leaf
            .blob()
            .is_some_and(|blob| POINTER_SIZES.contains(&blob.size))
        {
            let mut content = Vec::new();
            files.open(path)?.read_to_end(&mut content)?;
            pointers.extend(parse(&content).map(|blob| (path.clone(), blob)));
        }
    }
    Ok(pointers)
}

fn parse(content: &[u8]) -> Option<Blob> {
    let text = str::from_utf8(content).ok()?;
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
    text.strip_prefix("version https://")?;
    Some(Blob {
        digest: field("oid ")?.parse().ok()?,
        size: field("size ")?.parse().ok()?,
    })
}

/// Fails if the store has this `content`, and a pointer is among its files. Each content is read once.
pub fn refuse_pointers(store: &Store, content: &Digest) -> Result<()> {
    let key = Digest::of(format!("no LFS pointer in {content}"));
    if store.records.get::<PassedCheck>(&key).is_some() {
        return Ok(());
    }
    let Some(snapshot) = snapshot::find(store, content) else {
        return Ok(());
    };
    if let Some((path, _)) = pointers(store, &snapshot)?.first() {
        let message = format!("{path} is a Git LFS pointer, and not the file itself");
        let help = format!("run `git lfs pull` in a working tree, or use a `git` source; {HELP}");
        return Err(Error::input(message).help(help));
    }
    if store.is_writable() {
        store.records.put(&key, &PassedCheck {})?;
    }
    Ok(())
}

/// Replaces the pointer at `path` in a checkout by its `content`. `git lfs pull` would read the whole commit, of which
/// only some folders may have been fetched.
pub fn download(checkout: &Path, path: &EntryPath, content: &Blob) -> Result<()> {
    let file = checkout.join(path.as_path());
    let mut smudge = Command::new("sh");
    // In the file's own folder, git finds the submodule that it belongs to.
    smudge.current_dir(file.parent().unwrap_or(checkout));
    let script = r#"pointer=$(cat "$1") && echo "$pointer" | git -c lfs.fetchinclude= -c lfs.fetchexclude= lfs smudge -- "$1" >"$1""#;
    smudge.args(["-c", script, "sh"]).arg(&file);
    for name in super::git::REPOSITORY_VARIABLES {
        smudge.env_remove(name);
    }
    smudge.env_remove("GIT_LFS_SKIP_SMUDGE");
    let message = format!("{path} is in Git LFS, and git-lfs did not get it");
    let help = format!("check that git-lfs is installed, and that the server has the file; {HELP}");
    match output_unless_stalled(&mut smudge) {
        Err(error) if error.is_interrupt() => Err(error),
        Err(error) => Err(error.reworded(message).help(help)),
        Ok(_) if Blob::of_reader(&mut fs_err::File::open(&file)?)? == *content => Ok(()),
        Ok(_) => Err(Error::environment(message).help(help)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_has_a_version_a_digest_and_a_size() {
        let blob = Blob::of(b"weights");
        let pointer = format!(
            "version https://git-lfs.github.com/spec/v1\noid {}\nsize 7\n",
            blob.digest
        );
        assert!(POINTER_SIZES.contains(&(pointer.len() as u64)));
        assert_eq!(parse(pointer.as_bytes()), Some(blob));
        assert_eq!(parse(format!("For example:\n{pointer}").as_bytes()), None);
        assert_eq!(parse(pointer.replace("size", "length").as_bytes()), None);
    }
}
