//! Keeps a bundle's recipe from reading any of this machine's files but the bundle's own.

use std::path::Path;

use super::FETCHED;
use crate::error::{Error, Result};
use crate::recipe::{Archive, Base, Download, Origin, Recipe};
use crate::source::{self, Snapshot};
use crate::store::Store;
use crate::text::is_local_url;

pub struct Confinement<'a> {
    pub store: &'a Store,
    /// Where the bundle is unpacked.
    pub folder: &'a Path,
}

impl Confinement<'_> {
    /// Refuses any input from outside the bundle, and imports each path source, a tar archive, as a snapshot.
    pub fn apply(&self, recipe: &mut Recipe) -> Result<()> {
        for base in recipe.bases_mut() {
            if let Base::Rootfs(archive) = base {
                self.require_inside(archive)?;
            }
        }
        // With these in the store, their scripts need not run.
        for entry in self.folder.join(FETCHED).read_dir().into_iter().flatten() {
            self.snapshot(&entry?.path())?;
        }
        for layer in recipe.layers.values_mut() {
            let archives = layer.repositories.iter().flat_map(|each| &each.archive);
            for Archive { url, key } in archives {
                require_remote(key.iter().flat_map(Download::urls).chain([url.as_str()]))?;
            }
            for source in layer.sources.values_mut() {
                for patch in &source.patches {
                    self.require_inside(patch)?;
                }
                match &source.origin {
                    Origin::Path { root, .. } => {
                        source.origin = Origin::Stored(self.snapshot(root)?.content)
                    }
                    Origin::Url(download) => require_remote(download.urls())?,
                    Origin::Git(git) => require_remote([git.url.as_str()])?,
                    Origin::Debian(_) | Origin::Image(_) | Origin::Fetch(_) | Origin::Stored(_) => {
                    }
                }
            }
        }
        Ok(())
    }

    pub fn snapshot(&self, archive: &Path) -> Result<Snapshot> {
        self.require_inside(archive)?;
        source::import(self.store, fs_err::File::open(archive)?)
    }

    fn require_inside(&self, path: &Path) -> Result<()> {
        if let (Ok(real), Ok(folder)) = (path.canonicalize(), self.folder.canonicalize())
            && real.starts_with(folder)
        {
            return Ok(());
        }
        let name = path.strip_prefix(self.folder).unwrap_or(path);
        Err(Error::input(format!(
            "it names {}, which is not in the bundle",
            name.display()
        )))
    }
}

fn require_remote<'a>(urls: impl IntoIterator<Item = &'a str>) -> Result<()> {
    for url in urls {
        // git runs a program for `ext::COMMAND`. An IPv6 address has its colons in brackets.
        let names_a_helper = url.contains("::") && !url.contains('[');
        if is_local_url(url) || names_a_helper {
            return Err(Error::input(format!(
                "it names {url}, which is on this machine"
            )));
        }
    }
    Ok(())
}
