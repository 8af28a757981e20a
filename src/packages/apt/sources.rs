//! A file system's own apt sources, and which of them a mirror stands for.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

/// Prints what [`OwnSources::parse`] reads.
pub const PRINT: &str = r#"[[ ! -r /etc/os-release ]] || . /etc/os-release
printf '%s\0' "${ID-}" "${VERSION_CODENAME-}"
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
  [[ ! -f $file ]] || printf '%s\0' "${file##*/}" "$(<"$file")"
done"#;

/// Stands for the file system's own suite, at the end of a mirror's `deb` line.
pub const OWN_SUITE: &str = "@SUITE@";

/// A `deb` line, or a stanza of the newer format.
#[derive(Default)]
struct Entry {
    file: String,
    text: String,
    is_binary: bool,
    /// The URLs, with no slash at their ends.
    urls: Vec<String>,
    suites: Vec<String>,
    components: Vec<String>,
    /// The entry has `signed-by` or `trusted`, and so does not go by the system's keys.
    has_own_trust: bool,
}

pub struct OwnSources {
    is_ubuntu: bool,
    codename: String,
    entries: Vec<Entry>,
}

impl OwnSources {
    pub fn parse(printed: &str) -> Self {
        let mut pairs = printed.split('\0').tuples();
        let (id, codename) = pairs.next().unwrap_or_default();
        let mut entries = Vec::new();
        for (file, text) in pairs {
            let found = if file.ends_with(".sources") {
                stanzas(text)
            } else {
                text.lines().filter_map(one_line).collect()
            };
            entries.extend(found.into_iter().map(|entry| Entry {
                file: file.to_owned(),
                ..entry
            }));
        }
        Self {
            is_ubuntu: id == "ubuntu",
            codename: codename.to_owned(),
            entries,
        }
    }

    /// The URLs of the distribution's archives. A vendor names its suites after the distribution's, so that is no sign.
    fn distribution(&self) -> BTreeSet<&str> {
        let mut urls = BTreeSet::new();
        for entry in self.entries.iter().filter(|entry| entry.is_distribution()) {
            urls.extend(entry.urls.iter().map(String::as_str));
        }
        // A site's mirror with no updates shows only by its place: a vendor's line is added after it.
        if urls.iter().all(|url| url.contains("security"))
            && let Some(first) = self.entries.first()
            && first.file == "sources.list"
            && first.suites == [self.codename.as_str()]
            && !first.has_own_trust
        {
            let is_named_so = |url: &&String| url.contains("debian") || url.contains("ubuntu");
            urls.extend(first.urls.iter().filter(is_named_so).map(String::as_str));
        }
        urls
    }

    /// The archive of the suites that a recipe names with no `url`. `mirrors` are `deb` lines.
    pub fn main_archive<'a>(&'a self, mirrors: &'a [String]) -> Option<&'a str> {
        let mut urls = mirrors.iter().filter_map(|line| url_in(line)).collect_vec();
        if urls.is_empty() {
            let distribution = self.distribution();
            urls = self.urls();
            urls.sort_by_key(|url| !distribution.contains(url));
        }
        urls.into_iter()
            .find_or_first(|url| !url.contains("security"))
    }

    fn urls(&self) -> Vec<&str> {
        let urls = self.entries.iter().flat_map(|entry| &entry.urls);
        urls.map(String::as_str).collect()
    }

    /// The URLs that `mirrors` do not stand for.
    pub fn urls_beside(&self, mirrors: &[String]) -> Vec<&str> {
        let mut urls = self.urls();
        if !mirrors.is_empty() {
            let distribution = self.distribution();
            urls.retain(|url| !distribution.contains(url));
        }
        urls
    }

