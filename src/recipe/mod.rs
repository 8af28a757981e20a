//! Recipes: text, to the recipe as written, to the recipe as resolved.

mod bench;
mod expect;
mod extends;
mod fetch;
mod layer;
pub mod listed;
mod matrix;
mod model;
mod params;
mod parse;
pub mod pip;
pub mod requirements;
mod resolve;
pub mod revisions;
mod scope;
mod secrets;
mod source;
mod values;
mod write;
mod written;
mod written_bench;
mod written_param;

pub use matrix::variants;
pub use model::{
    AptRepository, Archive, Base, Download, Fetch, GitSource, ImageSource, Layer, Need, Origin,
    Recipe, Source,
};
#[cfg(test)]
pub use resolve::tests::from_text;
pub use resolve::{LoadOptions, load, load_confined};
pub use secrets::learn_secrets;
pub use write::to_text;

/// The recipe format that this rocstack reads and writes.
const SCHEMA: u32 = 1;

/// The JSON Schema of a recipe, or of a layer file.
pub fn schema(layer_file: bool) -> schemars::Schema {
    if layer_file {
        schemars::schema_for!(written::Layer)
    } else {
        schemars::schema_for!(written::Recipe)
    }
}
