//! Runs a bundle again: chooses its cases, finds or rebuilds its image, and says whether the result was reproduced.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::cases::{departures, recorded_id, with_flags};
use super::{Bundle, ImageOrigin};
use crate::analysis::differences;
use crate::backend::{Backend, Probe};
use crate::bench::{cases, preflight};
use crate::builder::{BuildContext, BuildOptions, Builder};
use crate::error::{Error, Result};
use crate::event::Events;
use crate::format::output::ReplayOutput;
use crate::host::Host;
use crate::image::{Image, LayerSource};
use crate::launch::{argv, launch_for};
use crate::model::bench::{Launcher, Settings};
use crate::model::case::{Case, CaseId};
use crate::model::gfx::{GPU_TARGETS, GfxTargets};
use crate::model::judgement::Verdict;
use crate::model::report::Report;
use crate::model::request::{Observe, RunRequest};
use crate::model::workload::{GpuNeed, Placement, Workload};
use crate::oci::image::{Env, ImageConfig};
use crate::oci::{Blob, Digest, registry};
use crate::publish::Published;
use crate::rt;
use crate::run::benches::Outcome;
use crate::run::image::{auto_targets, build_and_deliver, deliver_published};
use crate::run::{ImageSource, survey};
use crate::text::{printable, secrets, shell_words};

/// A bundle as the source of a run's image.
pub struct Replay {
    context: BuildContext,
    pub bundle: Bundle,
    /// The user's changes to the recorded recipe.
    options: BuildOptions,
    /// Set if the image had to be rebuilt.
    rebuilt: Option<Builder>,
}

impl Replay {
    /// Opens the bundle that `options.path` names.
    pub fn open(context: &BuildContext, mut options: BuildOptions) -> Result<Self> {
        let bundle = Bundle::open(context, &options.path)?;
        options.set.retain(|name, _| !bundle.secrets.contains(name));
        Ok(Self {
            context: context.clone(),
            bundle,
            options,
            rebuilt: None,
        })
    }

