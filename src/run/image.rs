//! The image that a command runs in: a recipe to build, or a published image.

use std::path::Path;
use std::process::Command;

use super::ImageSource;
use super::benches::cases_of;
use crate::backend::{Backend, Probe};
use crate::bench::{cases, preflight};
use crate::builder::{
    BuildContext, BuildOptions, Builder, DuringChecks, listed, public_variant, variants,
};
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::image::{Image, LayerSource};
use crate::judge::programs;
use crate::model::bench::Bench;
use crate::model::case::Case;
use crate::model::gfx::GfxTargets;
use crate::model::point::Point;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::model::workload::Workload;
use crate::oci::{Digest, registry, tar};
use crate::publish::Published;
use crate::recipe::{self, LoadOptions, Recipe};
use crate::rt::process;

pub enum ImageInput {
    Recipe(Box<Builder>),
    Published(Box<Published>),
}

impl ImageInput {
    /// Opens what `options.path` names. If that has a matrix, `--set` must have left one variant.
    pub fn open(
        context: &BuildContext,
        backend: &dyn Backend,
        options: BuildOptions,
    ) -> Result<Self> {
        Ok(match open_published(context, &options)? {
            Some(published) => Self::Published(published.into()),
            None => Self::Recipe(open_recipe(context, backend, options)?.into()),
        })
    }

    /// Opens what `options.path` names, once for each variant.
    pub fn open_all(
        context: &BuildContext,
        backend: &dyn Backend,
        options: &BuildOptions,
    ) -> Result<Vec<Self>> {
        if let Some(published) = open_published(context, options)? {
            return Ok(vec![Self::Published(published.into())]);
        }
        let builders = open_variants(context, backend, options)?;
        Ok(builders
            .into_iter()
            .map(|builder| Self::Recipe(builder.into()))
            .collect())
    }

    /// The values of the matrix's axes. Empty unless this is a recipe with a matrix.
    pub fn variant(&self) -> Point {
        match self {
            Self::Recipe(builder) => public_variant(&builder.project.recipe),
            Self::Published(_) => Point::default(),
        }
    }

    pub fn bench(&self) -> &Bench {
        match self {
            Self::Recipe(builder) => &builder.project.recipe.bench,
            Self::Published(published) => &published.stack.bench,
        }
    }

    pub fn cases(&self, request: &RunRequest) -> Result<Vec<Case>> {
        let cases = cases_of(self.bench(), request)?;
        for case in &cases {
            self.require_devices_granted(&case.asked, request)?;
            cases::require_secrets(case)?;
        }
        Ok(cases)
    }

    /// A published image is someone else's, and gets only the devices that the user has named.
    pub fn require_devices_granted(&self, workload: &Workload, request: &RunRequest) -> Result<()> {
        match self {
            Self::Recipe(_) => Ok(()),
            Self::Published(_) => preflight::require_devices(workload, request),
        }
    }
}

impl ImageSource for ImageInput {
    fn describe(&self, report: &mut Report) {
        let Self::Recipe(builder) = self else { return };
        let path = &builder.project.recipe.path;
        let shown = if path.is_relative() {
            path.as_os_str()
        } else {
            path.file_name().unwrap_or_default()
        };
        report.params = self.variant();
        report.recipe = Some(shown.display().to_string());
        report.commit = commit_of(path);
    }

    fn name(&self) -> &str {
        match self {
            Self::Recipe(builder) => builder.project.recipe.name.as_str(),
            Self::Published(published) => &published.stack.name,
        }
    }

    fn published(&self) -> Option<String> {
        match self {
            Self::Recipe(_) => None,
            Self::Published(published) => published.reference(),
        }
    }

    fn targets(&self) -> GfxTargets {
        match self {
            Self::Recipe(builder) => builder.project.recipe.targets(),
            Self::Published(published) => published.stack.targets(),
        }
    }

    fn deliver(&mut self, backend: &dyn Backend) -> Result<Image> {
        self.deliver_with(backend, &|_| ())
    }

    fn deliver_with(
        &mut self,
        backend: &dyn Backend,
        during_checks: DuringChecks<'_>,
    ) -> Result<Image> {
        match self {
            Self::Recipe(builder) => build_with(builder, backend, during_checks),
            Self::Published(published) => deliver_published(published, backend),
        }
    }

    fn load_probe_image(&mut self, backend: &dyn Backend, probe: Probe<'_>) -> Result<Digest> {
        match self {
            Self::Recipe(builder) => load_probe_image(builder, backend, probe),
            Self::Published(published) => Ok(deliver_published(published, backend)?.digest),
        }
    }
}

/// Whether `path` is a file, and no archive.
pub fn is_recipe(path: &Path) -> bool {
    path.is_file() && !std::fs::File::open(path).is_ok_and(tar::has_magic)
}

