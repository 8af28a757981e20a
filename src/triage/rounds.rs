//! Runs the rounds that the search asks for. A round's groups run in parallel.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use super::measures::measures;
use super::search::{self, Findings, Group, NextRound, Setup, Software, Trial};
use crate::analysis::speed::{Question, Threshold};
use crate::bench::place::{place, place_regardless};
use crate::bench::preflight;
use crate::bench::runner::Runner;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Phase;
use crate::host::{Host, select};
use crate::image::Image;
use crate::model::bench::Settings;
use crate::model::case::Case;
use crate::model::gfx::GfxTargets;
use crate::model::judgement::Verdict;
use crate::model::report::CaseResult;
use crate::model::workload::{GpuNeed, Workload};
use crate::rt;
use crate::run::{Held, ImageSource, Run};
use crate::text::{count, some_of};

/// The most groups that run at once.
const AT_ONCE: usize = 512;

/// The units that the search tests: several hosts, or the GPUs of one host.
#[derive(Clone, Default)]
pub struct Fleet {
    pub hosts: Vec<Host>,
}

impl Fleet {
    /// The GPUs' indices, if the units are GPUs.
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
pub struct TrialRun {
    pub case: Case,
    pub ranks: u32,
    pub result: CaseResult,
}

/// The state of a search.
pub struct Rounds<'a> {
    pub run: Run<'a>,
    pub case: &'a Case,
    /// `units` is settled once the hosts are known.
    pub setup: Setup,
    pub folder: &'a Path,
    pub software: Software,
    pub fleet: Fleet,
    pub trials: Vec<Trial>,
    /// In the order of `trials`.
    pub records: Vec<TrialRun>,
}

