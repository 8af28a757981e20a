//! A process's output on its way to a log file, and to whoever wants it line by line.

use std::io::Write;
use std::path::Path;

use crate::error::Result;
use crate::text::{Lines, Tail};

#[derive(Default)]
pub struct Transcript {
    file: Option<fs_err::File>,
    lines: Lines,
    tail: Tail,
}

impl Transcript {
    pub fn to_file(path: &Path) -> Result<Self> {
        Ok(Self {
            file: Some(fs_err::File::create(path)?),
            ..Self::default()
        })
    }

    /// Calls `each_line` for each line that `bytes` completes.
    pub fn write(&mut self, bytes: &[u8], mut each_line: impl FnMut(&str)) -> Result<()> {
        self.lines.feed(bytes, |line| {
            self.tail.push(line);
            each_line(line);
        });
        if let Some(file) = &mut self.file {
            file.write_all(bytes)?;
        }
        Ok(())
    }

    /// Hands over a last line that has no line end.
    pub fn finish(&mut self, mut each_line: impl FnMut(&str)) {
        self.lines.finish(|line| {
            self.tail.push(line);
            each_line(line);
        });
    }

    /// The last few lines.
    pub fn tail(&self) -> String {
        self.tail.text()
    }
}
