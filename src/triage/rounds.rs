//! Runs the rounds that the search asks for, each one's groups at once.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use super::measures::measures;
use super::search::{self, Findings, Group, Next, Setup, Software, Trial};
use crate::analysis::speed::{Question, Threshold};
use crate::backend::Allocation;
use crate::bench::preflight::{self, PlannedCase};
use crate::bench::runner::Runner;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Phase;
use crate::host::{Host, select};
use crate::image::Image;
use crate::model::case::Case;
use crate::model::gfx::Targets;
use crate::model::judgement::Verdict;
use crate::model::report::CaseResult;
use crate::model::spread::Spread;
use crate::rt;
use crate::run::{Run, Work};
use crate::text::{count, some_of};

/// The most groups that run at once.
const AT_ONCE: usize = 512;

/// What the search calls units: several hosts, or the GPUs of one.
#[derive(Clone, Default)]
pub struct Fleet {
    pub hosts: Vec<Host>,
}

impl Fleet {
    /// Their indices, if the units are GPUs.
    pub fn gpus(&self) -> Option<Vec<usize>> {
        let [only] = &self.hosts[..] else { return None };
        Some(
            only.selection
                .gpus
                .iter()
                .map(|gpu| gpu.index)
                .collect_vec(),
        )
        .filter(|gpus| !gpus.is_empty())
    }

    pub fn names(&self) -> Vec<String> {
        match self.gpus() {
            Some(gpus) => gpus.iter().map(|index| format!("GPU {index}")).collect(),
            None => self
                .hosts
                .iter()
                .map(|host| {
                    host.name
                        .split(' ')
                        .next()
                        .filter(|name| !name.is_empty())
                        .unwrap_or("this host")
                        .to_owned()
                })
                .collect(),
        }
    }

    pub fn hosts_of(&self, group: &Group) -> Result<Vec<Host>> {
        let (Some(gpus), [host]) = (self.gpus(), &self.hosts[..]) else {
            return Ok(group.iter().map(|unit| self.hosts[*unit].clone()).collect());
        };
        let choice = select::GpuChoice {
            indices: Some(group.iter().map(|unit| gpus[*unit]).collect()),
            ..Default::default()
        };
        let selection = select::choose(&host.info, &choice, rustix::process::getuid().as_raw())?;
        Ok(vec![Host {
            selection,
            ..host.clone()
        }])
    }
}

/// A trial as it ran.
pub struct Record {
    pub case: Case,
    pub result: CaseResult,
}

/// It is the work of one allocation for as long as the search stays with one image.
pub struct Rounds<'a> {
    pub run: Run<'a>,
    /// It is optional, for a scheduler is asked for hosts that its own number of ranks need not fit.
    pub case: [Case; 1],
    /// `units` is settled once the hosts are known.
    pub setup: Setup,
    pub folder: &'a Path,
    pub software: Software,
    pub fleet: Fleet,
    pub trials: Vec<Trial>,
    /// By trial.
    pub records: Vec<Record>,
    pub findings: Option<Findings>,
}

