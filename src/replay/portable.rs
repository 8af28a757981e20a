//! A resolved recipe written out as a recipe again, with every input of this machine as a file beside it.
//! A replay loads that like any other recipe, and so checks it like any other.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::build::{Builder, Layers};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::recipe::{Archive, Base, Download, GPU_TARGETS, Name, Need, Origin};
use crate::source::scan::{Keep, Scan};
use crate::source::tree::Snapshot;
use crate::source::{Identified, Pinned};
use crate::text::{public_url, without_credentials};

#[derive(Default)]
pub struct Portable {
    pub text: String,
    pub blobs: BTreeMap<String, Blob>,
    pub prebuilt: Vec<(String, String)>,
}

struct Writer<'a> {
    builder: &'a Builder<'a>,
    task: &'a Task,
    portable: Portable,
}

pub fn recipe(builder: &Builder<'_>, task: &Task) -> Result<Portable> {
    let (recipe, plan) = (&builder.recipe, &builder.plan);
    let mut writer = Writer { builder, task, portable: Portable::default() };
    let base = match &recipe.base {
        Base::Debian(suite) => json!({"debian": suite}),
        Base::Image(name) => json!({"image": name}),
        Base::Rootfs(_) => {
            let file_system = builder.file_system(Vec::new())?;
            let layer = file_system.diff_ids.first().ok_or_else(|| Error::build("the base has no layer"))?;
            json!({"rootfs": writer.attach("base.tar".to_owned(), file_system.fetch(layer)?)})
        }
    };
    let built = plan.order(&plan.image);
    let mut layers = Vec::new();
    for (id, name) in recipe.layers.keys().enumerate() {
        layers.push(format!("  {}: {}\n", quote(&json!(name)), writer.layer(id, built.contains(&id))?));
    }
    let exclude = Vec::from_iter(recipe.image.exclude.iter().map(globset::Glob::glob));
    let image = json!({"layers": names(&recipe.image.layers), "exclude": exclude, "env": recipe.image.env, "labels": recipe.image.labels});
    let params = json!(BTreeMap::from_iter(recipe.params.get_key_value(GPU_TARGETS)));
    let [name, params, base, image] = [json!(recipe.name), params, base, image].map(|value| quote(&value));
    let layers = if layers.is_empty() { " {}\n".to_owned() } else { format!("\n{}", layers.concat()) };
    let mut text =
        format!("schema: 1\nname: {name}\nparams: {params}\nbase: {base}\nlayers:{layers}image: {image}\n");
    if !recipe.gpu_support.is_empty() {
        text += &format!("gpu_support: {}\n", json!(recipe.gpu_support));
    }
    Ok(Portable { text, ..writer.portable })
}

/// Stands for the one param that stays open, so that a replay can build for another GPU.
const TARGETS_MARK: &str = "\u{f8ff}targets\u{f8ff}";

/// JSON is YAML. What looks like a param has been filled in already, and must stay as it is.
fn quote(value: &Value) -> String {
    value.to_string().replace("${{", "$${{").replace(TARGETS_MARK, "${{ gpu_targets }}")
}

fn names(needs: &[Need]) -> Vec<&Name> {
    needs.iter().map(|need| &need.name).collect()
}

fn is_local(url: &str) -> bool {
    url.starts_with('/') || url.starts_with("file:")
}

fn urls(download: &Download) -> Vec<String> {
    // A query string often holds a token.
    [&download.url]
        .into_iter()
        .chain(&download.mirrors)
        .filter(|url| !is_local(url) && !url.contains('?'))
        .map(|url| without_credentials(url))
        .collect()
}

