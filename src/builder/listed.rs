//! The pages of listed params: what `latest` means, and how a value that has left its page still builds.

use std::io::Read;
use std::sync::Arc;

use super::{BuildContext, BuildOptions, Builder};
use crate::error::{Context, Error, Kind, Result};
use crate::format::lock::{ListedPin, Pin};
use crate::oci::Digest;
use crate::plan::key;
use crate::recipe::listed::{LATEST, ListedParam, ListedValue, is_version};
use crate::rt::lock;
use crate::source::lock::{LockPolicy, PinArchive, PinRequest, Pins};
use crate::text::{decoded, public_url, secrets, without_credentials};

const MAX_PAGE: u64 = 64 << 20;
const LISTED: &str = "listed";
/// The kinds of pin that no night decides.
const NOT_ARCHIVED: [&str; 3] = [LISTED, "base", "commit"];

/// The values on a param's page, oldest first. A command reads each page once.
pub fn values(context: &BuildContext, param: &ListedParam) -> Result<Vec<String>> {
    let known = lock(&context.pages).get(&param.url).cloned();
    let page = match known {
        Some(page) => page,
        None => read_page(context, param)
            .context(format_args!("listing the values of `{}`", param.label()))?,
    };
    lock(&context.pages).insert(param.url.clone(), page.clone());
    param.values_in(&page)
}

fn read_page(context: &BuildContext, param: &ListedParam) -> Result<Arc<str>> {
    secrets::remember(|secrets| secrets.add_urls(&param.url));
    if !param.url.starts_with("file:") {
        context
            .session
            .require_network(&format!("the page {}", public_url(&param.url)))?;
    }
    let task = context.session.events.task(param.label());
    task.transfer(format_args!("reading {}", public_url(&param.url)), None);
    let blob = context
        .downloader
        .fetch(std::slice::from_ref(&param.url), None, MAX_PAGE, &task)?;
    let mut bytes = Vec::new();
    decoded(context.session.store.blobs.read(&blob)?)
        .take(MAX_PAGE)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn request(param: &ListedParam) -> Result<PinRequest> {
    let page = (without_credentials(&param.url), param.pattern.as_str());
    PinRequest::new(LISTED, param.label(), &page)
}

/// What `latest` means: the lock's value, or else the page's greatest, which is then pinned. The recipe cannot be
/// resolved without it, so this opens the lock by itself.
pub fn latest(
    context: &BuildContext,
    options: &BuildOptions,
    param: &ListedParam,
) -> Result<String> {
    let pins = context.open_pins(options.lock_options(context, &options.path))?;
    let names = Vec::from_iter(param.pin_names.iter().map(String::as_str));
    let pinned = pins.get_or(&request(param)?, &names, || {
        let value = values(context, param)?.pop().unwrap_or_default();
        context
            .session
            .events
            .note(format_args!("the latest {} is {value}", param.label()));
        Ok(ListedPin { value })
    });
    match pinned {
        Ok(ListedPin { value }) if is_version(&value) => Ok(value),
        Ok(_) => Err(Error::input(format!(
            "{}: the pin for {} is no version",
            pins.path.display(),
            param.label()
        ))
        .help(format!("run `rocstack lock --update {}`", param.name))),
        Err(error) if error.kind == Kind::Inconclusive && pins.policy == LockPolicy::Preview => {
            context.session.events.note(format_args!(
                "{} has no pin yet, so the plan takes it for a new version",
                param.label()
            ));
            Ok(LATEST.to_owned())
        }
        Err(error) => Err(error),
    }
}

/// Keeps the pins of `latest` in a project's lock, and lets it fall back on the pins of earlier builds.
pub(super) fn adopt(context: &BuildContext, listed: &[ListedValue], pins: &Pins) -> Result<()> {
    for each in listed.iter().filter(|each| each.is_latest) {
        pins.mark_used(&request(&each.param)?);
    }
    if !listed.is_empty() {
        pins.set_archive(Box::new(CachedPins {
            context: context.clone(),
            listed: listed.to_vec(),
        }));
    }
    Ok(())
}

fn archive_key(id: &Digest) -> Result<Digest> {
    key::derived("pin", id)
}

/// Caches a build's pins. A layer's key comes from its pins, so without them no cache could serve a deleted night.
pub(super) fn archive_pins(builder: &Builder) -> Result<()> {
    if builder.project.recipe.listed.is_empty() {
        return Ok(());
    }
    for (id, pin) in builder.project.pins.used().into_map() {
        if !NOT_ARCHIVED.contains(&pin.kind.as_str()) {
            builder
                .context
                .cache
                .note_or(&archive_key(&id)?, "lock", true, || Ok(pin))?;
        }
    }
    Ok(())
}

struct CachedPins {
    context: BuildContext,
    listed: Vec<ListedValue>,
}

impl PinArchive for CachedPins {
    fn recall(&self, id: &Digest, failure: &Error) -> Option<Pin> {
        let pin = self
            .context
            .cache
            .note(&archive_key(id).ok()?, "lock")
            .ok()??;
        let has_left = |each: &ListedValue| others_if_gone(&self.context, each).is_some();
        (failure.kind == Kind::Missing || self.listed.iter().any(has_left)).then_some(pin)
    }
}

/// The values on the page, if it can be read and lacks this one.
fn others_if_gone(context: &BuildContext, listed: &ListedValue) -> Option<Vec<String>> {
    values(context, &listed.param)
        .ok()
        .filter(|values| !values.contains(&listed.value))
}

/// Adds to a failed download that its version is not on the page, if that is so.
pub(super) fn explain(builder: &Builder, mut error: Error) -> Error {
    for listed in &builder.project.recipe.listed {
        let ListedValue {
            param,
            value,
            is_latest,
        } = listed;
        let names_it = error.message.contains(value)
            || error
                .output
                .as_ref()
                .is_some_and(|said| said.contains(value));
        if (error.kind == Kind::Missing || error.kind == Kind::Environment && names_it)
            && let Some(others) = others_if_gone(&builder.context, listed)
            && let (Some(oldest), Some(newest)) = (others.first(), others.last())
        {
            let (url, name) = (public_url(&param.url), &param.name);
            error.kind = Kind::Missing;
            error.message += &format!("\n{url} does not list {value}, and no cache has its build");
            let other = if *is_latest {
                format!("take the newest with `rocstack lock --update {name}`")
            } else {
                format!("set `{name}` to another, or to `latest`")
            };
            return error.help(format!(
                "the page has {oldest} to {newest}; name a --cache that has {value}, or {other}"
            ));
        }
    }
    error
}
