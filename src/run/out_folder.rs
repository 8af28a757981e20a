//! A run's output folder, which describes that run alone from the moment that it starts. An earlier run there is
//! moved aside, and a file that rocstack did not write is never touched.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::earlier::read_reports;
use super::files::{
    COMPARISON_FILE, JUNIT_FILE, PAGE_FILE, ReportFiles, VARIANTS_FOLDER, in_the_way,
    require_replaceable, write_text,
};
use crate::bench::cases::file_stem;
use crate::error::{Context, Error, Result};
use crate::format::bundle::BUNDLE_FILE;
use crate::format::triage::{SMALLEST_FOLDER, TRIAGE_FILE, TRIAGE_PAGE, TRIALS_FOLDER};
use crate::model::Name;
use crate::model::case::Case;
use crate::model::report::{REPORT_FILE, Report};
use crate::oci::EntryPath;
use crate::rt;
use crate::source::scan::{FOLDER_MARK, OwnOutput, UNFINISHED, is_signed_file};

/// Holds a numbered folder for each earlier run. The dot keeps a CI job's `**` from collecting them.
const EARLIER_FOLDER: &str = ".earlier";
/// What a run writes before it has any results.
const REPORTS: [&str; 3] = [REPORT_FILE, JUNIT_FILE, PAGE_FILE];
/// A run's other signed files. A signed file with any other name, such as a lock or a history, is no part of the run.
const DOCUMENTS: [&str; 4] = [BUNDLE_FILE, COMPARISON_FILE, TRIAGE_FILE, TRIAGE_PAGE];
const SUBFOLDERS: [&str; 5] = [
    "logs",
    "artifacts",
    VARIANTS_FOLDER,
    TRIALS_FOLDER,
    SMALLEST_FOLDER,
];

/// The folder of `--out`, or else a new one that git, and so a path source, ignores.
pub fn given_or_new(given: Option<&Path>, name: &str) -> Result<PathBuf> {
    if let Some(folder) = given {
        return Ok(folder.to_owned());
    }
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

/// Moves an earlier run aside, and writes reports that say that this one did not finish.
pub fn begin(folder: &Path, report: &Report, files: ReportFiles) -> Result<()> {
    if folder.is_file() {
        return Err(Error::input(format!(
            "{} is a file, not a folder",
            folder.display()
        )));
    }
    fs_err::create_dir_all(folder)?;
    set_aside(folder)?;
    for name in REPORTS.into_iter().chain([BUNDLE_FILE]) {
        require_replaceable(&folder.join(name))?;
    }
    files.write(&unfinished(report), folder)
}

/// Fails if, after [`begin`], the folder still has a log or artifacts that one of these cases would overwrite.
pub fn require_room_for(folder: &Path, cases: &[Case]) -> Result<()> {
    let stems = cases
        .iter()
        .enumerate()
        .map(|(index, case)| file_stem(&case.id, index));
    let stems: HashSet<String> = stems.chain(["00-build".to_owned()]).collect();
    for kind in ["logs", "artifacts"] {
        for entry in folder.join(kind).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let name = name.strip_suffix(".log").unwrap_or(&name);
            let first_try = name.rsplit_once(".try").map_or(name, |(stem, _)| stem);
            let is_empty = entry
                .path()
                .read_dir()
                .is_ok_and(|mut files| files.next().is_none());
            if !is_empty && (stems.contains(name) || stems.contains(first_try)) {
                return Err(in_the_way(&entry.path()));
            }
        }
    }
    Ok(())
}

/// A placeholder report, which says that the run did not finish.
pub fn unfinished(report: &Report) -> Report {
    Report {
        error: Some(UNFINISHED.to_owned()),
        ..report.clone()
    }
}

/// Moves the files of an earlier run or triage, with their layout, to a new folder in [`EARLIER_FOLDER`].
pub fn set_aside(folder: &Path) -> Result<()> {
    let files = files_of_run(folder);
    if has_no_results(folder, &files) {
        for file in files {
            fs_err::remove_file(folder.join(file.as_path()))?;
        }
        return Ok(());
    }
    let aside = new_earlier_folder(&folder.join(EARLIER_FOLDER))?;
    for file in &files {
        let mut new = aside.join(file.as_path());
        if file.name() == JUNIT_FILE.as_bytes() {
            // A CI system that looks for JUnit files must not find an earlier run's.
            new.set_extension("xml.old");
        }
        fs_err::create_dir_all(new.parent().unwrap_or(&aside))?;
        fs_err::rename(folder.join(file.as_path()), new).context("moving the earlier run aside")?;
    }
    for file in &files {
        for emptied in file.ancestors() {
            let _ = std::fs::remove_dir(folder.join(emptied.as_path()));
        }
    }
    Ok(())
}

