//! The parts of SPDX 2.3 and of SLSA provenance 1 that rocstack writes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::oci::Digest;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spdx {
    pub spdx_version: &'static str,
    pub data_license: &'static str,
    #[serde(rename = "SPDXID")]
    pub id: &'static str,
    pub name: String,
    pub document_namespace: String,
    pub creation_info: CreationInfo,
    pub packages: Vec<SpdxPackage>,
    pub relationships: Vec<Relationship>,
}

#[derive(Serialize, JsonSchema)]
pub struct CreationInfo {
    pub created: &'static str,
    pub creators: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpdxPackage {
    #[serde(rename = "SPDXID")]
    pub id: String,
    pub name: String,
    pub files_analyzed: bool,
    pub download_location: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_info: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_package_purpose: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_info: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checksums: Vec<Checksum>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub external_refs: Vec<ExternalRef>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checksum {
    pub algorithm: &'static str,
    pub checksum_value: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalRef {
    pub reference_category: &'static str,
    pub reference_type: &'static str,
    pub reference_locator: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Relationship {
    pub spdx_element_id: String,
    pub relationship_type: &'static str,
    pub related_spdx_element: String,
}

/// An in-toto statement.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    #[serde(rename = "_type")]
    pub kind: &'static str,
    pub subject: Vec<Resource>,
    pub predicate_type: &'static str,
    pub predicate: Predicate,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Resource {
    pub name: String,
    pub digest: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Patches>,
}

#[derive(Serialize, JsonSchema)]
pub struct Patches {
    pub patches: Vec<Digest>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Predicate {
    pub build_definition: BuildDefinition,
    pub run_details: RunDetails,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BuildDefinition {
    pub build_type: &'static str,
    pub external_parameters: ExternalParameters,
    pub internal_parameters: InternalParameters,
    pub resolved_dependencies: Vec<Resource>,
}

#[derive(Serialize, JsonSchema)]
pub struct ExternalParameters {
    pub recipe: String,
    pub params: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InternalParameters {
    pub config_digest: Digest,
    pub layers: Vec<LayerDigests>,
    pub unpinned: Vec<UnpinnedLayer>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LayerDigests {
    pub name: String,
    pub key: Digest,
    pub diff_id: Digest,
    pub shipped: Option<Digest>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnpinnedLayer {
    pub layer: String,
    pub why: String,
}

#[derive(Serialize, JsonSchema)]
pub struct RunDetails {
    pub builder: BuilderId,
}

#[derive(Serialize, JsonSchema)]
pub struct BuilderId {
    pub id: &'static str,
    pub version: BTreeMap<&'static str, String>,
}
