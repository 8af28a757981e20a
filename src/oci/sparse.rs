//! Sparse files in pax archives, in GNU tar's formats 0.0, 0.1 and 1.0. The tar crate knows only the older kind.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::EntryPath;
use crate::error::{Error, Result};

const MAX_REGIONS: u64 = 1 << 20;

/// What a member's extended header says of its holes.
#[derive(Default)]
pub struct Sparse {
    /// The file's size, holes included. `None` if the member is not sparse.
    pub size: Option<u64>,
    pub path: Option<EntryPath>,
    /// The offset and the length of each region that has data.
    map: Vec<u64>,
    is_map_in_data: bool,
}

fn damaged() -> Error {
    Error::input("its map of holes is damaged")
}

fn number(text: &[u8]) -> Result<u64> {
    String::from_utf8_lossy(text).parse().map_err(|_| damaged())
}

impl Sparse {
    pub fn note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key {
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.size = Some(number(value)?),
            b"GNU.sparse.name" => self.path = Some(EntryPath::new(value)?),
            b"GNU.sparse.major" => self.is_map_in_data = value == b"1",
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                for text in value.split(|byte| *byte == b',') {
                    self.map.push(number(text)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads the whole file, with zeros for its holes, from the member's stored `data`.
    pub fn fill(mut self, mut data: impl Read) -> Result<impl Read> {
        if self.is_map_in_data {
            self.map = read_map(&mut data)?;
        }
        let mut stretches = VecDeque::new();
        let mut push = |is_hole, left| stretches.push_back(Stretch { is_hole, left });
        let mut end = 0;
        for &[offset, length] in self.map.as_chunks().0 {
            push(true, offset.checked_sub(end).ok_or_else(damaged)?);
            push(false, length);
            end = offset.checked_add(length).ok_or_else(damaged)?;
        }
        let last_hole = self.size.and_then(|size| size.checked_sub(end));
        push(true, last_hole.ok_or_else(damaged)?);
        Ok(Filled { data, stretches })
    }
}

/// Format 1.0's map: a count of regions, then two numbers for each, one to a line, in whole blocks.
fn read_map(data: &mut impl Read) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    let mut line = Vec::new();
    loop {
        let mut block = [0; 512];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line))?);
            if numbers[0] > MAX_REGIONS {
                return Err(Error::input(format!("it has over {MAX_REGIONS} holes")));
            }
            if numbers.len() as u64 == 1 + 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
        if line.len() > 20 {
            return Err(damaged());
        }
    }
}

struct Stretch {
    is_hole: bool,
    left: u64,
}

struct Filled<R> {
    data: R,
    stretches: VecDeque<Stretch>,
}

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        crate::rt::check_interrupt()?;
        while let Some(Stretch { left: 0, .. }) = self.stretches.front() {
            self.stretches.pop_front();
        }
        let Some(stretch) = self.stretches.front_mut() else {
            return Ok(0);
        };
        let count = if stretch.is_hole {
            io::repeat(0).take(stretch.left).read(buffer)?
        } else {
            self.data.by_ref().take(stretch.left).read(buffer)?
        };
        stretch.left -= count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(map: &str) -> Result<Vec<u8>> {
        let mut sparse = Sparse::default();
        sparse.note(b"GNU.sparse.size", b"7")?;
        sparse.note(b"GNU.sparse.map", map.as_bytes())?;
        let mut bytes = Vec::new();
        sparse.fill(&b"abc"[..])?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    #[test]
    fn holes_are_zeros_and_a_map_must_fit_its_file() {
        assert_eq!(filled("1,2,5,1").unwrap(), b"\0ab\0\0c\0");
        for map in ["5,1,1,2", "6,3", "1,18446744073709551615", "x"] {
            assert!(filled(map).is_err(), "{map}");
        }
    }
}
