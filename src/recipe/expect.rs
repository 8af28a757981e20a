//! Resolves a suite's `expect` and `metrics`.

use std::collections::BTreeMap;
use std::str::FromStr;

use regex::Regex;

use super::bench::{gfx_target, one_of};
use super::extends::Merged;
use super::scope::{Scope, number};
use super::values::{Map, OneOr, Text};
use super::written_bench as written;
use crate::error::{Result, suggest};
use crate::model::Name;
use crate::model::bench::{Expect, MinBusbw, Tolerance};
use crate::model::judgement::Transport;
use crate::model::metric::{Better, Bounds, Locator, MetricSpec};

const MAX_METRICS: usize = 200;

pub fn resolve(written: &Merged<'_, written::Expect>, layers: &[&Name]) -> Result<Expect> {
    let pattern = |text: &str| line_pattern(text).map(|regex| regex.to_string());
    let libraries = |scope: &Scope<'_>, map: &Map<Text>| libraries(scope, map, layers);
    Ok(Expect {
        min_busbw: written.read(|part| &part.min_busbw, min_busbw)?,
        libraries: written
            .read(|part| &part.libraries, libraries)?
            .unwrap_or_default(),
        transport: written.maybe(|part| &part.transport, transport)?,
        output: written
            .each(|part| &part.output, pattern)?
            .unwrap_or_default(),
        no_output: written
            .each(|part| &part.no_output, pattern)?
            .unwrap_or_default(),
        metrics: written
            .read(|part| &part.metrics, limits)?
            .unwrap_or_default(),
        tolerance: written.maybe(|part| &part.tolerance, Tolerance::from_str)?,
    })
}

/// Gives a suite's `expect` each key of the section's that it does not have itself.
pub fn inherit(own: &mut Expect, written: &Merged<'_, written::Expect>, section: &Expect) {
    // No `..`, so that a new key cannot be forgotten.
    let Expect {
        min_busbw,
        libraries,
        transport,
        output,
        no_output,
        metrics,
        tolerance,
    } = section.clone();
    own.min_busbw = own.min_busbw.take().or(min_busbw);
    own.transport = own.transport.or(transport);
    own.tolerance = own.tolerance.or(tolerance);
    if written.get(|part| &part.libraries).is_none() {
        own.libraries = libraries;
    }
    if written.get(|part| &part.output).is_none() {
        own.output = output;
    }
    if written.get(|part| &part.no_output).is_none() {
        own.no_output = no_output;
    }
    if written.get(|part| &part.metrics).is_none() {
        own.metrics = metrics;
    }
}

fn min_busbw(scope: &Scope<'_>, written: &OneOr<Map<Text>>) -> Result<MinBusbw> {
    let bandwidth = |text: &str| finite(text).ok_or(format!("`{text}` is not a number of GB/s"));
    match written {
        OneOr::One(text) => Ok(MinBusbw::Always(scope.read(text, bandwidth)?)),
        OneOr::Many(map) => {
            let floors = map.0.iter().map(|(gfx, floor)| {
                Ok((scope.read(gfx, gfx_target)?, scope.read(floor, bandwidth)?))
            });
            Ok(MinBusbw::ByTarget(floors.collect::<Result<_>>()?))
        }
    }
}

fn libraries(
    scope: &Scope<'_>,
    written: &Map<Text>,
    layers: &[&Name],
) -> Result<BTreeMap<String, Name>> {
    let mut libraries = BTreeMap::new();
    for (library, layer) in &written.0 {
        let name = scope.read(layer, Name::from_str)?;
        if !layers.contains(&&name) {
            return Err(scope
                .error(layer, format!("unknown layer `{name}`"))
                .help(suggest(name.as_str(), layers)));
        }
        libraries.insert(scope.text(library)?, name);
    }
    Ok(libraries)
}

fn limits(scope: &Scope<'_>, written: &Map<written::Bounds>) -> Result<BTreeMap<String, Bounds>> {
    scope.by_name(written, |name, written| bounds(scope, name, written))
}

fn finite(text: &str) -> Option<f64> {
    number::<f64>(text).ok().filter(|value| value.is_finite())
}

fn transport(text: &str) -> Result<Transport, String> {
    let known = Transport::ALL
        .into_iter()
        .find(|known| known.to_string().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| format!("`{text}` is not rdma, socket, p2p or shm"))
}

fn bounds(scope: &Scope<'_>, name: &Text, written: &written::Bounds) -> Result<Bounds> {
    let bound = |text: &str| finite(text).ok_or(format!("`{text}` is not a number"));
    let min = scope.maybe(&written.min, bound)?;
    let max = scope.maybe(&written.max, bound)?;
    match (min, max) {
        (None, None) => Err(scope.error(name, "give this metric a `min` or a `max`")),
        (Some(min), Some(max)) if min > max => {
            Err(scope.error(name, "its `min` is above its `max`"))
        }
        (min, max) => Ok(Bounds { min, max }),
    }
}

pub fn metrics(
    scope: &Scope<'_>,
    written: &Map<written::Metric>,
) -> Result<BTreeMap<String, MetricSpec>> {
    if let Some((name, _)) = written.0.get(MAX_METRICS) {
        return Err(scope.error(
            name,
            format!("a suite can have at most {MAX_METRICS} metrics"),
        ));
    }
    scope.by_name(written, |name, written| metric(scope, name, written))
}

fn metric(scope: &Scope<'_>, name: &Text, written: &written::Metric) -> Result<MetricSpec> {
    let locator = match (&written.regex, &written.json) {
        (Some(text), None) => Locator::Regex(scope.read(text, number_pattern)?),
        (None, Some(text)) => Locator::Json(scope.read(text, json_pointer)?),
        _ => {
            return Err(scope.error(name, "a metric has exactly one of `regex` and `json`"));
        }
    };
    let better = scope.maybe(&written.better, |text| one_of(text, &["higher", "lower"]))?;
    Ok(MetricSpec {
        locator,
        file: scope.maybe(&written.file, String::from_str)?,
        unit: scope
            .maybe(&written.unit, String::from_str)?
            .unwrap_or_default(),
        better: better.map(|word| match word.as_str() {
            "higher" => Better::Higher,
            _ => Better::Lower,
        }),
    })
}

/// A regular expression for one line. Refuses one that could never match, or always would.
fn line_pattern(text: &str) -> Result<Regex, String> {
    // YAML ends a block with a line end.
    let text = text.trim_end_matches('\n');
    if text.is_empty() {
        return Err("an empty pattern matches any line".to_owned());
    }
    let needs_line_end = |part: &str| part.contains('\n') || part.contains(r"\n");
    if text.replace(r"[^\n]", "").split(r"\\").any(needs_line_end) {
        return Err(
            "a pattern is matched against one line at a time, without its line end".to_owned(),
        );
    }
    Regex::new(text).map_err(|error| error.to_string())
}

fn number_pattern(text: &str) -> Result<String, String> {
    let regex = line_pattern(text)?;
    if regex.captures_len() != 2 {
        return Err(
            "put the number in one group, such as (\\S+), and write any other as (?:...)"
                .to_owned(),
        );
    }
    Ok(regex.to_string())
}

fn json_pointer(text: &str) -> Result<String, String> {
    if text.starts_with('/') {
        return Ok(text.to_owned());
    }
    Err(format!(
        "`{text}` is not a JSON pointer such as /latency/p50"
    ))
}
