//! Every type that is stored or printed as JSON. A change here is a change to what users keep, and
//! `snapshots/` shows it.
//!
//! A field that a file must have has no default, and an `Option` is marked `required`. Only a field that
//! older files lack may have `#[serde(default)]`.

pub mod bundle;
pub mod comparison;
mod file;
pub mod history;
pub mod lock;
pub mod output;
pub mod records;
pub mod report;
pub mod sbom;
pub mod timeline;
pub mod triage;

pub use self::file::parse_versioned;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A small JSON file in the store, found by its kind and a key.
pub trait Record: Serialize + DeserializeOwned {
    /// The folder under `records/`.
    const KIND: &'static str;
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;
    use serde_json::Value;

    use super::*;
    use crate::model::report::Report;
    use crate::model::{bench, tree};

    /// A line for each type, with its fields' names and types and those that are required.
    macro_rules! shapes {
        ($settings:expr => $($type:ty),* $(,)?) => {{
            let mut generator = $settings.into_generator();
            $(generator.subschema_for::<$type>();)*
            let mut text = String::new();
            for (name, mut schema) in generator.take_definitions(true) {
                drop_comments(&mut schema);
                text += &format!("{name}: {schema}\n").replace("#/$defs/", "").replace('"', "");
            }
            text
        }};
    }

    fn drop_comments(schema: &mut Value) {
        match schema {
            Value::Object(keys) => {
                keys.retain(|key, value| {
                    !(key == "description" && value.is_string() || key == "minimum")
                });
                keys.values_mut().for_each(drop_comments);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_comments),
            _ => {}
        }
    }

    #[test]
    fn stored() {
        use lock::*;
        use records::*;
        insta::assert_snapshot!(shapes!(SchemaSettings::default().for_serialize() =>
            Report, report::MatrixReport, bundle::BundleManifest, LockFile, PackagesPin, ImagePin, DownloadPin, CommitPin, DescribePin, FetchPin, ContentPin,
            StoreHeader, LayerRecord, BuildHistory, WorkspaceRecord, TaggedImage, PulledImage, Sandbox, ImageFacts, PackedLayer, PushedTo,
            ObjectIndex, UsedObjects, KubeNamespace, StatCache, Unchanged, BisectProgress, tree::WholeSnapshot, tree::EditedSnapshot, timeline::TraceEvent,
        ));
    }

    #[test]
    fn printed() {
        use output::*;
        insta::assert_snapshot!(shapes!(SchemaSettings::default().for_serialize() =>
            BuildOutput, PlanOutput, VerifyOutput, LockOutput, JudgeOutput, DryRunOutput, ReplayOutput, BisectOutput,
            PushOutput, ExportOutput, InspectOutput, DoctorOutput, GcOutput, InitOutput, ErrorOutput,
            triage::TriageOutput, ListOutput, history::HistoryOutput, comparison::Comparison, sbom::Spdx, sbom::Provenance,
        ));
    }

    #[test]
    fn a_missing_or_unknown_limit_is_an_error() {
        let settings = serde_json::to_value(bench::Settings::default()).unwrap();
        let read = |edit: fn(&mut serde_json::Map<String, Value>) -> Option<Value>| {
            let mut settings = settings.clone();
            edit(settings.as_object_mut().unwrap());
            serde_json::from_value::<bench::Settings>(settings)
                .map(drop)
                .map_err(|error| error.to_string())
        };
        assert_eq!(read(|_| None), Ok(()));
        assert_eq!(
            read(|keys| keys.remove("expect")),
            Err("missing field `expect`".to_owned())
        );
        assert!(
            read(|keys| keys.insert("stall_limit".into(), 1.into()))
                .unwrap_err()
                .contains("unknown field")
        );
    }
}
