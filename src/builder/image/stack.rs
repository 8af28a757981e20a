//! Describes an image for whoever gets it, with no credential and no path of this machine.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::builder::base::{BaseLayer, PinnedBase};
use crate::builder::{Builder, Project};
use crate::cache::BuiltLayer;
use crate::error::{Error, Result};
use crate::image::inventory::with_loaded_librccl;
use crate::model::Name;
use crate::model::bench::Bench;
use crate::model::point::Point;
use crate::model::stack::{BaseInfo, LayerInfo, STACK_FORMAT, SourceInfo, Stack};
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::plan::{Plan, StepId};
use crate::recipe::{Base, Origin, Recipe};
use crate::source::download::file_name;
use crate::source::{PinnedSource, SourcePin};
use crate::text::{is_local_url, public_url, secrets, without_secrets};

/// `shipped` has the image's layers by name, as they ship, and `env` has the image's variables.
pub fn describe_stack(
    builder: &Builder,
    shipped: &[(String, BuiltLayer)],
    env: &Env,
) -> Result<Stack> {
    let Project { recipe, plan, .. } = &*builder.project;
    refuse_secrets_in_config(recipe, plan)?;
    let mut layers = Vec::new();
    for id in builder.project.needed_steps() {
        let in_image = shipped
            .iter()
            .rfind(|(name, _)| *name == plan.steps[id].name);
        let in_image = in_image.filter(|_| plan.shipped().contains(&id));
        layers.push(layer_info(builder, id, in_image.map(|(_, layer)| layer))?);
    }
    let mut targets = recipe.targets();
    let inventories = shipped.iter().map(|(_, layer)| &layer.record.inventory);
    let library_path = env.get("LD_LIBRARY_PATH").map_or("", String::as_str);
    if let Some(loaded) = with_loaded_librccl(&inventories.collect_vec(), library_path)
        && !loaded.gfx_targets.is_empty()
    {
        targets.built = loaded.gfx_targets.clone();
    }
    let stack = Stack {
        format: STACK_FORMAT,
        rocstack: env!("CARGO_PKG_VERSION").to_owned(),
        name: recipe.name.to_string(),
        params: public_params(recipe),
        base: base_info(&builder.base)?,
        build_base: builder.separate_build_base().map(base_info).transpose()?,
        layers,
        other_packages: Vec::new(),
        system: None,
        source_packages: BTreeMap::new(),
        gfx_targets: targets.built,
        gpu_support: targets.supported,
        bench: recipe.bench.clone(),
    };
    Ok(secrets::scrubbed(&stack)?)
}

/// Hiding a secret in the image's own settings would change what the image does.
fn refuse_secrets_in_config(recipe: &Recipe, plan: &Plan) -> Result<()> {
    let image = &recipe.image;
    let exported = plan.env(&Env::new(), &plan.image);
    let named = exported.iter().chain(&image.env).chain(&image.labels);
    let named = named.map(|(name, value)| (name.as_str(), value));
    let entrypoint = repeat("entrypoint").zip(&image.start.entrypoint);
    let cmd = repeat("cmd").zip(&image.start.cmd);
    let mut texts = named.chain(entrypoint).chain(cmd);
    match texts.find(|(_, text)| secrets::known().is_in(text)) {
        Some((name, _)) => Err(Error::input(format!(
            "the image's {name} has a password or a token in it, which would ship"
        ))
        .help("give it to a bench with --env, or to a container as that starts")),
        None => Ok(()),
    }
}

fn base_info(base: &BaseLayer) -> Result<BaseInfo> {
    let pinned = base.pinned()?;
    let description = match &base.written {
        Base::Debian(suite) => format!("debian {suite}"),
        Base::Image(name) => format!("image {name}"),
        Base::Rootfs(path) => format!("rootfs {}", path.file_name().unwrap_or_default().display()),
    };
    let packages = match pinned {
        PinnedBase::Debian(packages) => packages.clone(),
        _ => Vec::new(),
    };
    Ok(BaseInfo {
        description,
        key: pinned.key()?,
        packages,
    })
}

