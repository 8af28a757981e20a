//! A param's default as written: a value, or the page that lists its values.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use super::values::{Text, span};
use crate::error::TextFile;

/// A param whose values are those that a page lists.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    /// The page's URL.
    pub list: Text,
    /// A regular expression with one group. Each match on the page gives a value.
    pub r#match: Text,
    /// The value unless it is set. By default `latest`, the greatest version, which the lock pins.
    pub default: Option<Text>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Param {
    Text(Text),
    Listed(Listed),
    /// A value that YAML takes for a number or a truth value. Only the file's text still tells `7.10` from `7.1`.
    #[serde(skip)]
    Bare(Range<usize>),
}

impl Param {
    /// The default, unless the param is a listed one.
    pub fn text(&self, file: &TextFile) -> Option<Text> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Listed(_) => None,
            Self::Bare(span) => Some(Text {
                value: file.text.get(span.clone())?.to_owned(),
                span: span.clone(),
            }),
        }
    }

    /// The values in which it may name other params.
    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Text(text) => vec![text],
            Self::Listed(listed) => [&listed.list, &listed.r#match]
                .into_iter()
                .chain(&listed.default)
                .collect(),
            Self::Bare(_) => Vec::new(),
        }
    }
}

enum Shape {
    Text(String),
    Listed(Listed),
    Bare,
}

impl<'de> Deserialize<'de> for Param {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let shape = Spanned::<Shape>::deserialize(deserializer)?;
        Ok(match shape.value {
            Shape::Text(value) => Self::Text(Text {
                value,
                span: span(shape.referenced),
            }),
            Shape::Listed(listed) => Self::Listed(listed),
            Shape::Bare => Self::Bare(span(shape.defined)),
        })
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shapes;

        macro_rules! bare {
            ($($visit:ident: $type:ty),*) => {$(
                fn $visit<E>(self, _: $type) -> Result<Shape, E> {
                    Ok(Shape::Bare)
                }
            )*};
        }

        impl<'de> Visitor<'de> for Shapes {
            type Value = Shape;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a single value, or `list` and `match`")
            }

            bare!(visit_bool: bool, visit_u64: u64, visit_i64: i64, visit_u128: u128, visit_i128: i128, visit_f64: f64);

            fn visit_str<E>(self, text: &str) -> Result<Shape, E> {
                Ok(Shape::Text(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Shape, A::Error> {
                Listed::deserialize(MapAccessDeserializer::new(map)).map(Shape::Listed)
            }
        }

        deserializer.deserialize_any(Shapes)
    }
}

impl JsonSchema for Param {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Param".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Text>(), generator.subschema_for::<Listed>()]})
    }
}