    /// The files of a `sources.list.d` in which `mirrors` stand for the distribution's archives. The entries that are
    /// `replaced`, by URL and suite, are left out, for apt refuses one repository with two sets of keys.
    pub fn files(&self, mirrors: &[String], replaced: &[(&str, &str)]) -> Vec<(String, String)> {
        let distribution = self.distribution();
        let mut lines = mirrors
            .iter()
            .flat_map(|line| self.with_own_suite(line))
            .collect_vec();
        let given = lines.iter().filter_map(|line| one_line(line)).collect_vec();
        let is_replaced = |url: &String, suite: &String| {
            let is_given = |entry: &Entry| entry.urls.contains(url) && entry.suites.contains(suite);
            replaced.contains(&(url, suite)) || given.iter().any(is_given)
        };
        let mut files = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let is_distribution = entry.urls.iter().any(|url| distribution.contains(&**url));
            if is_distribution && !mirrors.is_empty() {
                lines.extend(self.other_suites(entry, mirrors));
                continue;
            }
            let mut places = entry.urls.iter().cartesian_product(&entry.suites);
            if is_distribution || !places.all(|(url, suite)| is_replaced(url, suite)) {
                let extension = entry.file.rsplit('.').next().unwrap_or_default();
                let name = format!("base-{index:04}.{extension}");
                files.push((name, format!("{}\n", entry.text)));
            }
        }
        files.push(("mirrors.list".to_owned(), lines.join("\n") + "\n"));
        files
    }

    fn with_own_suite(&self, line: &str) -> Vec<String> {
        let codename = &self.codename;
        match line.strip_suffix(OWN_SUITE) {
            // An Ubuntu image has packages from all three, and each mirror has them under one URL.
            Some(start) if self.is_ubuntu => ["", "-updates", "-security"]
                .map(|pocket| format!("{start}{codename}{pocket} main universe"))
                .into(),
            Some(start) => vec![format!("{start}{codename} main")],
            None => vec![line.to_owned()],
        }
    }

    /// Lines that take from the mirror what the distribution's `entry` adds to a release, such as its backports.
    fn other_suites(&self, entry: &Entry, mirrors: &[String]) -> Vec<String> {
        let Some(mirror) = self.main_archive(mirrors).filter(|_| entry.is_binary) else {
            return Vec::new();
        };
        let mut lines = Vec::new();
        for suite in &entry.suites {
            // Every Ubuntu image lists its backports, which apt takes nothing from unasked.
            let is_of_release = [&self.codename, "stable", "oldstable"].contains(&suite.as_str())
                || is_pocket(suite)
                || self.is_ubuntu && suite.ends_with("-backports");
            let is_given = |line: &String| line.split(' ').contains(&suite.as_str());
            if !is_of_release && !mirrors.iter().any(is_given) {
                let components = entry.components.join(" ");
                lines.push(format!("deb {mirror} {suite} {components}"));
            }
        }
        lines
    }
}

impl Entry {
    fn is_distribution(&self) -> bool {
        let is_official = |url: &String| {
            let url = reqwest::Url::parse(url).ok();
            let host = url.as_ref().and_then(|url| url.host_str());
            host.is_some_and(|host| {
                [".debian.org", ".archive.ubuntu.com"]
                    .iter()
                    .any(|domain| format!(".{host}").ends_with(domain))
            })
        };
        let has_keyring = ["debian-archive-", "ubuntu-archive-"]
            .iter()
            .any(|keyring| self.text.contains(&format!("/keyrings/{keyring}")));
        let is_in_own_file = ["debian.sources", "ubuntu.sources"].contains(&self.file.as_str());
        self.urls.iter().any(is_official)
            || has_keyring
            || !self.has_own_trust && is_in_own_file
            || !self.has_own_trust && self.suites.iter().any(|suite| is_pocket(suite))
    }
}

fn is_pocket(suite: &str) -> bool {
    ["-updates", "-security", "/updates"]
        .iter()
        .any(|end| suite.ends_with(end))
        && !suite.ends_with("-proposed-updates")
}

/// The URL of a `deb` line.
pub fn url_in(line: &str) -> Option<&str> {
    let rest = line.split_once("] ").map_or(line, |(_, rest)| rest);
    rest.split_whitespace().find(|word| word.contains(':'))
}