    pub fn origin(&self) -> ImageOrigin<'_> {
        match &self.rebuilt {
            Some(builder) => ImageOrigin::Recipe(builder),
            None => ImageOrigin::Bundle(&self.bundle),
        }
    }

    /// The user's `flags` on top of what the recorded run was asked.
    pub fn request(&self, flags: &RunRequest) -> RunRequest {
        flags.clone().over(&self.bundle.manifest.request)
    }

    /// The cases that failed, unless the user wants `all` or has chosen some, or none failed.
    pub fn cases(&self, flags: &RunRequest, all: bool) -> Result<Vec<Case>> {
        let mut cases = with_flags(&self.bundle.manifest, flags)?;
        let failures = self
            .bundle
            .report
            .runs
            .iter()
            .filter(|result| result.verdict().is_bad());
        let failed: HashSet<CaseId> = failures
            .map(|result| recorded_id(&result.id(), flags))
            .collect();
        let has_failed = |case: &Case| {
            let id = secrets::scrubbed(&case.id).unwrap_or_else(|_| case.id.clone());
            failed.contains(&recorded_id(&id, flags))
        };
        if !all && !flags.select.is_partial() && cases.iter().any(has_failed) {
            // Skipping the very bench that failed would not be a replay.
            let required = Settings {
                optional: Some(false),
                ..Settings::default()
            };
            let failed = cases.iter().filter(|case| has_failed(case));
            cases = failed
                .map(|case| case.with(case.asked.with(required.clone())))
                .collect();
        }
        for case in &cases {
            preflight::require_devices(&case.asked, flags)?;
            preflight::require_mounts(&case.asked)?;
            cases::require_secrets(case)?;
        }
        cases::repeated(&cases, self.request(flags).select.repeats())
    }

    /// Says how these hosts and options differ from the recorded ones, and which flags would fit.
    pub fn introduce(&self, hosts: &[Host], cases: &[Case], flags: &RunRequest) -> Result<()> {
        let recorded = &self.bundle.report;
        let mut lines = vec![format!(
            "replaying {} from {}: {}",
            recorded.name,
            recorded.started,
            recorded.tally()
        )];
        if recorded
            .runs
            .iter()
            .any(|result| result.slower_than_baseline)
        {
            self.context.session.events.warn("it was slow against a baseline, which the bundle lacks: `rocstack compare` that with this replay");
        }
        if let Some(first) = hosts.first() {
            let mut changes = differences::hosts(&recorded.host, &first.info.summary);
            changes.splice(
                0..0,
                differences::changed("hosts", recorded.hosts.len().max(1), hosts.len()),
            );
            let heading = if !changes.is_empty() {
                "this host differs (recorded -> here):"
            } else if recorded.host.name.is_none() {
                "this host has the recorded GPUs, driver and kernel; the bundle says no more of its host"
            } else {
                "this host is like the recorded one"
            };
            lines.push(heading.into());
            lines.extend(changes.iter().map(|change| format!("  {change}")));
        }
        let fitting = self.flags_that_fit(hosts, cases);
        if !fitting.is_empty() && !self.request(flags).emulate {
            lines.push(format!(
                "to fit this host, add {}; it is then no longer the same run",
                fitting.join(" ")
            ));
        }
        let changes = departures(&self.bundle.manifest, flags, cases)?;
        if !changes.0.is_empty() {
            lines.push(format!(
                "this is no longer the same run, by {}",
                changes.in_words()
            ));
        } else if self.options.changes_recipe()
            || flags.emulate && !self.bundle.manifest.request.emulate
        {
            lines.push("with these flags, this is no longer the same run".into());
        }
        for line in lines {
            self.context.session.events.note(printable(&line));
        }
        Ok(())
    }

    fn flags_that_fit(&self, hosts: &[Host], cases: &[Case]) -> Vec<String> {
        let gpus = hosts
            .iter()
            .flat_map(|host| &host.selection.gpus)
            .collect_vec();
        let available = gpus.len() as u32;
        let recorded_hosts = self.bundle.report.hosts.len().max(1) as u32;
        let ranks_that_fit = |case: &Case| {
            let ranks = case.asked.ranks().max(1);
            let on_each = case.asked.gpu_need.on_host(ranks.div_ceil(recorded_hosts));
            let needed = on_each.saturating_mul(recorded_hosts);
            let per_rank = (needed / ranks).max(1);
            (needed > available).then_some(available / per_rank)
        };
        let mut flags = Vec::new();
        if let Some(ranks @ 1..) = cases.iter().filter_map(ranks_that_fit).min() {
            flags.push(format!("--ranks {ranks}"));
        }
        let targets = self.bundle.targets();
        if self.options.set.is_empty()
            && targets.is_settable
            && gpus.iter().any(|gpu| !targets.built.contains(&gpu.gfx))
        {
            flags.push(format!("--set {GPU_TARGETS}=auto"));
        }
        flags
    }

    /// How the replay compares with the recorded run.
    pub fn conclude(&self, outcome: &Outcome) -> ReplayOutput {
        let recorded = &self.bundle.report;
        let recorded_digest = recorded.image.as_ref().map(|image| image.config_digest);
        ReplayOutput {
            report: outcome.report.clone(),
            reproduced: if recorded_digest.is_some() {
                is_reproduced(recorded, &outcome.report)
            } else {
                outcome.has_failed_to_build()
            },
            same_image: outcome
                .image
                .as_ref()
                .map(|image| Some(image.digest) == recorded_digest),
            host_differences: differences::clusters(recorded, &outcome.report),
        }
    }

    /// The recorded image from wherever it is, or else built again. `auto_targets` gives the value of
    /// `--set gpu_targets=auto`.
    fn find_or_build(
        &mut self,
        backend: &dyn Backend,
        auto_targets: impl FnOnce() -> Result<String>,
    ) -> Result<Image> {
        let events = self.context.session.events.clone();
        if !self.options.changes_recipe()
            && let Some(image) = self.find_recorded(backend)?
        {
            events.note(format_args!(
                "the image is the recorded one: {}",
                image.digest
            ));
            return Ok(image);
        }
        let mut options = self.options.clone();
        if let Some(targets) = options
            .set
            .get_mut(GPU_TARGETS)
            .filter(|value| *value == "auto")
        {
            *targets = auto_targets()?;
        }
        let image = build_and_deliver(self.rebuilt.insert(self.bundle.builder(options)?), backend)?;
        match self
            .bundle
            .report
            .image
            .as_ref()
            .map(|image| image.config_digest)
        {
            None => {}
            Some(recorded) if recorded == image.digest => events.note(format_args!(
                "the rebuilt image has the same digest: {recorded}"
            )),
            Some(recorded) => events.warn(format_args!(
                "the rebuilt image has another digest: {}, not {recorded}",
                image.digest
            )),
        }
        Ok(image)
    }

    /// Delivers the recorded image, from this machine or a registry that it was published to. The checks have passed
    /// in this very image, so they do not run again.
    fn find_recorded(&self, backend: &dyn Backend) -> Result<Option<Image>> {
        let (Some(config), Some(recorded)) =
            (&self.bundle.manifest.config, &self.bundle.report.image)
        else {
            return Ok(None);
        };
        let local = LocalLayers {
            context: &self.context,
            config,
        };
        if config.digest()? == recorded.config_digest && local.are_all_here() {
            let image = Image::new(config.clone(), recorded.stack.clone())?;
            if backend.deliver(&image, &local).is_ok() {
                return Ok(Some(image));
            }
            rt::check_interrupt()?;
        }
        for reference in &self.bundle.manifest.published {
            match self.pull_if_same(reference, config, backend) {
                Ok(None) => {}
                Err(error) if !error.is_interrupt() => self.context.session.events.warn(error),
                found => return found,
            }
        }
        Ok(None)
    }

    fn pull_if_same(
        &self,
        reference: &str,
        config: &ImageConfig,
        backend: &dyn Backend,
    ) -> Result<Option<Image>> {
        let published =
            Published::from_registry(&self.context.session, &registry::parse(reference)?)?;
        if published.config != *config {
            return Ok(None);
        }
        deliver_published(&published, backend).map(Some)
    }
}

