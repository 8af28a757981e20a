//! pip's requirements files, read into one flat list. Each line of that list is one of these:
//!
//! - a requirement, with any hashes, and with a local file or folder as its path in the build
//! - `--constrain REQUIREMENT`, for a line of a constraints file
//! - one option under its long name, with its value

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::text::{split_words, without_secrets};

pub const CONSTRAIN: &str = "--constrain ";
pub const NO_DEPS: &str = "--no-deps";
pub const NO_BUILD_ISOLATION: &str = "--no-build-isolation";

const MAX_DEPTH: usize = 8;
const MAX_LINES: usize = 100_000;

/// Each option's long name, its short one, and whether it takes a value.
const OPTIONS: [(&str, &str, bool); 16] = [
    ("--requirement", "-r", true),
    ("--constraint", "-c", true),
    ("--editable", "-e", true),
    ("--index-url", "-i", true),
    ("--extra-index-url", "", true),
    ("--find-links", "-f", true),
    ("--trusted-host", "", true),
    ("--only-binary", "", true),
    ("--no-binary", "", true),
    ("--no-index", "", false),
    ("--pre", "", false),
    ("--prefer-binary", "", false),
    ("--require-hashes", "", false),
    ("--no-cache-dir", "", false),
    (NO_DEPS, "", false),
    (NO_BUILD_ISOLATION, "", false),
];
const ARCHIVES: [&str; 7] = [
    ".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz",
];

/// Where the files that lines name are.
pub trait Files {
    /// The text of a requirements file, or `None` to leave that file for later.
    fn read(&mut self, path: &Path) -> Result<Option<String>>;
    /// The path that a file or a folder has in the build.
    fn place(&mut self, path: &Path) -> Result<String>;
    /// The path in the build of a checkout of `url`.
    fn checkout(&mut self, url: &str, rev: &str) -> Result<String>;
}

/// Reads `text`, and the files that it includes. A relative path starts from `root`, as if pip were run there.
pub fn flatten(text: &str, root: &Path, files: &mut dyn Files) -> Result<Vec<String>> {
    let mut reader = Reader {
        root,
        files,
        lines: Vec::new(),
        lines_read: 0,
    };
    let place = Place {
        folder: root,
        is_constraint: false,
        depth: 0,
    };
    reader.read(text, place)?;
    Ok(reader.lines)
}

/// Whether a line has only a name, versions, extras and markers.
pub fn is_plain(line: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || " ._-[],<>=!~*+;()'\"".contains(c);
    line.starts_with(char::is_alphanumeric) && line.chars().all(is_allowed) && !line.contains(" -")
}

/// Whether a file's name is that of a wheel or a source archive.
pub fn is_archive(name: &str) -> bool {
    ARCHIVES.iter().any(|ending| name.ends_with(ending))
}

/// The lines that matter once the files are pinned. With names alone, pip installs whichever of the files it needs for
/// them. Otherwise it installs every file, and only two options count.
pub fn for_install(lines: &[String]) -> Vec<String> {
    let mut lines = lines.to_vec();
    if !lines.iter().all(|line| is_plain(line)) {
        lines.retain(|line| line == NO_DEPS || line == NO_BUILD_ISOLATION);
    }
    lines
}

/// The project that a line names: `numpy` of `numpy>=2`.
pub fn project_name(line: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let (name, rest) = line.split_at(line.find(|c| !is_in_name(c)).unwrap_or(line.len()));
    (name.starts_with(char::is_alphanumeric) && !rest.starts_with(':')).then_some(name)
}

/// The file that is being read.
#[derive(Clone, Copy)]
struct Place<'a> {
    folder: &'a Path,
    is_constraint: bool,
    depth: usize,
}

struct Reader<'a> {
    root: &'a Path,
    files: &'a mut dyn Files,
    lines: Vec<String>,
    lines_read: usize,
}

