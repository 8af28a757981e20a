//! What a case must prove. Its claims are fixed before it runs, each starts as not checked, and only evidence
//! moves it. So a claim that some path forgets makes the case `invalid`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use itertools::Itertools;

use super::transport;
use crate::model::Name;
use crate::model::bench::Expect;
use crate::model::case::PlacedCase;
use crate::model::judgement::Transport;
use crate::model::launch::Setting;
use crate::model::proof::{Exception, Proof, ProofResult};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Exit,
    /// The named judge accepts the output.
    Judge(String),
    /// This many ranks form one MPI job.
    OneJob(u32),
    /// The tests in this JUnit file pass.
    Junit(String),
    MinBusbw,
    Library(String, Name),
    Transport(Transport),
    NoSocketFallback,
    Output(String),
    NoOutput(String),
    Metric(String),
    MetricLimit(String),
    Setting(Setting),
}

impl Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit => write!(f, "it ends in time, with status 0"),
            Self::Judge(name) => write!(f, "the judge `{name}` accepts its output"),
            Self::OneJob(1) => write!(f, "ranks that initialise MPI form one job"),
            Self::OneJob(ranks) => write!(f, "ranks that initialise MPI form one job of {ranks}"),
            Self::Junit(file) => write!(f, "junit: a test in {file} passes, and none fails"),
            Self::MinBusbw => write!(f, "min_busbw: it is fast enough"),
            Self::Library(name, layer) => {
                write!(
                    f,
                    "libraries: every rank loads the {name} of the layer {layer}"
                )
            }
            Self::Transport(way) => write!(f, "transport: RCCL moves the data by {way}"),
            Self::NoSocketFallback => write!(f, "RCCL does not fall back from RDMA to TCP"),
            Self::Output(pattern) => write!(f, "output: a line matches `{pattern}`"),
            Self::NoOutput(pattern) => write!(f, "no_output: no line matches `{pattern}`"),
            Self::Metric(name) => write!(f, "metrics: it reports {name}"),
            Self::MetricLimit(name) => write!(f, "metrics: {name} is within its limits"),
            Self::Setting(setting) => write!(f, "{setting}: the container has what was asked"),
        }
    }
}

pub fn of(placed: &PlacedCase) -> Vec<Claim> {
    // No `..`, so that a new key of `expect` cannot be left without a claim.
    let Expect {
        min_busbw,
        libraries,
        transport,
        output,
        no_output,
        metrics,
        // The tolerance only applies when runs are compared.
        tolerance: _,
    } = placed.case.expect().clone();
    let mut claims = vec![
        Claim::Exit,
        Claim::Judge(placed.case.judge.clone()),
        Claim::OneJob(placed.launch.ranks()),
    ];
    claims.extend(placed.case.asked.settings.junit.clone().map(Claim::Junit));
    claims.extend(min_busbw.map(|_| Claim::MinBusbw));
    for (name, layer) in libraries {
        claims.push(Claim::Library(name, layer));
    }
    claims.extend(transport.map(Claim::Transport));
    if transport::must_not_fall_back(placed) {
        claims.push(Claim::NoSocketFallback);
    }
    claims.extend(output.into_iter().map(Claim::Output));
    claims.extend(no_output.into_iter().map(Claim::NoOutput));
    claims.extend(placed.case.metrics().keys().cloned().map(Claim::Metric));
    claims.extend(metrics.into_keys().map(Claim::MetricLimit));
    let keys = placed.launch.settings().into_iter().map(|(key, ..)| key);
    claims.extend(keys.dedup().map(Claim::Setting));
    claims
}

/// The evidence so far, by claim.
#[derive(Clone, Debug, Default)]
pub struct Ledger(BTreeMap<Claim, Proof>);

impl Ledger {
    /// Keeps the worst result for each claim, and among equals the first.
    pub fn enter(
        &mut self,
        claim: Claim,
        result: ProofResult,
        evidence: impl Display,
        exception: Option<Exception>,
    ) {
        if self.0.get(&claim).is_none_or(|known| known.result < result) {
            let proof = Proof {
                claim: claim.to_string(),
                result,
                evidence: evidence.to_string(),
                exception,
            };
            self.0.insert(claim, proof);
        }
    }

    pub fn proof_of(&self, claim: &Claim) -> Proof {
        self.0.get(claim).cloned().unwrap_or_else(|| Proof {
            claim: claim.to_string(),
            result: ProofResult::NotChecked,
            evidence: "there is no evidence".to_owned(),
            exception: None,
        })
    }
}
