//! Applies and makes patches with git, so that a build needs no `patch` program.
//!
//! git is shown only the files that a patch is about, so the cost does not grow with the tree.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use bstr::ByteSlice;

use super::scan::{self, Keep};
use super::{Snapshot, SnapshotFiles, snapshot};
use crate::error::{Context, Error, Kind, Result};
use crate::model::tree::{Leaf, Tree};
use crate::oci::EntryPath;
use crate::store::Store;

/// Reads a patch, and strips a BOM, and CRLF if every line has it. A patch that only changes CRLF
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

pub fn apply(store: &Store, original: &Snapshot, patches: &[Vec<u8>]) -> Result<Snapshot> {
    let scratch = store.scratch_dir()?;
    let folder = scratch.path().join("tree");
    let file = scratch.path().join("patch");
    fs_err::create_dir(&folder)?;
    let git_apply = |index: usize, options: &[&str]| {
        fs_err::write(&file, &patches[index])?;
        let mut git = super::git::command(&folder);
        // Inside someone's repository, git would skip every file without a word.
        git.env("GIT_DIR", scratch.path().join("none"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["apply", "--whitespace=nowarn"]).args(options);
        crate::rt::process::output(git.arg(&file))
            .map_err(|error| error.blame(Kind::Build))
            .context(format_args!(
                "patch {} of {} does not apply",
                index + 1,
                patches.len()
            ))
    };
    let mut touched = BTreeSet::new();
    for index in 0..patches.len() {
        touched.extend(paths_in(&git_apply(index, &["--numstat", "-z"])?));
        // Only in reverse does git name the file that is renamed or copied.
        touched.extend(paths_in(&git_apply(index, &["--numstat", "-z", "-R"])?));
    }
    let files = SnapshotFiles::new(store, original);
    let before = part_for(&original.tree, &touched)?;
    files.write_to(&before, &folder)?;
    for index in 0..patches.len() {
        git_apply(index, &[])?;
    }

    let after = scan::tree_of_scratch(&folder, Keep::Everything)?;
    let tree = with_part_replaced(&original.tree, &before, &after);
    if let Some(known) = snapshot::find(store, &tree.content()?) {
        return Ok(known);
    }
    snapshot::take(store, tree, Some(original), |path| {
        if !after.0.contains_key(path) {
            return files.open(path);
        }
        Ok(Box::new(fs_err::File::open(folder.join(path.as_path()))?) as Box<dyn Read>)
    })
}

/// Parses `ADDED\tREMOVED\tPATH\0`. A path that leaves the tree is for git to refuse.
fn paths_in(numstat: &[u8]) -> impl Iterator<Item = EntryPath> {
    numstat
        .split_str("\0")
        .filter_map(|line| EntryPath::new(line.splitn_str(3, "\t").nth(2)?).ok())
}

/// As much of `tree` as git needs to treat `paths` as it would in the whole.
fn part_for(tree: &Tree, paths: &BTreeSet<EntryPath>) -> Result<Tree> {
    let attributes = EntryPath::new(".gitattributes")?;
    let mut needed = BTreeSet::from([attributes.clone()]);
    for path in paths {
        needed.extend(tree.within(path).map(|(inner, _)| inner.clone()));
        for folder in path.ancestors() {
            needed.extend([folder.join(&attributes), folder]);
        }
    }
    // Patching a hard-linked file splits it from its other names, and one of those must then hold the content.
    for (path, leaf) in &tree.0 {
        if let Leaf::HardLink(first) = leaf {
            needed.extend([path.clone(), first.clone()]);
        }
    }
    let mut part = Tree::default();
    for path in needed {
        if let Some(leaf) = tree.0.get(&path) {
            part.insert(path, leaf.clone());
        }
    }
    Ok(part)
}

fn with_part_replaced(tree: &Tree, before: &Tree, after: &Tree) -> Tree {
    let mut tree = tree.clone();
    // In reverse order, a folder comes after its contents. git has removed any that looked empty to it.
    for path in before.0.keys().rev() {
        if tree.within(path).nth(1).is_none() {
            tree.0.remove(path);
        }
    }
    tree.0.extend(after.0.clone());
    tree
}

/// The patch that turns `old` into `new`, proved by applying it.
pub fn difference(store: &Store, old: &Snapshot, new: &Snapshot) -> Result<Vec<u8>> {
    let changes = old.tree.changes_to(&new.tree);
    let changed: BTreeSet<EntryPath> = changes.map(|(path, _)| path.clone()).collect();
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let scratch = store.scratch_dir()?;
    let git = |args: &[&str]| {
        let mut git = super::git::command(scratch.path());
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        crate::rt::process::output(git.arg("--git-dir=git").args(args))
    };
    git(&["init", "--quiet", "--bare", "--template="])?;
    let mut trees = Vec::new();
    for (name, snapshot) in [("old", old), ("new", new)] {
        let folder = scratch.path().join(name);
        fs_err::create_dir(&folder)?;
        let part = part_for(&snapshot.tree, &changed)?;
        SnapshotFiles::new(store, snapshot).write_to(&part, &folder)?;
        git(&["read-tree", "--empty"])?;
        git(&["--work-tree", name, "add", "--force", "--all"])?;
        trees.push(git(&["write-tree"])?.trim().to_str_lossy().into_owned());
    }
    let patch = git(&["diff-tree", "--patch", "--binary", &trees[0], &trees[1]])?;
    if patch.is_empty() || apply(store, old, std::slice::from_ref(&patch))?.content != new.content {
        return Err(Error::build("no patch says all that differs"));
    }
    Ok(patch)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::source::snapshot::tests::{similar_texts, take_texts};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

        #[test]
        fn any_change_to_plain_files_can_be_a_patch(old in similar_texts(), new in similar_texts()) {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::for_test(folder.path());
            let [from, to] = [&old, &new].map(|texts| take_texts(&store, texts, None));
            prop_assert_eq!(difference(&store, &from, &to).unwrap().is_empty(), old == new);
        }
    }

    #[test]
    fn a_patch_does_to_a_part_what_git_does_to_the_whole() {
        let files = "mkdir -p d/e empty only crlf; echo 1 | tee d/a d/e/b only/a first; ln first d/second; ln -s d link
            echo '* text eol=crlf' >crlf/.gitattributes; printf '1\\r\\n' >crlf/a";
        let edit = |path: &str| format!("--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-1\n+2\n");
        let remove = |path: &str| format!("--- a/{path}\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n");
        let create = |path: &str| format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+2\n");
        let moved = |how: &str| {
            format!(
                "diff --git a/only/a b/new\nsimilarity index 100%\n{how} from only/a\n{how} to new\n"
            )
        };
        let mut patches = vec![moved("rename"), moved("copy")];
        patches.extend(["d/a", "first", "d/second", "crlf/a", "link/a", "../a"].map(edit));
        patches.extend(["d/a", "d/e/b", "only/a", "first"].map(remove));
        patches.extend(["empty/a", "empty", "d", "d/a", "d/a/a", "link/new", "n/e/w"].map(create));
        for patch in patches {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::for_test(&folder.path().join("store"));
            let whole = folder.path().join("whole");
            std::fs::create_dir(&whole).unwrap();
            let succeeds = |script: &str| {
                let mut shell = Command::new("sh");
                shell.args(["-ec", script, &patch]).current_dir(&whole);
                shell.output().unwrap().status.success()
            };
            assert!(succeeds(files));
            let original = scan::snapshot_scratch(&store, &whole, Keep::Everything).unwrap();

            let expected = succeeds(r#"printf %s "$0" | GIT_DIR=none git apply"#)
                .then(|| scan::tree_of_scratch(&whole, Keep::Everything).unwrap());
            let patched = apply(&store, &original, &[patch.clone().into_bytes()]);
            let tree = patched.ok().map(|patched| patched.tree);
            assert_eq!(tree, expected, "{patch}");
        }
    }
}
