//! `rocstack push` and `rocstack export`

use std::path::PathBuf;

use itertools::Itertools;

use crate::analysis::push_gate::{self, Allowed, Decision};
use crate::bench::cases;
use crate::builder::image::assemble;
use crate::builder::image::installed::add_installed;
use crate::builder::{BuildOptions, Builder, FileSystem, public_variant};
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print;
use crate::cli::print::exit::{self, Code};
use crate::error::{Error, Result};
use crate::format::output::{ExportOutput, PushOutput};
use crate::image::Image;
use crate::model::proof::Exception;
use crate::oci::compress::Compression;
use crate::oci::registry::{self, Purpose, Repository};
use crate::publish::{self, Contents, Package, Wrapping};
use crate::run::earlier::read_run;
use crate::run::image::open_recipe;
use crate::store::Access;

#[derive(clap::Args)]
#[command(after_help = examples(&[("Publish only what tonight's run has proved", "rocstack push r.yaml registry.example.org/rccl:nightly --passed tonight")]))]
pub struct Push {
    /// The recipe to build and push
    recipe: PathBuf,
    /// Such as registry.example.org/team/rccl:nightly
    reference: String,
    /// zstd is quicker, and needs Docker 23 to pull
    #[arg(long, value_enum, default_value_t)]
    compression: CompressionFlag,
    /// Push only if this run, a folder or a bundle, passed every suite in exactly this image. Repeat it for shards
    #[arg(long, value_name = "RUN")]
    passed: Vec<PathBuf>,
    /// Let --passed take a run on emulated GPUs
    #[arg(long, requires = "passed")]
    allow_emulated: bool,
    /// Let --passed take a run that skipped a suite, or left out an optional one
    #[arg(long, requires = "passed")]
    allow_skipped: bool,
    /// Let --passed take a run on one host of a suite that expects a network transport
    #[arg(long, requires = "passed")]
    allow_one_host: bool,
    /// Let --passed take a run whose processes could not be watched, such as static programs
    #[arg(long, requires = "passed")]
    allow_unwatched: bool,
    /// Let --passed take a run with this override: a flag's name, a variable, or a mount's target
    #[arg(long, value_name = "NAME", requires = "passed")]
    allow_override: Vec<String>,
    #[command(flatten)]
    flags: RecipeFlags,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true).multiple(true), after_help = examples(&[
    ("Carry an image to a machine with no network", "rocstack export r.yaml --oci stack.tar"),
    ("Use the stack with no container", "rocstack export r.yaml --dir /shared/stack && source /shared/stack/env.sh"),
]))]
pub struct Export {
    /// The recipe to build and export
    recipe: PathBuf,
    /// An archive that `docker load`, skopeo and `rocstack run` all read
    #[arg(long, value_name = "FILE", group = "to")]
    oci: Option<PathBuf>,
    /// A new folder for the prefix layers, with an env.sh to source
    #[arg(long, value_name = "DIR", group = "to")]
    dir: Option<PathBuf>,
    /// A file that Apptainer runs
    #[arg(long, value_name = "FILE", group = "to")]
    sif: Option<PathBuf>,
    /// A file that enroot and Slurm's pyxis run
    #[arg(long, value_name = "FILE", group = "to")]
    squashfs: Option<PathBuf>,
    /// The compression of the archive's layers, or of the squashfs
    #[arg(long, value_enum, default_value_t)]
    compression: CompressionFlag,
    #[command(flatten)]
    flags: RecipeFlags,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum CompressionFlag {
    #[default]
    Gzip,
    Zstd,
}

impl From<CompressionFlag> for Compression {
    fn from(flag: CompressionFlag) -> Self {
        match flag {
            CompressionFlag::Gzip => Self::Gzip,
            CompressionFlag::Zstd => Self::Zstd,
        }
    }
}

impl Push {
    pub fn run(self, global: &Global) -> Result<Code> {
        let reference = registry::parse(&self.reference)?;
        if reference.digest().is_some() {
            return Err(Error::input("an image is pushed to a tag, not to a digest"));
        }
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let options = BuildOptions {
            compression: Some(self.compression.into()),
            ..self.flags.options(&self.recipe)
        };
        let mut builder = open_recipe(context, &global.this_host(session), options)?;
        if let Some(refusal) = self.refusal(&mut builder)? {
            return Ok(exit::report_as(
                &Error::input(format!("not pushed: {refusal}")),
                Code::FAILURE,
                global.json,
            ));
        }
        // A wrong password should show before the build, not after it.
        session.require_network(&self.reference)?;
        let repository = Repository::open(&reference, &session.registries, Purpose::Push)?;
        repository.require_write_access()?;

        let result = builder.repairing(|builder| {
            let (image, layers) = builder.image()?;
            let contents = contents(builder, image, &layers, self.compression)?;
            let (package, transfer) = publish::push(session, contents, &repository)?;
            let digest = package.digest()?;
            let reference = format!(
                "{}/{}@{digest}",
                reference.registry(),
                reference.repository()
            );
            Ok(PushOutput {
                reference,
                digest,
                config_digest: package.image.digest,
                transfer,
            })
        })?;
        print::result(global, &result, &result.reference)?;
        Ok(Code::SUCCESS)
    }

