//! Finds and reads the reports of earlier runs.

use super::files::VARIANTS_FOLDER;
use super::variants::Variant;
use super::{ImageSource, Run};
use crate::analysis::baseline;
use crate::error::{Context, Error, Result};
use crate::format::report::parse_reports;
use crate::model::case::CaseId;
use crate::model::report::{REPORT_FILE, Report};
use crate::oci::compress::decompress;
use crate::oci::tar::{self, Node};
use crate::rt::file::entries;
use crate::rt::file::read_text;
use crate::text::size;
use itertools::Itertools;
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Reads a report file, or the one in an output folder. A matrix has a report for each variant.
pub fn read_reports(path: &Path) -> Result<Vec<Report>> {
    let path = if path.is_dir() {
        path.join(REPORT_FILE)
    } else {
        path.to_owned()
    };
    parse_reports(&read_text(&path, MAX_JSON)?).context(path.display())
}

/// The output folders of a matrix's variants.
pub fn variant_folders(folder: &Path) -> Vec<PathBuf> {
    runs_in(&folder.join(VARIANTS_FOLDER))
}

/// Whether `path` is a folder of output folders, and not itself one.
pub fn is_folder_of_runs(path: &Path) -> bool {
    path.is_dir() && !path.join(REPORT_FILE).exists()
}

/// Each of `paths` is a run, or a folder of runs. A link such as `latest` does not count as one more run.
pub fn distinct_runs(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut runs = Vec::new();
    for path in paths {
        if is_folder_of_runs(path) {
            runs.extend(runs_in(path));
        } else {
            runs.push(path.clone());
        }
    }
    runs.into_iter()
        .sorted_by_key(|path| path.is_symlink())
        .unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()))
        .collect()
}

/// The output folders in a folder, by name.
fn runs_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .filter(|path| path.join(REPORT_FILE).is_file())
        .sorted()
        .collect()
}

/// The report in an output folder, a report file or a bundle. A matrix has one for each variant.
pub fn read_run(path: &Path) -> Result<Vec<Report>> {
    if path.is_dir()
        || path
            .extension()
            .is_some_and(|extension| extension == "json")
    {
        return read_reports(path);
    }
    let mut json = String::new();
    read_bundle_files(path, |name, content| {
        if name == REPORT_FILE {
            content.take(MAX_JSON).read_to_string(&mut json)?;
        }
        Ok(())
    })?;
    parse_reports(&json).context(format_args!("the report in {}", path.display()))
}

/// Visits the files of a bundle. Refuses a bundle that holds a link or a device.
pub fn read_bundle_files(
    path: &Path,
    mut visit: impl FnMut(&Path, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut total = 0u64;
    let archive = decompress(fs_err::File::open(path).bad_input()?)?;
    let read = tar::read(archive, |name, entry, content| match entry.node {
        Node::File { size: bytes } => {
            total = total.saturating_add(bytes);
            if total > MAX_UNPACKED {
                return Err(Error::input(format!(
                    "it unpacks to over {}",
                    size(MAX_UNPACKED)
                )));
            }
            visit(name.as_path(), content)
        }
        Node::Dir => Ok(()),
        _ => Err(Error::input(format!("{name} is not a plain file"))),
    });
    read.bad_input().context(format_args!(
        "{} is not a usable replay bundle",
        path.display()
    ))
}

const MAX_UNPACKED: u64 = 32 << 30;

pub const MAX_JSON: u64 = 1 << 30;

/// Gives each variant its baseline, less the cases that this run leaves out on purpose.
pub fn add_baselines(
    run: Run<'_>,
    all: &mut [Variant],
    path: &Path,
    is_sharded: bool,
) -> Result<()> {
    let is_pooled = is_folder_of_runs(path);
    let mut reports = if is_pooled {
        let recipe = all.first().map_or("", |first| first.input.name());
        baseline::pool(&distinct_runs(&[path.to_owned()]), recipe, |earlier| {
            read_reports(earlier).unwrap_or_else(|error| {
                run.session
                    .events
                    .warn(format_args!("the baseline leaves out {error}"));
                Vec::new()
            })
        })
    } else {
        read_run(path)?
    };
    let is_alone = all.len() == 1 && !is_sharded;
    for Variant {
        input,
        cases,
        baseline,
    } in all
    {
        let mut earlier = baseline::take_variant(&mut reports, &input.variant(), is_alone);
        if run.request.select.is_partial() || is_sharded || is_pooled {
            let ids: HashSet<CaseId> = cases.iter().map(|case| case.id.clone()).collect();
            for report in &mut earlier {
                report.runs.retain(|result| ids.contains(&result.id()));
            }
        }
        *baseline = Some(earlier);
    }
    Ok(())
}
