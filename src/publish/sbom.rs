//! A stack as an SPDX bill of materials, and as SLSA provenance. Both depend on the stack alone.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::format::sbom::{
    BuildDefinition, BuilderId, Checksum, CreationInfo, ExternalParameters, ExternalRef,
    InternalParameters, LayerDigests, Patches, Predicate, Provenance, Relationship, Resource,
    RunDetails, Spdx, SpdxPackage, UnpinnedLayer,
};
use crate::model::stack::{ArchiveFile, BaseInfo, InstalledPackage, SourceInfo, Stack, System};
use crate::oci::image::architecture;
use crate::oci::{Digest, EPOCH_TEXT};

const DOCUMENT: &str = "SPDXRef-DOCUMENT";
/// The characters to escape in the parts of a package URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'~');

/// The bill of materials. A layer that does not ship is listed as a build dependency.
pub fn spdx(stack: &Stack, config: &Digest) -> Spdx {
    let mut spdx = Spdx {
        spdx_version: "SPDX-2.3",
        data_license: "CC0-1.0",
        id: DOCUMENT,
        name: stack.name.clone(),
        document_namespace: format!("urn:rocstack:sbom:{}", config.hex()),
        // The image's own time, so that the same image has the same document.
        creation_info: CreationInfo {
            created: EPOCH_TEXT,
            creators: vec![format!("Tool: rocstack-{}", stack.rocstack)],
        },
        packages: Vec::new(),
        relationships: Vec::new(),
    };
    let image = SpdxPackage {
        version_info: Some(config.to_string()),
        primary_package_purpose: Some("CONTAINER"),
        ..package(&stack.name)
    };
    let image = add(&mut spdx, image, Link::DescribedBy(DOCUMENT));
    let mut entry = package(&stack.base.description);
    if let Some(System { id, version }) = system(stack) {
        entry = package(&id);
        entry.version_info = Some(version);
        entry.source_info = Some(stack.base.description.clone());
        // Trivy knows the system by the start of its id.
        entry.id = "SPDXRef-OperatingSystem".to_owned();
    }
    let base = add_base(&mut spdx, stack, &stack.base, entry, Link::PartOf(&image));
    if let Some(base) = &stack.build_base {
        let entry = package(&base.description);
        add_base(&mut spdx, stack, base, entry, Link::UsedToBuild(&image));
    }
    for package in &stack.other_packages {
        add(
            &mut spdx,
            installed(stack, package, None),
            Link::PartOf(&base),
        );
    }
    for layer in &stack.layers {
        let checksums = checksums(&layer.shipped.unwrap_or(layer.diff_id));
        let link = if layer.shipped.is_some() {
            Link::PartOf(&image)
        } else {
            Link::UsedToBuild(&image)
        };
        let mut entry = package(&format!("layer {}", layer.name));
        entry.checksums = checksums;
        let id = add(&mut spdx, entry, link);
        for file in &layer.packages {
            let package = if layer.prefix.is_some() {
                wheel(file)
            } else {
                deb(stack, file)
            };
            add(&mut spdx, package, Link::PartOf(&id));
        }
        // A project's version may change with no new pin, so its source's commit has to stand for that.
        for name in &layer.projects {
            let purl = format!("pkg:pypi/{}", utf8_percent_encode(name, ESCAPED));
            let mut project = with_purl(name, "", purl);
            project.version_info = None;
            add(&mut spdx, project, Link::PartOf(&id));
        }
        for file in &layer.build_wheels {
            add(&mut spdx, wheel(file), Link::UsedToBuild(&id));
        }
        for each in &layer.sources {
            add(&mut spdx, source(each), Link::PartOf(&id));
        }
    }
    spdx
}

/// A stack of an earlier format names its distribution only in its base's description.
fn system(stack: &Stack) -> Option<System> {
    stack.system.clone().or_else(|| {
        let version = stack.base.description.strip_prefix("debian ")?.to_owned();
        let id = "debian".to_owned();
        Some(System { id, version })
    })
}

fn add_base(
    spdx: &mut Spdx,
    stack: &Stack,
    base: &BaseInfo,
    mut entry: SpdxPackage,
    link: Link<'_>,
) -> String {
    entry.primary_package_purpose = Some("OPERATING_SYSTEM");
    let id = add(spdx, entry, link);
    for file in &base.packages {
        add(spdx, deb(stack, file), Link::PartOf(&id));
    }
    id
}

