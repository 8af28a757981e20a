//! Image references. oci-spec's own parser compiles a Unicode pattern, which takes longer than a whole build with
//! nothing changed.

use std::sync::LazyLock;

pub use oci_spec::distribution::Reference;
use regex::Regex;

use crate::error::{Error, Result};

const HOST_PART: &str = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
const NAME_PART: &str = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";

pub fn parse(text: &str) -> Result<Reference> {
    static GRAMMAR: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let name =
            format!(r"(?:{HOST_PART}(?:\.{HOST_PART})*(?::[0-9]+)?/)?{NAME_PART}(?:/{NAME_PART})*");
        Regex::new(&format!(
            r"(?-u)^({name})(?::(\w[\w.-]*))?(?:@(sha256:[0-9a-f]+))?$"
        ))
    });
    let text = text.strip_prefix("docker://").unwrap_or(text);
    let wrong = |why: &str| Error::input(format!("`{text}` is not an image reference: {why}"));
    let parts = GRAMMAR.as_ref().map_err(Error::environment)?.captures(text);
    let parts = parts.ok_or_else(|| {
        wrong("write HOST/NAME:TAG or HOST/NAME@sha256:DIGEST, with the name in lower case")
    })?;
    let [name, tag, digest] =
        [1, 2, 3].map(|index| parts.get(index).map(|part| part.as_str().to_owned()));
    let (registry, repository) = split_host(&name.unwrap_or_default());
    if repository.len() > 255 || tag.as_ref().is_some_and(|tag| tag.len() > 128) {
        return Err(wrong("a name has at most 255 characters, and a tag 128"));
    }
    Ok(match (tag, digest) {
        (_, Some(digest)) if digest.len() != "sha256:".len() + 64 => {
            return Err(wrong("a digest has 64 digits"));
        }
        (Some(tag), Some(digest)) => {
            Reference::with_tag_and_digest(registry, repository, tag, digest)
        }
        (None, Some(digest)) => Reference::with_digest(registry, repository, digest),
        (tag, None) => Reference::with_tag(
            registry,
            repository,
            tag.unwrap_or_else(|| "latest".to_owned()),
        ),
    })
}

/// A name with no host is one of Docker Hub's.
fn split_host(name: &str) -> (String, String) {
    let (host, rest) = match name.split_once('/') {
        Some(("index.docker.io", rest)) => ("docker.io", rest),
        Some(parts) if names_host(name) => parts,
        _ => ("docker.io", name),
    };
    let folder = if host == "docker.io" && !rest.contains('/') {
        "library/"
    } else {
        ""
    };
    (host.to_owned(), format!("{folder}{rest}"))
}

/// Whether `text` starts with a registry's host, as no ordinary path does.
pub fn names_host(text: &str) -> bool {
    text.split_once('/').is_some_and(|(host, _)| {
        host == "localhost" || !host.starts_with('.') && host.contains(['.', ':'])
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_agrees_with_oci_spec(
            text in r"(|localhost/|index\.docker\.io/|docker\.io/|[aB.-]{1,3}(:5)?/)(a[aZ._/-]{0,3})?a(:[aZ._-]{0,3})?(@sha256:f{63,64})?"
        ) {
            prop_assert_eq!(parse(&text).ok(), text.parse::<Reference>().ok());
        }
    }
}
