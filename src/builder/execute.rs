//! Runs a step's build, and captures its layer.

use super::StepBuild;
use super::capture::{self, Capture};
use super::incremental::Workspace;
use crate::error::{Context, Error, Result};
use crate::event::Phase;
use crate::oci::Blob;
use crate::rt::transcript::Transcript;
use crate::runtime::{CONTROL, ContainerSpec, LocalContainer};
use crate::store::packed::LayerWriter;
use crate::text::duration;

/// `enter.sh` prints this when it has listed the sources that an earlier build's script wrote to or removed.
const ALTERED: &str = "rocstack: the last build altered its sources";
/// `enter.sh` prints this when it has listed owners that the runtime is going to forget.
const OWNERS: &str = "rocstack: not all of the prefix is root's";

impl StepBuild<'_> {
    /// Builds the step, whatever the caches hold, and stores its layer.
    pub fn execute(self, mut workspace: Option<Workspace<'_>>) -> Result<Blob> {
        let (name, layer) = (&self.step.name, &self.step.layer);
        let has_packages = !layer.pip.is_empty() || !self.packages()?.is_empty();
        let doing = match layer.run {
            Some(_) => "running its script",
            None if has_packages => "installing packages",
            None => return capture::nothing(self.builder.store(), layer.prefix.as_ref()),
        };
        let script = ContainerSpec::bash(&["-euo", "pipefail", &format!("{CONTROL}/run")]);
        let container = self.prepare("build", script, workspace.as_mut())?;
        self.task.phase(Phase::Running, doing);

        let log = self.builder.store().new_log(name)?;
        let mut transcript = Transcript::to_file(&log)?;
        let mut has_owners = false;
        let mut is_altered = false;
        let status = container.start(None).finish(&mut |_, bytes| {
            transcript.write(bytes, |line| {
                is_altered |= line == ALTERED;
                has_owners |= line == OWNERS;
                self.task.output(line);
            })
        })?;
        transcript.finish(|_| ());
        if is_altered && let Some(mut workspace) = workspace.take() {
            workspace.distrust(capture::read_list(&*container, "altered")?);
            drop(container);
            return self.execute(Some(workspace));
        }
        if status != 0 {
            let error = self.failure(&*container, status)?;
            return Err(error.output(&transcript.tail()).log(&log));
        }

        if let Some(workspace) = &mut workspace {
            workspace.commit()?;
        }
        let blob = self.capture(&*container, has_owners);
        match workspace {
            None => self.builder.context.session.runtime.discard(container),
            // The next to hold the workspace may remove its volumes, which must not be in use by then.
            Some(_) => drop(container),
        }
        blob.context(format_args!("capturing {name}"))
    }

    fn failure(self, container: &dyn LocalContainer, status: i64) -> Result<Error> {
        let cause = if container.ran_out_of_memory()? {
            "ran out of memory; try fewer --jobs".to_owned()
        } else {
            format!("exited with status {status}")
        };
        let (name, took) = (&self.step.name, duration(self.task.elapsed()));
        let shell = self.builder.project.shell_command(self.id);
        let error = Error::build(format!("the build of {name} {cause} after {took}"));
        Ok(error.local_help(format!("look at it where it stops with: {shell} --failed")))
    }

    fn capture(self, container: &dyn LocalContainer, has_owners: bool) -> Result<Blob> {
        let (builder, step, task) = (self.builder, self.step, self.task);
        let writer = LayerWriter {
            store: builder.store(),
            compression: builder.project.compression_of(self.id),
            threads: builder.context.session.cores.total,
        };
        let capture = Capture {
            container,
            writer,
            task,
        };
        task.transfer("capturing the layer", None);
        if let Some(prefix) = &step.layer.prefix {
            return capture.prefix(prefix, has_owners);
        }
        let pristine = || {
            let root = builder.root(&step.parents, task)?;
            builder.runtime()?.create(&root, &ContainerSpec::bash(&[]))
        };
        capture.system(&pristine, step.layer.run.is_some())
    }
}
