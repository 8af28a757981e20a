//! The stack as a manifest's annotation. Only the manifest goes wherever an image is copied, and leaves its digest alone.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::model::stack::{STACK_FORMAT, Stack};
use crate::oci::canonical_json;
use crate::oci::registry::SAFE_MANIFEST;

pub const STACK: &str = "dev.rocstack.stack";
const MAX_UNPACKED: u64 = 64 << 20;

/// A stack whose lists of packages would make the manifest too large.
#[derive(Serialize, Deserialize)]
struct Packed {
    format: u32,
    /// The stack's JSON, compressed and in base64.
    zstd: String,
}

pub fn write(stack: &Stack) -> Result<String> {
    pack(&canonical_json(stack)?)
}

fn pack(json: &[u8]) -> Result<String> {
    // The manifest escapes each quote, and lists the layers too.
    if json.len() < SAFE_MANIFEST / 3 * 2 {
        return Ok(String::from_utf8_lossy(json).into_owned());
    }
    Ok(serde_json::to_string(&Packed {
        format: STACK_FORMAT,
        zstd: BASE64_STANDARD.encode(zstd::encode_all(json, 19)?),
    })?)
}

/// The stack's JSON.
pub fn read(annotation: &str) -> Result<String> {
    let Ok(Packed { zstd, .. }) = serde_json::from_str(annotation) else {
        return Ok(annotation.to_owned());
    };
    let packed = BASE64_STANDARD.decode(zstd).map_err(Error::input)?;
    std::io::read_to_string(zstd::Decoder::new(&packed[..])?.take(MAX_UNPACKED)).bad_input()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Digest;

    #[test]
    fn three_thousand_packages_fit_a_manifest() {
        let package = |n: u32| {
            let (name, digest) = (
                format!("lib{}", Digest::of(format!("{n}")).short()),
                Digest::of(n.to_le_bytes()),
            );
            format!(
                r#"{{"file":"pool/main/l/{name}/{name}_1.{n}_amd64.deb","name":"{name}","sha256":"{digest}","size":{n}7,"version":"1.{n}"}}"#
            )
        };
        for count in [3, 1100, 3000] {
            let json = format!("[{}]", Vec::from_iter((0..count).map(package)).join(","));
            let annotation = pack(json.as_bytes()).unwrap();
            assert!(serde_json::to_string(&annotation).unwrap().len() < SAFE_MANIFEST - 10_000);
            assert_eq!(read(&annotation).unwrap(), json);
        }
    }
}
