//! Loads a recipe file and resolves its top level.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;
use itertools::Itertools;

use super::extends::{self, Merged, RecipeFile};
use super::listed::ListedParam;
use super::matrix::ParamMatrix;
use super::model::{Base, ImageSpec, Layer, Recipe};
use super::params::{Declared, Lists, Owner};
use super::scope::{Budget, Scope, absolute_glob, absolute_path, boolean, word};
use super::values::{List, Map, Text, entries, items};
use super::{bench, layer, parse, pip, written};
use crate::error::{Error, Result, suggest};
use crate::model::Name;
use crate::model::bench::Bench;
use crate::model::gfx::{self, GPU_TARGETS, GfxTargets};
use crate::model::point::Point;
use crate::oci::image::Start;

const MAX_LAYERS: usize = 500;

pub struct LoadOptions<'a> {
    /// Values for the recipe's params.
    pub set: &'a BTreeMap<String, String>,
    /// The names that `judge` may have.
    pub judges: &'a [&'a str],
    /// Called only if `gpu_targets` is `auto`.
    pub detect_targets: &'a dyn Fn() -> Result<String>,
    /// Called for each listed param whose value is `latest`.
    pub latest: &'a dyn Fn(&ListedParam) -> Result<String>,
}

pub fn load(path: &Path, options: &LoadOptions<'_>) -> Result<Recipe> {
    resolve(&extends::read_chain(path)?, options, Budget::new(false))
}

