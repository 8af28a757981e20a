//! Git sources, fetched by git itself so that its authentication and proxies apply.

use std::path::Path;
use std::process::Command;

use bstr::ByteSlice;

use super::scan::{self, Keep};
use super::{Fidelity, Snapshot, lfs};
use crate::error::{Context, Error, Kind, Result};
use crate::recipe::GitSource;
use crate::recipe::revisions::Revision;
use crate::rt::process::output_unless_stalled;
use crate::rt::{self, Failure};
use crate::store::Store;
use crate::text::public_url;

/// Variables to unset: a git hook that runs rocstack has them set for its own repository.
pub const REPOSITORY_VARIABLES: [&str; 4] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
];

/// An ID has 40 digits in a SHA-1 repository, and 64 in a SHA-256 one.
pub fn is_commit(rev: &str) -> bool {
    matches!(rev.len(), 40 | 64) && rev.bytes().all(|b| b.is_ascii_hexdigit())
}

/// The repository's name, for people.
pub fn name(source: &GitSource) -> String {
    let url = source.url.trim_end_matches('/').trim_end_matches(".git");
    super::download::file_name(url.trim_end_matches('/'))
}

/// A git command in `folder`, without the settings that would make a checkout differ between machines.
pub fn command(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder);
    let settings = [
        "core.autocrlf=false",
        "core.eol=lf",
        "core.symlinks=true",
        "core.hooksPath=/dev/null",
        "core.attributesFile=/dev/null",
        "clone.defaultRemoteName=origin",
        "gc.auto=0",
        "maintenance.auto=false",
    ];
    git.args(settings.iter().flat_map(|setting| ["-c", setting]));
    git.env("GIT_ATTR_NOSYSTEM", "1");
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    git
}

/// Runs git, trying again if the network was at fault.
fn run(folder: &Path, args: &[&str]) -> Result<String> {
    run_command(|| command(folder), args)
}

fn run_command(git: impl Fn() -> Command, args: &[&str]) -> Result<String> {
    let said = rt::retry(|| output_unless_stalled(git().args(args)).map_err(classify))?;
    Ok(said.to_str_lossy().into_owned())
}

/// git has no status of its own for a network fault, so its words have to tell.
fn classify(error: Error) -> Failure {
    let signs = [
        "unable to access",
        "early EOF",
        "RPC failed",
        "Connection reset",
        "timed out",
    ];
    let said = error.output.as_deref().unwrap_or_default();
    if signs.iter().any(|sign| said.contains(sign)) {
        return Failure::Retryable(error);
    }
    error.into()
}

/// The commit that a tag or branch names now. As for git, a tag wins over a branch.
pub fn resolve(source: &GitSource) -> Result<String> {
    let url = public_url(&source.url);
    let rev = &source.rev;
    let listing = run(
        Path::new("."),
        &["ls-remote", "--", &source.url, rev, &format!("{rev}^{{}}")],
    )
    .context(format_args!("asking {url} for `{rev}`"))?;
    let refs: Vec<_> = listing
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .collect();
    let spellings = ["", "refs/", "refs/tags/", "refs/heads/"]
        .into_iter()
        .flat_map(|start| [format!("{start}{rev}^{{}}"), format!("{start}{rev}")]);
    let mut commits = spellings.filter_map(|name| refs.iter().find(|(_, listed)| *listed == name));
    commits
        .next()
        .map(|(commit, _)| (*commit).to_owned())
        .ok_or_else(|| {
            Error::input(format!("{url} has no tag or branch `{rev}`"))
                .help("a commit must be written with all its digits")
        })
}

