//! The back end of `--slurm`: the nodes of a Slurm job, on which Apptainer runs the image.

mod apptainer;
mod gres;
mod job;
mod sandbox;
mod step;

use std::sync::Arc;

use apptainer::Apptainer;
use itertools::Itertools;
use job::Job;
use step::JobNode;

use super::survey::{Examined, Machine};
use super::{
    Allocation, Backend, BackendOptions, FAN_OUT, LoadProbeImage, Need, Submission, SurveyOptions,
};
use crate::error::{Context, Error, Result};
use crate::host::limits::{self, HardLimits};
use crate::host::{Depth, Host, HostFiles};
use crate::image::{Image, LayerSource};
use crate::model::fault::Fault;
use crate::oci::image::ImageConfig;
use crate::rt;
use crate::runtime::{Container, ContainerSpec};
use crate::session::Session;
use crate::store::Store;

struct Slurm {
    session: Session,
    options: SurveyOptions,
    sbatch_options: Vec<String>,
    /// `--nodes`
    nodes: Option<u32>,
}

pub fn open(
    session: &Session,
    sbatch_options: &[String],
    options: &BackendOptions,
) -> impl Backend + use<> {
    Slurm {
        session: session.clone(),
        options: options.survey.clone(),
        sbatch_options: sbatch_options.to_vec(),
        nodes: options.nodes,
    }
}

impl Slurm {
    /// The job that this process is in, or else a new one.
    fn job(&self, need: &Need<'_>) -> Result<Job> {
        let Some(id) = job::enclosing() else {
            return Job::submit(
                &self.session.store,
                &self.session.events,
                &job::sbatch(need, &self.sbatch_options),
            );
        };
        if !self.sbatch_options.is_empty() {
            self.session
                .events
                .warn(format_args!("--slurm-arg has no effect inside job {id}"));
        }
        Ok(Job::adopt(id))
    }

    fn read(&self, node: &JobNode, depth: Depth) -> Result<Machine> {
        let files = HostFiles::parse(&node.output(HostFiles::probe("/", depth))?);
        self.options.machine(&node.name, files, depth)
    }
}

impl Backend for Slurm {
    fn survey(&self, _: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>> {
        Ok(None)
    }

    fn admit(&self, need: &Need<'_>) -> Result<()> {
        for (_, settings) in &need.suites {
            apptainer::require_applicable(settings)?;
        }
        Ok(())
    }

    fn examine(&self, _: Option<LoadProbeImage<'_>>, depth: Depth) -> Result<Vec<Examined>> {
        let job = self.job(&Need {
            name: "doctor".to_owned(),
            hosts: self.nodes,
            ..Need::default()
        })?;
        let examined = rt::parallel(&job.nodes()?, FAN_OUT, |node| {
            Ok(Examined {
                name: node.name.clone(),
                runtimes: vec![apptainer::check(node)],
                machine: self.read(node, depth),
                limits: node
                    .output(limits::PROBE)
                    .ok()
                    .map(|output| HardLimits::parse(&output)),
            })
        })?;
        job.end(true)?;
        Ok(examined)
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        sandbox::unpack(
            &self.session.store,
            &image.config,
            layers,
            &self.session.events.task("apptainer"),
        )
    }

    fn allocate(&self, image: &Image, need: &Need<'_>) -> Result<Box<dyn Allocation>> {
        let job = self.job(need)?;
        let nodes = job.nodes()?;
        if let Some(wanted) = self.nodes.filter(|wanted| *wanted as usize != nodes.len()) {
            return Err(Error::input(format!(
                "--nodes is {wanted}, and the job has {}",
                nodes.len()
            )));
        }
        let machines = rt::parallel(&nodes, FAN_OUT, |node| {
            Ok((
                node.name.clone(),
                self.read(node, Depth::Run).context(&node.name)?,
            ))
        })?;
        let hosts = self.options.cluster(machines)?;
        Ok(Box::new(SlurmAllocation {
            store: self.session.store.clone(),
            image: image.config.clone(),
            hosts,
            nodes,
            job,
        }))
    }

    fn exclusion(&self, hosts: &[&Host]) -> Option<String> {
        Some(format!(
            "--slurm-arg=--exclude={}",
            hosts.iter().map(|host| &host.name).join(",")
        ))
    }

    fn submission(&self, _: &Image, need: &Need<'_>) -> Result<Option<Submission>> {
        Ok(job::enclosing()
            .is_none()
            .then(|| Submission::Sbatch(job::sbatch(need, &self.sbatch_options))))
    }
}

struct SlurmAllocation {
    store: Arc<Store>,
    image: ImageConfig,
    hosts: Vec<Host>,
    /// In the order of `hosts`.
    nodes: Vec<JobNode>,
    job: Job,
}

impl Allocation for SlurmAllocation {
    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>> {
        Ok(Box::new(Apptainer::create(
            &self.store,
            &self.image,
            &self.nodes[host.id],
            &host.selection.gpus,
            spec,
        )?))
    }

    fn fault(&self, _: &[Host]) -> Result<Option<Fault>> {
        self.job.fault()
    }

    fn release(self: Box<Self>, has_passed: bool) -> Result<()> {
        self.job.end(has_passed)
    }
}