fn one_line(line: &str) -> Option<Entry> {
    let text = line.split('#').next()?.trim();
    let (kind, rest) = text.split_once(char::is_whitespace)?;
    let (options, rest) = match rest.trim_start().strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => ("", rest),
    };
    let mut words = rest.split_whitespace();
    Some(Entry {
        text: text.to_owned(),
        is_binary: kind == "deb",
        urls: vec![words.next()?.trim_end_matches('/').to_owned()],
        suites: vec![words.next()?.to_owned()],
        components: words.map(String::from).collect(),
        has_own_trust: options.contains("signed-by") || options.contains("trusted"),
        ..Entry::default()
    })
}

fn stanzas(text: &str) -> Vec<Entry> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let mut entries = Vec::new();
    for lines in lines.collect_vec().split(|line| line.trim().is_empty()) {
        let mut fields: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut name = String::new();
        for line in lines {
            let mut value = *line;
            if !line.starts_with([' ', '\t'])
                && let Some((key, rest)) = line.split_once(':')
            {
                (name, value) = (key.to_lowercase(), rest);
            }
            let words = value.split_whitespace().map(String::from);
            fields.entry(name.clone()).or_default().extend(words);
        }
        let field = |name: &str| fields.get(name).cloned().unwrap_or_default();
        if lines.is_empty() || field("enabled") == ["no"] || field("enabled") == ["false"] {
            continue;
        }
        let urls = field("uris").into_iter();
        entries.push(Entry {
            text: lines.join("\n"),
            is_binary: field("types").contains(&"deb".to_owned()),
            urls: urls.map(|url| url.trim_end_matches('/').into()).collect(),
            suites: field("suites"),
            components: field("components"),
            has_own_trust: fields.contains_key("signed-by") || fields.contains_key("trusted"),
            ..Entry::default()
        });
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIRROR: &str = "deb http://mirror.example/m @SUITE@";

    fn with_mirror(system: &str, files: &[(&str, &str)]) -> String {
        let files = files.iter().map(|(name, text)| format!("{name}\0{text}\0"));
        let own = OwnSources::parse(&format!("{system}\0{}", files.collect::<String>()));
        let files = own.files(&[MIRROR.to_owned()], &[("http://named.example", "x")]);
        files.into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_vendor_stays_in_whatever_file_it_is() {
        let vendor = "deb [arch=amd64] http://vendor.example/ubuntu trixie main\n";
        let stanza =
            "Types: deb\nURIs:\n http://other.example\nSuites: trixie\nSigned-By:\n KEY\n .\n";
        let own = "Types: deb\nURIs: http://site.example/a\nSuites: trixie\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n";
        let mirror = "deb http://mirror.example/m trixie main\n";
        let seen = |files: &[(&str, &str)]| with_mirror("debian\0trixie", files);
        let after_a_sites_mirror = format!("deb http://site.example/debian trixie main\n{vendor}");
        assert_eq!(
            seen(&[("sources.list", &after_a_sites_mirror)]),
            [vendor, mirror].concat()
        );
        assert_eq!(
            seen(&[
                ("sources.list", vendor),
                (
                    "a.list",
                    "# deb http://off.example x y\ndeb http://named.example/ x y"
                ),
                (
                    "debian.sources",
                    &format!("{own}\n{stanza}\n{stanza}Enabled: no")
                ),
            ]),
            [vendor, stanza, mirror].concat()
        );
    }

    #[test]
    fn a_suite_that_was_added_to_the_distribution_comes_from_the_mirror() {
        let own = ["trixie", "trixie-updates", "trixie-backports"]
            .map(|suite| format!("deb http://site.example/d {suite} main\n"));
        assert_eq!(
            with_mirror("debian\0trixie", &[("a.list", &own.concat())]),
            "deb http://mirror.example/m trixie main\ndeb http://mirror.example/m trixie-backports main\n"
        );
    }

    #[test]
    fn a_vendor_is_never_the_main_archive() {
        let own = OwnSources::parse(
            "ubuntu\0noble\0amdgpu.list\0deb http://vendor.example noble main\0\
             ubuntu.sources\0Types: deb\nURIs: http://site.example/u/\nSuites: noble\0",
        );
        assert_eq!(own.main_archive(&[]), Some("http://site.example/u"));
        assert_eq!(
            own.urls_beside(&[MIRROR.to_owned()]),
            ["http://vendor.example"]
        );
    }
}