/// How a package belongs to the element with this id.
enum Link<'a> {
    DescribedBy(&'a str),
    PartOf(&'a str),
    UsedToBuild(&'a str),
}

/// Adds a package and its relationship, and returns the package's id.
fn add(spdx: &mut Spdx, mut package: SpdxPackage, link: Link<'_>) -> String {
    if package.id.is_empty() {
        package.id = format!("SPDXRef-{}", spdx.packages.len());
    }
    let id = package.id.clone();
    spdx.packages.push(package);
    let (from, relationship_type, to) = match link {
        Link::DescribedBy(other) => (other, "DESCRIBES", id.as_str()),
        Link::PartOf(other) => (other, "CONTAINS", id.as_str()),
        Link::UsedToBuild(other) => (id.as_str(), "BUILD_DEPENDENCY_OF", other),
    };
    spdx.relationships.push(Relationship {
        spdx_element_id: from.to_owned(),
        relationship_type,
        related_spdx_element: to.to_owned(),
    });
    id
}

fn package(name: &str) -> SpdxPackage {
    SpdxPackage {
        name: name.to_owned(),
        download_location: "NOASSERTION",
        ..Default::default()
    }
}

fn checksums(digest: &Digest) -> Vec<Checksum> {
    vec![Checksum {
        algorithm: "SHA256",
        checksum_value: digest.hex(),
    }]
}

fn deb(stack: &Stack, file: &ArchiveFile) -> SpdxPackage {
    let architecture = file.architecture().map_or_else(architecture, String::from);
    let package = InstalledPackage {
        name: file.name.clone(),
        version: file.version.clone(),
        architecture,
    };
    // Debian's and Ubuntu's pools have a folder for each source.
    let in_pool = match file.file.split('/').collect::<Vec<_>>()[..] {
        ["pool", .., letter, source, _] if source.starts_with(letter) => Some(source),
        _ => None,
    };
    SpdxPackage {
        checksums: checksums(&file.sha256),
        ..installed(stack, &package, in_pool)
    }
}

/// Advisories are filed by the distribution's release and by the source package, so a scanner needs both.
fn installed(stack: &Stack, installed: &InstalledPackage, in_pool: Option<&str>) -> SpdxPackage {
    let encode = |part: &str| utf8_percent_encode(part, ESCAPED).to_string();
    let InstalledPackage {
        name,
        version,
        architecture,
    } = installed;
    let system = system(stack);
    let mut others = stack.other_packages.iter();
    let vendor = match &system {
        Some(system) => &system.id,
        None if others.any(|package| package.name == "ubuntu-keyring") => "ubuntu",
        None => "debian",
    };
    let [vendor, own, number, architecture] = [vendor, name, version, architecture].map(encode);
    let mut purl = format!("pkg:deb/{vendor}/{own}@{number}?arch={architecture}");
    if let Some(system) = &system {
        purl += &format!("&distro={vendor}-{}", encode(&system.version));
    }
    let source = stack.source_packages.get(name).map(String::as_str);
    let source = source.or(in_pool).unwrap_or(name).trim_end_matches(')');
    if source != name {
        purl += &format!("&upstream={}", encode(&source.replace(" (", "@")));
    }
    let (source, of_source) = source.split_once(" (").unwrap_or((source, version));
    SpdxPackage {
        // Grype reads the source from the URL, and Trivy from these words.
        source_info: Some(format!("built package from: {source} {of_source}")),
        ..with_purl(name, version, purl)
    }
}

fn wheel(file: &ArchiveFile) -> SpdxPackage {
    let [name, version] =
        [&file.name, &file.version].map(|part| utf8_percent_encode(part, ESCAPED));
    let purl = format!("pkg:pypi/{name}@{version}");
    SpdxPackage {
        checksums: checksums(&file.sha256),
        ..with_purl(&file.name, &file.version, purl)
    }
}

fn with_purl(name: &str, version: &str, purl: String) -> SpdxPackage {
    let purl = ExternalRef {
        reference_category: "PACKAGE-MANAGER",
        reference_type: "purl",
        reference_locator: purl,
    };
    SpdxPackage {
        version_info: Some(version.to_owned()),
        external_refs: vec![purl],
        ..package(name)
    }
}

fn source(source: &SourceInfo) -> SpdxPackage {
    SpdxPackage {
        version_info: Some(source.commit.as_ref().unwrap_or(&source.version).clone()),
        primary_package_purpose: Some("SOURCE"),
        // The URL is not the `downloadLocation`, where validators take only some URLs.
        source_info: source.url.as_ref().map(|url| format!("fetched from {url}")),
        checksums: source.sha256.as_ref().map(checksums).unwrap_or_default(),
        ..package(&source.name)
    }
}

/// A statement about the manifest if there is one, and else about the config.
pub fn provenance(stack: &Stack, config: &Digest, manifest: Option<&Digest>) -> Provenance {
    let mut dependencies = Vec::new();
    for base in [&stack.base].into_iter().chain(&stack.build_base) {
        dependencies.push(resource(&base.description, "rocstackKey", &base.key));
    }
    let mut layers = Vec::new();
    let mut unpinned = Vec::new();
    for layer in &stack.layers {
        dependencies.extend(layer.sources.iter().map(dependency));
        layers.push(LayerDigests {
            name: layer.name.clone(),
            key: layer.key,
            diff_id: layer.diff_id,
            shipped: layer.shipped,
        });
        if let Some(why) = &layer.unpinned {
            unpinned.push(UnpinnedLayer {
                layer: layer.name.clone(),
                why: why.clone(),
            });
        }
    }
    let build_definition = BuildDefinition {
        build_type: "urn:rocstack:build:1",
        external_parameters: ExternalParameters {
            recipe: stack.name.clone(),
            params: stack.params.clone(),
        },
        internal_parameters: InternalParameters {
            config_digest: *config,
            layers,
            unpinned,
        },
        resolved_dependencies: dependencies,
    };
    let builder = BuilderId {
        id: "urn:rocstack",
        version: [("rocstack", stack.rocstack.clone())].into(),
    };
    Provenance {
        kind: "https://in-toto.io/Statement/v1",
        subject: vec![resource(&stack.name, "sha256", manifest.unwrap_or(config))],
        predicate_type: "https://slsa.dev/provenance/v1",
        predicate: Predicate {
            build_definition,
            run_details: RunDetails { builder },
        },
    }
}

fn resource(name: &str, algorithm: &'static str, digest: &Digest) -> Resource {
    Resource {
        name: name.to_owned(),
        digest: [(algorithm, digest.hex())].into(),
        ..Default::default()
    }
}

fn dependency(source: &SourceInfo) -> Resource {
    let mut dependency = resource(&source.name, "rocstackContent", &source.content);
    dependency.uri = source.url.clone();
    dependency.annotations = Some(Patches {
        patches: source.patches.clone(),
    });
    if let Some(commit) = &source.commit {
        dependency.digest.insert("gitCommit", commit.clone());
    }
    if let Some(sha256) = &source.sha256 {
        dependency.digest.insert("sha256", sha256.hex());
    }
    dependency
}
