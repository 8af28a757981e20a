//! `${{ sources.NAME.commit }}` and `.describe`. Only the lock knows their values, so a loaded recipe has marks in
//! their places until it is built.

use itertools::Itertools;

use super::{Origin, Recipe, Source};
use crate::error::{Error, Result, suggest};
use crate::model::Name;

/// Begins and ends a mark. No value of a recipe can hold this character.
const EDGE: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    /// The commit's whole id.
    Commit,
    /// What `git describe --tags --always` prints.
    Describe,
}

fn parse(reference: &str) -> Option<(&str, Revision)> {
    match reference.strip_prefix("sources.")?.rsplit_once('.')? {
        (name, _) if name.contains(EDGE) => None,
        (name, "commit") => Some((name, Revision::Commit)),
        (name, "describe") => Some((name, Revision::Describe)),
        _ => None,
    }
}

/// The mark for what stands between `${{` and `}}`, if that is a source's revision.
pub(super) fn mark(reference: &str) -> Option<String> {
    let reference = reference.trim();
    parse(reference).map(|_| format!("{EDGE}{reference}{EDGE}"))
}

/// Gives the revision of a source, by its layer, its name and itself.
pub type LookUp<'a> = &'a mut dyn FnMut(&Name, &Name, &Source, Revision) -> Result<String>;

/// Replaces every mark. A name means the layer's own source, or else the one that other layers have.
pub fn fill(recipe: &mut Recipe, look_up: LookUp<'_>) -> Result<()> {
    let mut sources = Vec::new();
    for (layer, each) in &recipe.layers {
        for (name, source) in &each.sources {
            sources.push((layer.clone(), name.clone(), source.clone()));
        }
    }
    let mut fill_text = |text: &mut String, own: Option<&Name>| -> Result<()> {
        let mut filled = String::new();
        for (index, piece) in text.split(EDGE).enumerate() {
            match parse(piece).filter(|_| index % 2 == 1) {
                Some((name, revision)) => {
                    let (layer, name, source) = find(&sources, name, own)?;
                    filled += &look_up(layer, name, source, revision)?;
                }
                None => filled += piece,
            }
        }
        *text = filled;
        Ok(())
    };
    for (name, layer) in &mut recipe.layers {
        let mut texts = layer.run.iter_mut().collect_vec();
        texts.extend(layer.env.values_mut().chain(&mut layer.check));
        for source in layer.sources.values_mut() {
            if let Origin::Fetch(fetch) = &mut source.origin {
                texts.push(&mut fetch.script);
            }
        }
        for text in texts {
            fill_text(text, Some(name)).map_err(|error| match error.position {
                Some(_) => error,
                None => error.at(&layer.position),
            })?;
        }
    }
    let image = &mut recipe.image;
    let values = image.env.values_mut().chain(image.labels.values_mut());
    for text in values.chain(&mut image.run) {
        fill_text(text, None)?;
    }
    Ok(())
}

type LayerSource = (Name, Name, Source);

fn find<'a>(sources: &'a [LayerSource], name: &str, own: Option<&Name>) -> Result<&'a LayerSource> {
    let named = sources.iter().filter(|(_, each, _)| each.as_str() == name);
    if let Some(found) = named.clone().find(|(layer, ..)| Some(layer) == own) {
        return Ok(found);
    }
    let repository = |(_, _, source): &&LayerSource| match &source.origin {
        Origin::Git(git) => format!("{} {}", git.url, git.rev),
        other => format!("{other:?}"),
    };
    match named.unique_by(repository).collect_vec()[..] {
        [found] => Ok(found),
        [] => {
            let known = sources.iter().map(|(_, name, _)| name).unique();
            Err(Error::input(format!("no source is named `{name}`")).help(suggest(name, known)))
        }
        [(one, ..), (other, ..), ..] => Err(Error::input(format!(
            "`sources.{name}` could be the source of `{one}` or that of `{other}`"
        ))
        .help("rename one of them")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::from_text;

    fn filled(text: &str) -> Result<Recipe> {
        let mut recipe = from_text(text)?;
        let look_up = &mut |layer: &Name, name: &Name, _: &Source, revision| {
            Ok(format!("{layer}/{name}/{revision:?}"))
        };
        fill(&mut recipe, look_up).map(|()| recipe)
    }

    #[test]
    fn a_name_means_the_layers_own_source_first() {
        let layers = "layers:
  a: {sources: {s: {git: 'ssh://h/a'}, x.y: {git: 'ssh://h/x'}}, run: x}
  b: {sources: {s: {git: 'ssh://h/b'}}, run: '${{ sources.s.commit }} ${{sources.x.y.describe}} $${{ sources.s.commit }}'}";
        assert_eq!(
            filled(layers).unwrap().layers[1].run.as_deref(),
            Some("b/s/Commit a/x.y/Describe ${{ sources.s.commit }}")
        );
        for (image, why) in [
            (
                "labels: {v: '${{ sources.s.commit }}'}",
                "of `a` or that of `b`",
            ),
            ("run: '${{ sources.t.commit }}'", "no source is named `t`"),
            (
                "run: '${{ sources.s.tag }}'",
                "not something that a source has",
            ),
            ("user: '${{ sources.s.commit }}'", "not known yet"),
        ] {
            let error = filled(&format!("{layers}\nimage: {{{image}}}")).unwrap_err();
            assert!(error.message.contains(why), "{error}");
        }
    }
}
