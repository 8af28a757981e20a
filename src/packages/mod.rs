//! Debian packages and Python wheels. Real apt and pip say which files a request means, and rocstack pins those.

pub mod apt;
mod legacy;
pub mod pip;

pub use self::apt::pinning::PackageRequest;
pub use self::apt::settings::AptSettings;
pub use self::apt::{Apt, AptRoot};
use crate::error::Error;
use crate::oci::EntryPath;

/// The error for someone else's recipe, which gets this host's network only if the user says so.
pub fn network_refusal(what: &str) -> Error {
    Error::input(format!(
        "{what} would run the recipe's programs with this host's network"
    ))
    .help("allow that with --allow-network")
}

/// Logs, caches and backups that differ between two installs of the same packages, or name the mirror.
pub fn is_apt_litter(path: &EntryPath) -> bool {
    let files = [
        "var/cache/ldconfig/aux-cache",
        "var/log/dpkg.log",
        "var/log/alternatives.log",
    ];
    let emptied = ["var/cache/apt", "var/lib/apt/lists", "var/log/apt"];
    let with_backups = ["var/lib/dpkg", "var/cache/debconf"];
    let is_in = |path: &EntryPath, places: &[&str]| places.iter().any(|at| path.is_within(at));
    path.is_within("var")
        && (is_in(path, &files)
            || is_in(&path.parent(), &emptied)
            || path.name().ends_with(b"-old") && is_in(path, &with_backups))
}
