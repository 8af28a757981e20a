//! The flags that choose a back end.

use std::path::Path;

use clap::Args;
use indexmap::IndexSet;

use super::flags::Global;
use crate::backend::{BackendOptions, SurveyOptions};
use crate::error::{Context, Error, Result};
use crate::format::read_text;
use crate::host::host_list;
use crate::host::network::InterfaceChoice;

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
    /// Run through Apptainer on this allocation's nodes, or else on those of a new job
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
    /// The interface for Open MPI and RCCL [default: one in a subnet that the hosts share]
    #[arg(long, value_name = "NAME|SUBNET", requires = "cluster")]
    iface: Option<InterfaceChoice>,
}

impl HostFlags {
    pub fn is_cluster(&self) -> bool {
        self.slurm || !self.hosts.is_empty()
    }

    pub fn options(&self, global: &Global) -> Result<BackendOptions> {
        Ok(BackendOptions {
            engines: if self.hosts.is_empty() {
                None
            } else {
                Some(self.engines()?)
            },
            slurm: self.slurm.then(|| self.slurm_arg.clone()),
            survey: SurveyOptions {
                interface: self.iface.clone(),
                ..global.survey_options()
            },
        })
    }

    /// In the order given, each once.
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
