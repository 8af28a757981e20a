//! A run's output folder, which describes that run alone from the moment that it starts.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::format::Name;
use crate::format::bundle::BUNDLE_FILE;
use crate::format::report::{REPORT_FILE, Report};
use crate::oci::EntryPath;
use crate::report::files::{
    COMPARISON_FILE, VARIANTS_FOLDER, WriteReport, read_reports, variant_folders, write_report,
};
use crate::rt;

/// Makes a new folder that git, and so a path source, ignores.
pub fn create_for(name: &str) -> Result<PathBuf> {
    let parent = Path::new("rocstack-out");
    fs_err::create_dir_all(parent)?;
    fs_err::write(parent.join(".gitignore"), "*\n")?;
    let stem = format!(
        "{}-{}",
        Name::from_lossy(name),
        jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S")
    );
    for number in 1..1000 {
        let folder = parent.join(if number == 1 {
            stem.clone()
        } else {
            format!("{stem}-{number}")
        });
        if std::fs::create_dir(&folder).is_ok() {
            return Ok(folder);
        }
    }
    Err(Error::environment("cannot make a folder in rocstack-out").help("name one with --out"))
}

/// Replaces an earlier run's files with reports that say that this one did not finish. Other files stay.
pub fn begin(folder: &Path, report: &Report, write: WriteReport) -> Result<()> {
    if folder.is_file() {
        return Err(Error::input(format!(
            "{} is a file, not a folder",
            folder.display()
        )));
    }
    fs_err::create_dir_all(folder)?;
    remove_earlier_run(folder);
    write(&unfinished(report), folder)
}

/// What stands in for a report until its run is over.
pub fn unfinished(report: &Report) -> Report {
    Report {
        error: Some("the run did not finish".to_owned()),
        ..report.clone()
    }
}

/// Removes the logs and artifacts that an earlier report in `folder` lists, with its bundle and comparison.
fn remove_earlier_run(folder: &Path) {
    for file in [BUNDLE_FILE, COMPARISON_FILE] {
        let _ = std::fs::remove_file(folder.join(file));
    }
    for variant in variant_folders(folder) {
        remove_earlier_run(&variant);
        let _ = std::fs::remove_file(variant.join(REPORT_FILE));
        let _ = std::fs::remove_dir(variant);
        let _ = std::fs::remove_dir(folder.join(VARIANTS_FOLDER));
    }
    let reports = read_reports(folder).unwrap_or_default();
    for file in reports
        .iter()
        .flat_map(Report::files)
        .filter_map(|file| EntryPath::new(file).ok())
    {
        if file.is_within("logs") || file.is_within("artifacts") {
            let _ = std::fs::remove_file(folder.join(file.as_path()));
            for emptied in file.ancestors() {
                let _ = std::fs::remove_dir(folder.join(emptied.as_path()));
            }
        }
    }
}

/// Copies the log of a failed build into the folder, and returns its name there.
pub fn keep_build_log(log: &Path, folder: &Path) -> Result<String> {
    const NAME: &str = "logs/00-build.log";
    fs_err::create_dir_all(folder.join("logs"))?;
    fs_err::copy(log, folder.join(NAME))?;
    Ok(NAME.to_owned())
}

/// Runs `command` so that however early it fails, the folder of `--out` says so. `report` stands in until
/// there is a better one.
pub fn reporting_errors<T>(
    out: Option<&Path>,
    mut report: Report,
    command: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(out) = out else { return command() };
    begin(out, &report, write_report)?;
    command().inspect_err(|error| {
        report.set_error(error);
        // If this fails too, the reports still say that the run did not finish.
        let _ = rt::uninterrupted(|| write_report(&report, out));
    })
}

/// Refuses an `--out` that holds the `earlier` run, which this one is to read.
pub fn require_apart(out: &Path, earlier: &Path) -> Result<()> {
    let (Ok(out), Ok(earlier)) = (out.canonicalize(), earlier.canonicalize()) else {
        return Ok(());
    };
    if earlier == out
        || earlier == out.join(REPORT_FILE)
        || earlier == out.join(BUNDLE_FILE)
        || earlier.starts_with(out.join(VARIANTS_FOLDER))
    {
        return Err(Error::input(format!(
            "--out would overwrite the run in {}",
            out.display()
        ))
        .help("choose another folder"));
    }
    Ok(())
}
