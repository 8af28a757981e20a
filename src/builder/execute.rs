//! Runs a step's build, and captures its layer.

use super::StepBuild;
use super::capture::{self, Capture};
use super::container::{Job, Mode};
use super::incremental::Workspace;
use super::secrets::Search;
use crate::error::{Context, Error, Result};
use crate::event::Phase;
use crate::oci::image::Env;
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, LocalContainer};
use crate::store::packed::{self, LayerWriter};
use crate::text::duration;

/// `enter.sh` prints this when it has listed the sources that an earlier build's script wrote to or removed.
const ALTERED: &str = "rocstack: the last build altered its sources";
/// `enter.sh` prints this when it has listed owners that the runtime is going to forget.
const OWNERS: &str = "rocstack: not all of the prefix is root's";
/// `enter.sh` prints this when the layer asks for ccache, and the build goes on without.
const NO_CCACHE: &str = "rocstack: there is no ccache in PATH";

impl StepBuild<'_> {
    /// Builds the step, whatever the caches hold under its `key`, and stores its layer.
    pub fn execute(self, key: &Digest, mut workspace: Option<Workspace<'_>>) -> Result<Blob> {
        let (name, layer) = (&self.step.name, &self.step.layer);
        let has_packages = !layer.pip.is_empty() || !self.packages()?.is_empty();
        let doing = match layer.run {
            Some(_) => "running its script",
            None if has_packages => "installing packages",
            None => return capture::nothing(self.builder.store(), layer.prefix.as_ref()),
        };
        let job = self.own_job(Mode::Build, self.script_secrets()?)?;
        // A workspace has objects of its own after its first build.
        let is_first = workspace.as_ref().is_none_or(Workspace::is_empty);
        let container = self.prepare(&job, Job::script_command(), workspace.as_mut())?;
        let search = self.search_for_secrets(&job)?;
        // An object could hold a secret in a form that no search finds.
        let objects = self.give_objects(&*container, is_first && search.is_empty())?;
        // The sources' trees are large, and no longer needed.
        drop(job.sources);
        self.task.phase(Phase::Running, doing);

        let log = self.builder.store().new_log(name)?;
        let mut transcript = Transcript::to_file(&log)?.hiding(job.secrets.values());
        let mut has_owners = false;
        let mut is_altered = false;
        let status = container.start(None).finish(&mut |_, bytes| {
            transcript.write(bytes, |line| {
                is_altered |= line == ALTERED;
                has_owners |= line == OWNERS;
                if line == NO_CCACHE {
                    self.task.events.warn(format_args!(
                        "{name} compiles with no cache: install ccache in a layer beneath it, or set `ccache: false`"
                    ));
                }
                self.task.output(line);
            })
        });
        let status = status.context(format_args!("building {name}"))?;
        transcript.finish(|_| ());
        if is_altered && let Some(mut workspace) = workspace.take() {
            workspace.distrust(capture::read_list(&*container, "altered")?);
            drop(container);
            return self.execute(key, Some(workspace));
        }
        // The objects of a failed build are whole too, and the next try needs them most.
        if let Err(error) = self.take_objects(&*container, objects.as_ref(), key) {
            rt::check_interrupt()?;
            let warning = format_args!("the objects of {name} are not kept: {error}");
            self.task.events.warn(warning);
        }
        if status != 0 {
            if workspace.is_none() && self.are_parents_shareable()? {
                self.builder.context.cache.share_objects(key, self.task);
            }
            let error = self.failure(&*container, &format!("the build of {name}"), status)?;
            // A full disk is not the recipe's fault, and a bisection must not take it for a bad revision.
            if transcript.tail().contains("No space left on device") {
                let full = std::io::Error::from(rustix::io::Errno::NOSPC);
                return Err(Error::from(full)
                    .about(error)
                    .output(&transcript.tail())
                    .log(&log));
            }
            let shell = self.builder.project.shell_command(self.id);
            let help = format!("look at it where it stops with: {shell} --failed");
            return Err(error.local_help(help).output(&transcript.tail()).log(&log));
        }

        if let Some(workspace) = &mut workspace {
            workspace.commit()?;
        }
        let blob = self.keep_layer(&*container, has_owners, &search);
        match workspace {
            None => self.builder.context.session.runtime.discard(container),
            // The next to hold the workspace may remove its volumes, which must not be in use by then.
            Some(_) => drop(container),
        }
        blob
    }

    fn keep_layer(
        self,
        container: &dyn LocalContainer,
        has_owners: bool,
        search: &Search,
    ) -> Result<Blob> {
        let (name, layer) = (&self.step.name, &self.step.layer);
        let blob = self
            .capture(container, has_owners)
            .context(format_args!("capturing {name}"))?;
        self.require_no_secret(&blob, search)?;
        if let Some(prefix) = &layer.prefix {
            container.give_up_prefix(prefix.path(), &blob)?;
        }
        Ok(blob)
    }

    /// The secrets of the step's script. With no script, only pip may need them.
    pub fn script_secrets(self) -> Result<Env> {
        let (layer, who) = (&self.step.layer, format!("the build of {}", self.step.name));
        let names = layer.run.iter().flat_map(|_| &layer.secrets);
        let secrets = self.builder.project.secrets(names, &who);
        secrets.map_err(|error| error.at(&layer.position))
    }

    /// Refuses a layer that holds a secret, and removes it from the store.
    fn require_no_secret(self, layer: &Blob, search: &Search) -> Result<()> {
        if search.is_empty() {
            return Ok(());
        }
        let (store, subject) = (
            self.builder.store(),
            format!("the layer {} would ship", self.step.name),
        );
        let searched = store.blobs.read_tar(layer, |path, entry, content| {
            match search.in_entry(&path, &entry, content)? {
                Some(what) => Err(search.refusal(&subject, what, format!("/{path}"))),
                None => Ok(()),
            }
        });
        searched.inspect_err(|_| packed::discard(store, layer))
    }

    /// Runs a container that makes one of the step's inputs. An error calls it `what`.
    pub fn run_helper(
        self,
        container: &dyn LocalContainer,
        job: &Job,
        what: &str,
        log: &str,
    ) -> Result<()> {
        let log = self.builder.store().new_log(log)?;
        let mut transcript = Transcript::to_file(&log)?.hiding(job.secrets.values());
        let sink = &mut |_, bytes: &[u8]| transcript.write(bytes, |line| self.task.output(line));
        let status = container.start(None).finish(sink)?;
        transcript.finish(|_| ());
        if status != 0 {
            return Err(self
                .failure(container, what, status)?
                .output(&transcript.tail())
                .log(&log));
        }
        Ok(())
    }

    fn failure(self, container: &dyn LocalContainer, what: &str, status: i64) -> Result<Error> {
        let cause = if container.ran_out_of_memory()? {
            "ran out of memory; try fewer --jobs".to_owned()
        } else {
            format!("exited with status {status}")
        };
        let took = duration(self.task.elapsed());
        Ok(Error::build(format!("{what} {cause} after {took}")))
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
            let root = builder.load(&self.parent_layers()?, task)?;
            builder.runtime()?.create(&root, &ContainerSpec::bash(&[]))
        };
        capture.system(&pristine, step.layer.run.is_some())
    }
}
