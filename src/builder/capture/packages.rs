//! Cuts a layer of packages from just its changed files, in the layer's order. An engine hands over whole folders, so
//! there a few new libraries would cost all of `/usr/lib`.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::allowed;
use super::cut::Cut;
use super::listing::Listing;
use super::own_tar::read_with_own_tar;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::spool::InOrder;
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, EntryPath};
use crate::runtime::docker::EngineContainer;
use crate::store::packed::LayerWriter;

/// `None` unless the container's `tar` gives exactly what the listing has.
pub fn capture(
    writer: LayerWriter<'_>,
    container: &EngineContainer,
    mut cut: Cut,
    Listing(listed): &Listing,
    task: &Task,
) -> Result<Option<Blob>> {
    for (path, entry) in listed {
        cut.note(path, entry);
    }
    let mut parts = BTreeMap::new();
    for (path, entry) in cut.bare_entries()? {
        parts.insert(path, Part::Bare(entry));
    }
    let mut wanted = Vec::new();
    for path in cut.written {
        if let Some(entry) = listed.get(&allowed(path.clone())?)
            && !parts.contains_key(&path)
        {
            wanted.push(path.clone());
            parts.insert(path, Part::Wanted(entry.clone()));
        }
    }
    read_with_own_tar(container, &wanted, task, |archive| {
        writer.put(|out| merge(parts, archive, out))
    })
}

enum Part {
    Bare(Entry),
    /// As the listing has it.
    Wanted(Entry),
}

/// Writes a layer of `parts`, taking each that is wanted from `archive`.
fn merge(parts: BTreeMap<EntryPath, Part>, archive: impl Read, out: impl Write) -> Result<()> {
    let unlike =
        |path: &EntryPath| Error::environment(format!("tar did not give /{path} as listed"));
    let mut layer = InOrder::new(out);
    let mut add = |path: EntryPath, entry: Entry, content: &mut dyn Read| {
        let is_added = layer.add(path.clone(), entry, content)?;
        is_added.then_some(()).ok_or_else(|| unlike(&path))
    };
    let mut parts = parts.into_iter();
    tar::read(archive, |path, entry, content| {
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
        merge(parts.into(), &archive[..], &mut layer)?;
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
