//! `rocstack push` and `rocstack export`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::flags::RecipeFlags;
use super::{Exit, Global, compare, output};
use crate::bench::Verdict;
use crate::bench::job::{self, Job, Overrides};
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::oci::compress::Compression;
use crate::oci::registry::{self, Repository};
use crate::publish::{self, Package};
use crate::store::Access;
use crate::text::some_of;

/// Build an image and push it to a registry, with its SBOM and provenance
#[derive(clap::Args)]
pub struct Push {
    recipe: PathBuf,
    /// Such as registry.example.org/team/rccl:nightly
    reference: String,
    /// zstd is quicker, and needs Docker 23 to pull
    #[arg(long, value_enum, default_value_t)]
    compression: Compression,
    /// Push only if this run, a folder or a bundle, passed every suite that is not optional, in exactly this image
    #[arg(long, value_name = "RUN")]
    passed: Option<PathBuf>,
    /// Let --passed take a run on emulated GPUs
    #[arg(long, requires = "passed")]
    allow_emulated: bool,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Push {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let (reference, access) = (registry::parse(&self.reference)?, self.flags.machine.registry_access());
        if reference.digest().is_some() {
            return Err(Error::input("an image is pushed to a tag, not to a digest"));
        }
        let session = self.flags.machine.session(global, Access::Shared)?;
        let mut builder = self.flags.builder(&session, &self.recipe, global)?;
        if let Some(run) = &self.passed
            && let Some(refusal) = refusal(run, self.allow_emulated, &mut builder)?
        {
            return Ok(super::exit::report_as(
                &Error::input(format!("not pushed: {refusal}")),
                Exit::FAILURE,
                global.json,
            ));
        }
        // A wrong password should show before the build, not after it.
        session.downloader.require_network(&self.reference)?;
        let repository = Repository::open(&reference, &access)?;
        repository.has_blob(&crate::oci::Digest::of(""))?;
        let (package, pushed) = builder.repairing(|builder| {
            let package = Package::new(builder, self.compression, &access)?;
            publish::push(&package, &repository, &session).map(|pushed| (package, pushed))
        })?;
        let digest = package.digest()?;
        let pinned = format!("{}/{}@{digest}", reference.registry(), reference.repository());
        match global.json {
            true => output::json(
                &json!({"reference": pinned, "digest": digest, "config_digest": package.image().digest, "transfer": pushed}),
            ),
            false => output::line(pinned),
        }?;
        Ok(Exit::SUCCESS)
    }
}

/// Why `run` does not vouch for the image that `builder` gives.
fn refusal(run: &Path, allow_emulated: bool, builder: &mut Builder<'_>) -> Result<Option<String>> {
    let report = compare::read(run)?;
    let Some(tested) = report.image.as_ref().filter(|_| report.passed()) else {
        return Ok(Some(format!(
            "the run in {} did not pass ({})",
            run.display(),
            report.error.clone().unwrap_or_else(|| report.tally())
        )));
    };
    if report.is_emulated() && !allow_emulated {
        return Ok(Some(format!(
            "the run in {} was emulated; if that is enough, add --allow-emulated",
            run.display()
        )));
    }
    let has_passed = |job: &Job| {
        report.runs.iter().any(|run| run.name() == job.name() && run.judgement.verdict == Verdict::Pass)
    };
    let jobs = job::expand(&builder.recipe.bench, &Overrides::default())?;
    let missing: Vec<_> =
        jobs.iter().filter(|job| !job.optional && !has_passed(job)).map(Job::name).collect();
    if !missing.is_empty() {
        return Ok(Some(format!("the run in {} did not run {}", run.display(), some_of(&missing, 20))));
    }
    let digest = builder.repairing(|builder| builder.assemble().map(|(image, _)| image.digest))?;
    Ok((digest != tested.config_digest).then(|| {
        format!("the benches passed in {}, but the recipe now gives {digest}", tested.config_digest)
    }))
}

/// Build an image and write it to an OCI archive, or its prefix layers to a folder
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true).multiple(true))]
pub struct Export {
    recipe: PathBuf,
    /// An archive that `docker load`, skopeo and `rocstack run` all read
    #[arg(long, value_name = "FILE", group = "to")]
    oci: Option<PathBuf>,
    /// A new folder for the prefix layers, with an env.sh to source
    #[arg(long, value_name = "DIR", group = "to")]
    dir: Option<PathBuf>,
    /// Of the archive's layers
    #[arg(long, value_enum, default_value_t)]
    compression: Compression,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Export {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = self.flags.machine.session(global, Access::Shared)?;
        let mut builder = self.flags.builder(&session, &self.recipe, global)?;
        let mut result = json!({"oci": self.oci, "dir": self.dir});
        if let Some(folder) = &self.dir {
            builder.repairing(|builder| publish::export_prefixes(builder, folder))?;
        }
        if let Some(file) = &self.oci {
            let package = builder.repairing(|builder| {
                let package = Package::new(builder, self.compression, &self.flags.machine.registry_access())?;
                package.export(file, &session).map(|()| package)
            })?;
            (result["digest"], result["config_digest"]) =
                (json!(package.digest()?), json!(package.image().digest));
        }
        if global.json {
            output::json(&result)
        } else {
            result["digest"].as_str().map_or(Ok(()), output::line)
        }?;
        Ok(Exit::SUCCESS)
    }
}
