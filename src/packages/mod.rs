//! Debian packages and Python wheels. Real apt and pip say which files a request means, and rocstack pins those.

pub mod apt;
pub mod pip;

pub use self::apt::download::PackageDownloader;
pub use self::apt::pinning::{PackagePins, PackageRequest};
pub use self::apt::settings::AptSettings;
pub use apt::{Apt, AptRoot, certificate_authorities, proxy_env};

use crate::error::Error;
use crate::oci::EntryPath;

/// For someone else's recipe, which gets this host's network only if the user says so.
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
    let contents_of = ["var/cache/apt", "var/lib/apt/lists", "var/log/apt"];
    path.is_within("var")
        && (files.iter().any(|file| path.is_within(file))
            || contents_of
                .iter()
                .any(|folder| path.parent().is_within(folder))
            || path.name().ends_with(b"-old")
                && ["var/lib/dpkg", "var/cache/debconf"]
                    .iter()
                    .any(|folder| path.is_within(folder)))
}