impl Rounds<'_> {
    /// Every host gets the same number of ranks in every group.
    fn ranks_per_host(&self) -> u32 {
        let asked = &self.case.asked;
        let hosts = self.fleet.hosts.len().max(1) as u32;
        let gpus = self
            .fleet
            .hosts
            .iter()
            .map(|host| host.selection.gpus.len() as u32)
            .min()
            .unwrap_or(0);
        let Settings {
            ranks_per_host,
            gpus_per_rank,
            ..
        } = asked.settings;
        let ranks = asked.ranks();
        let that_fit = gpus
            / gpus_per_rank
                .or(asked.gpu_need.per_rank())
                .unwrap_or(1)
                .max(1);
        ranks_per_host.unwrap_or(if ranks.is_multiple_of(hosts) {
            ranks / hosts
        } else {
            ranks.min(that_fit).max(1)
        })
    }

    /// The case as it runs on one group.
    fn case_for(&self, group: &Group) -> Case {
        let asked = &self.case.asked;
        let is_of_gpus = self.fleet.gpus().is_some();
        let ranks = if is_of_gpus {
            group.len() as u32
        } else {
            self.ranks_per_host()
        };
        let gpu_need = match asked.gpu_need {
            GpuNeed::PerHost(gpus) if is_of_gpus => GpuNeed::PerHost(gpus.min(ranks)),
            GpuNeed::PerRank(_) if is_of_gpus => GpuNeed::PerRank(1),
            need => need.shared_by(asked.ranks()),
        };
        let flags = Settings {
            ranks_per_host: Some(ranks),
            optional: Some(false),
            retries: Some(0),
            timeout: Some(self.time_limit(group)),
            ..Settings::default()
        };
        self.case.with(Workload {
            gpu_need,
            ..asked.with(flags)
        })
    }

    /// A hang is likely here, and must not cost the suite's whole timeout each time. `--timeout` is taken as it is.
    fn time_limit(&self, group: &Group) -> Duration {
        let timeout = self.case.asked.limits().timeout;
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
            Some(limit) if timeout.is_zero() || limit < timeout => limit,
            _ => timeout,
        }
    }

    fn run_round(&mut self, groups: &[Group], held: &mut Held<'_>) -> Result<()> {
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
        let stack = &held.image.stack;
        let mut trials = Vec::new();
        for (index, group) in (self.trials.len()..).zip(groups) {
            let case = self.case_for(group);
            let hosts = self.fleet.hosts_of(group)?;
            let placed = match place(&case.asked, &hosts, &stack.targets()) {
                Ok(placement) => Ok(held.prepare(&case, placement, &hosts)?),
                Err(obstacle) => Err(obstacle),
            };
            trials.push((index, case, hosts, placed));
        }
        // A node of a scheduler takes one launch at a time.
        let shares_a_node =
            self.fleet.gpus().is_some() && self.fleet.hosts.iter().any(Host::is_in_cluster);
        let (allocation, out) = (held.allocation.as_ref(), self.folder);
        let at_once = if shares_a_node { 1 } else { AT_ONCE };
        let results = rt::parallel(&trials, at_once, |(index, case, hosts, placed)| {
            let runner = Runner {
                allocation,
                hosts,
                stack,
                out,
            };
            let (result, ending) = match placed {
                Ok(placed) => runner.run(*index, placed, &mut |_| ()),
                Err(obstacle) => return runner.skip(*index, case, obstacle),
            };
            match ending {
                Err(error) if error.is_interrupt() || error.kind == Kind::Full => Err(error),
                // Any other error is in the result, and counts as evidence against a host.
                _ => Ok(result),
            }
        })?;

        let names = self.fleet.names();
        let mut failed = Vec::new();
        for ((group, (_, case, hosts, _)), mut result) in groups.iter().zip(trials).zip(results) {
            if let Some(lacked) = result.judgement.emulator_lacks.first() {
                return Err(Error::new(
                    Kind::Inconclusive,
                    format!("the emulator lacks {lacked}"),
                ));
            }
            // A skip means that a host cannot run the case, as when it has lost a GPU.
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
            self.records.push(TrialRun {
                ranks: place_regardless(&case.asked, &hosts).ranks(),
                case,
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

    /// Makes `hosts` the fleet. Fails only if the suite fits no unit: a unit that it does not fit is a finding.
    pub fn set_fleet(&mut self, hosts: &[Host], targets: &GfxTargets) -> Result<()> {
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
        if self.fleet.gpus().is_some() && !self.case.asked.wants_real_gpus() {
            return Err(Error::input(format!(
                "on one host, triage looks for a bad GPU, and `{}` is given none",
                self.case.id.suite
            )));
        }
        let mut refusal = Error::input("there is no host");
        for group in (0..self.setup.units).map(|unit| vec![unit]) {
            match place(
                &self.case_for(&group).asked,
                &self.fleet.hosts_of(&group)?,
                targets,
            ) {
                Ok(_) => return Ok(()),
                Err(obstacle) => refusal = *obstacle.error,
            }
        }
        Err(refusal).context(preflight::cannot_run(self.case))
    }

    /// Holds the hosts, and runs rounds until the search ends or asks for the other image.
    pub fn run_with(
        &mut self,
        source: &dyn ImageSource,
        image: &Image,
    ) -> Result<Option<Findings>> {
        preflight::require_tools(&self.case.asked, image)?;
        let mut need = self
            .run
            .need_of_cases(source, std::slice::from_ref(self.case));
        need.host_names = self
            .fleet
            .hosts
            .iter()
            .map(|host| host.name.clone())
            .collect();
        let mut held = self.run.hold(image, &need)?;
        self.set_fleet(held.hosts(), &image.stack.targets())?;
        if self.case.asked.wants_real_gpus() {
            held.lease_gpus(&format!("a triage of {}", image.stack.name))?;
        }
        let findings = loop {
            match search::next(self.setup, &self.trials) {
                NextRound::Done(findings) => break Some(findings),
                NextRound::Round(software, groups) if software == self.software => {
                    self.run_round(&groups, &mut held)?
                }
                NextRound::Round(software, _) => {
                    self.software = software;
                    break None;
                }
            }
        };
        held.release(self.trials.iter().all(|trial| !trial.has_failed))?;
        Ok(findings)
    }
}
