//! Compression whose bytes do not depend on the number of threads, and decompression by magic number.

use std::io::{self, BufRead, Read, Write};
use std::sync::{LazyLock, Mutex};

use flate2::{Compress, Crc, FlushCompress};
use oci_spec::image::MediaType;
use serde::Serialize;
use zstd::zstd_safe::{self, CCtx, CParameter, ResetDirective};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Gzip,
    Zstd,
}

impl Compression {
    pub fn media_type(self) -> MediaType {
        match self {
            Self::Gzip => MediaType::ImageLayerGzip,
            Self::Zstd => MediaType::ImageLayerZstd,
        }
    }

    pub fn compress(self, input: impl Read, out: impl Write, threads: usize) -> Result<()> {
        match self {
            Self::Gzip => gzip(input, out, threads),
            Self::Zstd => zstd(input, out, threads),
        }
    }
}

const BLOCK: u64 = 1 << 20;

fn zstd(input: impl Read, out: impl Write, threads: usize) -> Result<()> {
    // Reuse one context: its buffers are large, and the allocator would keep an old one's beside a new one's.
    static CONTEXT: LazyLock<Mutex<CCtx<'static>>> = LazyLock::new(Mutex::default);
    let mut context = crate::rt::lock(&CONTEXT);
    let failure = |code| Error::environment(zstd_safe::get_error_name(code));
    context
        .reset(ResetDirective::SessionOnly)
        .map_err(failure)?;
    let mut encoder = zstd::Encoder::with_context(out, &mut context);
    encoder.set_parameter(CParameter::CompressionLevel(3))?;
    // With zero workers, zstd writes other bytes. With one or more, the bytes are the same.
    encoder.multithread(threads.clamp(1, 16) as u32)?;
    // The encoder emits at most 32 KiB for each write. With larger writes, its output would pile up.
    let mut input = io::BufReader::with_capacity(32 << 10, input);
    io::copy(&mut input, &mut encoder)?;
    encoder.finish()?;
    Ok(())
}

/// One gzip member made of blocks that are deflated independently, as pigz does it.
fn gzip(mut input: impl Read, mut out: impl Write, threads: usize) -> Result<()> {
    out.write_all(&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff])?;
    let mut crc = Crc::new();
    loop {
        let mut blocks = Vec::new();
        while blocks.len() < (threads * 4).clamp(8, 32) {
            let mut block = Vec::with_capacity(BLOCK as usize);
            if input.by_ref().take(BLOCK).read_to_end(&mut block)? == 0 {
                break;
            }
            crc.update(&block);
            blocks.push(block);
        }
        if blocks.is_empty() {
            break;
        }
        for deflated in crate::rt::parallel(&blocks, threads, |block| deflate(block))? {
            out.write_all(&deflated)?;
        }
    }
    let last_block = [3, 0];
    out.write_all(&last_block)?;
    out.write_all(&crc.sum().to_le_bytes())?;
    out.write_all(&crc.amount().to_le_bytes())?;
    Ok(())
}

fn deflate(block: &[u8]) -> Result<Vec<u8>> {
    // Room for the worst case, so that one call does it all.
    let mut out = Vec::with_capacity(block.len() + block.len() / 4 + 1024);
    Compress::new(flate2::Compression::new(3), false)
        .compress_vec(block, &mut out, FlushCompress::Sync)
        .map_err(|error| Error::caused_by(&error))?;
    Ok(out)
}

/// Decompresses gzip, bzip2, xz or zstd. Any other input passes through.
pub fn decompress<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = io::BufReader::with_capacity(256 * 1024, input);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        _ => Box::new(input),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Digest;

    #[test]
    fn a_failure_midway_leaves_nothing_for_the_next_layer() {
        let layer = b"layer ".repeat(4 << 20);
        let mut full = [0; 8];
        let cut_short = Compression::Zstd.compress(&layer[..], &mut full[..], 2);
        assert!(cut_short.is_err());
        let mut out = Vec::new();
        Compression::Zstd.compress(&layer[..], &mut out, 2).unwrap();
        assert!(zstd::decode_all(&out[..]).unwrap() == layer);
    }

    #[test]
    fn bytes_do_not_depend_on_the_thread_count() {
        let noise =
            (0..40_000u32).flat_map(|n| hex::decode(Digest::of(n.to_le_bytes()).hex()).unwrap());
        let long = [noise.collect(), b"layer ".repeat(2 << 20)].concat();
        for (compression, input) in [
            (Compression::Gzip, &long),
            (Compression::Zstd, &long),
            (Compression::Gzip, &vec![]),
        ] {
            let [one, five] = [1, 5].map(|threads| {
                let mut out = Vec::new();
                compression.compress(&input[..], &mut out, threads).unwrap();
                out
            });
            assert!(one == five);
            let mut back = Vec::new();
            decompress(&one[..])
                .unwrap()
                .read_to_end(&mut back)
                .unwrap();
            assert!(back == *input);
        }
    }
}