fn layer_info(builder: &Builder, id: StepId, in_image: Option<&BuiltLayer>) -> Result<LayerInfo> {
    let step = builder.project.step(id);
    let layer = builder.layer(id)?;
    let (sources, task) = (builder.sources(id)?, builder.events().task("image"));
    let pin = builder.step(id, &task).package_pin()?;
    let projects = pin
        .builds
        .iter()
        .filter(|build| build.from.starts_with('/'));
    let build_wheels = pin.builds.iter().flat_map(|build| &build.requires);
    let mut libraries = in_image.unwrap_or(layer).record.inventory.libraries.clone();
    libraries.retain(|path| is_expected_library(&builder.project.recipe.bench, path));
    Ok(LayerInfo {
        name: step.name.clone(),
        key: layer.key,
        diff_id: layer.diff_id(),
        size: in_image.unwrap_or(layer).record.blob.size,
        shipped: in_image.map(BuiltLayer::diff_id),
        prefix: step.layer.prefix.clone(),
        unpinned: layer.unpinned.map(String::from),
        packages: pin.packages.clone(),
        build_wheels: build_wheels
            .unique_by(|wheel| wheel.sha256)
            .cloned()
            .collect(),
        projects: projects.map(|build| build.name.clone()).collect(),
        sources: sources.into_iter().map(source_info).collect(),
        libraries,
        trimming: in_image.and_then(|layer| layer.trimming.as_deref().cloned()),
    })
}

fn is_expected_library(bench: &Bench, path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path);
    bench
        .all_settings()
        .filter_map(|settings| settings.expect.as_ref())
        .flat_map(|expect| expect.libraries.keys())
        .any(|name| file.starts_with(name))
}

fn source_info((name, source): (&Name, &PinnedSource)) -> SourceInfo {
    let mut info = SourceInfo {
        name: name.to_string(),
        version: format!("local {}", source.input.content.short()),
        url: None,
        commit: None,
        sha256: None,
        content: source.input.content,
        patches: source.input.patches.clone(),
    };
    let public = |url: &str| (!is_local_url(url)).then(|| public_url(url));
    match &source.pinned {
        SourcePin::Local => {}
        SourcePin::Url(download, sha256) => {
            info.version = file_name(&download.url);
            info.url = public(&download.url);
            info.sha256 = Some(*sha256);
        }
        SourcePin::Git(git, commit) => {
            info.version = format!("{commit:.12}");
            info.url = public(&git.url);
            info.commit = Some(commit.clone());
        }
        SourcePin::Image(image, pin) => {
            info.version = file_name(&image.reference);
            info.url = pin.digest.map(|_| image.reference.clone());
            info.sha256 = pin.digest;
        }
        SourcePin::Fetch(_) => {
            info.version = format!("fetched {}", source.input.content.short());
            info.sha256 = Some(source.input.content);
        }
        SourcePin::Debian(_, file) => {
            info.version = file.version.clone();
            info.sha256 = Some(file.sha256);
        }
    }
    info
}

/// A recipe's variant, with no secret and no path of this machine.
pub fn public_variant(recipe: &Recipe) -> Point {
    let mut params = public_params(recipe);
    // A path that the matrix itself lists is relative, and is all that tells its variants apart.
    let is_plain = |value: &str| {
        !value.starts_with('/') && !value.contains(':') && !secrets::known().has(value)
    };
    let mut variant = recipe.variant.clone();
    for (name, value) in variant.0.iter_mut().filter(|(_, value)| !is_plain(value)) {
        *value = match params.remove(name) {
            Some(public) if public != *value => format!("{public} {}", Digest::of(&*value).short()),
            _ => value.clone(),
        };
    }
    variant
}

fn public_params(recipe: &Recipe) -> BTreeMap<String, String> {
    let paths = host_paths(recipe);
    let mut params = recipe.params.clone();
    params.extend(
        recipe
            .listed
            .iter()
            .map(|each| (each.param.label(), each.value.clone())),
    );
    for (name, value) in &mut params {
        let is_in = |path: &&Path| path.to_string_lossy().contains(value.as_str());
        let is_path = value.contains('/') && paths.iter().any(is_in);
        if is_path || value.starts_with("file:") {
            *value = "(a local path)".to_owned();
        } else if value.contains("://") {
            *value = without_secrets(value);
        } else if secrets::known().has(value) {
            *value = secrets::stand_in(name);
        }
    }
    params
}

/// Every path of this machine that a recipe names.
fn host_paths(recipe: &Recipe) -> Vec<&Path> {
    let mut paths = Vec::new();
    for base in [&recipe.base, recipe.shipped_base()] {
        if let Base::Rootfs(path) = base {
            paths.push(path.as_path());
        }
    }
    let layers = recipe.layers.values();
    for source in layers.flat_map(|layer| layer.sources.values()) {
        paths.extend(source.patches.iter().map(PathBuf::as_path));
        match &source.origin {
            Origin::Path { root, .. } => paths.push(root),
            Origin::Git(git) if git.url.starts_with('/') => paths.push(Path::new(&git.url)),
            _ => {}
        }
    }
    let settings = recipe.bench.all_settings();
    let mounts = settings.flat_map(|settings| settings.mounts.iter().flatten());
    paths.extend(mounts.filter_map(|mount| mount.source.as_deref()));
    paths
}
