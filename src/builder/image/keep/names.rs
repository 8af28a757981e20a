//! The files that ship for their names: those that a glob of `keep` matches, and licences.

use std::sync::LazyLock;

use globset::Glob;
use regex::bytes::Regex;

use super::listing::Kind;
use super::tree::{NodeId, ROOT, Tree};
use crate::oci::EntryPath;

#[derive(Default)]
pub struct Named {
    pub entries: Vec<NodeId>,
    /// The links and folders through which the glob reaches them.
    pub passed: Vec<NodeId>,
}

/// A layer's entries that a glob matches, with all that lies in a folder that it matches. The part of the glob before
/// its first wildcard may lead through links, as `/opt/rocm/lib` does in AMD's packages.
pub fn named_by(tree: &Tree<'_>, layer: usize, glob: &Glob) -> Named {
    let text = glob.glob();
    let literal = match text.find(['*', '?', '[', '{', '\\']) {
        Some(wildcard) => &text[..text[..wildcard].rfind('/').unwrap_or(0)],
        None => text,
    };
    let Some(start) = tree.resolve(ROOT, literal.as_bytes()) else {
        return Named::default();
    };
    let mut named = Named {
        entries: Vec::new(),
        passed: start.passed,
    };
    if literal == text {
        named.entries = tree.beneath(start.end);
        // The link itself, whose folder may be the `$ORIGIN` of what it leads to.
        named.entries.extend(link_at(tree, text));
    } else {
        let matcher = glob.compile_matcher();
        let mut pending = vec![(start.end, literal.to_owned())];
        while let Some((id, path)) = pending.pop() {
            if id != start.end && matcher.is_match(&path) {
                named.entries.extend(tree.beneath(id));
                continue;
            }
            for (name, child) in &tree.nodes[id].children {
                pending.push((*child, format!("{path}/{}", String::from_utf8_lossy(name))));
            }
        }
    }
    named.entries.retain(|id| tree.nodes[*id].layer == layer);
    named
}

fn link_at(tree: &Tree<'_>, path: &str) -> Option<NodeId> {
    let (folder, name) = path.rsplit_once('/')?;
    let id = tree.child(tree.resolve(ROOT, folder.as_bytes())?.end, name.as_bytes())?;
    matches!(tree.nodes[id].kind, Kind::Symlink(_)).then_some(id)
}

/// Whether an entry is the text of a licence, or a notice that one asks to have passed on.
pub fn is_licence(path: &EntryPath, kind: &Kind) -> bool {
    static LICENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let word =
            "(un)?licen[cs]es?|copying[0-9]*|copyrights?|notices?|eula|third.?party.?notices?";
        Regex::new(&format!("(?i-u)/licen[cs]es/|[/._-]({word})([._-][^/]*)?$")).ok()
    });
    static CODE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?-u)\.(h|hpp|c|cpp|inc|py|pyc|pyi|cmake|a|o)$").ok());
    let matches = |pattern: &Option<Regex>| {
        pattern
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(path.as_bytes()))
    };
    matches!(kind, Kind::File(_) | Kind::Symlink(_)) && matches(&LICENCE) && !matches(&CODE)
}