impl Writer<'_> {
    fn attach(&mut self, name: String, blob: Blob) -> String {
        self.portable.blobs.insert(name.clone(), blob);
        name
    }

    fn attach_snapshot(&mut self, snapshot: &Snapshot) -> Result<String> {
        Ok(self.attach(format!("sources/{}.tar", snapshot.tree.content()?.short()), snapshot.archive))
    }

    /// A layer that the image does not need is there for its name and its place in the graph.
    fn layer(&mut self, id: StepId, is_built: bool) -> Result<String> {
        let (builder, store) = (self.builder, &self.builder.session.store);
        let step = &builder.plan.steps[id];
        let layer = &step.layer;
        let mut repositories = Vec::new();
        for repository in layer.repositories.iter().filter(|_| is_built) {
            let mut written = json!({"suite": repository.suite, "components": repository.components, "priority": repository.priority});
            if let Some(Archive { url, key }) = &repository.archive {
                let sha256 = crate::source::pin_download(
                    &builder.pins,
                    &builder.session.downloader,
                    key,
                    &[],
                    self.task,
                )?;
                // The key is found by its digest. If its address cannot be told, the repository's stands in.
                let key_urls =
                    Some(urls(key)).filter(|urls| !urls.is_empty()).unwrap_or_else(|| vec![public_url(url)]);
                written["url"] = json!(public_url(url));
                written["key"] = json!({"url": key_urls, "sha256": sha256});
            }
            repositories.push(written);
        }
        let targets = builder.recipe.params.get(GPU_TARGETS).filter(|targets| targets.starts_with("gfx"));
        let open =
            |text: &String| targets.map_or(text.clone(), |targets| text.replace(targets, TARGETS_MARK));
        let env = BTreeMap::from_iter(layer.env.iter().map(|(name, value)| (name, open(value))));
        let [packages, build_packages, check] = [&layer.packages, &layer.build_packages, &layer.check]
            .map(|list| Vec::from_iter(list.iter().map(open)));
        let mut written = json!({
            "prefix": layer.prefix, "needs": names(&layer.needs), "build_needs": names(&layer.build_needs), "run_needs": names(&layer.run_needs),
            "packages": packages, "build_packages": build_packages, "repositories": repositories, "run": layer.run.as_ref().map(open),
            "env": env, "paths": layer.paths, "check": check, "network": layer.network,
        });
        written.as_object_mut().into_iter().for_each(|keys| {
            keys.retain(|_, value| ![json!(null), json!([]), json!({}), json!(false)].contains(value))
        });
        if let Some(folder) = builder.options.prebuilt.get(&step.name).filter(|_| is_built) {
            let snapshot = Snapshot::find(store, &Scan::new(folder, &[], Keep::Everything)?.snapshot(store)?);
            let member = snapshot.map(|snapshot| self.attach_snapshot(&snapshot)).transpose()?;
            self.portable.prebuilt.extend(member.map(|member| (step.name.clone(), member)));
        }
        // Sources keep their order, which a JSON value would not.
        let mut sources = Vec::new();
        for name in layer.sources.keys().filter(|_| is_built) {
            let Some(identified) = builder.sources(id)?.get(name) else { continue };
            sources.push(format!("{}:{}", json!(name), quote(&self.source(id, name, identified)?)));
        }
        let written = quote(&written);
        Ok(if sources.is_empty() {
            written
        } else {
            format!("{{\"sources\":{{{}}},{}", sources.join(","), &written[1..])
        })
    }

    fn source(&mut self, id: StepId, name: &Name, source: &Identified) -> Result<Value> {
        let (mut written, mut patches) = (
            self.remote(source),
            Vec::from_iter(source.patches.iter().map(|patch| ("patches", patch.clone()))),
        );
        if let Some((original, difference)) = self.edit(id, name, source) {
            written = Some(original);
            patches.splice(
                0..0,
                Some(difference)
                    .filter(|difference| !difference.is_empty())
                    .map(|difference| (super::EDITS, difference)),
            );
        }
        let mut written = match written {
            Some(written) => written,
            None => {
                json!({"path": self.attach_snapshot(&self.builder.fetcher(id).snapshot(source, self.task)?)?})
            }
        };
        let mut members = Vec::new();
        for (folder, patch) in patches {
            let blob = self.builder.session.store.put_blob(|out| Ok(out.write_all(&patch)?))?;
            members.push(self.attach(format!("{folder}/{name}-{}.patch", Digest::of(&patch).short()), blob));
        }
        if !members.is_empty() {
            written["patches"] = json!(members);
        }
        Ok(written)
    }

    /// The source, if another machine can fetch it.
    fn remote(&self, source: &Identified) -> Option<Value> {
        match &source.pinned {
            Pinned::Url(download, sha256) => Some(urls(download))
                .filter(|urls| !urls.is_empty())
                .map(|urls| json!({"url": urls, "sha256": sha256})),
            Pinned::Git(git, commit) if !is_local(&git.url) && !git.url.contains('?') => {
                let subdirs = Vec::from_iter(git.subdirs.iter().map(ToString::to_string));
                // ssh needs its user name, which is no secret.
                let url =
                    if git.url.starts_with("ssh:") { git.url.clone() } else { without_credentials(&git.url) };
                Some(json!({"git": url, "rev": commit, "subdirs": subdirs, "submodules": git.submodules}))
            }
            Pinned::Debian(request, _) => Some(json!({"debian": request})),
            _ => None,
        }
    }

    /// A `--source` tree as the source that it replaced and a patch, if that source is pinned and to be had.
    fn edit(&self, id: StepId, name: &Name, edited: &Identified) -> Option<(Value, Vec<u8>)> {
        let (builder, fetcher) = (self.builder, self.builder.fetcher(id));
        let original = builder
            .replaced
            .get(&(id, name.clone()))
            .filter(|source| !matches!(source.origin, Origin::Path { .. } | Origin::Stored(_)))?;
        let original = fetcher.identify(original, &[], self.task).ok()?;
        let written = self.remote(&original)?;
        let (old, new) =
            (fetcher.snapshot(&original, self.task).ok()?, fetcher.snapshot(edited, self.task).ok()?);
        Some((written, crate::source::difference(&builder.session.store, &old, &new).ok()?))
    }
}
