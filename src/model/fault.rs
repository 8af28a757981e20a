//! What can go wrong with a launch's hosts, as opposed to its program.

use std::fmt::{self, Display};

use crate::text::{ranks_in_words, some_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    HostLost {
        host: String,
        why: String,
    },
    InterfaceDown {
        host: String,
    },
    /// The host can neither reach its neighbours nor be reached by them.
    HostCutOff {
        host: String,
    },
    LinkDown {
        from: String,
        to: String,
    },
    /// No host is named if the run has only one.
    OutOfMemory {
        hosts: Vec<String>,
    },
    /// Something that the launcher started there failed.
    DaemonFailed {
        host: String,
        status: i64,
    },
    /// The launcher ended while something that it had started there still ran.
    DaemonLeft {
        host: String,
    },
    HostsUnused {
        hosts: Vec<String>,
    },
    HostsWithoutRanks {
        hosts: Vec<String>,
    },
    /// The ranks there took themselves to be in a job of another size than `ranks`.
    RanksOutsideJob {
        hosts: Vec<String>,
        ranks: u32,
    },
    RanksMissing {
        ranks: Vec<u32>,
    },
    RanksUneven {
        host: String,
        ranks: usize,
        planned: usize,
    },
    /// The scheduler took the hosts away, for this reason.
    Scheduler(String),
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |hosts: &[String]| some_of(hosts, 16);
        match self {
            Self::HostLost { host, why } => write!(f, "{host} was lost: {why}"),
            Self::InterfaceDown { host } => write!(f, "{host} was cut off: its interface is down"),
            Self::HostCutOff { host } => {
                write!(
                    f,
                    "{host} was cut off: it and the other hosts cannot reach each other"
                )
            }
            Self::LinkDown { from, to } => write!(f, "{from} can no longer reach {to}"),
            Self::OutOfMemory { hosts } if hosts.is_empty() => {
                write!(f, "the kernel killed a process")
            }
            Self::OutOfMemory { hosts } => {
                write!(f, "the kernel killed a process on {}", names(hosts))
            }
            Self::DaemonFailed { host, status } => {
                write!(
                    f,
                    "what the launcher started on {host} ended with status {status}"
                )
            }
            Self::DaemonLeft { host } => {
                write!(f, "the launcher left its work on {host} unfinished")
            }
            Self::HostsUnused { hosts } => {
                write!(f, "the launcher started nothing on {}", names(hosts))
            }
            Self::HostsWithoutRanks { hosts } => write!(f, "no rank started on {}", names(hosts)),
            Self::RanksOutsideJob { hosts, ranks } => {
                write!(
                    f,
                    "the ranks on {} came up outside the job of {ranks}",
                    names(hosts)
                )
            }
            Self::RanksMissing { ranks } => write!(f, "{} never started", ranks_in_words(ranks)),
            Self::RanksUneven {
                host,
                ranks,
                planned,
            } => write!(
                f,
                "mpirun put {ranks} ranks on {host}, which was to have {planned}"
            ),
            Self::Scheduler(account) => f.write_str(account),
        }
    }
}
