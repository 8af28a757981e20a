//! Finds out whether two ends are commits of a git source or values of a listed param.

use itertools::Itertools;

use super::{Bisection, Range, git_sources};
use crate::builder::listed;
use crate::error::{Error, Result, suggest};
use crate::recipe::listed::{LATEST, ListedParam};
use crate::run::image::load_recipe;

impl Bisection<'_> {
    /// The values between the ends, if `name` is a listed param and no git source.
    pub(super) fn listed_range(&self, name: &str, good: &str, bad: &str) -> Result<Option<Range>> {
        let mut options = self.options();
        let mut plain = load_recipe(self.context, self.run.backend, &options);
        let mut known = Vec::new();
        if let Ok(recipe) = &mut plain {
            known.extend(git_sources(recipe).iter().map(|(name, _)| name.to_string()));
            if known.iter().any(|source| source == name) {
                return Ok(None);
            }
            known.extend(recipe.listed.iter().map(|each| each.param.label()));
        }
        // A param of the recipe is also a listed one if `with` passes it to one of a layer file.
        options.set.insert(name.to_owned(), good.to_owned());
        let at_good_end = load_recipe(self.context, self.run.backend, &options);
        let listed = at_good_end.iter().flat_map(|recipe| &recipe.listed);
        let is_varied = |param: &&ListedParam| {
            param.pin_names.iter().any(|own| own == name) && param.layer.as_deref() != Some(name)
        };
        let Some(param) = listed.map(|each| &each.param).find(is_varied) else {
            let error = Error::input(format!(
                "no git source is named `{name}`, and no listed param"
            ));
            return Err(if plain?.params.contains_key(name) {
                error.help(
                    "give this param's values with --values, or give it a `list` in the recipe",
                )
            } else {
                error.help(suggest(name, known.iter().unique()))
            });
        };
        let values = listed::values(self.context, param)?;
        let [good, bad] = [good, bad].map(|end| match values.last() {
            Some(newest) if end == LATEST => newest,
            _ => end,
        });
        Ok(Some(Range::Values {
            param: name.to_owned(),
            values: ListedParam::range(&values, good, bad),
        }))
    }
}
