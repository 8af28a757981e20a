//! Finds out which MPI and which RDMA libraries an image has, by running it. The store remembers the answer.

use std::collections::HashMap;
use std::time::Duration;

use super::argv;
use super::spec::container_spec;
use crate::backend::Allocation;
use crate::error::Result;
use crate::format::records::ImageFacts;
use crate::model::launch::{Launch, Mpi};
use crate::oci::Digest;
use crate::rt;
use crate::runtime::{ContainerSpec, Network, mpi};
use crate::store::Store;

const SCRIPT: &str = include_str!("facts.sh");
const TIME_LIMIT: Duration = Duration::from_secs(120);
/// The variables of a launch that decide which programs and libraries it finds.
const SEARCH_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "OPAL_PREFIX", "RDMAV_DRIVERS"];

pub struct FactFinder<'a> {
    store: &'a Store,
    image: Digest,
    /// The facts that this run has found, by key. The store keeps none that depend on a mount.
    found: HashMap<Digest, ImageFacts>,
    /// What the last [`Mpi::Unknown`] gave as its version. The store keeps no facts of such an image.
    pub unknown_mpirun: String,
}

impl<'a> FactFinder<'a> {
    pub fn new(store: &'a Store, image: Digest) -> Self {
        Self {
            store,
            image,
            found: HashMap::new(),
            unknown_mpirun: String::new(),
        }
    }

    /// What `launch` finds in the image.
    pub fn facts_for(
        &mut self,
        allocation: &dyn Allocation,
        launch: &Launch,
    ) -> Result<ImageFacts> {
        let mut env = argv::variables(launch);
        env.retain(|name, _| SEARCH_PATHS.contains(&name.as_str()));
        let mounts: Vec<_> = launch
            .mounts
            .iter()
            .map(|mount| (&mount.source, &mount.target))
            .collect();
        let key = Digest::of_json(&(self.image, SCRIPT, &env, format!("{mounts:?}")))?;
        if let Some(facts) = self.found.get(&key) {
            return Ok(facts.clone());
        }
        if let Some(facts) = self.store.records.get::<ImageFacts>(&key) {
            self.found.insert(key, facts.clone());
            return Ok(facts);
        }

        let probe = Launch {
            argv: ["bash", "-c", SCRIPT].map(String::from).into(),
            env,
            mounts: launch.mounts.clone(),
            ..Launch::default()
        };
        let output = output_of(allocation, &probe)?;
        let facts = parse(&output);
        if facts.mpi == Some(Mpi::Unknown) {
            let first_line = mpirun_version(&output).and_then(|version| version.lines().next());
            self.unknown_mpirun = first_line.unwrap_or_default().chars().take(200).collect();
        } else if facts.has_bash && mounts.is_empty() {
            self.store.records.put(&key, &facts)?;
        }
        self.found.insert(key, facts.clone());
        Ok(facts)
    }
}

/// The launch's output. Its status is ignored: an image with no bash can still run a bench.
fn output_of(allocation: &dyn Allocation, launch: &Launch) -> Result<String> {
    let mut output = Vec::new();
    if let Some(host) = allocation.hosts().first() {
        let spec = ContainerSpec {
            network: Network::None,
            ..container_spec(host, launch)
        };
        let container = allocation.create(host, spec)?;
        container
            .start(None)
            .follow(rt::after(TIME_LIMIT), &mut |_, bytes| {
                output.extend(bytes.iter().take((1 << 20) - output.len()));
                Ok(())
            })?;
    }
    Ok(String::from_utf8_lossy(&output).into_owned())
}

fn mpirun_version(output: &str) -> Option<&str> {
    Some(output.split_once("\nmpirun\n")?.1)
}

fn parse(output: &str) -> ImageFacts {
    let has_line = |wanted| output.lines().any(|line| line == wanted);
    ImageFacts {
        has_bash: has_line("bash"),
        mpi: mpirun_version(output).map(mpi::identify),
        has_libibverbs: has_line("libibverbs"),
        verbs_providers: output
            .lines()
            .filter_map(|line| line.strip_prefix("provider "))
            .map(String::from)
            .collect(),
    }
}
