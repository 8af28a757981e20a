//! Fills in a template. A page has no script and nothing to fetch, and its template escapes every value.

use minijinja::Environment;
use minijinja::value::Serde;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::table::figure;
use crate::error::{Error, Result};
use crate::text::size;

pub fn render(template: &str, page: &impl Serialize) -> Result<String> {
    let render = || {
        let mut environment = Environment::new();
        environment.add_template("page.html", include_str!("templates/page.html"))?;
        environment.add_template("chart.html", include_str!("templates/chart.html"))?;
        environment.add_filter("size", size);
        environment.add_filter("figure", figure);
        environment.add_filter("link", link);
        environment.render_named_str("this.html", template, Serde(page))
    };
    render().map_err(|error| Error::caused_by(&error))
}

/// A relative path as a URL.
fn link(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_');
    format!("./{}", utf8_percent_encode(path, ESCAPED))
}
