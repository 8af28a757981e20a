//! Writes a resolved recipe, without its benches, as a file that loads to the same.

use std::fmt::Display;

use itertools::Itertools;

use super::values::{List, Map, Text};
use super::written_param::Param;
use super::{AptRepository, Base, Layer, Need, Origin, Recipe, Source, written};
use crate::error::Result;
use crate::model::gfx::GPU_TARGETS;

/// The recipe as JSON, which is valid YAML. Only the param `gpu_targets` stays open, so that it can be built for
/// another GPU.
pub fn to_text(recipe: &Recipe) -> Result<String> {
    let targets = recipe.params.get(GPU_TARGETS);
    let open_targets = targets
        .map(String::as_str)
        .filter(|targets| targets.starts_with("gfx"));
    let image = &recipe.image;
    let file = written::Recipe {
        schema: Some(text(super::SCHEMA)),
        name: Some(text(&recipe.name)),
        params: targets
            .map(|targets| Map(vec![(text(GPU_TARGETS), Some(Param::Text(text(targets))))])),
        gpu_support: list(recipe.gpu_support.iter().map(text)),
        base: Some(base(&recipe.base)),
        layers: map(&recipe.layers, |each| layer(each, open_targets)),
        image: Some(written::Image {
            base: image.base.as_ref().map(base),
            run: image.run.as_ref().map(text),
            layers: needs(&image.layers),
            exclude: list(image.exclude.iter().map(text)),
            env: map(&image.env, text),
            labels: map(&image.labels, text),
            entrypoint: list(image.start.entrypoint.iter().map(text)),
            cmd: list(image.start.cmd.iter().map(text)),
            user: image.start.user.as_ref().map(text),
            workdir: image.start.workdir.as_ref().map(text),
            history: image.has_history.then(|| text(true)),
            apt_sources: image.has_apt_sources.then(|| text(true)),
        }),
        ..Default::default()
    };
    Ok(serde_json::to_string_pretty(&file)? + "\n")
}

/// Params have been filled in, so whatever looks like one must stay as it is.
fn text(value: impl Display) -> Text {
    Text {
        value: value.to_string().replace("${{", "$${{"),
        span: 0..0,
    }
}

fn list(items: impl Iterator<Item = Text>) -> Option<List> {
    let items = items.collect_vec();
    (!items.is_empty()).then_some(List::Many(items))
}

fn map<V, T>(
    entries: impl IntoIterator<Item = (impl Display, V)>,
    write: impl Fn(V) -> T,
) -> Option<Map<T>> {
    let entry = |(key, value)| (text(key), write(value));
    let entries = entries.into_iter().map(entry).collect_vec();
    (!entries.is_empty()).then_some(Map(entries))
}

fn needs(needs: &[Need]) -> Option<List> {
    list(needs.iter().map(|need| text(&need.name)))
}

fn base(base: &Base) -> written::Base {
    let mut file = written::Base::default();
    match base {
        Base::Debian(suite) => file.debian = Some(text(suite)),
        Base::Image(name) => file.image = Some(text(name)),
        Base::Rootfs(path) => file.rootfs = Some(text(path.display())),
    }
    file
}

fn layer(layer: &Layer, open_targets: Option<&str>) -> written::Layer {
    let with_param = |value: &String| {
        let mut text = text(value);
        if let Some(targets) = open_targets {
            text.value = text.value.replace(targets, "${{ gpu_targets }}");
        }
        text
    };
    let repositories = layer.repositories.iter().map(repository).collect_vec();
    written::Layer {
        prefix: layer.prefix.as_ref().map(text),
        needs: needs(&layer.needs),
        build_needs: needs(&layer.build_needs),
        run_needs: needs(&layer.run_needs),
        packages: list(layer.packages.iter().map(with_param)),
        build_packages: list(layer.build_packages.iter().map(with_param)),
        pip: list(layer.pip.iter().map(with_param)),
        repositories: (!repositories.is_empty()).then_some(repositories),
        sources: map(&layer.sources, source),
        run: layer.run.as_ref().map(with_param),
        secrets: list(layer.secrets.iter().map(text)),
        keep: list(layer.keep.iter().map(|glob| with_param(&glob.to_string()))),
        env: map(&layer.env, with_param),
        paths: map(&layer.paths, |folders| {
            List::Many(folders.iter().map(text).collect())
        }),
        check: list(layer.check.iter().map(with_param)),
        network: layer.network.then(|| text(true)),
        ccache: layer.ccache.then(|| text(true)),
        ..Default::default()
    }
}

