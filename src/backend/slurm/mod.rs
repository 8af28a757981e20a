//! The back end of `--slurm`: the nodes of a Slurm job, on which the native runtime or Apptainer runs the image.

mod apptainer;
mod container;
mod gres;
mod inside;
mod job;
mod native;
mod request;
mod sandbox;
mod step;

use std::path::Path;
use std::sync::Arc;

use container::{NodeContainer, Steps};
pub use inside::run_inside_job;
use itertools::Itertools;
use job::Job;
pub use job::enclosing as enclosing_job;
use native::NativeNodes;
use step::JobNode;

use super::survey::{Examined, Machine};
use super::{
    Allocation, Backend, BackendOptions, FAN_OUT, LoadProbeImage, Need, Submission, SurveyOptions,
};
use crate::error::{Context, Error, Result};
use crate::event::Phase;
use crate::format::output::HealthCheck;
use crate::host::limits::{self, HardLimits};
use crate::host::{Depth, Host, HostFiles};
use crate::image::{Image, InStore, LayerSource};
use crate::model::fault::Fault;
use crate::oci::image::ImageConfig;
use crate::rt;
use crate::runtime::{Container, ContainerSpec, RuntimeChoice};
use crate::session::Session;
use crate::store::Store;

struct Slurm {
    session: Session,
    options: SurveyOptions,
    sbatch_options: Vec<String>,
    /// `--nodes`
    nodes: Option<u32>,
    is_dry_run: bool,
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
        is_dry_run: options.is_dry_run,
    }
}

impl Slurm {
    /// The job that this process is in, or else a new one.
    fn job(&self, need: &Need<'_>) -> Result<Job> {
        let Some(id) = job::enclosing() else {
            return Job::submit(
                &self.session.store,
                &self.session.events,
                &request::sbatch(need, &self.sbatch_options),
            );
        };
        if !self.sbatch_options.is_empty() {
            self.session
                .events
                .warn(format_args!("--slurm-arg has no effect inside job {id}"));
        }
        Ok(Job::adopt(id))
    }

    /// The nodes, ready for the native runtime. `None` if Apptainer is to run the image, which is then ready for that.
    fn prepare(&self, nodes: &[JobNode], image: &ImageConfig) -> Result<Option<NativeNodes>> {
        let Session {
            store,
            events,
            runtime,
            ..
        } = &self.session;
        let choice = runtime.options().choice;
        if choice == RuntimeChoice::Docker {
            return Ok(None);
        }
        let task = events.task("nodes");
        task.phase(Phase::Unpacking, "unpacking the image");
        match NativeNodes::prepare(&self.session, nodes, image) {
            Ok(native) => Ok(Some(native)),
            Err(error) if error.is_interrupt() || choice == RuntimeChoice::Native => Err(error),
            Err(error) => {
                events.note(format_args!(
                    "Apptainer runs the image, for the native runtime cannot: {error}"
                ));
                sandbox::unpack(store, image, &InStore(store), &events.task("apptainer"))?;
                Ok(None)
            }
        }
    }

    /// Whether a node can run containers, in either way.
    fn check_runtimes(&self, node: &JobNode) -> Vec<HealthCheck> {
        let tried = NativeNodes::prepare(
            &self.session,
            std::slice::from_ref(node),
            &ImageConfig::default(),
        );
        match (tried, self.session.runtime.options().choice) {
            (_, RuntimeChoice::Docker) => vec![apptainer::check(node)],
            (Ok(_), _) => vec![HealthCheck::ok("native", "the node allows it")],
            (Err(error), RuntimeChoice::Native) => vec![HealthCheck::error("native", &error)],
            (Err(error), RuntimeChoice::Auto) => {
                let unneeded =
                    HealthCheck::ok("native", format!("not needed, and does not work: {error}"));
                vec![apptainer::check(node), unneeded]
            }
        }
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
            container::require_applicable(settings)?;
        }
        if job::enclosing().is_none() && !self.is_dry_run {
            request::try_out(&request::sbatch(need, &self.sbatch_options))
                .context("Slurm refuses the job")?;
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
                runtimes: self.check_runtimes(node),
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
        let Session {
            store,
            events,
            runtime,
            ..
        } = &self.session;
        if runtime.options().choice == RuntimeChoice::Docker {
            return sandbox::unpack(store, &image.config, layers, &events.task("apptainer"));
        }
        rt::parallel(&image.config.diff_ids, 4, |diff_id| layers.fetch(diff_id))?;
        Ok(())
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
            native: self.prepare(&nodes, &image.config)?,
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
            .then(|| Submission::Sbatch(request::sbatch(need, &self.sbatch_options))))
    }
}

struct SlurmAllocation {
    store: Arc<Store>,
    image: ImageConfig,
    hosts: Vec<Host>,
    /// In the order of `hosts`.
    nodes: Vec<JobNode>,
    /// `None` under Apptainer. It is dropped before the job.
    native: Option<NativeNodes>,
    job: Job,
}

impl Allocation for SlurmAllocation {
    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>> {
        let steps = |spec: &ContainerSpec, folder: &Path| {
            if let Some(native) = &self.native {
                return native.steps(spec, folder);
            }
            let exec =
                apptainer::prefix(&self.store, &self.image, &host.selection.gpus, spec, folder)?;
            let start = [&exec[..], &spec.argv].concat();
            Ok(Steps { start, exec })
        };
        Ok(Box::new(NodeContainer::create(
            &self.store,
            &self.nodes[host.id],
            spec,
            steps,
        )?))
    }

    fn fault(&self, _: &[Host]) -> Result<Option<Fault>> {
        self.job.fault()
    }

    fn release(self: Box<Self>, has_passed: bool) -> Result<()> {
        drop(self.native);
        self.job.end(has_passed)
    }
}
