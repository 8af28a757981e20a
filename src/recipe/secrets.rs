//! What is secret in a recipe: the names under `secrets`, and the values that the scrubber has to learn.

use itertools::Itertools;

use super::Recipe;
use super::extends::read_chain;
use super::scope::Scope;
use super::values::Text;
use crate::error::Result;
use crate::model::env_name;
use crate::text::{public_url, secrets, urls_in};

/// The names under a `secrets` key, sorted. An empty item is left out, so that a param can hold none.
pub fn secret_names(scope: &Scope<'_>, items: &[Text]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for item in items {
        names.extend(scope.read(item, |text| match text.trim() {
            "" => Ok(None),
            "PREFIX" | "BUILD" | "JOBS" | "PATH" | "HOME" => Err(format!(
                "`{text}` cannot be a secret, for the build has a variable of that name"
            )),
            name => env_name(name).map(Some),
        })?);
    }
    Ok(names.into_iter().sorted().dedup().collect())
}

/// Reads the files as written too, so a URL counts even if another recipe replaces it.
pub fn learn_secrets(recipe: &Recipe) -> Result<()> {
    let chain = read_chain(&recipe.path)?;
    let texts: Vec<String> = chain.iter().map(|(_, file)| squeezed(&file.text)).collect();
    let urls: Vec<&str> = texts.iter().flat_map(|text| urls_in(text)).collect();
    let whole = urls.join(" ");
    let public = urls.iter().map(|url| public_url(url)).join(" ");
    secrets::remember(|secrets| secrets.add_urls(&whole));
    for (name, value) in &recipe.params {
        let reference = format!("${{{{{name}}}}}");
        let is_never_public = whole.contains(&reference) && !public.contains(&reference);
        // The scrubber takes a reference for a shell's variable, and would hide any other text in its place.
        let is_password = is_never_public
            && !secrets::scrub(&whole.replace(&reference, "\u{1}")).contains('\u{1}');
        secrets::remember(|secrets| {
            secrets.add_urls(value);
            if is_password {
                secrets.add_named(name, value);
            } else if is_never_public || recipe.is_url_secret(value) {
                secrets.add_whole(value);
            }
        });
    }
    Ok(())
}

/// Rewrites `${{ name }}` as `${{name}}`, so that a URL stays one word.
fn squeezed(text: &str) -> String {
    let mut pieces = text.split("${{");
    let mut squeezed = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once("}}").unwrap_or(("", piece));
        squeezed += &format!("${{{{{}}}}}{rest}", name.trim());
    }
    squeezed
}