fn repository(repository: &AptRepository) -> written::Repository {
    let archive = repository.archive.as_ref();
    let key = archive.and_then(|archive| archive.key.as_ref());
    written::Repository {
        url: archive.map(|archive| text(&archive.url)),
        suite: text(&repository.suite),
        components: list(repository.components.iter().map(text)),
        trusted: (archive.is_some() && key.is_none()).then(|| text(true)),
        key: key.map(|key| written::Key {
            url: List::Many(key.urls().map(text).collect()),
            sha256: key.sha256.map(text),
        }),
        priority: repository.priority.map(text),
    }
}

fn source(source: &Source) -> written::Source {
    let patches = list(source.patches.iter().map(|patch| text(patch.display())));
    let mut file = written::Source {
        patches,
        lfs: (!source.lfs).then(|| text(false)),
        ..Default::default()
    };
    match &source.origin {
        Origin::Path { root, .. } => file.path = Some(text(root.display())),
        Origin::Url(download) => {
            file.url = list(download.urls().map(text));
            file.sha256 = download.sha256.map(text);
        }
        Origin::Git(git) => {
            file.git = Some(text(&git.url));
            file.rev = Some(text(&git.rev));
            file.subdirs = list(git.subdirs.iter().map(text));
            file.submodules = Some(text(git.submodules));
        }
        Origin::Debian(package) => file.debian = Some(text(package)),
        Origin::Image(image) => {
            file.image = Some(text(&image.reference));
            file.subdirs = list(image.subdirs.iter().map(text));
        }
        Origin::Fetch(fetch) => {
            file.fetch = Some(text(&fetch.script));
            file.secrets = list(fetch.secrets.iter().map(text));
            file.reads = fetch.reads.as_ref().map(|reads| {
                let mut items = Vec::new();
                for (name, globs) in reads {
                    items.extend(globs.iter().map(|glob| text(format!("{name}/{glob}"))));
                }
                List::Many(items)
            });
        }
        // No recipe can name one, so the file will not load.
        Origin::Stored(_) => {}
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::resolve::tests::{from_text, from_whole_text};

    #[test]
    fn a_written_recipe_loads_to_the_same() {
        let recipe = from_text(
            r#"params: {gpu_targets: gfx90a, v: 1.10}
layers:
  a:
    prefix: /opt/a
    sources: {z: {git: 'ssh://h/r', subdirs: [d]}, y: {url: 'http://h/${{ v }}'}}
    run: "cc ${{ gpu_targets }} $${{ v }}\n\"x\""
    paths: {PATH: /opt/a}
  b:
    prefix: /opt/b
    repositories: [{url: 'http://h/deb', suite: ./, trusted: true}]
    sources: {i: {image: h.example/i, subdirs: /usr}, f: {fetch: x, secrets: T, reads: [i/usr/*]}}
    secrets: T
    pip: ['-i https://${T}@h', 'git+https://h/r', '--constrain a<2']
image: {base: {debian: sid}, run: ldconfig}"#,
        )
        .unwrap();
        let text = to_text(&recipe).unwrap();
        let again = from_whole_text(&text, &[]).unwrap();
        assert_eq!(to_text(&again).unwrap(), text);
        assert_eq!(again.layers[0].sources.keys().join(" "), "z y");
        let for_another_gpu = from_whole_text(&text, &[("gpu_targets", "gfx942")]).unwrap();
        assert_eq!(
            for_another_gpu.layers[0].run.as_deref(),
            Some("cc gfx942 ${{ v }}\n\"x\"")
        );
    }
}