impl ImageSource for Replay {
    fn describe(&self, report: &mut Report) {
        let recorded = &self.bundle.report;
        report.params = recorded.params.clone();
        report.recipe = recorded.recipe.clone();
        report.commit = recorded.commit.clone();
    }

    fn name(&self) -> &str {
        &self.bundle.report.name
    }

    fn published(&self) -> Option<String> {
        self.bundle
            .manifest
            .published
            .first()
            .filter(|_| !self.options.changes_recipe())
            .cloned()
    }

    fn targets(&self) -> GfxTargets {
        if self.options.set.is_empty() {
            self.bundle.targets()
        } else {
            GfxTargets::default()
        }
    }

    fn deliver(&mut self, backend: &dyn Backend) -> Result<Image> {
        let hosts = survey(backend, self)?;
        self.find_or_build(backend, || auto_targets(hosts))
    }

    /// The hosts' gfx targets are not known yet, so `auto` stands for the recorded ones.
    fn load_probe_image(&mut self, backend: &dyn Backend, _: Probe<'_>) -> Result<Digest> {
        let recorded = self.bundle.targets().built.iter().join(",");
        Ok(self.find_or_build(backend, || Ok(recorded))?.digest)
    }
}

/// The layers of an image that this machine's store and engine have between them.
struct LocalLayers<'a> {
    context: &'a BuildContext,
    config: &'a ImageConfig,
}

impl LocalLayers<'_> {
    fn are_all_here(&self) -> bool {
        let last_missing = self
            .config
            .diff_ids
            .iter()
            .rposition(|diff_id| self.size(diff_id).is_none());
        last_missing.is_none_or(|index| self.held_by_local_runtime().is_ok_and(|held| index < held))
    }
}

impl LayerSource for LocalLayers<'_> {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        self.context
            .session
            .store
            .blobs
            .get(diff_id)
            .map(|blob| blob.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let blob = self.context.session.store.blobs.get(diff_id);
        blob.ok_or_else(|| Error::environment(format!("the store has no layer {diff_id}")))
    }

    fn held_by_local_runtime(&self) -> Result<usize> {
        self.context.session.runtime()?.layers_held(self.config)
    }
}

/// The bad verdicts of each case in a report.
fn bad_verdicts(report: &Report) -> HashMap<CaseId, Vec<Verdict>> {
    let mut verdicts: HashMap<_, Vec<_>> = HashMap::new();
    for result in &report.runs {
        let bad = Some(result.verdict()).filter(|verdict| verdict.is_bad());
        verdicts.entry(result.id()).or_default().extend(bad);
    }
    verdicts
}

/// Whether each case got its recorded verdict. A bad verdict must recur in some repeat, and a good one in all.
fn is_reproduced(recorded: &Report, now: &Report) -> bool {
    let then = bad_verdicts(recorded);
    let is_the_same = |(id, bad_now): (CaseId, Vec<Verdict>)| match then.get(&id) {
        None => false,
        Some(bad_then) if bad_then.is_empty() => bad_now.is_empty(),
        Some(bad_then) => bad_now.iter().any(|verdict| bad_then.contains(verdict)),
    };
    let has_anything_run = now
        .runs
        .iter()
        .any(|result| result.verdict() != Verdict::Skip);
    let has_new_host_trouble = now.has_host_trouble() && !recorded.has_host_trouble();
    has_anything_run && !has_new_host_trouble && bad_verdicts(now).into_iter().all(is_the_same)
}

/// A case's container with a shell in place of its command, which is put in the shell's history.
pub fn shell_for(case: &Case, events: &Events) -> Workload {
    let mut shell = Workload::clone(&case.asked);
    shell.settings.expect = None;
    let launch = launch_for(&shell, &Placement::nominal(&shell), &Env::new());
    let command = shell_words(argv::command(&launch, &[], 0));
    events.note(format_args!(
        "the bench's command is one Up key away, and in $ROCSTACK_COMMAND:\n  {}",
        printable(&command)
    ));
    let script = r#"printf '%s\n' "$ROCSTACK_COMMAND" >"$HOME/.bash_history"; exec bash"#;
    shell.argv = ["bash", "-c", script].map(String::from).into();
    // A shell opens on a host with too few real GPUs, and gets as many emulated ones as the command needs.
    shell.gpu_need = if shell.is_emulated {
        GpuNeed::PerHost(shell.gpus_on_host(shell.ranks()))
    } else {
        GpuNeed::None
    };
    shell.observe = Observe::default();
    shell
        .settings
        .env
        .insert("ROCSTACK_COMMAND".to_owned(), Some(command));
    shell.settings.launcher = Some(Launcher::None);
    shell.settings.wrap = None;
    shell.settings.emulate = None;
    shell
}