/// `None` if `options.path` names a recipe.
fn open_published(context: &BuildContext, options: &BuildOptions) -> Result<Option<Published>> {
    let path = &options.path;
    let name = path.to_string_lossy();
    let published = if path.is_file() && !is_recipe(path) {
        Published::from_archive(&context.session, path)?
    } else if !path.exists()
        && registry::names_host(&name)
        && !name.ends_with(".yaml")
        && !name.ends_with(".yml")
    {
        Published::from_registry(&context.session, &registry::parse(&name)?)?
    } else {
        return Ok(None);
    };
    let mut options = options.clone();
    options
        .set
        .retain(|name, _| !published.secrets.contains(name));
    if options.changes_recipe() {
        return Err(Error::input(format!(
            "{name} is already built, so --set, --source and --prebuilt cannot change it"
        )));
    }
    Ok(Some(published))
}

/// The commit that a file's checkout is at, if it is in one.
fn commit_of(file: &Path) -> Option<String> {
    let file = std::path::absolute(file).ok()?;
    let checkout = file.ancestors().find(|up| up.join(".git").exists())?;
    let mut git = Command::new("git");
    let id = process::output(git.current_dir(checkout).args(["rev-parse", "HEAD"])).ok()?;
    Some(String::from_utf8_lossy(&id).trim().to_owned())
}

/// A builder for each variant that `--set` leaves. A recipe with no matrix has one.
pub fn open_variants(
    context: &BuildContext,
    backend: &dyn Backend,
    options: &BuildOptions,
) -> Result<Vec<Builder>> {
    let mut recipes = Vec::new();
    for variant in recipe::variants(&options.path, &options.set)? {
        let mut own = options.clone();
        own.set.extend(variant.0.clone());
        let recipe = load_recipe(context, backend, &own);
        recipes.push(if variant.is_empty() {
            recipe
        } else {
            recipe.context(format_args!("with {variant}"))
        }?);
    }
    variants::open(context, recipes, options)
}

pub fn open_recipe(
    context: &BuildContext,
    backend: &dyn Backend,
    options: BuildOptions,
) -> Result<Builder> {
    let recipe = load_recipe(context, backend, &options)?;
    Builder::open(context, recipe, options, None)
}

/// `gpu_targets: auto` stands for the GPUs of the back end's hosts.
pub fn load_recipe(
    context: &BuildContext,
    backend: &dyn Backend,
    options: &BuildOptions,
) -> Result<Recipe> {
    let load = |detect_targets: &dyn Fn() -> Result<String>| {
        let recipe = recipe::load(
            &options.path,
            &LoadOptions {
                set: &options.set,
                judges: &programs::names(),
                detect_targets,
                latest: &|param| listed::latest(context, options, param),
            },
        )?;
        recipe::learn_secrets(&recipe)?;
        Ok::<_, Error>(recipe)
    };
    // A remote host is read from the recipe's base, which no gfx target changes.
    let load_base = |probe: Probe<'_>| {
        let without_targets = load(&|| Ok(String::new()))?;
        let mut builder = Builder::open(context, without_targets, options.clone(), None)?;
        load_probe_image(&mut builder, backend, probe)
    };
    load(&|| auto_targets(backend.survey(&mut &load_base)?))
}

/// The gfx targets of the hosts that a survey has found.
pub fn auto_targets(hosts: Option<Vec<Host>>) -> Result<String> {
    let Some([first, ..]) = hosts.as_deref() else {
        return Err(Error::input(
            "gpu_targets is `auto`, but the scheduler is not asked for hosts until the image is built",
        )
        .help("name the targets, as in `--set gpu_targets=gfx942`"));
    };
    first.selection.auto_targets()
}

pub fn build_and_deliver(builder: &mut Builder, backend: &dyn Backend) -> Result<Image> {
    build_with(builder, backend, &|_| ())
}

fn build_with(
    builder: &mut Builder,
    backend: &dyn Backend,
    during_checks: DuringChecks<'_>,
) -> Result<Image> {
    backend.expect_image(builder.project.recipe.name.as_str());
    builder.repairing(|builder| {
        let (image, layers) = builder.image_with(during_checks)?;
        backend.deliver(&image, &layers)?;
        Ok(image)
    })
}

pub fn deliver_published(published: &Published, backend: &dyn Backend) -> Result<Image> {
    let image = published.image()?;
    backend.deliver(&image, published)?;
    Ok(image)
}

fn load_probe_image(
    builder: &mut Builder,
    backend: &dyn Backend,
    probe: Probe<'_>,
) -> Result<Digest> {
    let Probe::Base(load) = probe else {
        return Ok(build_and_deliver(builder, backend)?.digest);
    };
    builder.repairing(|builder| {
        let base = builder.file_system(&builder.base, &[])?;
        load(&base.config(), &base)?;
        base.config().digest()
    })
}