impl Reader<'_> {
    fn read(&mut self, text: &str, place: Place<'_>) -> Result<()> {
        for line in logical_lines(text) {
            self.lines_read += 1;
            if self.lines_read > MAX_LINES {
                return Err(Error::input(format!("there are over {MAX_LINES} lines")));
            }
            if let Some(constraint) = line.strip_prefix(CONSTRAIN) {
                self.add_requirement(constraint.trim(), true)?;
            } else if line.starts_with('-') {
                for (option, value) in options_in(&line).map_err(Error::input)? {
                    self.add_option(option, &value, place)?;
                }
            } else {
                self.add_requirement(&line, place.is_constraint)?;
            }
        }
        Ok(())
    }

    fn add_option(&mut self, option: &str, value: &str, place: Place<'_>) -> Result<()> {
        match option {
            "--requirement" | "--constraint" => self.include(option, value, place)?,
            // /src does not ship, so the folder is built and installed like any other.
            "--editable" => self.add_requirement(value, place.is_constraint)?,
            "--no-cache-dir" => {}
            NO_DEPS | NO_BUILD_ISOLATION if place.depth > 0 => {
                return Err(Error::input(format!(
                    "{option} belongs in the recipe's `pip`"
                )));
            }
            _ if value.is_empty() => self.lines.push(option.to_owned()),
            "--find-links" if local_path(value).is_some() => {
                let path = place.folder.join(local_path(value).unwrap_or_default());
                let folder = self.files.place(&path)?;
                self.lines.push(format!("{option} {}", file_url(&folder)));
            }
            _ if value.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c)) => {
                return Err(Error::input(format!(
                    "the value of {option} must be one plain word"
                )));
            }
            _ => self.lines.push(format!("{option} {value}")),
        }
        Ok(())
    }

    fn include(&mut self, option: &str, value: &str, place: Place<'_>) -> Result<()> {
        let Some(path) = local_path(value) else {
            let url = without_secrets(value);
            return Err(
                Error::input(format!("the file at {url} cannot be pinned here"))
                    .help("make it a `url` source, and write `-r /src/NAME/FILE`"),
            );
        };
        if place.depth == MAX_DEPTH {
            return Err(Error::input(format!(
                "files include each other in a cycle, or more than {MAX_DEPTH} deep"
            )));
        }
        let path = place.folder.join(path);
        let Some(text) = self.files.read(&path)? else {
            let later = file_url(&path.to_string_lossy());
            self.lines.push(format!("{option} {later}"));
            return Ok(());
        };
        let inner = Place {
            folder: path.parent().unwrap_or(&path),
            is_constraint: option == "--constraint",
            depth: place.depth + 1,
        };
        let read = self.read(&text, inner);
        read.map_err(|error| match place.depth {
            0 => error.about(path.display()),
            _ => error,
        })
    }

    fn add_requirement(&mut self, line: &str, is_constraint: bool) -> Result<()> {
        let (requirement, options) = line.split_at(line.find(" -").unwrap_or(line.len()));
        let mut options = options
            .split_whitespace()
            .filter(|word| word.starts_with('-'));
        // pip would pass over an index that is written here.
        if let Some(option) = options.find(|word| word.split('=').next() != Some("--hash")) {
            let option = option.split('=').next().unwrap_or_default();
            return Err(
                Error::input(format!("{option} cannot follow a requirement"))
                    .help("only --hash can; give any other option a line of its own"),
            );
        }
        let line = match Location::in_requirement(requirement) {
            Some(location) => self.in_build(&location)? + &line[requirement.len()..],
            None => line.to_owned(),
        };
        let start = if is_constraint { CONSTRAIN } else { "" };
        self.lines.push(format!("{start}{line}"));
        Ok(())
    }

    /// A requirement with a location, as the build has to write it.
    fn in_build(&mut self, location: &Location<'_>) -> Result<String> {
        let Location { name, target, rest } = *location;
        let (address, fragment) = target.split_at(target.find('#').unwrap_or(target.len()));
        let path = if let Some(repository) = address.strip_prefix("git+") {
            let (url, rev) = split_revision(repository);
            self.files.checkout(url, rev)?
        } else if let Some(path) = local_path(address) {
            self.files.place(&self.root.join(path))?
        } else if address.starts_with("http://") || address.starts_with("https://") {
            return Ok(format!("{name}{target}{rest}"));
        } else {
            let url = without_secrets(address);
            return Err(Error::input(format!("{url} cannot be pinned"))
                .help("use an http, https, file or git+ URL"));
        };
        // pip takes extras after a bare path, and a name or a fragment only with a URL.
        if name.is_empty() && fragment.is_empty() && rest.starts_with('[') {
            return Ok(format!("{path}{rest}"));
        }
        Ok(format!("{name}{}{fragment}{rest}", file_url(&path)))
    }
}

