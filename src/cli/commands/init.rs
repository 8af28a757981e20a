//! `rocstack init`

use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};

use crate::cli::{Code, Global, print};
use crate::error::{Error, Result};
use crate::format::output::InitOutput;
use crate::text::{shell_words, some_of};

static SHIPPED: [(&str, Dir<'_>); 3] = [
    (
        "kubernetes",
        include_dir!("$CARGO_MANIFEST_DIR/templates/kubernetes"),
    ),
    ("images", include_dir!("$CARGO_MANIFEST_DIR/images")),
    ("recipes", include_dir!("$CARGO_MANIFEST_DIR/recipes")),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write into
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Also write a job for this CI service, which runs a recipe and publishes its image
    #[arg(long, value_name = "SERVICE")]
    ci: Option<Service>,
    /// The recipe of that job, as a path in the folder
    #[arg(long, value_name = "FILE", requires = "ci", default_value = JOB_RECIPE, value_parser = plain_path)]
    recipe: String,
}

/// The recipe that the jobs in `templates/ci/` name.
const JOB_RECIPE: &str = "recipes/rocm7.yaml";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Service {
    Github,
    Gitlab,
}

impl Service {
    /// Where the service looks for its job, and the job.
    fn job(self) -> (&'static str, &'static str) {
        match self {
            Self::Github => (
                ".github/workflows/rocstack.yml",
                include_str!(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/templates/ci/github-actions.yml"
                )),
            ),
            Self::Gitlab => (
                ".gitlab-ci.yml",
                include_str!(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/templates/ci/gitlab-ci.yml"
                )),
            ),
        }
    }
}

/// Allows only plain characters, because both CI services expand what looks like a variable, even in quotes.
fn plain_path(text: &str) -> Result<String, String> {
    if text.is_empty()
        || !text
            .chars()
            .all(|c| c.is_alphanumeric() || "./_- ".contains(c))
    {
        return Err("give a path of letters, digits, spaces and ./_-".to_owned());
    }
    Ok(text.to_owned())
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let job = self
            .ci
            .map(Service::job)
            .map(|(path, text)| (path, text.replace(JOB_RECIPE, &self.recipe)));
        let mut files = Vec::new();
        if let Some((path, text)) = &job {
            files.push((self.folder.join(path), text.as_bytes()));
        }
        for (name, dir) in &SHIPPED {
            list(dir, &self.folder.join(name), &mut files);
        }
        let edited = files
            .iter()
            .filter(|(path, content)| std::fs::read(path).is_ok_and(|present| present != *content));
        let edited: Vec<_> = edited.map(|(path, _)| path.display()).collect();
        if !edited.is_empty() {
            return Err(
                Error::input(format!("this would overwrite {}", some_of(&edited, 5)))
                    .help("choose another folder"),
            );
        }
        for (path, content) in &files {
            crate::store::write_atomically(path, |out| Ok(out.write_all(content)?))?;
        }
        let quickstart = self.folder.join("recipes/quickstart.yaml");
        let command = shell_words([
            "rocstack",
            "run",
            &quickstart.to_string_lossy(),
            "--emulate",
        ]);
        let result = InitOutput {
            files: files.into_iter().map(|(path, _)| path).collect(),
        };
        print::result(
            global,
            &result,
            format_args!("wrote {} files; try: {command}", result.files.len()),
        )?;
        Ok(Code::SUCCESS)
    }
}

fn list(dir: &'static Dir<'_>, root: &Path, files: &mut Vec<(PathBuf, &[u8])>) {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(dir) => list(dir, root, files),
            // Skip the locks that a run has left in the checkout, because their pins would go stale.
            DirEntry::File(file)
                if file
                    .path()
                    .extension()
                    .is_some_and(|extension| extension == "lock") => {}
            DirEntry::File(file) => files.push((root.join(file.path()), file.contents())),
        }
    }
}
