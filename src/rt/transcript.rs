//! Scrubs a process's output, writes it to a log file, and passes it on line by line.

use std::io::Write;
use std::path::Path;

use crate::error::Result;
use crate::text::secrets::StreamScrubber;
use crate::text::{Lines, Tail};

#[derive(Default)]
pub struct Transcript {
    file: Option<fs_err::File>,
    scrubber: StreamScrubber,
    lines: Lines,
    tail: Tail,
}

impl Transcript {
    pub fn to_file(path: &Path) -> Result<Self> {
        let mut transcript = Self::default();
        transcript.file = Some(fs_err::File::create(path)?);
        Ok(transcript)
    }

    /// Hides the secrets that the process was given, even one that is too short to hide everywhere.
    pub fn hiding<'a>(mut self, values: impl IntoIterator<Item = &'a String>) -> Self {
        self.scrubber.also.extend(values.into_iter().cloned());
        self
    }

    /// Calls `each_line` for each line that `bytes` completes.
    pub fn write(&mut self, bytes: &[u8], each_line: impl FnMut(&str)) -> Result<()> {
        let clean = self.scrubber.feed(bytes);
        self.write_clean(&clean, each_line)
    }

    fn write_clean(&mut self, bytes: &[u8], mut each_line: impl FnMut(&str)) -> Result<()> {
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
        let rest = self.scrubber.finish();
        // A full disk shows at the next file that is written.
        let _ = self.write_clean(&rest, &mut each_line);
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

impl Drop for Transcript {
    fn drop(&mut self) {
        self.finish(|_| ());
    }
}
