//! Readers of the event stream: the terminal, and the files that a run leaves.

mod chart;
pub mod compare;
pub mod differences;
pub mod gate;
pub mod html;
pub mod junit;
pub mod progress;
pub mod table;

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::bench::{Run, Verdict};
use crate::build::Image;
use crate::build::stack::Stack;
use crate::error::{Context, Error, Result};
use crate::host::Facts;
use crate::oci::{Digest, EntryPath};
use crate::store::write_atomically;

const FORMAT: u32 = 1;
/// The same, but a rocstack that knows nothing of emulation refuses it, and cannot take it for a GPU's.
const EMULATED_FORMAT: u32 = 2;
pub const FILE: &str = "report.json";

/// All that is known of a run. Every other report is drawn from this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub rocstack: String,
    pub name: String,
    pub started: String,
    /// Absent if the run ended before there was an image.
    pub image: Option<ImageInfo>,
    /// Of a cluster, the first.
    pub host: Facts,
    /// The names of a cluster's hosts.
    #[serde(default)]
    pub hosts: Vec<String>,
    pub runs: Vec<Run>,
    /// What ended the run before its last bench, or why it proves nothing though no bench failed.
    pub error: Option<String>,
    /// The whole output of the build or check that failed, relative to the output folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_log: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageInfo {
    pub tag: String,
    pub config_digest: Digest,
    pub stack: Stack,
}

impl From<&Image> for ImageInfo {
    fn from(image: &Image) -> Self {
        Self { tag: image.tag.clone(), config_digest: image.digest, stack: image.stack.clone() }
    }
}

impl Report {
    pub fn new(name: &str, is_emulated: bool) -> Self {
        Self {
            format: if is_emulated { EMULATED_FORMAT } else { FORMAT },
            rocstack: env!("CARGO_PKG_VERSION").to_owned(),
            name: name.to_owned(),
            started: jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            image: None,
            host: Facts::default(),
            hosts: Vec::new(),
            runs: Vec::new(),
            error: None,
            build_log: None,
        }
    }

    pub fn set_error(&mut self, error: &Error) {
        let parts = [Some(&*error.message), error.output.as_deref(), error.help.as_deref()];
        self.error = Some(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"));
    }

    pub fn attach_build_log(&mut self, log: &Path, folder: &Path) -> Result<()> {
        const NAME: &str = "logs/00-build.log";
        fs_err::create_dir_all(folder.join("logs"))?;
        fs_err::copy(log, folder.join(NAME))?;
        self.build_log = Some(NAME.to_owned());
        Ok(())
    }

    /// Its logs and artifacts, relative to the output folder.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        let of_runs = self.runs.iter().flat_map(|run| [&run.log].into_iter().chain(&run.files));
        self.build_log.iter().chain(of_runs)
    }

    /// From a report file, or the output folder that holds one.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        Self::parse(&crate::text::read_file(&path, 1 << 30)?).context(path.display())
    }

    pub fn parse(json: &str) -> Result<Self> {
        crate::text::versioned_json(json, EMULATED_FORMAT)
    }

    /// Removes the logs and artifacts that an earlier report in `folder` lists, and nothing else.
    pub fn clear(folder: &Path) {
        let Ok(report) = Self::read(folder) else { return };
        let files = report.files().filter_map(|file| EntryPath::new(file).ok());
        for file in files.filter(|file| file.is_within("logs") || file.is_within("artifacts")) {
            let _ = std::fs::remove_file(folder.join(file.as_path()));
            file.ancestors().for_each(|emptied| drop(std::fs::remove_dir(folder.join(emptied.as_path()))));
        }
    }

    pub fn has_bad_run(&self) -> bool {
        self.runs.iter().any(|run| run.judgement.verdict.is_bad())
    }

    pub fn is_emulated(&self) -> bool {
        self.runs.iter().any(|run| run.emulated)
    }

    /// Some bench did not pass, and each such was stopped by something that the emulator lacks.
    pub fn is_bad_only_for_the_emulator(&self) -> bool {
        let mut bad =
            self.runs.iter().map(|run| &run.judgement).filter(|judgement| judgement.verdict.is_bad());
        self.has_bad_run() && bad.all(|judgement| !judgement.emulator_lacks.is_empty())
    }

    /// Something passed, and the rest was skipped.
    pub fn passed(&self) -> bool {
        self.error.is_none()
            && !self.has_bad_run()
            && self.runs.iter().any(|run| run.judgement.verdict == Verdict::Pass)
    }

    /// "4 pass, 2 skip".
    pub fn tally(&self) -> String {
        let mut counts = std::collections::BTreeMap::new();
        self.runs.iter().for_each(|run| *counts.entry(run.judgement.verdict).or_insert(0) += 1);
        let parts: Vec<String> =
            counts.iter().rev().map(|(verdict, count)| format!("{count} {verdict}")).collect();
        let emulated = if self.is_emulated() { " (emulated)" } else { "" };
        if parts.is_empty() { "nothing ran".to_owned() } else { parts.join(", ") + emulated }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let files = [
            (FILE, serde_json::to_string_pretty(self)? + "\n"),
            ("junit.xml", junit::render(self)?),
            ("report.html", html::report(self)?),
        ];
        files.iter().try_for_each(|(name, text)| {
            write_atomically(&folder.join(name), |out| Ok(out.write_all(text.as_bytes())?))
        })
    }

    /// Adds the summary to the page of a GitHub Actions job, if this is one.
    pub fn write_job_summary(&self) -> Result<()> {
        let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
            return Ok(());
        };
        let mut file = fs_err::OpenOptions::new().append(true).create(true).open(path)?;
        file.write_all(table::markdown(self).as_bytes()).map_err(Error::from)
    }
}