/// The reports come first, so that no stale result stays even if the rest cannot be moved.
fn files_of_run(folder: &Path) -> Vec<EntryPath> {
    let names = || REPORTS.into_iter().chain(DOCUMENTS);
    let mut paths: Vec<PathBuf> = names().map(|name| folder.join(name)).collect();
    for name in SUBFOLDERS {
        let mut walker = ignore::WalkBuilder::new(folder.join(name));
        walker
            .standard_filters(false)
            .filter_entry(|entry| entry.file_name() != EARLIER_FOLDER);
        paths.extend(walker.build().flatten().map(ignore::DirEntry::into_path));
    }
    let mut output = OwnOutput::under(folder);
    let mut files = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let relative = path.strip_prefix(folder).unwrap_or(path);
        let Ok(file) = EntryPath::new(relative.as_os_str().as_bytes()) else {
            continue;
        };
        let has_known_name = names().any(|name| name.as_bytes() == file.name());
        if output.is_vouched_for(&file) || has_known_name && is_signed_file(path) {
            files.push(file);
        }
    }
    files
}

/// Whether the files are only the reports of a run that never got to a build or a bench.
fn has_no_results(folder: &Path, files: &[EntryPath]) -> bool {
    let is_report = |file: &EntryPath| {
        REPORTS
            .iter()
            .any(|name| name.as_bytes() == file.as_bytes())
    };
    let is_empty = |reports: Vec<Report>| reports.iter().all(|report| report.runs.is_empty());
    files.is_empty() || files.iter().all(is_report) && read_reports(folder).is_ok_and(is_empty)
}

/// Makes a folder whose number is one more than the highest so far.
fn new_earlier_folder(parent: &Path) -> Result<PathBuf> {
    if !parent.join(".gitignore").exists() {
        write_text(&parent.join(".gitignore"), FOLDER_MARK)?;
    }
    let entries = fs_err::read_dir(parent)?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let number = u64::from(numbers.max().unwrap_or(0)) + 1;
    let folder = parent.join(number.to_string());
    fs_err::create_dir(&folder)?;
    Ok(folder)
}

/// Makes an empty folder, and marks all that it will hold as rocstack's output.
pub fn create_own(folder: &Path) -> Result<()> {
    if folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(in_the_way(folder));
    }
    write_text(&folder.join(".gitignore"), FOLDER_MARK)
}

/// Copies the log of a failed build into the folder, and returns its name there.
pub fn keep_build_log(log: &Path, folder: &Path) -> Result<String> {
    const NAME: &str = "logs/00-build.log";
    fs_err::create_dir_all(folder.join("logs"))?;
    fs_err::copy(log, folder.join(NAME))?;
    Ok(NAME.to_owned())
}

/// Runs `command`, and reports any failure in the folder of `--out`, however early. `report` is a placeholder until
/// the run writes its own.
pub fn reporting_errors<T>(
    out: Option<&Path>,
    mut report: Report,
    command: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(out) = out else { return command() };
    begin(out, &report, ReportFiles::All)?;
    command().inspect_err(|error| {
        report.set_error(error);
        // If this fails too, the reports still say that the run did not finish.
        let _ = rt::uninterrupted(|| ReportFiles::All.write(&report, out));
    })
}

/// Refuses an `--out` that holds the `earlier` run, which this run still has to read.
pub fn require_apart(out: &Path, earlier: &Path) -> Result<()> {
    let (Ok(out), Ok(earlier)) = (out.canonicalize(), earlier.canonicalize()) else {
        return Ok(());
    };
    if earlier == out
        || earlier == out.join(REPORT_FILE)
        || earlier == out.join(BUNDLE_FILE)
        || SUBFOLDERS
            .iter()
            .any(|name| earlier.starts_with(out.join(name)))
    {
        return Err(Error::input(format!(
            "--out would overwrite the run in {}",
            out.display()
        ))
        .help("choose another folder"));
    }
    Ok(())
}