impl Rounds<'_> {
    /// Every host gets the same number of ranks in every group.
    fn ranks_per_host(&self, case: &Case) -> u32 {
        let hosts = self.fleet.hosts.len().max(1) as u32;
        let gpus = self
            .fleet
            .hosts
            .iter()
            .map(|host| host.selection.gpus.len() as u32)
            .min()
            .unwrap_or(0);
        let Spread {
            ranks_per_host,
            gpus_per_rank,
            ..
        } = case.spread;
        let ranks = case.launch.ranks();
        let that_fit = gpus / gpus_per_rank.or(case.gpus_per_rank).unwrap_or(1).max(1);
        ranks_per_host.unwrap_or(if ranks.is_multiple_of(hosts) {
            ranks / hosts
        } else {
            ranks.min(that_fit).max(1)
        })
    }

    /// The case as it runs on one group.
    fn fit(
        &self,
        case: &Case,
        group: &Group,
        targets: &Targets,
    ) -> Result<(PlannedCase, Vec<Host>)> {
        let hosts = self.fleet.hosts_of(group)?;
        let mut case = Case {
            optional: false,
            retries: 0,
            ..case.clone()
        };
        let mut ranks = self.ranks_per_host(&case);
        if self.fleet.gpus().is_some() {
            ranks = group.len() as u32;
            case.gpus = case.gpus.min(ranks);
            case.gpus_per_rank = case.gpus_per_rank.map(|_| 1);
        } else if case.gpus > 0 && case.gpus.is_multiple_of(case.launch.ranks()) {
            case.gpus_per_rank
                .get_or_insert(case.gpus / case.launch.ranks());
        }
        case.limits.timeout = self.time_limit(&case, group);
        case.spread = Spread {
            ranks: None,
            ranks_per_host: Some(ranks),
            ..case.spread
        };
        Ok((preflight::fit(&case, &hosts, targets), hosts))
    }

    /// A hang is likely here, and must not cost the suite's whole timeout each time. `--timeout` is taken as it is.
    fn time_limit(&self, case: &Case, group: &Group) -> Duration {
        let passed = self
            .trials
            .iter()
            .zip(&self.records)
            .filter(|(trial, _)| !trial.has_failed && trial.group.len() == group.len().min(2));
        let longest = passed
            .map(|(_, record)| record.result.seconds)
            .reduce(f64::max)
            .filter(|_| self.run.request.overrides.timeout.is_none());
        let factor = if group.len() > 2 { 10.0 } else { 5.0 };
        match longest.and_then(|seconds| Duration::try_from_secs_f64(factor * seconds + 20.0).ok())
        {
            Some(limit) if case.limits.timeout.is_zero() || limit < case.limits.timeout => limit,
            _ => case.limits.timeout,
        }
    }

    fn run_round(
        &mut self,
        groups: &[Group],
        case: &Case,
        allocation: &dyn Allocation,
        image: &Image,
    ) -> Result<()> {
        let round = self.trials.last().map_or(0, |trial| trial.round + 1);
        let with = if self.software == Software::Good {
            ", with the good image"
        } else {
            ""
        };
        let task = self
            .run
            .session
            .events
            .task(format_args!("round {}", round + 1));
        task.phase(
            Phase::Running,
            format_args!(
                "{} of up to {}{with}",
                count(groups.len(), "group"),
                groups.iter().map(Vec::len).max().unwrap_or(0)
            ),
        );
        let mut fitted = Vec::new();
        for group in groups {
            fitted.push((
                self.trials.len() + fitted.len(),
                self.fit(case, group, &image.stack.targets())?,
            ));
        }
        // A node of a scheduler takes one launch at a time.
        let shares_a_node =
            self.fleet.gpus().is_some() && self.fleet.hosts.iter().any(Host::is_in_cluster);
        let out = self.folder;
        let results = rt::parallel(
            &fitted,
            if shares_a_node { 1 } else { AT_ONCE },
            |(index, (planned, hosts))| {
                match (Runner {
                    allocation,
                    hosts,
                    stack: &image.stack,
                    out,
                })
                .run(*index, planned, &mut |_| ())
                {
                    (_, Err(error)) if error.is_interrupt() || error.kind == Kind::Full => {
                        Err(error)
                    }
                    // Any other error is in the result, and is some host's doing.
                    (result, _) => Ok(result),
                }
            },
        )?;

        let names = self.fleet.names();
        let mut failed = Vec::new();
        for ((group, (_, (planned, _))), mut result) in groups.iter().zip(fitted).zip(results) {
            if let Some(lacked) = result.judgement.emulator_lacks.first() {
                return Err(Error::new(
                    Kind::Inconclusive,
                    format!("the emulator lacks {lacked}"),
                ));
            }
            // A host that has lost a GPU cannot run it.
            if result.verdict() == Verdict::Skip {
                result.judgement.verdict = Verdict::Fail;
            }
            let has_failed = result.verdict() > Verdict::Slow;
            failed.extend(has_failed.then(|| group.iter().map(|unit| &names[*unit]).join("+")));
            self.trials.push(Trial {
                round,
                software: self.software,
                group: group.clone(),
                has_failed,
                is_under_floor: result.verdict() == Verdict::Slow,
                speeds: if has_failed {
                    BTreeMap::new()
                } else {
                    measures(&result.judgement)
                },
                threshold: Threshold::new(result.tolerance, Question::Fleet),
            });
            self.records.push(Record {
                case: planned.case,
                result,
            });
        }
        task.done(if failed.is_empty() {
            "none failed".to_owned()
        } else {
            format!("failed: {}", some_of(&failed, 4))
        });
        Ok(())
    }
}

impl Work for Rounds<'_> {
    fn cases(&self) -> &[Case] {
        &self.case
    }

    /// The suite must fit some unit. One that it does not fit is a finding.
    fn plan(&mut self, hosts: &[Host], targets: &Targets) -> Result<Vec<PlannedCase>> {
        let fleet = Fleet {
            hosts: hosts.to_vec(),
        };
        if !self.trials.is_empty() && fleet.names() != self.fleet.names() {
            return Err(Error::environment(
                "the second image did not get the hosts that the first had",
            ));
        }
        self.setup.units = fleet.names().len();
        self.fleet = fleet;
        let [case] = &self.case;
        preflight::require_mounts(&case.launch)?;
        if self.fleet.gpus().is_some() && !case.launch.wants_real_gpus() {
            return Err(Error::input(format!(
                "on one host, triage looks for a bad GPU, and `{}` is given none",
                case.suite
            )));
        }
        let mut refusal = Error::input("there is no host");
        for unit in 0..self.setup.units {
            match self.fit(case, &vec![unit], targets)?.0.obstacle {
                None => {
                    return Ok(vec![PlannedCase {
                        case: case.clone(),
                        obstacle: None,
                    }]);
                }
                Some(obstacle) => refusal = *obstacle.error,
            }
        }
        Err(refusal).context(format_args!("the suite `{}` cannot run", case.suite))
    }

    fn is_watched(&self) -> bool {
        true
    }

    fn host_names(&self) -> Vec<String> {
        self.fleet
            .hosts
            .iter()
            .map(|host| host.name.clone())
            .collect()
    }

    fn description(&self, image: &Image) -> String {
        format!("a triage of {}", image.stack.name)
    }

    fn perform(
        &mut self,
        allocation: &dyn Allocation,
        image: &Image,
        plan: &[PlannedCase],
    ) -> Result<bool> {
        for PlannedCase { case, .. } in plan {
            while self.findings.is_none() {
                match search::next(self.setup, &self.trials) {
                    Next::Done(findings) => self.findings = Some(findings),
                    Next::Round(software, groups) if software == self.software => {
                        self.run_round(&groups, case, allocation, image)?
                    }
                    Next::Round(software, _) => {
                        self.software = software;
                        break;
                    }
                }
            }
        }
        Ok(self.trials.iter().all(|trial| !trial.has_failed))
    }
}
