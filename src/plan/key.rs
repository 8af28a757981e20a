//! A layer's key: the digest of all that its build can observe, and of nothing else.
//!
//! Left out: layer names, URLs, commits, unused params, the layer's own exports and checks, the job
//! count, secrets' values, mirrors, indexes, proxies, host paths, file times and owners, and how the YAML was written.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::error::Result;
use crate::model::key::{LayerInputs, Method, PipInputs};
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::oci::image::{Env, architecture};
use crate::recipe::{Layer, requirements};

/// Raised when the same inputs would give other bytes: a change to the tar format, to the build
/// container's settings or to what is captured.
pub const VERSION: u32 = 1;

/// Replaces [`VERSION`] for the kinds of layer that were once built wrongly, and may be cached so: a system layer with
/// a script or with a package that makes a key, and an incremental build.
pub const FIXED_VERSION: u32 = VERSION + 1;

/// Debian's packages whose install makes a private key. This only decides which cached layers are built again: a build
/// leaves out the keys of any package.
const KEY_MAKERS: [&str; 12] = [
    "bind9",
    "dropbear",
    "dropbear-initramfs",
    "knot",
    "libreswan",
    "munge",
    "nsd",
    "openssh-server",
    "ssl-cert",
    "tinysshd",
    "unbound",
    "xrdp",
];

/// The inputs that the layer itself gives. The caller adds what has to be looked up.
pub fn inputs_of(layer: &Layer) -> LayerInputs {
    let has_system_script = layer.prefix.is_none() && layer.run.is_some();
    LayerInputs {
        version: if has_system_script {
            FIXED_VERSION
        } else {
            VERSION
        },
        platform: format!("linux/{}", architecture()),
        prefix: layer.prefix.clone(),
        run: layer.run.clone(),
        network: layer.network,
        packages: BTreeMap::new(),
        sources: BTreeMap::new(),
        workdir: layer.first_source().cloned(),
        parents: Vec::new(),
        env: Env::new(),
        method: Method::Clean,
        pip: (!layer.pip.is_empty()).then(|| PipInputs {
            requirements: requirements::for_install(&layer.pip),
            shipped: Vec::new(),
            builds: BTreeMap::new(),
        }),
        secrets: layer
            .run
            .iter()
            .flat_map(|_| layer.secrets.clone())
            .collect(),
        ccache: layer.ccache,
    }
}

/// Adds a layer's pinned packages or wheels. A second architecture's package gets its file's name added.
pub fn add_packages(inputs: &mut LayerInputs, files: &[ArchiveFile]) {
    for file in files {
        let mut name = file.name.clone();
        if !file.is_wheel() && KEY_MAKERS.contains(&name.as_str()) {
            inputs.version = FIXED_VERSION;
        }
        while inputs.packages.contains_key(&name) {
            name += &format!(" ({})", file.file);
        }
        let pin = (file.version.clone(), file.sha256);
        inputs.packages.insert(name, pin);
    }
}

/// The key of something that is made from other things without a build, such as a base.
pub fn derived(how: &str, from: &impl Serialize) -> Result<Digest> {
    Digest::of_json(&(VERSION, architecture(), how, from))
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Name;
    use crate::model::key::SourceInput;

    pub fn inputs() -> LayerInputs {
        let name: Name = "rccl".parse().unwrap();
        let source = SourceInput {
            content: Digest::of("tree"),
            patches: vec![Digest::of("fix")],
        };
        LayerInputs {
            version: 1,
            platform: "linux/amd64".into(),
            prefix: "/opt/rccl".parse().ok(),
            run: Some("make".into()),
            network: false,
            packages: [("gcc".into(), ("14".into(), Digest::of("gcc")))].into(),
            sources: [(name.clone(), source)].into(),
            workdir: Some(name),
            parents: vec![Digest::of("base"), Digest::of("rocm")],
            env: [("PATH".into(), "/bin".into())].into(),
            method: Method::Clean,
            pip: None,
            secrets: Vec::new(),
            ccache: false,
        }
    }

    /// A change here empties every user's cache.
    #[test]
    fn golden_key() {
        assert_eq!(
            inputs().key().unwrap().hex(),
            "b14cd209ae32ff53c6265d42de7c237873d9810a04d7695f5f8f8086bcbae9c4"
        );
    }

    #[test]
    fn every_input_changes_the_key() {
        fn source(inputs: &mut LayerInputs) -> &mut SourceInput {
            inputs.sources.values_mut().next().unwrap()
        }
        let edits: [fn(&mut LayerInputs); 15] = [
            |i| i.ccache = true,
            |i| i.secrets.push("TOKEN".into()),
            |i| {
                i.pip = Some(PipInputs {
                    requirements: Vec::new(),
                    shipped: Vec::new(),
                    builds: BTreeMap::new(),
                })
            },
            |i| i.version += 1,
            |i| i.platform = "linux/arm64".into(),
            |i| i.prefix = None,
            |i| i.run = Some("make ".into()),
            |i| i.network = true,
            |i| i.packages.get_mut("gcc").unwrap().1 = Digest::of("other"),
            |i| source(i).content = Digest::of("other"),
            |i| source(i).patches.clear(),
            |i| i.workdir = None,
            |i| i.parents.reverse(),
            |i| i.env.clear(),
            |i| i.method = Method::Incremental,
        ];
        let mut keys = std::collections::BTreeSet::from([inputs().key().unwrap()]);
        for (index, edit) in edits.iter().enumerate() {
            let mut edited = inputs();
            edit(&mut edited);
            assert!(keys.insert(edited.key().unwrap()), "edit {index}");
        }
    }

    #[test]
    fn only_a_layer_that_may_have_been_built_wrongly_has_a_new_key() {
        let version = |layer: &str, package: &str| {
            let recipe = crate::recipe::from_text(&format!("layers: {{a: {layer}}}")).unwrap();
            let mut inputs = inputs_of(&recipe.layers[0]);
            let file = ArchiveFile {
                name: package.to_owned(),
                version: "1".to_owned(),
                file: format!("{package}_1_all.deb"),
                size: 0,
                sha256: Digest::of(""),
            };
            add_packages(&mut inputs, &[file]);
            inputs.version
        };
        assert_eq!(version("{run: chmod 700 /etc}", "make"), 2);
        assert_eq!(version("{}", "openssh-server"), 2);
        assert_eq!(version("{}", "make"), 1);
        assert_eq!(version("{prefix: /opt/a, run: make}", "make"), 1);
    }

    /// Drawn from so few characters that equal and nearly equal values are common.
    fn similar_inputs() -> impl Strategy<Value = LayerInputs> {
        let text = || "[a=\"\\\\\n]{0,1}";
        let env = prop::collection::btree_map(text(), text(), 0..2);
        (prop::option::of(text()), env).prop_map(|(run, env)| LayerInputs {
            run,
            env,
            ..inputs()
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn keys_are_equal_exactly_when_inputs_are(a in similar_inputs(), b in similar_inputs()) {
            prop_assert_eq!(a.key().unwrap() == b.key().unwrap(), a == b);
        }

        #[test]
        fn a_key_survives_the_store(inputs in similar_inputs()) {
            let stored: LayerInputs = serde_json::from_slice(&serde_json::to_vec(&inputs).unwrap()).unwrap();
            prop_assert_eq!(stored.key().unwrap(), inputs.key().unwrap());
        }
    }
}
