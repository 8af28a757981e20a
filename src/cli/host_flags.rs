//! The flags that choose a back end.

use std::path::Path;

use clap::Args;
use indexmap::IndexSet;

use super::flags::Global;
use crate::backend::{BackendOptions, SurveyOptions};
use crate::error::{Context, Error, Result};
use crate::format::read_text;
use crate::host::network::InterfaceChoice;

const MAX_HOSTS: usize = 1024;

#[derive(Args, Default)]
#[command(next_help_heading = "Hosts")]
#[group(skip)]
pub struct HostFlags {
    /// Run on these engines: ssh://, tcp:// or unix:// endpoints, names for ssh, or a file of them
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
                hosts.extend(parse(&read_text(path, 16 << 20)?).context(given)?);
            } else {
                hosts.extend(parse(given).context("--hosts")?);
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

/// Hosts apart by commas, spaces or lines. An mpirun hostfile's comments and slot counts are passed over.
fn parse(text: &str) -> Result<Vec<String>> {
    let lines = text
        .split(['\n', '\r'])
        .filter_map(|line| line.split('#').next());
    let mut hosts = Vec::new();
    for word in lines
        .flat_map(|line| line.split([',', ' ', '\t']))
        .filter(|word| !word.is_empty())
    {
        match word.split_once('=') {
            Some(("slots" | "max_slots" | "max-slots", _)) => {}
            Some((name, _)) if !name.contains("://") => {
                return Err(Error::input(format!("`{word}` is not a host")));
            }
            _ => hosts.push(word.to_owned()),
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hostfile_is_read_as_it_is() {
        let hosts =
            super::parse("# rack 1\n\na slots=8 # first\r\n ssh://me@b:2,\tunix:///c\n").unwrap();
        assert_eq!(hosts, ["a", "ssh://me@b:2", "unix:///c"]);
        assert_eq!(super::parse("a # first\rb\r").unwrap(), ["a", "b"]);
        assert!(
            super::parse("a port=2")
                .unwrap_err()
                .message
                .contains("`port=2` is not a host")
        );
    }
}
