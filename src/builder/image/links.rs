//! Proves that each prefix still links on an `image.base`. The loader is asked in the image, and where it complains, in
//! the build too: a plug-in for hardware that neither has is no fault of the base.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::builder::{Builder, FileSystem};
use crate::error::{Error, Result};
use crate::event::{Phase, Task};
use crate::image::Image;
use crate::model::Prefix;
use crate::oci::image::Env;
use crate::plan::{StepId, key};
use crate::rt;
use crate::runtime::{ContainerSpec, Root};
use crate::text::{printable, some_of};

const LINKS_SH: &str = include_str!("links.sh");

/// What a file needs and does not get. The first kinds cause the later ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lack {
    Library(String),
    /// A symbol version, and its library's file name.
    Version(String, String),
    Symbol(String),
}

/// Each file that is linked to others, with what it lacks.
type Lacks = BTreeMap<String, BTreeSet<Lack>>;

pub fn check(builder: &Builder, image: &Image, layers: &FileSystem) -> Result<()> {
    let project = &builder.project;
    if project.recipe.image.base.is_none() {
        return Ok(());
    }
    // The pass travels as an empty layer, so that a runner with a cache needs none of the builds' layers.
    let key = key::derived(
        "links",
        &(LINKS_SH, &image.config.diff_ids, &image.config.env),
    )?;
    builder.context.cache.pass_or(&key, "image", |task| {
        let root = builder.runtime()?.load(&image.config, layers, task)?;
        task.phase(Phase::Checking, "checking that its prefixes link");
        let threads = builder.context.session.cores.total;
        rt::parallel(&project.plan.image, threads, |id| {
            check_layer(builder, *id, &root, task)
        })?;
        Ok(())
    })
}

fn check_layer(builder: &Builder, id: StepId, image: &Root, task: &Task) -> Result<()> {
    let step = builder.step(id, task);
    let Some(prefix) = &step.step.layer.prefix else {
        return Ok(());
    };
    let in_image = ask_loader(builder, image, Env::new(), prefix)?;
    if in_image.values().all(BTreeSet::is_empty) {
        return Ok(());
    }
    let steps = [&step.step.parents[..], &[id]].concat();
    let env = builder
        .project
        .plan
        .env(&step.base().built()?.config.env, &steps);
    let in_build = ask_loader(
        builder,
        &builder.root(step.base(), &steps, task)?,
        env,
        prefix,
    )?;
    let lines = lost(&in_image, &in_build);
    let Some(first) = lines.first() else {
        return Ok(());
    };
    let message = format!(
        "the image lacks what the build of {} had: {first}",
        step.step.name
    );
    let help = "add its package to a system layer that ships, or choose an `image.base` as new as the build's base";
    let others = lines.iter().skip(1).take(20).join("\n");
    Err(Error::build(message)
        .at(&step.step.layer.position)
        .output(&others)
        .help(help))
}

fn ask_loader(builder: &Builder, root: &Root, env: Env, prefix: &Prefix) -> Result<Lacks> {
    let mut spec = ContainerSpec::bash(&["-c", LINKS_SH, "links.sh", &prefix.to_string()]);
    spec.env = env;
    let container = builder.runtime()?.create(root, &spec)?;
    let mut printed = Vec::new();
    let status = container.start(None).finish(&mut |_, bytes| {
        printed.extend_from_slice(bytes);
        Ok(())
    })?;
    builder.context.session.runtime.discard(container);
    let printed = String::from_utf8_lossy(&printed);
    if status != 0 {
        let error = Error::build(format!(
            "the libraries that {prefix} needs cannot be listed"
        ));
        return Err(error.output(&printable(printed.lines().last().unwrap_or_default())));
    }
    Ok(parse(&printed))
}

fn parse(printed: &str) -> Lacks {
    let mut lacks = Lacks::new();
    for (file, answer) in printed.split('\0').skip(1).tuples() {
        let of_file = answer
            .lines()
            .filter_map(|line| parse_line(line.trim(), file));
        lacks.insert(file.to_owned(), of_file.collect());
    }
    lacks
}

fn parse_line(line: &str, file: &str) -> Option<Lack> {
    if let Some(library) = line.strip_suffix(" => not found") {
        return Some(Lack::Library(library.to_owned()));
    }
    // The loader stops at a library that is named by its path, or that it cannot use.
    if let Some((_, rest)) = line.split_once("error while loading shared libraries: ") {
        return Some(Lack::Library(rest.split(": ").next()?.to_owned()));
    }
    if let Some((start, rest)) = line.split_once(": version `") {
        let (version, _) = rest.split_once("' not found")?;
        let library = start.rsplit('/').next()?;
        return Some(Lack::Version(version.to_owned(), library.to_owned()));
    }
    // Another library's undefined symbols are the business of whoever loads it.
    let symbol = line.strip_prefix("undefined symbol: ")?;
    Some(Lack::Symbol(
        symbol.strip_suffix(&format!("\t({file})"))?.to_owned(),
    ))
}

/// A line for each file that lacks more in the image than in its build.
fn lost(in_image: &Lacks, in_build: &Lacks) -> Vec<String> {
    let mut lines = Vec::new();
    for (file, lacks) in in_image {
        let Some(before) = in_build.get(file) else {
            continue;
        };
        let mut new = lacks.difference(before).collect_vec();
        let is_symbol = |lack: &&Lack| matches!(lack, Lack::Symbol(_));
        let are_all_symbols = new.iter().all(is_symbol);
        new.retain(|lack| are_all_symbols || !is_symbol(lack));
        let words = new.iter().map(|lack| match lack {
            Lack::Library(library) => library.clone(),
            Lack::Version(version, library) => format!("version {version} of {library}"),
            Lack::Symbol(symbol) => format!("the symbol {symbol}"),
        });
        if let Some(first) = new.first() {
            lines.push((
                *first,
                printable(&format!(
                    "{file} needs {}",
                    some_of(&words.collect_vec(), 5)
                ))
                .into_owned(),
            ));
        }
    }
    lines.sort();
    lines.into_iter().map(|(_, line)| line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_build_had_is_lost() {
        let in_build = parse(
            "\0/a\0\tlibgomp.so.1 => /lib/libgomp.so.1 (0x1)\n\0/b\0\n\0/c\0\n\
             \0/plugin\0\tlibcuda.so.1 => not found\nundefined symbol: cuInit\t(/plugin)\n",
        );
        let in_image = parse(
            "\0/a\0\tlibgomp.so.1 => not found\nundefined symbol: omp, version 1\t(/a)\n\
             \0/b\0/b: /lib/libc.so.6: version `GLIBC_2.38' not found (required by /b)\n\
             \0/c\0undefined symbol: newer\t(/c)\nundefined symbol: host\t(/lib/other.so)\n\
             \0/plugin\0\tlibcuda.so.1 => not found\nundefined symbol: cuInit\t(/plugin)\n\
             \0/static\0glibc's loader => not found\n",
        );
        assert_eq!(
            lost(&in_image, &in_build),
            [
                "/a needs libgomp.so.1",
                "/b needs version GLIBC_2.38 of libc.so.6",
                "/c needs the symbol newer"
            ]
        );
    }
}
