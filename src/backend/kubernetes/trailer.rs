//! Finds the end of a command's output.
//!
//! When the reader is slow, Kubernetes may drop the last of a command's output and still report a success. So
//! `exec.sh` ends each stream with a marker and the status, and does not exit. A stream with no marker was cut short.

use bytes::{Bytes, BytesMut};

const STATUS_DIGITS: usize = 3;

/// Finds the marker and the status at the end of one stream.
pub struct Trailer {
    marker: Vec<u8>,
    /// The bytes that may be the trailer's start.
    held: BytesMut,
    pub status: Option<i64>,
}

impl Trailer {
    /// `token` is random, and is what `exec.sh` was given.
    pub fn new(token: &str) -> Self {
        Self {
            marker: format!("\0{token}").into_bytes(),
            held: BytesMut::new(),
            status: None,
        }
    }

    /// Returns the output that is certain by now. What a background process writes after the trailer is dropped.
    pub fn take(&mut self, bytes: &[u8]) -> Bytes {
        if self.status.is_some() {
            return Bytes::new();
        }
        self.held.extend_from_slice(bytes);
        if let Some(start) = memchr::memmem::find(&self.held, &self.marker) {
            let output = self.held.split_to(start).freeze();
            if let Some(digits) = self
                .held
                .get(self.marker.len()..self.marker.len() + STATUS_DIGITS)
            {
                self.status = Some(String::from_utf8_lossy(digits).parse().unwrap_or(255));
            }
            return output;
        }
        let start = memchr::memrchr(0, &self.held)
            .filter(|start| self.marker.starts_with(&self.held[*start..]));
        self.held
            .split_to(start.unwrap_or(self.held.len()))
            .freeze()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn the_output_is_the_same_however_it_is_cut(output in "[\0ab]{0,20}", size in 1usize..12) {
            let stream = format!("{output}\0abc137late");
            let mut trailer = Trailer::new("abc");
            let taken: Vec<u8> = stream.as_bytes().chunks(size).flat_map(|chunk| trailer.take(chunk)).collect();
            prop_assert_eq!((taken, trailer.status), (output.into_bytes(), Some(137)));
        }
    }

    #[test]
    fn a_prompt_is_not_held_back() {
        assert_eq!(Trailer::new("abc").take(b"\0x$ "), "\0x$ ");
    }
}
