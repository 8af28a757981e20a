//! The shapes that values take in a recipe. Every scalar is text, as written, with its span.

use crate::error::{Position, TextFile};
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_saphyr::{Location, Spanned};

pub fn span(location: Location) -> Range<usize> {
    let span = location.span();
    let start = span.byte_offset().unwrap_or(0) as usize;
    start..start + span.byte_len().unwrap_or(0) as usize
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Spanned<String>", into = "String")]
pub struct Text {
    pub value: String,
    pub span: Range<usize>,
}

impl Text {
    pub fn position_in(&self, file: &Arc<TextFile>) -> Position {
        Position {
            file: file.clone(),
            span: self.span.clone(),
        }
    }
}

impl From<Spanned<String>> for Text {
    fn from(spanned: Spanned<String>) -> Self {
        Self {
            value: spanned.value,
            span: span(spanned.referenced),
        }
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.value
    }
}

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// A mapping in the order written.
#[derive(Debug)]
pub struct Map<T>(pub Vec<(Text, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Map<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
            type Value = Map<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Map<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Map)
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}

impl<T: Serialize> Serialize for Map<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<T: JsonSchema> JsonSchema for Map<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Map_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
    }
}

/// The entries of a mapping that may be absent.
pub fn entries<T>(map: &Option<Map<T>>) -> &[(Text, T)] {
    map.as_ref().map_or(&[], |map| &map.0)
}

/// One scalar, or a collection `C`.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum OneOr<C> {
    One(Text),
    Many(C),
}

impl<'de, C: Deserialize<'de>> Deserialize<'de> for OneOr<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned {
            value: ScalarOr(value),
            referenced,
            ..
        } = Spanned::deserialize(deserializer)?;
        Ok(match value {
            Err(value) => Self::One(Text {
                value,
                span: span(referenced),
            }),
            Ok(many) => Self::Many(many),
        })
    }
}

impl<C: JsonSchema> JsonSchema for OneOr<C> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("One_or_{}", C::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Text>(), generator.subschema_for::<C>()]})
    }
}

/// `#[serde(untagged)]` would buffer the value, and so lose the spans of its parts.
struct ScalarOr<C>(Result<C, String>);

impl<'de, C: Deserialize<'de>> Deserialize<'de> for ScalarOr<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<C>(PhantomData<C>);

        macro_rules! scalars {
            ($($visit:ident: $type:ty),*) => {$(
                fn $visit<E>(self, value: $type) -> Result<Self::Value, E> {
                    Ok(Err(value.to_string()))
                }
            )*};
        }

        impl<'de, C: Deserialize<'de>> Visitor<'de> for Either<C> {
            type Value = Result<C, String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one value or several")
            }

            scalars!(visit_str: &str, visit_bool: bool, visit_u64: u64, visit_i64: i64, visit_f64: f64);

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
                C::deserialize(SeqAccessDeserializer::new(seq)).map(Ok)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                C::deserialize(MapAccessDeserializer::new(map)).map(Ok)
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(Self)
    }
}

/// A list, of which a single item may be written bare.
pub type List = OneOr<Vec<Text>>;

impl List {
    pub fn items(&self) -> &[Text] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(items) => items,
        }
    }
}

/// The items of a list that may be absent.
pub fn items(list: &Option<List>) -> &[Text] {
    list.as_ref().map_or(&[], List::items)
}