/// Fetches one commit without its history, and of its files only those in `subdirs`.
pub fn snapshot(
    store: &Store,
    source: &GitSource,
    commit: &str,
    fidelity: Fidelity,
) -> Result<Snapshot> {
    if !is_commit(commit) {
        return Err(Error::input(format!("`{commit}` is not a commit id")));
    }
    let scratch = store.scratch_dir()?;
    // Filters such as git-lfs are set up on some machines and not on others. Submodules get this template too.
    let template = store.scratch_dir()?;
    if fidelity != Fidelity::Legacy {
        fs_err::create_dir(template.path().join("info"))?;
        fs_err::write(template.path().join("info/attributes"), "* -filter\n")?;
    }
    let with_template = || {
        let mut git = command(scratch.path());
        git.env("GIT_TEMPLATE_DIR", template.path());
        git
    };
    let git = |args: &[&str]| run_command(with_template, args);
    let init = || {
        let mut git = with_template();
        let hash = if commit.len() == 64 { "sha256" } else { "sha1" };
        git.env("GIT_DEFAULT_HASH", hash);
        git
    };
    run_command(init, &["init", "--quiet"])?;
    git(&["remote", "add", "--", "origin", &source.url])?;
    let filter = if source.subdirs.is_empty() {
        "--no-filter"
    } else {
        "--filter=blob:none"
    };
    if let Err(refusal) = git(&[
        "fetch",
        "--quiet",
        "--no-tags",
        "--depth=1",
        filter,
        "origin",
        commit,
    ]) {
        if refusal.kind == Kind::Stalled {
            return Err(refusal);
        }
        // Some servers hand out a commit only as part of a branch's history. The remote is made anew, for it
        // remembers the filter, with which git asks a plain web server for missing files without end.
        git(&["remote", "remove", "origin"])?;
        git(&["remote", "add", "--", "origin", &source.url])?;
        git(&["fetch", "--quiet", "--tags", "origin"])?;
        git(&["cat-file", "-e", commit])
            .map_err(|_| refusal.reworded("the repository has no such commit"))
            .bad_input()?;
    }
    let subdirs: Vec<String> = source.subdirs.iter().map(ToString::to_string).collect();
    if !subdirs.is_empty() {
        // Not cone mode, which would bring every file of the folders above as well.
        let mut patterns = String::new();
        for subdir in &subdirs {
            patterns.push('/');
            for letter in subdir.chars() {
                if "*?[\\ ".contains(letter) {
                    patterns.push('\\');
                }
                patterns.push(letter);
            }
            patterns.push('\n');
        }
        fs_err::create_dir_all(scratch.path().join(".git/info"))?;
        fs_err::write(scratch.path().join(".git/info/sparse-checkout"), patterns)?;
        git(&["config", "core.sparseCheckout", "true"])?;
        git(&["config", "core.sparseCheckoutCone", "false"])?;
    }
    git(&["checkout", "--quiet", "--detach", commit])?;
    if let Some(missing) = subdirs
        .iter()
        .find(|subdir| scratch.path().join(subdir).symlink_metadata().is_err())
    {
        return Err(Error::input(format!("that commit has no {missing}"))
            .help("check the source's `subdirs`"));
    }
    if source.submodules {
        let update = |depth| {
            let mut update = vec!["--literal-pathspecs", "submodule", "update", "--quiet"];
            update.extend(["--init", "--recursive", depth, "--"]);
            update.extend(subdirs.iter().map(String::as_str));
            git(&update)
        };
        match update("--depth=1") {
            // Some servers hand out no commit but a branch's tip, and some no shallow clone at all.
            Err(error) if error.kind != Kind::Stalled && !error.is_interrupt() => {
                git(&["submodule", "deinit", "--quiet", "--force", "--all"])?;
                let _ = std::fs::remove_dir_all(scratch.path().join(".git/modules"));
                update("--no-recommend-shallow")?
            }
            outcome => outcome?,
        };
    }
    let snapshot = scan::snapshot_scratch(store, scratch.path(), Keep::Files)?;
    if fidelity != Fidelity::Exact {
        return Ok(snapshot);
    }
    let pointers = lfs::pointers(store, &snapshot)?;
    if pointers.is_empty() {
        return Ok(snapshot);
    }
    rt::parallel(&pointers, 4, |(path, content)| {
        lfs::download(scratch.path(), path, content)
    })?;
    scan::snapshot_scratch(store, scratch.path(), Keep::Files)
}

/// A bare clone with the commits and tags, and no file.
fn clone_history(store: &Store, source: &GitSource) -> Result<tempfile::TempDir> {
    let scratch = store.scratch_dir()?;
    let clone = [
        "clone",
        "--quiet",
        "--bare",
        "--template=",
        "--filter=blob:none",
        "--",
        &source.url,
        ".",
    ];
    run(scratch.path(), &clone).context(format_args!(
        "fetching the history of {}",
        public_url(&source.url)
    ))?;
    Ok(scratch)
}

/// Runs git in a bare clone. `safe.bareRepository` may forbid finding one by the working folder.
fn run_in_history(clone: &Path, args: &[&str]) -> Result<String> {
    run(clone, &[&["--git-dir=."], args].concat())
}

/// Left to itself, git would abbreviate by the size of the clone.
const DESCRIBE: [&str; 4] = ["describe", "--tags", "--always", "--abbrev=7"];

pub fn describe(store: &Store, source: &GitSource, commit: &str) -> Result<String> {
    let scratch = clone_history(store, source)?;
    let git = |args: &[&str]| run_in_history(scratch.path(), args);
    // A pull request's commit is on no branch.
    if git(&["cat-file", "-e", commit]).is_err() {
        git(&["fetch", "--quiet", "--no-tags", "origin", commit])?;
    }
    Ok(git(&[&DESCRIBE[..], &[commit]].concat())?.trim().to_owned())
}

/// The revision of the working tree that `folder` is in.
pub fn revision_here(folder: &Path, revision: Revision) -> Result<String> {
    let said = match revision {
        Revision::Commit => run(folder, &["rev-parse", "--verify", "HEAD"]),
        Revision::Describe => run(folder, &[&DESCRIBE[..], &["--dirty"]].concat()),
    };
    Ok(said?.trim().to_owned())
}

/// `good`, and then the commits up to `bad` that touch the source's `subdirs`, each with its subject.
/// Only first parents are followed, so a merge stands for all that it brought.
pub fn history(
    store: &Store,
    source: &GitSource,
    good: &str,
    bad: &str,
) -> Result<Vec<(String, String)>> {
    let scratch = clone_history(store, source)?;
    let url = public_url(&source.url);
    let git = |args: &[&str]| run_in_history(scratch.path(), args);
    let commit = |rev: &str| {
        let object = format!("{rev}^{{commit}}");
        git(&["rev-parse", "--verify", "--end-of-options", &object])
            .map(|commit| commit.trim().to_owned())
            .map_err(|_| Error::input(format!("{url} has no revision `{rev}`")))
    };
    let good = commit(good)?;
    let bad = commit(bad)?;
    git(&["merge-base", "--is-ancestor", &good, &bad])
        .map_err(|_| Error::input("the good revision is not an ancestor of the bad one"))?;
    let range = format!("{good}..{bad}");
    let subdirs: Vec<String> = source.subdirs.iter().map(ToString::to_string).collect();
    let mut log = vec![
        "--literal-pathspecs",
        "log",
        "--no-show-signature",
        "--no-follow",
        "--format=%H %s",
        "--reverse",
        "--first-parent",
        &range,
        "--",
    ];
    log.extend(subdirs.iter().map(String::as_str));
    let mut commits = vec![(good, String::new())];
    for (commit, subject) in git(&log)?.lines().filter_map(|line| line.split_once(' ')) {
        commits.push((commit.to_owned(), subject.to_owned()));
    }
    Ok(commits)
}
