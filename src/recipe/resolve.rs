//! Loads a recipe file and resolves its top level.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;

use super::model::{Base, ImageSpec, Need, Recipe};
use super::scope::{Allowance, Scope, word};
use super::scope::{absolute_path, boolean};
use super::values::{List, entries, items};
use super::{bench, layer, parse, written};
use crate::error::{Error, Result, TextFile, suggest};
use crate::format::Name;
use crate::gfx::{self, GPU_TARGETS, Targets};
use crate::oci::image::Start;

const MAX_LAYERS: usize = 500;

pub struct LoadOptions<'a> {
    /// Values for its params.
    pub set: &'a BTreeMap<String, String>,
    /// The names that `judge` may have.
    pub judges: &'a [&'a str],
    /// Called only if `gpu_targets` is `auto`.
    pub detect_targets: &'a dyn Fn() -> Result<String>,
}

pub fn load(path: &Path, options: &LoadOptions<'_>) -> Result<Recipe> {
    resolve(parse::read(path)?, options)
}

/// Loads someone else's recipe, which may not read layer files.
pub fn load_confined(path: &Path, set: &BTreeMap<String, String>) -> Result<Recipe> {
    let (written, file): (written::Recipe, _) = parse::read(path)?;
    if entries(&written.layers)
        .iter()
        .any(|(_, layer)| layer.r#use.is_some())
    {
        return Err(Error::input("it cannot `use` a layer file"));
    }
    let detect_targets = &|| Err(Error::input("name the gfx targets"));
    resolve(
        (written, file),
        &LoadOptions {
            set,
            judges: &[],
            detect_targets,
        },
    )
}

fn resolve(
    (written, file): (written::Recipe, Arc<TextFile>),
    options: &LoadOptions<'_>,
) -> Result<Recipe> {
    let LoadOptions {
        set,
        judges,
        detect_targets,
    } = *options;
    let path = &file.path.clone();
    parse::known_schema(&file, &written.schema)?;
    let declared: Vec<&String> = entries(&written.params)
        .iter()
        .map(|(name, _)| &name.value)
        .collect();
    if let Some(name) = set.keys().find(|name| !declared.contains(name)) {
        return Err(
            Error::input(format!("{} has no param `{name}`", path.display()))
                .help(suggest(name, declared)),
        );
    }
    let settle = |name: &str, value: String| {
        if name == GPU_TARGETS && value.trim() == "auto" {
            detect_targets()
        } else {
            Ok(value)
        }
    };
    let allowance = Allowance::default();
    let scope = Scope::new(file, &written.params, set.clone(), &settle, &allowance)?;

    let mut layers = indexmap::IndexMap::new();
    for (name, layer) in entries(&written.layers) {
        if layers.len() == MAX_LAYERS {
            return Err(scope
                .position(name)
                .error(format!("a recipe can have at most {MAX_LAYERS} layers")));
        }
        let resolved = layer::resolve(&scope, name, layer)?;
        if layers
            .insert(scope.read(name, Name::from_str)?, resolved)
            .is_some()
        {
            return Err(scope.position(name).error("this layer's name is repeated"));
        }
    }
    let mut image = written
        .image
        .as_ref()
        .map(|written| image(&scope, written))
        .transpose()?
        .unwrap_or_default();
    if image.layers.is_empty() {
        image.layers.extend(layers.last().map(|(name, layer)| Need {
            name: name.clone(),
            position: layer.position.clone(),
        }));
    }
    let file_name = || Name::from_lossy(&path.file_stem().unwrap_or_default().to_string_lossy());
    let recipe = Recipe {
        name: scope
            .maybe(&written.name, Name::from_str)?
            .unwrap_or_else(file_name),
        path: path.to_owned(),
        gpu_support: gpu_support(&scope, &written.gpu_support)?,
        base: base(&scope, &written.base, path)?,
        bench: bench::resolve(
            &scope,
            &written.bench,
            &bench::BenchContext {
                layers: &layers.keys().collect_vec(),
                judges,
            },
        )?,
        layers,
        image,
        params: scope.params.clone(),
    };
    if let Some(first) = items(&written.gpu_support).first() {
        refuse_unsupported(&recipe.targets()).map_err(|error| error.at(&scope.position(first)))?;
    }
    Ok(recipe)
}

/// An item may hold several targets, so that a param can.
fn gpu_support(scope: &Scope<'_>, written: &Option<List>) -> Result<BTreeSet<String>> {
    let split = |text: &str| {
        let words = text
            .split([',', ';', ' ', '\n'])
            .filter(|word| !word.is_empty());
        words.map(bench::gfx_target).collect::<Result<Vec<_>, _>>()
    };
    Ok(scope.each(written, split)?.into_iter().flatten().collect())
}

fn refuse_unsupported(targets: &Targets) -> Result<()> {
    let Some(target) = targets
        .built
        .iter()
        .find(|target| !targets.supports(target))
    else {
        return Ok(());
    };
    let supported = gfx::in_words(&targets.supported);
    Err(Error::input(format!("{GPU_TARGETS} has {target}, but this recipe supports only {supported}"))
        .help(format!("choose a recipe whose gpu_support has {target}, or name other targets; `auto` means those of the GPUs in --gpus")))
}

fn base(scope: &Scope<'_>, written: &written::Base, path: &Path) -> Result<Base> {
    let help = "give one of `debian`, `image` and `rootfs`";
    match (&written.debian, &written.image, &written.rootfs) {
        (Some(suite), None, None) => scope.read(suite, word).map(Base::Debian),
        (None, Some(image), None) => scope.read(image, |text| {
            crate::oci::registry::parse(text).map(|_| Base::Image(text.to_owned()))
        }),
        (None, None, Some(archive)) => super::source::existing(scope, archive).map(Base::Rootfs),
        (_, Some(second), None) | (_, _, Some(second)) => Err(scope
            .position(second)
            .error("there are two bases")
            .help(help)),
        (None, None, None) => {
            Err(Error::input(format!("{} has an empty `base`", path.display())).help(help))
        }
    }
}

fn image(scope: &Scope<'_>, written: &written::Image) -> Result<ImageSpec> {
    let glob = |text: &str| {
        let absolute = text.starts_with('/') || text.starts_with("**");
        if !absolute {
            return Err(format!(
                "`{text}` must start with `/`, or with `**/` to match at any depth"
            ));
        }
        let glob = globset::GlobBuilder::new(text.trim_end_matches('/'))
            .literal_separator(true)
            .build();
        glob.map_err(|error| error.to_string())
    };
    let label = |(name, value)| Ok((scope.text(name)?, scope.text(value)?));
    let start = Start {
        entrypoint: scope.words(&written.entrypoint)?.unwrap_or_default(),
        cmd: scope.words(&written.cmd)?.unwrap_or_default(),
        user: written
            .user
            .as_ref()
            .map(|user| scope.text(user))
            .transpose()?
            .filter(|user| !user.is_empty()),
        workdir: scope.maybe(&written.workdir, absolute_path)?,
    };
    Ok(ImageSpec {
        start: start.normalized(),
        has_history: scope.maybe(&written.history, boolean)?.unwrap_or(false),
        has_apt_sources: scope.maybe(&written.apt_sources, boolean)?.unwrap_or(false),
        layers: layer::needs(scope, items(&written.layers))?,
        exclude: scope.each(&written.exclude, glob)?,
        env: scope.env(&written.env)?,
        labels: entries(&written.labels)
            .iter()
            .map(|(name, value)| label((name, value)))
            .collect::<Result<_>>()?,
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A recipe on a Debian base, with `rest`.
    pub fn from_text(rest: &str) -> Result<Recipe> {
        with_params(rest, &[])
    }

    fn with_params(rest: &str, set: &[(&str, &str)]) -> Result<Recipe> {
        from_whole_text(&format!("base: {{debian: trixie}}\n{rest}"), set)
    }

    pub fn from_whole_text(text: &str, set: &[(&str, &str)]) -> Result<Recipe> {
        let file = TextFile {
            path: "dir/r.yaml".into(),
            text: text.to_owned(),
        };
        let set = set
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        resolve(
            parse::from_text(file)?,
            &LoadOptions {
                set: &set,
                judges: &[],
                detect_targets: &|| Ok("gfx942".to_owned()),
            },
        )
    }

    #[test]
    fn params_stay_text_and_may_name_each_other() {
        let text = "params: {b: 'v${{ a }}', a: 7.10, gpu_targets: auto}\nlayers: {l: {run: '${{ b }} ${{gpu_targets}} $${{ a }}'}}";
        let script = |set| {
            with_params(text, set).unwrap().layers[0]
                .run
                .clone()
                .unwrap()
        };
        assert_eq!(script(&[]), "v7.10 gfx942 ${{ a }}");
        assert_eq!(
            script(&[("a", "8"), ("gpu_targets", "gfx90a")]),
            "v8 gfx90a ${{ a }}"
        );
        assert!(
            with_params(text, &[("c", "")])
                .unwrap_err()
                .message
                .contains("no param `c`")
        );
    }

    #[test]
    fn the_name_is_the_files_and_the_image_is_the_last_layer() {
        let recipe = from_text("layers: {a: {packages: 'z y, x'}, b: {}}").unwrap();
        assert_eq!(
            (recipe.name.as_str(), recipe.image.layers[0].name.as_str()),
            ("r", "b")
        );
        assert_eq!(recipe.layers[0].packages, ["x", "y", "z"]);
    }

    #[test]
    fn a_mistake_points_at_its_value() {
        for (rest, value) in [
            ("layers: {a: {prefix: /usr/a}}", "/usr/a"),
            ("layers: {a: {run: 'x ${{ typo }}'}}", "${{ typo }}"),
            ("params: {a: '${{ b }}', b: '${{ a }}'}", "a"),
            (
                "bench: {suites: [{name: s, command: x, optional: perhaps}]}",
                "perhaps",
            ),
        ] {
            let position = from_text(rest).unwrap_err().position.unwrap();
            assert_eq!(&position.file.text[position.span], value);
        }
    }
}
