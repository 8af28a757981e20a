//! Proves that a case's ranks formed one MPI job, from the notes of `launch/watch/mpi.c`.
//!
//! Each rank asks MPI for its job's size. mpirun's own count proves nothing, because ranks of another MPI never contact it.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::assessment::Assessment;
use super::claims::Claim;
use crate::model::judgement::Verdict;
use crate::model::launch::Launch;
use crate::model::proof::Exception;
use crate::text::{count, ranks_in_words};

const OTHER_MPI: &str = "Likely cause: the program uses another MPI than the launcher's.";

/// What the processes of a launch did with MPI.
#[derive(Debug, Default)]
pub struct JobNotes {
    /// The ranks of which some process was watched.
    pub started: BTreeSet<u32>,
    /// The size of a process's job, and its rank in that.
    joined: BTreeSet<(u32, u32)>,
    /// A job's size and the launcher's number of ranks, where those differ.
    split: Option<(u32, u32)>,
    /// Some rank used MPI in a way that hides its job's size.
    has_unmeasured: bool,
    /// An unmeasured rank has Open MPI under another launcher, or the other way round.
    has_foreign_mpi: bool,
    /// A rank has started a program without the watching library.
    has_escaped: bool,
    left_early: BTreeSet<u32>,
}

impl JobNotes {
    /// Adds the notes of one process.
    pub fn add(&mut self, notes: &str) {
        let mut unfinalized = None;
        for line in notes.lines() {
            let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
            let numbers: Vec<u32> = rest.split(' ').flat_map(str::parse).collect();
            match (word, &numbers[..]) {
                ("joined", &[rank, size, promised]) => {
                    self.joined.insert((size, rank));
                    if promised > 0 && promised != size {
                        self.split = Some((size, promised));
                    }
                    unfinalized = (size > 1).then_some(rank);
                }
                ("unmeasured", &[rank, is_foreign]) => {
                    self.has_unmeasured = true;
                    self.has_foreign_mpi |= is_foreign == 1;
                    unfinalized = Some(rank);
                }
                ("escaped", _) => self.has_escaped = true,
                ("finalized", _) => unfinalized = None,
                ("aborted", &[rank]) => drop(self.left_early.insert(rank)),
                _ => {}
            }
        }
        self.left_early.extend(unfinalized);
    }

    pub fn merge(&mut self, other: Self) {
        self.started.extend(other.started);
        self.joined.extend(other.joined);
        self.split = self.split.or(other.split);
        self.has_unmeasured |= other.has_unmeasured;
        self.has_foreign_mpi |= other.has_foreign_mpi;
        self.has_escaped |= other.has_escaped;
        self.left_early.extend(other.left_early);
    }

    /// The size of the largest job, which a script's own mpirun may have started.
    pub fn largest_job(&self) -> u32 {
        self.joined.last().map_or(0, |(size, _)| *size)
    }

