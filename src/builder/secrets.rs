//! Keeps the secrets that a layer's script is given out of the layer.

use std::io::Read;

use bstr::ByteSlice;

use crate::error::{Error, Result};
use crate::model::key::LayerInputs;
use crate::oci::Blob;
use crate::store::{Store, packed};
use crate::text::secrets;

/// Refuses a layer whose files hold a secret that its build was given, and removes the layer from the store.
pub fn require_none_in(
    layer: &Blob,
    name: &str,
    inputs: &LayerInputs,
    store: &Store,
) -> Result<()> {
    let texts = inputs.run.iter().chain(inputs.env.values());
    let given: Vec<String> = texts
        .flat_map(|text| secrets::known().found_in(text))
        .collect();
    if given.is_empty() {
        return Ok(());
    }
    let searched = store.blobs.read_tar(layer, |path, _, content| {
        if holds_any(&mut path.as_path().as_os_str().as_encoded_bytes(), &given)?
            || holds_any(content, &given)?
        {
            return Err(Error::build(format!(
                "the layer {name} would ship a password or a token, in /{}",
                path.as_path().display()
            ))
            .help("remove that file before the script ends"));
        }
        Ok(())
    });
    searched.inspect_err(|_| packed::discard(store, layer))
}

fn holds_any(content: &mut dyn Read, values: &[String]) -> Result<bool> {
    let longest = values.iter().map(String::len).max().unwrap_or(0);
    let mut window = Vec::new();
    while content.take(1 << 20).read_to_end(&mut window)? > 0 {
        if values.iter().any(|value| window.contains_str(value)) {
            return Ok(true);
        }
        // A value may have begun at the end of this piece.
        window.drain(..window.len().saturating_sub(longest));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_across_two_pieces() {
        let content = [&vec![0; (1 << 20) - 3][..], b"a secret"].concat();
        assert!(holds_any(&mut &content[..], &["a secret".into()]).unwrap());
        assert!(!holds_any(&mut &content[..], &["a token".into()]).unwrap());
    }
}
