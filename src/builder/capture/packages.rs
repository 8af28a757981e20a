//! The quick way to a layer of packages: from just its changed files, in the layer's order.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};

use super::diff::LayerDiff;
use super::{Capture, allowed};
use crate::error::{Error, Result};
use crate::oci::spool::InOrder;
use crate::oci::tar::{Entry, Node};
use crate::oci::{Blob, EntryPath};
use crate::runtime::{Entries, Listed, Wanted};

impl Capture<'_> {
    /// `None` unless the runtime gives exactly what is `listed`.
    pub(super) fn packages(&self, mut diff: LayerDiff, listed: &Listed) -> Result<Option<Blob>> {
        for (path, entry) in listed {
            diff.note(path, entry);
        }
        let mut parts = BTreeMap::new();
        for (path, entry) in diff.bare_entries()? {
            parts.insert(path, Part::Bare(entry));
        }
        let mut wanted = BTreeSet::new();
        for path in diff.written {
            if let Some(entry) = listed.get(&allowed(path.clone())?)
                && !parts.contains_key(&path)
            {
                wanted.insert(path.clone());
                parts.insert(path, Part::Wanted(entry.clone()));
            }
        }
        // After any failure the slow way is tried, which reports it if it lasts.
        let write =
            |entries: Entries<'_>| Ok(self.writer.put(|out| merge(&parts, entries, out)).ok());
        self.container
            .stream_layer(Wanted::Files(&wanted), self.task, &write)
    }
}

#[derive(Clone)]
enum Part {
    /// An entry with no content to read.
    Bare(Entry),
    /// A file to take from the container, as the listing has it.
    Wanted(Entry),
}

/// Writes a layer of `parts`, taking each that is wanted from `entries`.
fn merge(parts: &BTreeMap<EntryPath, Part>, entries: Entries<'_>, out: impl Write) -> Result<()> {
    let unlike = |path: &EntryPath| Error::environment(format!("/{path} is not as listed"));
    let mut layer = InOrder::new(out);
    let mut add = |path: EntryPath, entry: Entry, content: &mut dyn Read| {
        let is_added = layer.add(path.clone(), entry, content)?;
        is_added.then_some(()).ok_or_else(|| unlike(&path))
    };
    let mut parts = parts.clone().into_iter();
    entries(&mut |path, entry, content| {
        for (next, part) in parts.by_ref() {
            match part {
                Part::Bare(bare) => add(next, bare, &mut io::empty())?,
                Part::Wanted(listed) if next == path && is_as_listed(&entry, &listed) => {
                    return add(path, entry, content);
                }
                Part::Wanted(_) => return Err(unlike(&next)),
            }
        }
        Err(unlike(&path))
    })?;
    for (path, part) in parts {
        match part {
            Part::Bare(bare) => add(path, bare, &mut io::empty())?,
            Part::Wanted(_) => return Err(unlike(&path)),
        }
    }
    layer.finish()
}

fn is_as_listed(entry: &Entry, listed: &Entry) -> bool {
    let size = match &entry.node {
        Node::Dir | Node::HardLink(_) => return false,
        Node::Symlink(target) => target.len() as u64,
        _ => entry.size(),
    };
    (size, entry.mode, entry.uid, entry.gid) == (listed.size(), listed.mode, listed.uid, listed.gid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::tar;

    fn merged(files: &[(&str, &str)]) -> Result<Vec<String>> {
        let parts = [
            ("a", Part::Bare(Entry::dir())),
            ("a/one", Part::Wanted(Entry::file(1))),
            ("a/two", Part::Wanted(Entry::file(2))),
            ("b", Part::Bare(Entry::dir())),
        ];
        let parts = parts.map(|(path, part)| (EntryPath::new(path).unwrap(), part));
        let mut archive = Vec::new();
        let mut writer = tar::Writer::new(&mut archive);
        for (path, content) in files {
            writer.file(path, content.as_bytes())?;
        }
        writer.finish()?;

        let mut layer = Vec::new();
        let entries: Entries<'_> = &mut |visit| tar::read(&archive[..], visit);
        merge(&parts.into(), entries, &mut layer)?;
        let mut entries = Vec::new();
        tar::read(&layer[..], |path, _, content| {
            entries.push(format!("{path}:{}", io::read_to_string(content)?));
            Ok(())
        })?;
        Ok(entries)
    }

    #[test]
    fn only_exactly_the_listed_files_make_a_layer() {
        let [one, two] = [("a/one", "1"), ("a/two", "22")];
        assert_eq!(
            merged(&[one, two]).unwrap(),
            ["a:", "a/one:1", "a/two:22", "b:"]
        );
        for wrong in [
            &[][..],
            &[one],
            &[two],
            &[two, one],
            &[one, ("a/two", "2")],
            &[one, two, ("c", "")],
        ] {
            assert!(merged(wrong).is_err(), "{wrong:?}");
        }
    }
}
