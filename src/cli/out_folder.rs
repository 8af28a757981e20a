//! A run's output folder, which describes that run alone from the moment that it starts.

use std::path::{Path, PathBuf};

use super::Exit;
use super::bench_flags::BenchFlags;
use crate::error::{Error, Result};
use crate::recipe::Name;
use crate::replay;
use crate::report::{self, Report};

pub const COMPARISON: &str = "compare.html";
const UNFINISHED: &str = "the run did not finish";

/// A new folder that git, and so a path source, ignores.
pub fn new_for(name: &str) -> Result<PathBuf> {
    let parent = Path::new("rocstack-out");
    fs_err::create_dir_all(parent)?;
    fs_err::write(parent.join(".gitignore"), "*\n")?;
    let stem = format!("{}-{}", Name::from_lossy(name), jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let mut folders =
        (1..1000).map(|n| parent.join(if n == 1 { stem.clone() } else { format!("{stem}-{n}") }));
    folders
        .find(|folder| std::fs::create_dir(folder).is_ok())
        .ok_or_else(|| Error::environment("cannot make a folder in rocstack-out").help("name one with --out"))
}

/// Replaces an earlier run's files with reports that say that this one did not finish. Other files stay.
pub fn begin(folder: &Path, report: &Report) -> Result<()> {
    if folder.is_file() {
        return Err(Error::input(format!("{} is a file, not a folder", folder.display())));
    }
    fs_err::create_dir_all(folder)?;
    Report::clear(folder);
    for file in [replay::FILE, COMPARISON] {
        let _ = std::fs::remove_file(folder.join(file));
    }
    Report { error: Some(UNFINISHED.to_owned()), ..report.clone() }.write(folder)
}

/// Runs a command so that however early it fails, `--out` says so. It `reads` an earlier run, which must stay.
pub fn claim(
    flags: &BenchFlags,
    input: &Path,
    reads: Option<&Path>,
    command: impl FnOnce() -> Result<Exit>,
) -> Result<Exit> {
    let Some(out) = flags.out.as_deref().filter(|_| !flags.dry_run) else { return command() };
    if let Some(earlier) = reads {
        protect(out, earlier)?;
    }
    let name = input.file_stem().unwrap_or_default().to_string_lossy();
    let mut report = Report::new(&name, flags.container.emulate);
    begin(out, &report)?;
    let result = command();
    if let Err(error) = &result
        && Report::read(out).is_ok_and(|written| written.error.as_deref() == Some(UNFINISHED))
    {
        // If this fails too, the reports still say that the run did not finish.
        report.set_error(error);
        let _ = crate::rt::uninterrupted(|| report.write(out));
    }
    result
}

fn protect(out: &Path, earlier: &Path) -> Result<()> {
    let (Ok(out), Ok(earlier)) = (out.canonicalize(), earlier.canonicalize()) else { return Ok(()) };
    if out == earlier || [report::FILE, replay::FILE].iter().any(|file| out.join(file) == earlier) {
        return Err(Error::input(format!("--out would overwrite the run in {}", out.display()))
            .help("choose another folder"));
    }
    Ok(())
}