/// A requirement that says where its package is.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Location<'a> {
    /// Empty, or such as `name[extra] @ `.
    name: &'a str,
    /// A URL or a path.
    target: &'a str,
    /// Extras and markers.
    rest: &'a str,
}

impl<'a> Location<'a> {
    fn in_requirement(text: &'a str) -> Option<Self> {
        let start = match text.split_once('@') {
            Some((name, rest)) if is_plain(name) && !name.contains(';') => {
                text.len() - rest.trim_start().len()
            }
            _ => 0,
        };
        let (name, after) = text.split_at(start);
        let ends: &[char] = if after.contains("://") {
            &[' ']
        } else {
            &[' ', ';', '[']
        };
        let (target, rest) = after.split_at(after.find(ends).unwrap_or(after.len()));
        (!name.is_empty() || is_archive(target) || target.starts_with('.') || target.contains('/'))
            .then_some(Self { name, target, rest })
    }
}

/// Splits `https://me@host/repository@v1` at the `@` in its path.
fn split_revision(url: &str) -> (&str, &str) {
    let host = url.find("://").map_or(0, |at| at + 3);
    let path = url[host..].find('/').map_or(url.len(), |at| host + at);
    match url[path..].rfind('@') {
        Some(at) => (&url[..path + at], &url[path + at + 1..]),
        None => (url, "HEAD"),
    }
}

/// The path that a word means, unless it is the URL of another machine.
pub fn local_path(word: &str) -> Option<PathBuf> {
    match word.strip_prefix("file:") {
        Some(path) => {
            let path = path
                .strip_prefix("//localhost")
                .or(path.strip_prefix("//"))
                .unwrap_or(path);
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            Some(path.as_ref().into())
        }
        None if word.contains("://") || word.starts_with('$') => None,
        None => Some(word.into()),
    }
}

fn file_url(path: &str) -> String {
    format!("file://{}", path.replace('%', "%25").replace(' ', "%20"))
}

/// The lines without comments, with each that ends in a backslash joined to the next.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut pending = String::new();
    for line in text.lines().flat_map(|line| line.split('\r')).chain([""]) {
        let line = line.trim_end();
        let is_comment = line.trim_start().starts_with('#');
        if let Some(start) = line.strip_suffix('\\').filter(|_| !is_comment) {
            pending += start;
            continue;
        }
        if !is_comment {
            pending += line;
        }
        let joined = std::mem::take(&mut pending).replace('\t', " ");
        let code = joined.split(" #").next().unwrap_or_default().trim();
        if !code.is_empty() {
            lines.push(code.to_owned());
        }
    }
    lines
}

