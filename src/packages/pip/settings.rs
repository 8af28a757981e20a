//! This machine's variables that say where pip finds wheels. None is in a key or a lock.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::oci::EntryPath;
use crate::oci::image::Env;
use crate::oci::tar::{Entry, Writer};
use crate::recipe::requirements::{is_archive, local_path};

const PLAIN: [&str; 8] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_PRE",
    "PIP_TRUSTED_HOST",
    "PIP_PROXY",
    "PIP_DEFAULT_TIMEOUT",
    "PIP_TIMEOUT",
];
/// Variables in which each word is a URL, or a path on this machine.
const WITH_PATHS: [&str; 2] = ["PIP_FIND_LINKS", "PIP_CONSTRAINT"];

#[derive(Default)]
pub struct PipSettings {
    pub env: Env,
    /// The files of this machine that `env` names, by their paths under pip's folder.
    files: Vec<(String, PathBuf)>,
}

impl PipSettings {
    /// `folder` is where pip's container gets the files.
    pub fn from_env(folder: &str) -> Result<Self> {
        let mut settings = Self::default();
        for name in PLAIN {
            if let Ok(value) = std::env::var(name) {
                settings.env.insert(name.to_owned(), value);
            }
        }
        for name in WITH_PATHS {
            let Ok(value) = std::env::var(name) else {
                continue;
            };
            let mut words = Vec::new();
            for (index, word) in value.split_whitespace().enumerate() {
                let Some(path) = local_path(word) else {
                    words.push(word.to_owned());
                    continue;
                };
                let copy = settings.add(&path, format!("{name}-{index}"));
                words.push(format!("{folder}/{}", copy.bad_input().context(name)?));
            }
            settings.env.insert(name.to_owned(), words.join(" "));
        }
        Ok(settings)
    }

    /// Adds a file, or a folder's wheels and source archives, to the folder `copy`. Returns the path that stands for `path`.
    fn add(&mut self, path: &Path, copy: String) -> Result<String> {
        let in_copy =
            |file: &Path| format!("{copy}/{}", file.file_name().unwrap_or_default().display());
        if !fs_err::metadata(path)?.is_dir() {
            self.files.push((in_copy(path), path.to_owned()));
            return Ok(in_copy(path));
        }
        for entry in fs_err::read_dir(path)? {
            let file = entry?.path();
            if file.is_file() && is_archive(&file.to_string_lossy()) {
                self.files.push((in_copy(&file), file));
            }
        }
        Ok(copy)
    }

    pub fn write_files(&self, tar: &mut Writer<impl Write>) -> Result<()> {
        for (name, path) in &self.files {
            let file = fs_err::File::open(path).map_err(Error::input)?;
            let entry = Entry::file(file.metadata()?.len());
            tar.append(&EntryPath::new(name)?, &entry, file)?;
        }
        Ok(())
    }
}
