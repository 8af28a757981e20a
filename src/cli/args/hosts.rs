//! The flags that choose a back end, and its GPUs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use indexmap::IndexSet;
use itertools::Itertools;

use super::Global;
use super::run::List;
use crate::backend::kubernetes::KubeOptions;
use crate::backend::{BackendOptions, HostRequest, SurveyOptions, slurm};
use crate::error::{Context, Error, Result};
use crate::host::host_list;
use crate::host::network::InterfaceChoice;
use crate::oci::registry;
use crate::rt::file::read_text;
use crate::text::parse_duration;

const MAX_HOSTS: usize = 1024;

#[derive(Args, Default)]
#[command(next_help_heading = "Hosts")]
#[group(skip)]
pub struct HostFlags {
    /// Run on these engines: ssh://, tcp:// or unix:// endpoints, names for ssh, ranges such as gpu[01-04], or a file of them
    #[arg(
        long,
        visible_alias = "hostfile",
        value_name = "HOSTS",
        group = "cluster"
    )]
    hosts: Vec<String>,
    /// Run on this allocation's nodes, or else on those of a new job
    #[arg(long, group = "cluster")]
    slurm: bool,
    /// An option for sbatch, such as --slurm-arg=--nodes=2
    #[arg(
        long,
        value_name = "OPTION",
        requires = "slurm",
        conflicts_with = "hosts",
        allow_hyphen_values = true
    )]
    slurm_arg: Vec<String>,
    /// Run in Pods of the current kubeconfig's cluster, in this namespace or else the context's
    #[arg(
        long,
        value_name = "NAMESPACE",
        require_equals = true,
        group = "cluster"
    )]
    kube: Option<Option<String>>,
    /// The repository that an image is pushed to for the cluster to pull, unless it is published
    #[arg(long, value_name = "REF", env = "ROCSTACK_KUBE_REGISTRY")]
    kube_registry: Option<String>,
    /// A part of a Pod, in YAML, to merge into each
    #[arg(long, value_name = "FILE", requires = "kube", conflicts_with_all = ["hosts", "slurm"])]
    kube_patch: Vec<PathBuf>,
    /// The resource by which a Pod asks for GPUs
    #[arg(
        long,
        value_name = "NAME",
        env = "ROCSTACK_KUBE_GPU_RESOURCE",
        default_value = "amd.com/gpu"
    )]
    kube_gpu_resource: String,
    /// The longest that the Pods may take to start; 0 is no limit [default: 20m, or less if waiting will hardly help]
    #[arg(long, value_name = "TIME", env = "ROCSTACK_KUBE_WAIT", value_parser = parse_duration)]
    kube_wait: Option<Duration>,
    /// The number of hosts to ask Slurm or Kubernetes for [default: what --ranks and --ranks-per-host imply]
    #[arg(long, value_name = "N", requires = "cluster", conflicts_with = "hosts")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_HOSTS as i64))]
    pub nodes: Option<u32>,
    /// The interface for Open MPI and RCCL [default: one in a subnet that the hosts share]
    #[arg(long, value_name = "NAME|SUBNET", requires = "cluster")]
    iface: Option<InterfaceChoice>,
    /// Use only these GPUs, such as 0,2 or 4-7, or `none`. `rocstack doctor` lists them. On Kubernetes, 0-7 asks for any eight
    #[arg(long, value_name = "INDICES", value_parser = gpu_indices, help_heading = "Container")]
    pub gpus: Option<List<usize>>,
}

impl HostFlags {
    /// Whether these flags alone ask for a command to be run as ranks. A single Pod counts as a lone host.
    pub fn imply_ranks(&self) -> bool {
        self.slurm || !self.hosts.is_empty() || self.nodes > Some(1)
    }

    /// The options for sbatch, if a job is to be submitted.
    pub fn new_job(&self) -> Option<&[String]> {
        (self.slurm && slurm::enclosing_job().is_none()).then_some(&self.slurm_arg)
    }

    fn kube_options(&self, namespace: Option<String>) -> Result<KubeOptions> {
        let registry = self
            .kube_registry
            .as_deref()
            .filter(|text| !text.is_empty());
        let or_endless = |limit: Duration| {
            if limit.is_zero() {
                Duration::MAX
            } else {
                limit
            }
        };
        Ok(KubeOptions {
            namespace,
            registry: registry.map(registry::parse).transpose()?,
            patches: self.kube_patch.clone(),
            gpu_resource: self.kube_gpu_resource.clone(),
            wait: self.kube_wait.map(or_endless),
        })
    }

    pub fn options(&self, global: &Global) -> Result<BackendOptions> {
        let hosts = if let Some(namespace) = &self.kube {
            HostRequest::Kubernetes(self.kube_options(namespace.clone())?)
        } else if self.slurm {
            HostRequest::Slurm(self.slurm_arg.clone())
        } else if self.hosts.is_empty() {
            HostRequest::Local
        } else {
            HostRequest::Engines(self.engines()?)
        };
        Ok(BackendOptions {
            hosts,
            goes_on_without_lost_hosts: false,
            is_dry_run: false,
            nodes: self.nodes,
            survey: SurveyOptions {
                interface: self.iface.clone(),
                gpus: self.gpus.clone().map(|list| list.0),
                ..global.survey_options()
            },
        })
    }

    /// The addresses of `--hosts`, in the order given, without duplicates.
    fn engines(&self) -> Result<Vec<String>> {
        let mut hosts = IndexSet::new();
        for given in &self.hosts {
            let path = Path::new(given);
            if path.is_file() || given.contains('/') && !given.contains("://") {
                hosts.extend(host_list::parse(&read_text(path, 16 << 20)?).context(given)?);
            } else {
                hosts.extend(host_list::parse(given).context("--hosts")?);
            }
        }
        match hosts.len() {
            0 => Err(Error::input("--hosts names no host")),
            1..=MAX_HOSTS => Ok(hosts.into_iter().collect()),
            _ => Err(Error::input(format!(
                "--hosts names over {MAX_HOSTS} hosts"
            ))),
        }
    }
}

fn gpu_indices(text: &str) -> Result<List<usize>, String> {
    let mut indices = Vec::new();
    for item in text
        .split(',')
        .map(str::trim)
        .filter(|item| !matches!(*item, "" | "none"))
    {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.parse::<u8>(), last.parse::<u8>()) {
            (Ok(first), Ok(last)) if first <= last => {
                indices.extend(usize::from(first)..=usize::from(last))
            }
            _ => return Err(format!("`{item}` is not a GPU's index or a range of them")),
        }
    }
    Ok(List(indices.into_iter().unique().collect()))
}
