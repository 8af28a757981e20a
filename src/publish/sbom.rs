//! A stack as an SPDX bill of materials, and as SLSA provenance. Both depend on the stack alone.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::build::stack::Stack;
use crate::oci::Digest;
use crate::oci::image::architecture;
use crate::source::ArchiveFile;

fn checksum(digest: &Digest) -> Value {
    json!([{"algorithm": "SHA256", "checksumValue": digest.hex()}])
}

fn purl(stack: &Stack, package: &ArchiveFile) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'~');
    let vendor = if stack.base.description.contains("ubuntu") { "ubuntu" } else { "debian" };
    let arch = if package.file.ends_with("_all.deb") { "all".to_owned() } else { architecture() };
    format!(
        "pkg:deb/{vendor}/{}@{}?arch={arch}",
        utf8_percent_encode(&package.name, ESCAPED),
        utf8_percent_encode(&package.version, ESCAPED)
    )
}

/// SPDX 2.3. What was only needed to build the image is listed as such.
pub fn spdx(stack: &Stack, config: &Digest) -> Value {
    let (mut packages, mut relationships) = (Vec::new(), Vec::new());
    let mut add = |mut package: Value, parent: &str, ships: bool| {
        let id = format!("SPDXRef-{}", packages.len());
        package["SPDXID"] = json!(id);
        package["filesAnalyzed"] = json!(false);
        if package["downloadLocation"].is_null() {
            package["downloadLocation"] = json!("NOASSERTION");
        }
        packages.push(package);
        let (from, kind, to) = match (parent, ships) {
            ("SPDXRef-DOCUMENT", _) => (parent, "DESCRIBES", id.as_str()),
            (_, true) => (parent, "CONTAINS", id.as_str()),
            (_, false) => (id.as_str(), "BUILD_DEPENDENCY_OF", parent),
        };
        relationships
            .push(json!({"spdxElementId": from, "relationshipType": kind, "relatedSpdxElement": to}));
        id
    };
    let deb = |package: &ArchiveFile| {
        let reference = json!({"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": purl(stack, package)});
        json!({"name": package.name, "versionInfo": package.version, "checksums": checksum(&package.sha256), "externalRefs": [reference]})
    };
    let image = add(
        json!({"name": stack.name, "versionInfo": config, "primaryPackagePurpose": "CONTAINER"}),
        "SPDXRef-DOCUMENT",
        true,
    );
    let base = add(
        json!({"name": stack.base.description, "primaryPackagePurpose": "OPERATING_SYSTEM"}),
        &image,
        true,
    );
    stack.base.packages.iter().for_each(|package| drop(add(deb(package), &base, true)));
    for layer in &stack.layers {
        let described = json!({"name": format!("layer {}", layer.name), "checksums": checksum(&layer.shipped.unwrap_or(layer.diff_id))});
        let id = add(described, &image, layer.shipped.is_some());
        layer.packages.iter().for_each(|package| drop(add(deb(package), &id, true)));
        for source in &layer.sources {
            let mut package = json!({"name": source.name, "versionInfo": source.commit.as_ref().unwrap_or(&source.version), "primaryPackagePurpose": "SOURCE"});
            // As `downloadLocation`, validators take only some URLs.
            source.url.iter().for_each(|url| package["sourceInfo"] = json!(format!("fetched from {url}")));
            source.sha256.iter().for_each(|sha256| package["checksums"] = checksum(sha256));
            add(package, &id, true);
        }
    }
    json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": stack.name,
        "documentNamespace": format!("urn:rocstack:sbom:{}", config.hex()),
        // The image's own time, so that the same image has the same document.
        "creationInfo": {"created": crate::oci::EPOCH_TEXT, "creators": [format!("Tool: rocstack-{}", stack.rocstack)]},
        "packages": packages,
        "relationships": relationships,
    })
}

/// An in-toto statement about the manifest if there is one, and else about the config.
pub fn provenance(stack: &Stack, config: &Digest, manifest: Option<&Digest>) -> Value {
    let mut dependencies =
        vec![json!({"name": stack.base.description, "digest": {"rocstackKey": stack.base.key.hex()}})];
    for source in stack.layers.iter().flat_map(|layer| &layer.sources) {
        let mut dependency = json!({"name": source.name, "digest": {"rocstackContent": source.content.hex()}, "annotations": {"patches": source.patches}});
        source.url.iter().for_each(|url| dependency["uri"] = json!(url));
        source.commit.iter().for_each(|commit| dependency["digest"]["gitCommit"] = json!(commit));
        source.sha256.iter().for_each(|sha256| dependency["digest"]["sha256"] = json!(sha256.hex()));
        dependencies.push(dependency);
    }
    let layers = stack.layers.iter().map(|layer| json!({"name": layer.name, "key": layer.key, "diffId": layer.diff_id, "shipped": layer.shipped}));
    let unpinned = stack
        .layers
        .iter()
        .filter_map(|layer| Some(json!({"layer": layer.name, "why": layer.unpinned.as_ref()?})));
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": stack.name, "digest": {"sha256": manifest.unwrap_or(config).hex()}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:rocstack:build:1",
                "externalParameters": {"recipe": stack.name, "params": stack.params},
                "internalParameters": {"configDigest": config, "layers": Vec::from_iter(layers), "unpinned": Vec::from_iter(unpinned)},
                "resolvedDependencies": dependencies,
            },
            "runDetails": {"builder": {"id": "urn:rocstack", "version": {"rocstack": stack.rocstack}}},
        },
    })
}