    /// Judges a launch that exited with 0. `whole.ranks` is what the program's own table lists.
    pub fn assess(&self, launch: &Launch, whole: &mut Assessment) {
        if !self.left_early.is_empty() && !self.started.is_empty() {
            let ranks = ranks_in_words(&self.left_early.iter().copied().collect_vec());
            let text = format!("{ranks} exited without calling MPI_Finalize");
            whole.refute(Claim::Exit, Verdict::Fail, text);
        }
        let ranks = launch.ranks();
        let claim = Claim::OneJob(ranks);
        let in_job = self.joined.range((ranks, 0)..(ranks, ranks)).count();
        let started = self.started.len();
        if self.assess_split(ranks, whole) {
            return;
        }
        if in_job == ranks as usize {
            whole.hold(
                claim,
                format_args!("MPI_COMM_WORLD has size {ranks} in each rank"),
            );
        } else if ranks == 1 && !self.joined.is_empty() {
            whole.hold(claim, "each job has the size that its launcher gave");
        } else if ranks == 1 {
            whole.hold(claim, "it has one rank");
        } else if !self.joined.is_empty() {
            let text = format!("{in_job} of its {ranks} ranks joined an MPI job of that size");
            whole.refute(claim, Verdict::Invalid, text);
        } else if whole.ranks == Some(ranks) {
            whole.hold(claim, format_args!("its table lists {ranks} ranks"));
        } else if self.has_foreign_mpi {
            let text = "its MPI is of another kind than the launcher, and nothing shows that its ranks formed one job";
            whole.refute(claim, Verdict::Invalid, text);
        } else if self.has_unmeasured {
            let why = "it calls MPI in a way that hides the job's size, such as through dlsym";
            whole.excuse(claim, Exception::Unwatched, why);
        } else if (1..ranks as usize).contains(&started) {
            let text = format!("only {started} of its {ranks} ranks started");
            whole.refute(claim, Verdict::Invalid, text);
        } else if self.has_escaped {
            let why = "a rank started a program without rocstack's LD_PRELOAD, so nothing shows whether that joined the job";
            whole.excuse(claim, Exception::Unwatched, why);
        } else if !launch.is_preloaded() || started == 0 && launch.is_under_mpirun() {
            let why = "the watching library was in no rank, as with a static program";
            whole.excuse(claim, Exception::Unwatched, why);
        } else {
            whole.hold(claim, "no process initialised MPI");
        }
    }

    /// Returns whether a job had another size than its launcher gave. That also explains a failure.
    pub fn assess_split(&self, ranks: u32, whole: &mut Assessment) -> bool {
        let Some((size, promised)) = self.split else {
            return false;
        };
        let text = format!(
            "the launcher started {}, but one of them is in an MPI job of {size}",
            count(promised as usize, "rank")
        );
        whole.refute(Claim::OneJob(ranks), Verdict::Invalid, text);
        whole.remark(OTHER_MPI);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::launch::{LogRequest, Mpirun};

    /// Judges two ranks under mpirun, of which `started` were seen to start.
    fn fate(started: u32, processes: &[&str]) -> String {
        let mut notes = JobNotes {
            started: (0..started).collect(),
            ..JobNotes::default()
        };
        for process in processes {
            notes.add(&process.replace(';', "\n"));
        }
        let launch = Launch {
            mpirun: Some(Mpirun {
                ranks: 2,
                args: Vec::new(),
                other: None,
            }),
            watch: Some(LogRequest::Never),
            ..Launch::default()
        };
        let mut whole = Assessment::default();
        notes.assess(&launch, &mut whole);
        let proof = whole.settle(&[Claim::OneJob(2)]).remove(0);
        format!("{} {:?}", whole.verdict(), proof.result)
    }

    #[test]
    fn only_one_job_of_all_ranks_is_held() {
        let whole = ["joined 0 2 2;finalized", "joined 1 2 2;finalized"];
        assert_eq!(fate(2, &whole), "pass Held");
        assert_eq!(fate(2, &[]), "pass Held");
        assert_eq!(fate(2, &["joined 0 1 2;finalized"; 2]), "invalid Broken");
        assert_eq!(fate(2, &["joined 0 1 0;finalized"; 2]), "invalid Broken");
        assert_eq!(fate(2, &whole[..1]), "invalid Broken");
        assert_eq!(fate(2, &[whole[0], "joined 1 2 2"]), "fail Held");
        assert_eq!(
            fate(2, &[whole[0], "joined 1 2 2;aborted 1;finalized"]),
            "fail Held"
        );
        assert_eq!(fate(2, &["unmeasured 0 1;finalized"]), "invalid Broken");
        assert_eq!(fate(2, &["unmeasured 0 0;finalized"]), "pass NotChecked");
        assert_eq!(fate(2, &["escaped"]), "pass NotChecked");
        assert_eq!(fate(1, &[]), "invalid Broken");
        assert_eq!(fate(0, &[]), "pass NotChecked");
    }
}
