//! Reads the files of `--kube-patch`, and merges them into a Pod.

use std::path::Path;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::rt::file::read_text;

pub fn read(path: &Path) -> Result<Value> {
    let patch: Value = serde_saphyr::from_str(&read_text(path, 1 << 20)?)
        .map_err(|error| Error::input(format!("{}: {error}", path.display())))?;
    if !patch.is_object() {
        return Err(
            Error::input(format!("{} is not a part of a Pod", path.display()))
                .help("start it with `metadata:` or `spec:`"),
        );
    }
    Ok(patch)
}

/// Mappings merge, and a null removes its key. In a list, an item merges with the one that has its name or mount path,
/// or else is appended.
pub fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(keys), Value::Object(changes)) => {
            for (key, change) in changes {
                match (keys.get_mut(key), change) {
                    (_, Value::Null) => drop(keys.remove(key)),
                    (Some(Value::Array(items)), Value::Array(changes)) => {
                        merge_list(key, items, changes)
                    }
                    (Some(value), _) => merge(value, change),
                    (None, _) => drop(keys.insert(key.clone(), change.clone())),
                }
            }
        }
        (target, _) => *target = patch.clone(),
    }
}

fn merge_list(key: &str, items: &mut Vec<Value>, changes: &[Value]) {
    if !changes.iter().any(Value::is_object) {
        return *items = changes.to_vec();
    }
    let identity = if key == "volumeMounts" {
        "mountPath"
    } else {
        "name"
    };
    for change in changes {
        let same = items
            .iter()
            .position(|item| !item[identity].is_null() && item[identity] == change[identity]);
        match (same, key) {
            // A container with no image cannot be a new one, so it patches the bench's, whatever its name.
            (None, "containers") if change["image"].is_null() && !items.is_empty() => {
                let name = items[0]["name"].clone();
                merge(&mut items[0], change);
                merge(&mut items[0], &serde_json::json!({"name": name}));
            }
            // A volume has only one source.
            (Some(index), "volumes") => items[index] = change.clone(),
            (Some(index), _) => merge(&mut items[index], change),
            (None, _) => items.push(change.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_merge_by_what_their_items_are_for() {
        let mut pod = json!({"gone": 1, "drop": ["ALL"], "volumes": [{"name": "a", "emptyDir": {}}], "containers": [{"name": "bench", "image": "i"}]});
        merge(
            &mut pod,
            &json!({
                "gone": null, "drop": [], "volumes": [{"name": "a", "nfs": {}}, {"name": "b"}],
                "containers": [{"name": "main", "tty": false}, {"name": "side", "image": "j"}],
            }),
        );
        assert_eq!(
            pod,
            json!({
                "drop": [], "volumes": [{"name": "a", "nfs": {}}, {"name": "b"}],
                "containers": [{"name": "bench", "image": "i", "tty": false}, {"name": "side", "image": "j"}],
            })
        );
    }
}
