//! Judges. Each reads the output of one family of programs, and says what that proves.

mod gtest;
mod imb;
mod osu;
mod pytest;
pub mod rccl;

use super::assessment::Assessment;
use crate::model::case::PlacedCase;
use crate::model::judgement::Verdict;

/// Every judge.
pub const JUDGES: &[JudgeKind] = &[rccl::KIND, osu::KIND, imb::KIND, gtest::KIND, pytest::KIND];

/// The `judge` that goes by the exit status. Any results that the other judges know still count.
pub const EXIT: &str = "exit";

/// A judge stops reading at these limits, and the log then cannot pass.
const MAX_ROWS: usize = 50_000;
const MAX_RUNS: usize = 2_000;

pub struct JudgeKind {
    /// The value of a recipe's `judge` key.
    pub name: &'static str,
    /// Whether a program with this file name gets this judge unasked.
    pub claims: fn(&str) -> bool,
    pub new: fn() -> Box<dyn Judge>,
}

pub trait Judge {
    /// Takes the next line, which has no line end, colour code or launcher's prefix.
    fn line(&mut self, line: &str);

    /// How many runs of its programs have started so far. A line that shows a failure counts against the latest run. A
    /// test may provoke a crash or an error and pass, so the judges of tests count no runs.
    fn runs(&self) -> usize {
        0
    }

    /// `None` if the output has nothing for this judge and nothing was expected.
    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults>;
}

/// Whose output a judge has read.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A case that has this judge. It must have printed exactly one run, for all of its ranks.
    Own(&'a PlacedCase),
    /// A case with the judge `exit`, such as a script, which may have run anything.
    Script(&'a PlacedCase),
    /// A saved log, with its `--ranks`.
    SavedLog(Option<u32>),
}

impl Subject<'_> {
    /// The number of ranks that each run must have had, if that is known.
    fn ranks(self) -> Option<u32> {
        match self {
            Self::Own(placed) => Some(placed.launch.ranks()),
            Self::Script(_) => None,
            Self::SavedLog(ranks) => ranks,
        }
    }
}

#[derive(Default)]
pub struct ProgramResults {
    pub runs: Vec<Assessment>,
    /// What belongs to no one run.
    pub whole: Assessment,
}

impl ProgramResults {
    fn of(runs: Vec<Assessment>) -> Self {
        let whole = Assessment::default();
        Self { runs, whole }
    }
}

/// The values that `judge` may have.
pub fn names() -> Vec<&'static str> {
    JUDGES.iter().map(|kind| kind.name).chain([EXIT]).collect()
}

/// The judge of a program whose suite names none.
pub fn for_program(file_name: &str) -> &'static str {
    JUDGES
        .iter()
        .find(|kind| (kind.claims)(file_name))
        .map_or(EXIT, |kind| kind.name)
}

/// The result of a case that had to print one table, and printed `runs` instead.
fn not_one_table(runs: Vec<Assessment>, problem: &str) -> ProgramResults {
    let mut run = Assessment::default();
    for mut each in runs {
        // The tables of several copies are mixed up, so their gaps mean nothing.
        each.findings
            .retain(|finding| finding.verdict > Verdict::Invalid);
        run.merge(each);
    }
    run.invalidate(problem);
    ProgramResults::of(vec![run])
}

/// Counts the rows that a judge has kept, so that a huge log takes bounded memory.
#[derive(Default)]
struct RowBudget {
    rows: usize,
    is_exceeded: bool,
}

impl RowBudget {
    fn allows_more(&mut self, runs: usize) -> bool {
        self.is_exceeded |= self.rows > MAX_ROWS || runs > MAX_RUNS;
        !self.is_exceeded
    }

    fn report(&self, assessment: &mut Assessment) {
        if self.is_exceeded {
            assessment.invalidate(format_args!(
                "the log was read only as far as its first {MAX_ROWS} rows or {MAX_RUNS} tables"
            ));
        }
    }
}

/// A number as C prints one. Unlike Rust's parser, this does not take a word such as "infinity".
fn number(token: &str) -> Option<f64> {
    if !token.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    token.parse().ok().filter(|value: &f64| value.is_finite())
}
