//! The back end of `--kube`: a bare Pod on each node, which the cluster schedules and rocstack holds open.
//!
//! The Pods end when rocstack's heartbeats stop. A Job would restart a lost rank, and an operator would have to be
//! installed.

mod allocation;
mod api;
mod client;
mod container;
pub mod leftovers;
mod link;
mod manifest;
mod patch;
mod pods;
mod socket;
mod status;
mod trailer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;

use self::allocation::{PodAllocation, read_limits, read_node};
use self::api::Api;
use self::manifest::{PodNeeds, PodTemplate};
use self::pods::PodGroup;
use super::{
    Allocation, Backend, BackendOptions, Examined, FAN_OUT, LoadProbeImage, Need, Probe,
    Submission, SurveyOptions,
};
use crate::error::{Context, Error, Kind, Result};
use crate::format::output::HealthCheck;
use crate::host::{Depth, Host};
use crate::image::{Image, LayerSource};
use crate::oci::Digest;
use crate::oci::compress::Compression;
use crate::oci::registry::{Purpose, Reference, Repository};
use crate::publish::{self, Contents, Package};
use crate::rt::{self, lock};
use crate::session::Session;
use crate::text::shell_words;

#[derive(Clone)]
pub struct KubeOptions {
    /// Defaults to the current context's namespace.
    pub namespace: Option<String>,
    /// Where an image that is in no registry is pushed.
    pub registry: Option<Reference>,
    pub patches: Vec<PathBuf>,
    pub gpu_resource: String,
    /// The longest that the Pods may take to start.
    pub wait: Option<Duration>,
}

struct Kubernetes {
    session: Session,
    options: KubeOptions,
    survey: SurveyOptions,
    /// `--nodes`, for `doctor`.
    nodes: Option<u32>,
    is_dry_run: bool,
    patches: Vec<Value>,
    /// Cleared once the cluster proves not to give a core for each rank.
    asks_for_cores: AtomicBool,
    api: OnceLock<Result<Arc<Api>>>,
    /// By config digest, the reference of each image that has been delivered.
    references: Mutex<BTreeMap<Digest, String>>,
}

pub fn open(
    session: &Session,
    kube: &KubeOptions,
    options: &BackendOptions,
) -> Result<impl Backend + use<>> {
    Ok(Kubernetes {
        session: session.clone(),
        options: kube.clone(),
        survey: options.survey.clone(),
        nodes: options.nodes,
        is_dry_run: options.is_dry_run,
        patches: kube
            .patches
            .iter()
            .map(|path| patch::read(path))
            .collect::<Result<_>>()?,
        asks_for_cores: true.into(),
        api: OnceLock::new(),
        references: Mutex::default(),
    })
}

impl Kubernetes {
    /// The first call checks the user's rights, and tidies the namespace.
    fn api(&self) -> Result<Arc<Api>> {
        let connect = || {
            let api = Api::connect(client::current_namespace(
                self.options.namespace.as_deref(),
            )?)?;
            api.require_rights()?;
            leftovers::remove(&api, &self.session.store, false)?;
            Ok(Arc::new(api))
        };
        self.api.get_or_init(connect).clone()
    }

    fn repository(&self) -> Result<Repository> {
        let Some(reference) = &self.options.registry else {
            return Err(Error::input(
                "a cluster pulls its image from a registry, and this one is in none",
            )
            .help(
                "name a repository to push it to with --kube-registry, or run a published image",
            ));
        };
        self.session.require_network(&reference.whole())?;
        Repository::open(reference, &self.session.registries, Purpose::Push)
    }

    fn reference(&self, image: &Digest) -> Result<String> {
        lock(&self.references)
            .get(image)
            .cloned()
            .ok_or_else(|| Error::environment(format!("the image {image} is in no registry")))
    }

    /// A new name for a group of Pods, and the Pods' manifests.
    fn manifests(&self, image: &str, need: &Need<'_>) -> Result<(String, Vec<Value>)> {
        static GROUPS: AtomicUsize = AtomicUsize::new(0);
        let store = &self.session.store;
        let job = &store.owner()?.name;
        let group = format!(
            "rocstack-{}",
            Digest::of(format!("{job} {}", GROUPS.fetch_add(1, Ordering::Relaxed))).short()
        );
        let gpus = self
            .survey
            .gpus
            .as_ref()
            .map_or(need.gpus, |chosen| chosen.len() as u32);
        let template = PodTemplate {
            group: &group,
            store: &store.id,
            job,
            image,
            needs: &PodNeeds::of(&need.suites, gpus)?,
            count: need.hosts.unwrap_or(1),
            cores: self
                .asks_for_cores
                .load(Ordering::Relaxed)
                .then_some(need.ranks.max(1)),
            gpu_resource: &self.options.gpu_resource,
            patches: &self.patches,
        };
        let pods = (0..need.hosts.unwrap_or(1))
            .map(|index| template.pod(index, need.host_names.get(index as usize)))
            .collect::<Result<_>>()?;
        Ok((group, pods))
    }

