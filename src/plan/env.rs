//! How the layers of a file system make up its environment.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use super::StepId;
use super::graph::Graph;
use crate::error::{Position, Result};
use crate::oci::image::Env;
use crate::recipe::Layer;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn merge<'a>(base: &Env, layers: impl Iterator<Item = &'a Layer>) -> Env {
    let mut env = base.clone();
    env.entry("PATH".to_owned())
        .or_insert_with(|| DEFAULT_PATH.to_owned());
    for layer in layers {
        env.extend(layer.env.clone());
        for (name, folders) in &layer.paths {
            let value = env.entry(name.clone()).or_default();
            // An empty item would put the current folder on the path.
            let all = folders
                .iter()
                .map(String::as_str)
                .chain(value.split(':'))
                .filter(|folder| !folder.is_empty());
            *value = all.unique().join(":");
        }
    }
    env
}

/// Drops the variables that would send a prefix layer's build to a folder that it cannot write to. Their defaults are
/// in `/tmp`. `enter.sh` makes the folders of those that stay.
pub fn drop_read_only_folders(env: &mut Env) {
    const WRITTEN_TO: [&str; 5] = [
        "HOME",
        "TMPDIR",
        "XDG_CACHE_HOME",
        "XDG_STATE_HOME",
        "XDG_RUNTIME_DIR",
    ];
    env.retain(|name, folder| {
        let is_within = |top: &&str| Path::new(folder).starts_with(top);
        !WRITTEN_TO.contains(&name.as_str()) || ["/tmp", "/build"].iter().any(is_within)
    });
}

/// A layer may override a variable of a layer that it ships with. Between unrelated layers, order would decide by
/// accident.
pub fn refuse_conflicts(
    graph: &Graph<'_>,
    file_system: &[StepId],
    settled: &Env,
    position: &Position,
) -> Result<()> {
    let mut setters: BTreeMap<&String, Vec<(StepId, &String)>> = BTreeMap::new();
    for id in file_system {
        for (name, value) in &graph.layer(*id).env {
            if settled.contains_key(name) {
                continue;
            }
            let standing = setters.entry(name).or_default();
            standing.retain(|(earlier, _)| !graph.ships_with(*id, *earlier));
            standing.push((*id, value));
        }
    }
    for (name, standing) in setters {
        if let Some([(one, a), (other, b)]) =
            standing.windows(2).find(|pair| pair[0].1 != pair[1].1)
        {
            let one = graph.name(*one);
            let other = graph.name(*other);
            return Err(position
                .error(format!(
                    "`{one}` sets {name} to `{a}`, and the unrelated `{other}` sets it to `{b}`"
                ))
                .help("remove one, or make the layer that should win need the other"));
        }
    }
    Ok(())
}
