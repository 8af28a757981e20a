//! Which of the engine's tags `gc` removes. Other stores may be using the same engine.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Engine;
use super::images::OF_ANY_STORE;
use super::load::latest_tag;
use crate::error::Result;
use crate::image::archive::own_repository;
use crate::runtime::Images;

pub fn tags(engine: &Engine, in_use: &[String], expired: &[String]) -> Result<Vec<String>> {
    let own = own_repository(&engine.store);
    let mut of_stores = engine.tags(Some(OF_ANY_STORE))?;
    of_stores.retain(|tag| tag.contains("/store-") && !in_use.contains(tag));
    // The record of an unused name may have gone already, in a `gc` on another host's engine.
    let (unused, of_other_stores): (Vec<_>, Vec<_>) =
        of_stores.into_iter().partition(|tag| tag.starts_with(&own));
    let is_public = |tag: &&String| tag.starts_with("rocstack/");
    let mut public = engine.tags(Some("rocstack/*"))?;
    public.retain(|tag| is_public(&tag) && is_public_tag_of(tag, &unused));

    let mut tags = BTreeSet::from_iter([expired, &unused, &public].concat());
    // Two stores give one image the same public tag, which stays while either has it.
    tags.retain(|tag| !in_use.contains(tag) && !is_public_tag_of(tag, &of_other_stores));
    // `latest` goes with the image that it names.
    let public = tags.iter().filter(is_public).cloned().collect_vec();
    let mut going = engine.find_all(&public)?;
    // A user may have given one of these tags to an image of their own, which has no other name.
    for theirs in going.extract_if(.., |image| image.is_dated) {
        tags.retain(|tag| !theirs.tags.contains(tag));
    }
    for latest in public.iter().map(|tag| latest_tag(tag)).unique() {
        if let Some(image) = engine.find(&latest)?
            && going.iter().any(|other| other.id == image.id)
        {
            tags.insert(latest);
        }
    }
    Ok(tags.into_iter().collect())
}

/// A public tag ends in the first 12 digits of a digest, and a store's own name in all of them.
fn is_public_tag_of(tag: &str, own_names: &[String]) -> bool {
    let (_, short) = tag.rsplit_once(':').unwrap_or_default();
    let start = format!(":{short}");
    short.len() == 12 && own_names.iter().any(|name| name.contains(&start))
}
