//! Reads what `apt-get --print-uris` prints, and takes the mirror's address out of it.

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::model::stack::ArchiveFile;
use crate::text::without_credentials;

pub fn roots_in(listing: &str) -> Vec<String> {
    let roots = listing
        .lines()
        .filter_map(|line| line.strip_prefix("root "));
    roots
        .map(|root| format!("{}/", root.trim_end_matches('/')))
        .unique()
        .collect()
}

/// The latest of the `Date:` lines, which come from the repositories' Release files.
pub fn date_in(listing: &str) -> Option<String> {
    let parse = |date: &str| {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(date.trim().replace("UTC", "GMT"))
            .ok()
    };
    let latest = listing
        .lines()
        .filter_map(|line| parse(line.strip_prefix("Date: ")?))
        .max();
    latest.map(|date| date.to_string())
}

/// The files in a listing of `root URL` lines and `'URL' NAME_VERSION… SIZE SHA256:…` lines.
pub fn parse_listing(listing: &str) -> Result<Vec<ArchiveFile>> {
    let plain = |url: &str| {
        percent_decode_str(&without_credentials(url))
            .decode_utf8_lossy()
            .into_owned()
    };
    let roots: Vec<String> = roots_in(listing).iter().map(|root| plain(root)).collect();
    let parse = |line: &str| {
        let [url, local_name, size, sha256] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let url = plain(url.trim_matches('\''));
        let local_name = plain(local_name);
        let file = roots
            .iter()
            .filter_map(|root| url.strip_prefix(root))
            .min_by_key(|file| file.len())?;
        let (name, rest) = local_name.split_once('_')?;
        let version = ["_", ".orig", ".tar", ".dsc"]
            .iter()
            .fold(rest, |rest, end| rest.split(end).next().unwrap_or(rest));
        Some(ArchiveFile {
            name: name.into(),
            version: version.into(),
            file: file.into(),
            size: size.parse().ok()?,
            sha256: sha256.parse().ok()?,
        })
    };
    let unreadable = |line| {
        Error::environment(format!(
            "apt gave no SHA-256 or repository for {}",
            without_credentials(line)
        ))
    };
    let mut files = listing
        .lines()
        .filter(|line| line.starts_with('\''))
        .map(|line| parse(line).ok_or_else(|| unreadable(line)))
        .collect::<Result<Vec<_>>>()?;
    files.sort_by(|a, b| (&a.name, &a.file).cmp(&(&b.name, &b.file)));
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Digest;

    #[test]
    fn a_listing_loses_its_mirror() {
        let sha = Digest::of("").hex();
        let listing = format!(
            "root http://me:secret@mirror.example/debian/\nroot http://mirror.example/debian/security/\nReading package lists...\n\
             'http://mirror.example/debian/security/pool/g/g%2b%2b_14%7e1_amd64.deb' g++_4%3a14~1_amd64.deb 7 SHA256:{sha}\n\
             'http://me:secret@mirror.example/debian/pool/r/rccl_5.4.3.orig.tar.gz' rccl_5.4.3.orig.tar.gz 9 SHA256:{sha}\n"
        );
        let files = parse_listing(&listing).unwrap();
        let seen: Vec<_> = files
            .iter()
            .map(|file| format!("{} {} {}", file.name, file.version, file.file))
            .collect();
        assert_eq!(
            seen,
            [
                "g++ 4:14~1 pool/g/g++_14~1_amd64.deb",
                "rccl 5.4.3 pool/r/rccl_5.4.3.orig.tar.gz"
            ]
        );
    }

    #[test]
    fn a_listing_is_as_new_as_its_newest_repository() {
        let listing = "Date: Mon, 01 Jan 2024 08:00:00 UTC\nDate: soon\nDate: Sat, 09 Dec 2023 10:00:00 UTC\n";
        assert_eq!(date_in(listing).as_deref(), Some("2024-01-01T08:00:00Z"));
    }
}