    /// Asks the cluster whether it would take the Pods.
    fn try_pods(&self, need: &Need<'_>) -> Result<()> {
        let repository = self
            .options
            .registry
            .as_ref()
            .map(|reference| format!("{}/{}", reference.registry(), reference.repository()));
        let image = match (&need.published, repository) {
            (Some(reference), _) => reference.clone(),
            (None, repository) => format!(
                "{}@{}",
                repository.as_deref().unwrap_or("rocstack"),
                Digest::of("")
            ),
        };
        let (api, hosts) = (self.api()?, Some(1));
        let offer = || {
            let (_, pods) = self.manifests(
                &image,
                &Need {
                    hosts,
                    ..need.clone()
                },
            )?;
            let refusal = pods
                .iter()
                .try_for_each(|pod| pods::create(&api, pod, true));
            refusal.context("the cluster refuses the Pod")
        };
        let mut refusal = offer();
        // A LimitRange or a quota may allow fewer cores.
        if let Err(error) = &refusal
            && error.message.contains("cpu")
            && self.stop_asking_for_cores(error)
        {
            refusal = offer();
        }
        refusal.map_err(|error| {
            let mount = need.suites.iter().find_map(|(_, settings)| settings.mounts.as_ref()?.first());
            match (mount, self.options.patches.is_empty()) {
                _ if error.kind != Kind::Refused => error,
                (Some(mount), _) => error.help(format!(
                    "a mount such as {} is a folder of the node, which takes the Pod Security level `privileged`",
 mount.target
                )),
                (None, false) => error.help("without --kube-patch, the Pod passes the Pod Security level `restricted`"),
                (None, true) => error.help("--dry-run shows the Pod, and --kube-patch changes it"),
            }
        })
    }

    /// Returns whether the Pods had been asking for them.
    fn stop_asking_for_cores(&self, why: &dyn std::fmt::Display) -> bool {
        let had_asked = self.asks_for_cores.swap(false, Ordering::Relaxed);
        if had_asked {
            let warning = format_args!("the Pods do not reserve a core for each rank: {why}");
            self.session.events.warn(warning);
        }
        had_asked
    }

    fn start_pods(&self, image: &Digest, need: &Need<'_>) -> Result<PodGroup> {
        let reference = self.reference(image)?;
        let api = self.api()?;
        leftovers::remember(&api.namespace, &self.session.store)?;
        let task = self.session.events.task("pods");
        let group = loop {
            let (name, manifests) = self.manifests(&reference, need)?;
            let (limit, asks) = (
                self.options.wait,
                self.asks_for_cores.load(Ordering::Relaxed),
            );
            match PodGroup::start(&api, &name, &manifests, limit, asks, &task) {
                Ok(Some(group)) => break group,
                Ok(None) => self.stop_asking_for_cores(&"no node has so many"),
                Err(error) => return Err(error).inspect_err(|_| task.failed()),
            };
        };
        // A webhook may send the Pod to a mirror, but not to another image.
        let digest = |reference: &str| {
            reference
                .rsplit_once('@')
                .map(|(_, digest)| digest.to_owned())
        };
        if let Some(pod) = group
            .pods
            .iter()
            .find(|pod| digest(pod.status.image()) != digest(&reference))
        {
            return Err(Error::environment(format!(
                "the cluster has changed the Pod's image from {reference} to {}",
                pod.status.image()
            )));
        }
        Ok(group)
    }
}

impl Backend for Kubernetes {
    fn survey(&self, _: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>> {
        Ok(None)
    }

    fn admit(&self, need: &Need<'_>) -> Result<()> {
        self.try_pods(need)?;
        if need.published.is_none() {
            self.repository()?.require_write_access()?;
        }
        Ok(())
    }

    /// A Pod sees only the GPUs that it asks for, so `--gpus` says how many to look at.
    fn examine(
        &self,
        load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>> {
        let need = Need {
            name: "doctor".to_owned(),
            hosts: self.nodes,
            ..Need::default()
        };
        let access = self.try_pods(&need).and_then(|()| self.api());
        let check = match &access {
            Ok(api) => HealthCheck::ok(
                "cluster",
                format!("the namespace {} takes your Pods", api.namespace.name),
            ),
            Err(error) => HealthCheck::error("cluster", error),
        };
        let Some(load) = load_probe_image.filter(|_| access.is_ok()) else {
            let unread = Error::new(Kind::Inconclusive, "the nodes were not read")
                .help("name a recipe or a published image to read them with");
            return Ok(vec![Examined {
                name: String::new(),
                runtimes: vec![check],
                machine: Err(unread),
                limits: None,
            }]);
        };
        let group = self.start_pods(&load(Probe::Whole)?, &need)?;
        rt::parallel(&group.pods, FAN_OUT, |pod| {
            Ok(Examined {
                name: pod.status.node().to_owned(),
                runtimes: vec![check.clone()],
                machine: read_node(pod, &self.survey, depth),
                limits: read_limits(pod).ok(),
            })
        })
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        let reference = match layers.reference() {
            Some(reference) => reference,
            None => {
                // Many registries soon remove an image that has no tag.
                let repository = self.repository()?.tagged(image.digest.short());
                let contents = Contents {
                    image: image.clone(),
                    layers,
                    base: None,
                    compression: Compression::Gzip,
                };
                let package = if self.is_dry_run {
                    Package::new(&self.session, contents)?
                } else {
                    publish::push_without_documents(&self.session, contents, &repository)?
                };
                repository.pinned(&package.digest()?).reference.whole()
            }
        };
        lock(&self.references).insert(image.digest, reference);
        Ok(())
    }

    fn allocate(&self, image: &Image, need: &Need<'_>) -> Result<Box<dyn Allocation>> {
        let group = self.start_pods(&image.digest, need)?;
        Ok(Box::new(PodAllocation::new(
            &self.session,
            group,
            &self.survey,
            &self.options.gpu_resource,
        )?))
    }

    fn exclusion(&self, hosts: &[&Host]) -> Option<String> {
        let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
        Some(format!(
            "--kube-patch <(echo {})",
            shell_words([manifest::avoiding(&names).to_string()])
        ))
    }

    fn submission(&self, image: &Image, need: &Need<'_>) -> Result<Option<Submission>> {
        Ok(Some(Submission::Pods(
            self.manifests(&self.reference(&image.digest)?, need)?.1,
        )))
    }
}
