//! Finds which gfx targets a librccl has device code for.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A library is read in windows of this size.
const WINDOW: u64 = 4 << 20;
/// Windows overlap by more than the first block of a compressed bundle.
const OVERLAP: usize = 256 << 10;
/// A bundle lists its targets within this many bytes of its start.
const BUNDLE_HEAD: u64 = 16 << 10;

/// The targets of the clang offload bundles in a library, compressed or not.
pub fn bundled_targets(mut library: impl Read) -> io::Result<BTreeSet<String>> {
    let mut targets = BTreeSet::new();
    let mut window = Vec::new();
    while library.by_ref().take(WINDOW).read_to_end(&mut window)? > 0 {
        targets.extend(entries(&window));
        for start in memchr::memmem::find_iter(&window, b"CCOB") {
            targets.extend(entries(&unpacked_head(&window[start..])));
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(targets)
}

/// The targets of a bundle's entries, which are named like `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`, or by a newer
/// LLVM like `hipv4-amdgpu9.42-amd-amdhsa--gfx942`.
fn entries(bytes: &[u8]) -> Vec<String> {
    static ENTRY: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)-amd-amdhsa--(gfx[0-9a-f]+(?:-[0-9]+)?(?:-generic)?)[^0-9a-z-]").ok()
    });
    let found = ENTRY.iter().flat_map(|entry| entry.captures_iter(bytes));
    found
        .map(|found| String::from_utf8_lossy(&found[1]).into_owned())
        .collect()
}

/// As much of the start of a compressed bundle as can be read. The magic bytes may be there by chance.
fn unpacked_head(bundle: &[u8]) -> Vec<u8> {
    let mut head = Vec::new();
    let [_, _, _, _, version @ 1..=3, 0, method, 0, ..] = *bundle else {
        return head;
    };
    let header_size = [20, 24, 32][usize::from(version - 1)];
    let packed = bundle.get(header_size..).unwrap_or_default();
    let _ = match method {
        0 => flate2::read::ZlibDecoder::new(packed)
            .take(BUNDLE_HEAD)
            .read_to_end(&mut head),
        _ => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| {
            decoder.window_log_max(31)?;
            decoder.take(BUNDLE_HEAD).read_to_end(&mut head)
        }),
    };
    head
}

/// The target of a file such as `rccl_lib_gfx90a:xnack+.kpack`, where AMD's builds keep librccl's code.
pub fn kpack_target(file_name: &str) -> Option<String> {
    let (library, target) = file_name.strip_suffix(".kpack")?.rsplit_once('_')?;
    let target = target
        .split(':')
        .next()?
        .split("-xnack")
        .next()?
        .split("-sramecc")
        .next()?;
    (library == "rccl_lib" && target.starts_with("gfx")).then(|| target.to_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const ENTRIES: &[u8] =
        b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-\0hip-amdgcn-amd-amdhsa--gfx1100\0";

    fn targets_after(padding: u64, bundle: &[u8]) -> Vec<String> {
        bundled_targets(io::repeat(0).take(padding).chain(bundle))
            .unwrap()
            .into_iter()
            .collect()
    }

    #[test]
    fn every_form_of_bundle_is_read_wherever_it_lies() {
        let plain = [ENTRIES, &ENTRIES.repeat(5000)].concat();
        let zstd = zstd::encode_all(&plain[..], 3).unwrap();
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
        zlib.write_all(&plain).unwrap();
        let zlib = zlib.finish().unwrap();
        let bundles = [
            ENTRIES.to_vec(),
            [&b"CCOB\x01\0\0\0"[..], &[0; 12], &zlib].concat(),
            [&b"CCOB\x02\0\0\0"[..], &[0; 16], &zlib].concat(),
            [&b"CCOB\x03\0\x01\0"[..], &[0; 24], &zstd].concat(),
        ];
        for bundle in bundles {
            for padding in [0, WINDOW - 30, WINDOW - 2] {
                assert_eq!(targets_after(padding, &bundle), ["gfx1100", "gfx90a"]);
            }
        }
    }

    #[test]
    fn a_newer_llvms_names_are_read() {
        let entries =
            b"hipv4-amdgpu9.42-amd-amdhsa--gfx942\0hipv4-amdgpu9.50-amd-amdhsa--gfx950:xnack-\0";
        assert_eq!(targets_after(7, entries), ["gfx942", "gfx950"]);
    }

    #[test]
    fn a_magic_that_is_no_bundle_is_passed_over() {
        for bytes in [
            &b"CCOB"[..],
            b"CCOB\x03\0\x01\0",
            b"CCOB\x09\0\x01\0 and some text that follows the header",
        ] {
            assert_eq!(targets_after(7, bytes), [""; 0]);
        }
    }

    #[test]
    fn a_kpack_is_named_for_its_library_and_target() {
        assert_eq!(
            kpack_target("rccl_lib_gfx942.kpack").as_deref(),
            Some("gfx942")
        );
        assert_eq!(
            kpack_target("rccl_lib_gfx90a:xnack+.kpack").as_deref(),
            Some("gfx90a")
        );
        assert_eq!(
            kpack_target("rccl_lib_gfx942-xnack+.kpack").as_deref(),
            Some("gfx942")
        );
        assert_eq!(kpack_target("blas_lib_gfx942.kpack"), None);
    }
}
