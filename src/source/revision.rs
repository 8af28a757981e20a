//! A source's commit, and what `git describe` says of it.

use super::download::Downloader;
use super::git;
use super::lock::{PinRequest, Pins};
use crate::error::{Error, Result};
use crate::event::{Phase, Task};
use crate::format::lock::{CommitPin, DescribePin};
use crate::recipe::revisions::Revision;
use crate::recipe::{GitSource, Origin};
use crate::text::{printable, without_credentials};

/// `names` are those that `lock --update` may use.
pub fn pin_commit(
    pins: &Pins,
    downloader: &Downloader,
    git: &GitSource,
    names: &[&str],
    task: &Task,
) -> Result<String> {
    if git::is_commit(&git.rev) {
        return Ok(git.rev.to_lowercase());
    }
    let what = format!("{} {}", git::name(git), git.rev);
    let request = PinRequest::new("commit", &what, &(without_credentials(&git.url), &git.rev))?;
    let resolve = || {
        downloader.require_network(&what)?;
        task.phase(Phase::Resolving, format_args!("looking up {what}"));
        git::resolve(git).map(|commit| CommitPin { commit })
    };
    let commit = pins.get_or(&request, names, resolve)?.commit;
    if !git::is_commit(&commit) {
        return Err(Error::input(format!("`{commit}` is not a commit id")));
    }
    Ok(commit)
}

/// The value of `${{ sources.NAME.commit }}` or `.describe`.
pub fn of(
    pins: &Pins,
    downloader: &Downloader,
    (origin, revision): (&Origin, Revision),
    names: &[&str],
    task: &Task,
) -> Result<String> {
    let value = match origin {
        Origin::Git(git) => {
            let commit = pin_commit(pins, downloader, git, names, task)?;
            if revision == Revision::Commit {
                return Ok(commit);
            }
            let what = format!("{} at {commit:.12}", git::name(git));
            let request =
                PinRequest::new("describe", &what, &(without_credentials(&git.url), &commit))?;
            let resolve = || {
                downloader.require_network(&format!("the history of {what}"))?;
                task.phase(Phase::Resolving, format_args!("describing {what}"));
                let describe = git::describe(&downloader.store, git, &commit)?;
                Ok(DescribePin { describe })
            };
            pins.get_or(&request, names, resolve)?.describe
        }
        Origin::Path { root, .. } => git::revision_here(root, revision).map_err(|error| {
            let message = format!(
                "{} is not a folder of a git repository with a commit",
                root.display()
            );
            error.reworded(message).blame(crate::error::Kind::Input)
        })?,
        _ => return Err(Error::input("only a `git` or a `path` source has a commit")),
    };
    // A tag's name is someone else's text, and is about to be put in a script.
    if !value
        .chars()
        .all(|c| c.is_alphanumeric() || "._+-/@".contains(c))
    {
        let message = format!(
            "the tag in `{}` has characters that a script could take for code",
            printable(&value)
        );
        return Err(Error::input(message).help("use `.commit` in place of `.describe`"));
    }
    Ok(value)
}