/// Loads someone else's recipe, which may not read other files.
pub fn load_confined(path: &Path, set: &BTreeMap<String, String>) -> Result<Recipe> {
    let (written, file): (written::Recipe, _) = parse::read(path)?;
    if entries(&written.layers)
        .iter()
        .any(|(_, layer)| layer.r#use.is_some())
    {
        return Err(Error::input("it cannot `use` a layer file"));
    }
    if written.extends.is_some() {
        return Err(Error::input("it cannot extend another recipe"));
    }
    parse::known_schema(&file, &written.schema)?;
    let detect_targets = &|| Err(Error::input("name the gfx targets"));
    let options = LoadOptions {
        set,
        judges: &[],
        detect_targets,
        latest: &|_| Err(Error::input("it cannot have a listed param")),
    };
    resolve(&[(written, file)], &options, Budget::new(true))
}

/// `chain` has the recipe's own file, and then the files that it extends.
fn resolve(chain: &[RecipeFile], options: &LoadOptions<'_>, budget: Budget) -> Result<Recipe> {
    let [(_, file), ..] = chain else {
        return Err(Error::input("there is no recipe"));
    };
    let matrix = ParamMatrix::of(chain, options.set)?;
    let variant = matrix.only_variant()?;
    let of_files = chain
        .iter()
        .flat_map(|(written, file)| Declared::all(file, &written.params));
    let declared = of_files
        .chain(matrix.declared)
        .unique_by(|param| &param.name.value)
        .collect_vec();
    let known = declared.iter().map(|param| &param.name.value).collect_vec();
    let (mut given, for_layer_files): (BTreeMap<_, _>, _) = options
        .set
        .clone()
        .into_iter()
        .partition(|(name, _)| known.contains(&name));
    given.extend(variant.0.clone());
    let lists = Lists {
        latest: options.latest,
        for_layer_files,
        declared: Default::default(),
        used: Default::default(),
    };
    let settle = |name: &str, value: String| {
        if name == GPU_TARGETS && value.trim() == "auto" {
            (options.detect_targets)()
        } else {
            Ok(value)
        }
    };
    let mut scope = Scope::new(file.clone(), &budget, &lists);
    let recipe = scope
        .add_params(declared, given, &Owner::Recipe(&settle))
        .and_then(|()| resolve_in(chain, &scope, variant, options));

    // A mistyped name is the likelier cause of any other error.
    let (listed, used) = (lists.declared.borrow(), lists.used.borrow());
    for name in lists.for_layer_files.keys() {
        if !listed.contains(name) {
            let error = Error::input(format!("{} has no param `{name}`", file.path.display()));
            return Err(error.help(suggest(name, known.into_iter().chain(&*listed))));
        }
        if recipe.is_ok() && !used.iter().any(|each| each.param.pin_names.contains(name)) {
            return Err(
                Error::input(format!("--set: no layer uses the value of `{name}`")).help(
                    "a key beside `use`, or a value in `with`, has replaced all that names it; `--set LAYER.NAME=VALUE` overrides `with`",
                ),
            );
        }
    }
    recipe
}

/// Resolves all but the params. `scope` is that of the recipe's own file.
fn resolve_in(
    chain: &[RecipeFile],
    scope: &Scope<'_>,
    variant: Point,
    options: &LoadOptions<'_>,
) -> Result<Recipe> {
    let [(own, file), ..] = chain else {
        return Err(Error::input("there is no recipe"));
    };
    let path = &file.path;
    let scopes = chain
        .iter()
        .map(|(_, file)| scope.in_file(file))
        .collect_vec();
    let written = Merged::new(scopes.iter().zip(chain.iter().map(|(written, _)| written)))
        .unwrap_or(Merged::one(scope, own));

    let Some((base_scope, written_base)) = written.get(|part| &part.base) else {
        let message = format!("{} has no `base`, so it is not a recipe", path.display());
        return Err(Error::input(message).help(
            "add one such as `base: {debian: trixie}`; a layer file is named by a recipe's `use`",
        ));
    };
    let base = base(base_scope, written_base, path)?;
    let (mut layers, last_layers) = layers(&written)?;
    let uses_apt = |layer: &Layer| !layer.packages.is_empty() || !layer.build_packages.is_empty();
    let has_apt = matches!(base, Base::Debian(_)) || layers.values().any(uses_apt);
    for layer in layers.values_mut() {
        pip::add_implied_keys(layer, has_apt);
    }

    let mut image = match written.section(|part| &part.image) {
        Some(written) => image(&written, path)?,
        None => ImageSpec::default(),
    };
    if image.layers.is_empty() {
        image.layers = extends::default_image(&layers, &last_layers);
    }
    let context = bench::BenchContext {
        layers: &layers.keys().collect_vec(),
        judges: options.judges,
    };
    let bench = match written.section(|part| &part.bench) {
        Some(written) => bench::resolve(&written, &context)?,
        None => Bench::default(),
    };

    let file_name = || Name::from_lossy(&path.file_stem().unwrap_or_default().to_string_lossy());
    let (support_scope, with_support) = written.nearest_with(|part| part.gpu_support.is_some());
    let recipe = Recipe {
        name: scope
            .maybe(&own.name, Name::from_str)?
            .unwrap_or_else(file_name),
        path: path.to_owned(),
        params: scope.params.clone(),
        listed: scope.lists.used.borrow().clone(),
        variant,
        gpu_support: gpu_support(support_scope, &with_support.gpu_support)?,
        base,
        layers,
        image,
        bench,
    };
    if let Some(first) = items(&with_support.gpu_support).first() {
        refuse_unsupported(&recipe.targets())
            .map_err(|error| error.at(&support_scope.position(first)))?;
    }
    Ok(recipe)
}

/// The layers, and the last one that each file adds. An extended recipe's layers come first.
fn layers(written: &Merged<'_, written::Recipe>) -> Result<(IndexMap<Name, Layer>, Vec<Name>)> {
    let mut last_layers = Vec::new();
    let mut named = Vec::new();
    let mut positions = BTreeMap::new();
    for (scope, part) in written.parts().rev() {
        let mut in_this_file = BTreeSet::new();
        let mut last = None;
        for (text, layer) in entries(&part.layers) {
            let name = scope.read(text, Name::from_str)?;
            let position = scope.position(text);
            if !in_this_file.insert(name.clone()) {
                return Err(position.error("this layer's name is repeated"));
            }
            if positions.insert(name.clone(), position.clone()).is_none() {
                last = Some(name.clone());
            }
            if positions.len() > MAX_LAYERS {
                return Err(
                    position.error(format!("a recipe can have at most {MAX_LAYERS} layers"))
                );
            }
            named.push((name, scope, layer));
        }
        last_layers.extend(last);
    }
    let mut layers = IndexMap::new();
    for (name, written) in extends::by_name(named) {
        let layer = layer::resolve(&name, positions[&name].clone(), &written)?;
        layers.insert(name, layer);
    }
    Ok((layers, last_layers))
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

fn refuse_unsupported(targets: &GfxTargets) -> Result<()> {
    let mut built = targets.built.iter();
    let Some(target) = built.find(|target| !targets.supports(target)) else {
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
        (None, Some(image), None) => scope.read(image, super::source::image).map(Base::Image),
        (None, None, Some(archive)) => super::source::existing(scope, archive).map(Base::Rootfs),
        (_, Some(second), None) | (_, _, Some(second)) => {
            Err(scope.error(second, "there are two bases").help(help))
        }
        (None, None, None) => {
            Err(Error::input(format!("{} has an empty `base`", path.display())).help(help))
        }
    }
}

fn image(written: &Merged<'_, written::Image>, path: &Path) -> Result<ImageSpec> {
    let labels = |scope: &Scope<'_>, labels: &Map<Text>| {
        scope.by_name(labels, |_, value| scope.with_revisions().text(value))
    };
    let run = written.get(|part| &part.run);
    let needs = |scope: &Scope<'_>, names: &List| layer::needs(scope, names.items());
    let start = Start {
        entrypoint: written.words(|part| &part.entrypoint)?.unwrap_or_default(),
        cmd: written.words(|part| &part.cmd)?.unwrap_or_default(),
        user: written
            .maybe(|part| &part.user, String::from_str)?
            .filter(|user| !user.is_empty()),
        workdir: written.maybe(|part| &part.workdir, absolute_path)?,
    };
    Ok(ImageSpec {
        base: written.read(|part| &part.base, |scope, each| base(scope, each, path))?,
        run: written
            .read(
                |part| &part.run,
                |scope, run| scope.with_revisions().text(run),
            )?
            .filter(|run| !run.trim().is_empty()),
        run_position: run.map(|(scope, run)| scope.position(run)),
        start: start.normalized(),
        has_history: written
            .maybe(|part| &part.history, boolean)?
            .unwrap_or(false),
        has_apt_sources: written
            .maybe(|part| &part.apt_sources, boolean)?
            .unwrap_or(false),
        layers: written
            .read(|part| &part.layers, needs)?
            .unwrap_or_default(),
        exclude: written
            .each(|part| &part.exclude, absolute_glob)?
            .unwrap_or_default(),
        env: written.env_with_revisions(|part| &part.env)?,
        labels: written
            .read(|part| &part.labels, labels)?
            .unwrap_or_default(),
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::error::TextFile;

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
        let options = LoadOptions {
            set: &set,
            judges: &[],
            detect_targets: &|| Ok("gfx942".to_owned()),
            latest: &|param| Ok(format!("newest of {}", param.url)),
        };
        resolve(&[parse::from_text(file)?], &options, Budget::new(false))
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
        let error = with_params(text, &[("c", "")]).unwrap_err();
        assert!(error.message.contains("no param `c`"));
    }

    #[test]
    fn a_default_that_looks_like_a_number_stays_as_written() {
        for value in [
            "7.10",
            "010",
            "0x1F",
            "123e4567",
            "1_000",
            "yes",
            "Off",
            ".inf",
            "-0",
            "2026-10-07",
            &"9".repeat(30),
            &"9".repeat(64),
        ] {
            let text =
                format!("# é\r\nparams:\r\n  a: &a {value} # c\r\n  b: *a\r\n  c: {value}\r\n");
            let params = from_text(&text).unwrap().params;
            assert_eq!(params.values().collect_vec(), [value; 3]);
        }
    }

    #[test]
    fn a_listed_param_is_the_latest_unless_it_is_set() {
        let text =
            "params: {u: 'x-${{ v }}', v: {list: 'https://${{ host }}/', match: '(.)'}, host: a}";
        let value = |text, set| with_params(text, set).unwrap().params["u"].clone();
        assert_eq!(value(text, &[]), "x-newest of https://a/");
        assert_eq!(value(text, &[("v", "1")]), "x-1");
        let text = text.replace("match:", "default: 7.10, match:");
        assert_eq!(value(&text, &[]), "x-7.10");
        assert_eq!(
            value(&text, &[("v", "latest"), ("host", "b")]),
            "x-newest of https://b/"
        );
        let error = from_text(&text.replace("(.)", ".")).unwrap_err();
        assert!(error.message.contains("one group"));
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