/// Each option by its long name, with its value or an empty one.
fn options_in(line: &str) -> Result<Vec<(&'static str, String)>, String> {
    // An editable requirement may have spaces and quotes of its own.
    if let Some(("-e" | "--editable", requirement)) = line.split_once(' ') {
        let requirement = requirement.trim().trim_matches(['"', '\'']);
        return Ok(vec![("--editable", requirement.to_owned())]);
    }
    let mut options = Vec::new();
    let mut words = split_words(line)?.into_iter();
    while let Some(word) = words.next() {
        let (name, joined) = match word.split_once('=') {
            Some((name, value)) if word.starts_with("--") => (name, value),
            _ if word.starts_with("--") => (word.as_str(), ""),
            _ if word.starts_with('-') => word.split_at_checked(2).unwrap_or((&word, "")),
            _ => {
                let word = without_secrets(&word);
                return Err(format!(
                    "`{word}` follows an option, and needs a line of its own"
                ));
            }
        };
        let is_named = |(long, short, _): &&(&str, &str, bool)| [*long, *short].contains(&name);
        let Some((long, _, takes_value)) = OPTIONS.iter().find(is_named) else {
            return Err(format!("`{name}` is not an option that `pip` takes"));
        };
        let value = match (takes_value, joined) {
            (true, "") => words.next().unwrap_or_default(),
            _ => joined.to_owned(),
        };
        if *takes_value == value.is_empty() {
            let count = if *takes_value { "one" } else { "no" };
            return Err(format!("{long} takes {count} value"));
        }
        options.push((*long, value));
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    struct Folder;

    impl Files for Folder {
        fn read(&mut self, path: &Path) -> Result<Option<String>> {
            Ok(match path.to_str() {
                Some("/r/all/base.txt") => Some("-c ../pins.txt\n-f links\n./lib".to_owned()),
                Some("/r/all/../pins.txt") => Some("numpy<2".to_owned()),
                Some("/r/loop.txt") => Some("-r loop.txt".to_owned()),
                _ => None,
            })
        }

        fn place(&mut self, path: &Path) -> Result<String> {
            Ok(PathBuf::from_iter(path.components()).display().to_string())
        }

        fn checkout(&mut self, url: &str, rev: &str) -> Result<String> {
            Ok(format!("/{}/{rev}", url.replace(['/', ':', '@'], "_")))
        }
    }

    fn flat(text: &str) -> Result<String> {
        Ok(flatten(text, Path::new("/r"), &mut Folder)?.join("\n"))
    }

    #[test]
    fn each_kind_of_line_has_one_spelling() {
        for (text, expected) in [
            (
                "a>=2,<3  # why\r\n\n# b \\\nc; os_name == 'posix'",
                "a>=2,<3\nc; os_name == 'posix'",
            ),
            (
                "a==1 \\\n --hash=sha256:0 \\\n # via b\nb",
                "a==1  --hash=sha256:0\nb",
            ),
            (
                "-ihttps://h/s --pre --no-binary=:all:",
                "--index-url https://h/s\n--pre\n--no-binary :all:",
            ),
            ("-i https://u:${T}@h/s", "--index-url https://u:${T}@h/s"),
            (
                "-r all/base.txt",
                "--constrain numpy<2\n--find-links file:///r/all/links\nfile:///r/lib",
            ),
            (
                "--requirement=/src/a/r.txt",
                "--requirement file:///src/a/r.txt",
            ),
            ("-e .[test]", "/r[test]"),
            ("a-1-py3-none-any.whl", "file:///r/a-1-py3-none-any.whl"),
            (
                "a[b] @ https://u@h/a.zip ; c",
                "a[b] @ https://u@h/a.zip ; c",
            ),
            (
                "a@git+ssh://git@h/a@b/c#subdirectory=d",
                "a@file:///ssh___git_h_a/b/c#subdirectory=d",
            ),
            ("git+https://h/a", "file:///https___h_a/HEAD"),
        ] {
            assert_eq!(flat(text).unwrap(), expected);
            assert_eq!(flat(expected).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_be_pinned_or_would_be_passed_over_is_refused() {
        for (text, why) in [
            ("torch --index-url https://h", "--index-url cannot follow"),
            ("--pre torch", "`torch` follows an option"),
            ("--user", "`--user` is not an option"),
            ("-r", "takes one value"),
            ("-r https://h/r.txt", "cannot be pinned"),
            ("hg+https://h/a", "cannot be pinned"),
            ("-r loop.txt", "in a cycle"),
        ] {
            let error = flat(text).unwrap_err();
            assert!(error.message.contains(why), "{error}");
        }
    }

    #[test]
    fn only_a_requirement_with_a_name_has_one() {
        let lines = ["a.b>=2", "a @ https://h", "https://h/a", "--pre", "/src/a"];
        assert_eq!(
            lines.map(project_name),
            [Some("a.b"), Some("a"), None, None, None]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_text_panics(text in "(-|-e|-r|git\\+|file:|://|[ é@#;=/\\[.\\\\\n'a]){0,12}") {
            let _ = flat(&text);
        }
    }
}