    fn allowed(&self) -> Allowed {
        let exceptions = [
            self.allow_emulated.then_some(Exception::Emulated),
            self.allow_one_host.then_some(Exception::OneHost),
            self.allow_unwatched.then_some(Exception::Unwatched),
        ];
        Allowed {
            exceptions: exceptions.into_iter().flatten().collect(),
            skipped: self.allow_skipped,
            overrides: self.allow_override.clone(),
        }
    }

    /// Why the runs of `--passed` do not vouch for the image that `builder` gives.
    fn refusal(&self, builder: &mut Builder) -> Result<Option<String>> {
        if self.passed.is_empty() {
            return Ok(None);
        }
        let variant = public_variant(&builder.project.recipe);
        let mut runs = Vec::new();
        for path in &self.passed {
            // A shard of a matrix may have had no case of this variant.
            let mut reports = read_run(path)?;
            reports.retain(|report| {
                report.params.is_empty() || variant.is_empty() || report.params == variant
            });
            runs.extend(
                reports
                    .into_iter()
                    .map(|report| (path.display().to_string(), report)),
            );
        }
        if runs.is_empty() {
            let paths = self.passed.iter().map(|path| path.display()).join(", ");
            return Ok(Some(format!(
                "the run in {paths} has no variant `{variant}`"
            )));
        }
        let tested = match push_gate::decide(
            &runs,
            &builder.project.recipe.bench,
            cases::expand,
            &self.allowed(),
        )? {
            Decision::Proved(digest) => digest,
            Decision::Refused(why) => return Ok(Some(why)),
        };
        let digest = builder.repairing(assemble)?.0.digest;
        Ok((digest != tested)
            .then(|| format!("the benches passed in {tested}, but the recipe now gives {digest}")))
    }
}

impl Export {
    pub fn run(self, global: &Global) -> Result<Code> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let options = BuildOptions {
            compression: self.oci.is_some().then(|| self.compression.into()),
            ..self.flags.options(&self.recipe)
        };
        let mut builder = open_recipe(context, &global.this_host(session), options)?;
        let mut result = ExportOutput {
            oci: self.oci.clone(),
            dir: self.dir.clone(),
            sif: self.sif.clone(),
            squashfs: self.squashfs.clone(),
            digest: None,
            config_digest: None,
        };
        for (file, wrapping) in [(&self.sif, Wrapping::Sif), (&self.squashfs, Wrapping::None)] {
            let Some(file) = file else { continue };
            publish::require_mksquashfs()?;
            builder.repairing(|builder| {
                let (image, layers) = builder.image()?;
                result.config_digest = Some(image.digest);
                publish::export_squashfs(
                    session,
                    (&image, &layers),
                    file,
                    wrapping,
                    self.compression.into(),
                )
            })?;
        }
        if let Some(folder) = &self.dir {
            builder.repairing(|builder| {
                let layers = builder.project.exported_layers();
                publish::check_export(&layers, folder)?;
                let (image, file_system) = builder.image()?;
                publish::export_prefixes(session, &image, &file_system, &layers, folder)
            })?;
        }
        if let Some(file) = &self.oci {
            builder.repairing(|builder| {
                let (image, layers) = builder.image()?;
                let package = Package::new(
                    session,
                    contents(builder, image, &layers, self.compression)?,
                )?;
                result.digest = Some(package.digest()?);
                result.config_digest = Some(package.image.digest);
                package.export(file, &session.store, &session.events)
            })?;
        }
        if global.json {
            print::json(&result)?;
        } else if let Some(digest) = result.digest {
            print::line(digest)?;
        }
        Ok(Code::SUCCESS)
    }
}

fn contents<'a>(
    builder: &Builder,
    mut image: Image,
    layers: &'a FileSystem,
    compression: CompressionFlag,
) -> Result<Contents<'a>> {
    add_installed(builder, layers, &mut image.stack)?;
    Ok(Contents {
        image,
        layers,
        base: builder.base.as_published()?,
        compression: compression.into(),
    })
}
