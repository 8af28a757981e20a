//! Says in words how a layer's inputs differ from those of its last build.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::model::key::{LayerInputs, Method};
use crate::oci::Digest;

/// How many files, packages or variables are named before the rest are counted.
const NAMED: usize = 5;

/// The layers of a file system, each with its diff ID.
pub type Parents = [(String, Digest)];

/// "a changed", "b added", "c removed", and a count of any more.
pub fn differences<K: Ord + Display, V: PartialEq>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> Vec<String> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    let difference = |key: &K| match (old.get(key), new.get(key)) {
        (None, _) => Some(format!("{key} added")),
        (_, None) => Some(format!("{key} removed")),
        (old, new) => (old != new).then(|| format!("{key} changed")),
    };
    let mut all: Vec<String> = keys.into_iter().filter_map(difference).collect();
    if all.len() > NAMED + 1 {
        let more = all.drain(NAMED..).count();
        all.push(format!("and {more} more"));
    }
    all
}

/// The changes in a layer's own inputs. `files` compares two source trees, if it still can.
pub fn own(
    old: &LayerInputs,
    new: &LayerInputs,
    files: impl Fn(&Digest, &Digest) -> Vec<String>,
) -> Vec<String> {
    let plain = [
        (old.version != new.version, "the layer format changed"),
        (old.platform != new.platform, "platform changed"),
        (old.prefix != new.prefix, "prefix changed"),
        (old.run != new.run, "run changed"),
        (requirements(old) != requirements(new), "pip changed"),
        (old.secrets != new.secrets, "secrets changed"),
        (old.ccache != new.ccache, "ccache changed"),
        (old.network != new.network, "network changed"),
        (
            old.workdir != new.workdir && old.sources.keys().eq(new.sources.keys()),
            "the first source changed",
        ),
        (
            old.method != Method::Clean && new.method == Method::Clean,
            "the last build was not a clean one",
        ),
        (
            old.method != new.method && matches!(new.method, Method::Prebuilt(_)),
            "the prebuilt folder changed",
        ),
    ];
    let mut reasons = Vec::new();
    for (differs, why) in plain {
        if differs {
            reasons.push(why.to_owned());
        }
    }
    for what in differences(&old.packages, &new.packages) {
        reasons.push(format!("packages: {what}"));
    }
    if let (Some(old), Some(new)) = (&old.pip, &new.pip) {
        for what in differences(&old.builds, &new.builds) {
            reasons.push(format!("wheels to build: {what}"));
        }
    }
    for name in old.sources.keys() {
        if !new.sources.contains_key(name) {
            reasons.push(format!("source {name} removed"));
        }
    }
    for (name, source) in &new.sources {
        let Some(before) = old.sources.get(name) else {
            reasons.push(format!("source {name} added"));
            continue;
        };
        if before.content != source.content {
            match &files(&before.content, &source.content)[..] {
                [] => reasons.push(format!("source {name} changed")),
                files => reasons.extend(files.iter().map(|what| format!("source {name}: {what}"))),
            }
        }
        if before.patches != source.patches {
            reasons.push(format!("source {name}: patches changed"));
        }
    }
    reasons
}

fn requirements(inputs: &LayerInputs) -> Option<&[String]> {
    Some(&inputs.pip.as_ref()?.requirements)
}

/// The changes in what a layer is built on.
pub fn inherited(old: (&LayerInputs, &Parents), new: (&LayerInputs, &Parents)) -> Vec<String> {
    let mut reasons = Vec::new();
    if old.0.parents != new.0.parents {
        let by_name = |layers: &Parents| layers.iter().cloned().collect::<BTreeMap<_, _>>();
        for what in differences(&by_name(old.1), &by_name(new.1)) {
            reasons.push(format!("beneath it: {what}"));
        }
        if reasons.is_empty() {
            reasons.push("the layers beneath it changed order".to_owned());
        }
    }
    if let (Some(old), Some(new)) = (&old.0.pip, &new.0.pip)
        && old.shipped != new.shipped
        && reasons.is_empty()
    {
        reasons.push("what ships beneath it changed".to_owned());
    }
    for what in differences(&old.0.env, &new.0.env) {
        reasons.push(format!("env: {what}"));
    }
    reasons
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::key::tests::inputs;

    #[test]
    fn each_change_is_named() {
        let mut new = LayerInputs {
            run: None,
            packages: BTreeMap::new(),
            ..inputs()
        };
        new.sources
            .values_mut()
            .for_each(|source| source.content = Digest::of("edited"));
        assert_eq!(
            own(&inputs(), &new, |_, _| vec!["src/init.cc changed".into()]),
            [
                "run changed",
                "packages: gcc removed",
                "source rccl: src/init.cc changed"
            ]
        );
    }

    #[test]
    fn a_long_list_is_counted() {
        let many: BTreeMap<_, _> = (0..9).map(|n| (n, ())).collect();
        assert_eq!(
            differences(&BTreeMap::new(), &many)[4..],
            ["4 added", "and 4 more"]
        );
    }
}
