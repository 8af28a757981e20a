//! Recipes: text, to the recipe as written, to the recipe as resolved.

pub mod bench;
mod layer;
mod model;
mod names;
mod parse;
mod resolve;
mod scope;
mod source;
mod values;
mod written;

pub use model::{Archive, Base, Download, GitSource, Layer, Need, Origin, Recipe, Repository, Source};
pub use names::{Name, Prefix, env_name};
#[cfg(test)]
pub use resolve::tests::from_text;
pub use resolve::{GPU_TARGETS, load, load_confined};

/// The recipe format that this rocstack reads and writes.
const SCHEMA: u32 = 1;

/// The JSON Schema of a recipe, or of a layer file.
pub fn schema(layer_file: bool) -> schemars::Schema {
    if layer_file { schemars::schema_for!(written::Layer) } else { schemars::schema_for!(written::Recipe) }
}
