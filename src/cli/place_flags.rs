//! Flags that say where ranks run.

use std::path::Path;

use clap::Args;

use crate::error::{Context, Error, Result};
use crate::host::network::Wanted;
use crate::launch::MAX_GPUS_PER_RANK;
use crate::recipe::bench::ranks;

const MAX_HOSTS: usize = 1024;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Hosts and ranks")]
#[group(skip)]
pub struct PlaceFlags {
    /// Run on these engines: ssh://, tcp:// or unix:// endpoints, names for ssh, or a file of them
    #[arg(long, visible_alias = "hostfile", value_name = "HOSTS", group = "cluster")]
    hosts: Vec<String>,
    /// Run through Apptainer on this allocation's nodes, or else on those of a new job
    #[arg(long, group = "cluster")]
    pub slurm: bool,
    /// An option for sbatch, such as --slurm-arg=--nodes=2
    #[arg(
        long,
        value_name = "OPTION",
        requires = "slurm",
        conflicts_with = "hosts",
        allow_hyphen_values = true
    )]
    pub slurm_arg: Vec<String>,
    /// The interface for Open MPI and RCCL [default: one in a subnet that the hosts share]
    #[arg(long, value_name = "NAME|SUBNET", requires = "cluster")]
    pub iface: Option<Wanted>,
    /// The ranks on each host [default: an even share]
    #[arg(long, value_name = "N", value_parser = ranks)]
    pub ranks_per_host: Option<u32>,
    /// Give each rank this many GPUs, and hide the others from it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_GPUS_PER_RANK.into()))]
    pub gpus_per_rank: Option<u32>,
    /// Show only this rank's output. The log keeps all of it
    #[arg(long, value_name = "RANK")]
    pub only_rank: Option<u32>,
    /// Print each rank's host and GPUs before it starts
    #[arg(long)]
    pub show_placement: bool,
}

impl PlaceFlags {
    pub fn is_cluster(&self) -> bool {
        self.slurm || !self.hosts.is_empty()
    }

    /// In the order given, each once. `None` without `--hosts`.
    pub fn hosts(&self) -> Result<Option<Vec<String>>> {
        let mut hosts = indexmap::IndexSet::new();
        for given in &self.hosts {
            let path = Path::new(given);
            if path.is_file() || given.contains('/') && !given.contains("://") {
                hosts.extend(parse(&crate::text::read_file(path, 16 << 20)?).context(given)?);
            } else {
                hosts.extend(parse(given).context("--hosts")?);
            }
        }
        match hosts.len() {
            _ if self.hosts.is_empty() => Ok(None),
            0 => Err(Error::input("--hosts names no host")),
            1..=MAX_HOSTS => Ok(Some(Vec::from_iter(hosts))),
            _ => Err(Error::input(format!("--hosts names over {MAX_HOSTS} hosts"))),
        }
    }
}

/// Hosts apart by commas, spaces or lines. An mpirun hostfile's comments and slot counts are passed over.
fn parse(text: &str) -> Result<Vec<String>> {
    let lines = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    let words = lines.flat_map(|line| line.split([',', ' ', '\t'])).filter(|word| !word.is_empty());
    let host = |word: &str| match word.split_once('=') {
        Some(("slots" | "max_slots" | "max-slots", _)) => None,
        Some((name, _)) if !name.contains("://") => {
            Some(Err(Error::input(format!("`{word}` is not a host"))))
        }
        _ => Some(Ok(word.to_owned())),
    };
    words.filter_map(host).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hostfile_is_read_as_it_is() {
        let hosts = super::parse("# rack 1\n\na slots=8 # first\r\n ssh://me@b:2,\tunix:///c\n").unwrap();
        assert_eq!(hosts, ["a", "ssh://me@b:2", "unix:///c"]);
        assert_eq!(super::parse("a # first\rb\r").unwrap(), ["a", "b"]);
        assert!(super::parse("a port=2").unwrap_err().message.contains("`port=2` is not a host"));
    }
}
