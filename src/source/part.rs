//! Digests of a part of a source. A pin that follows only a few files stays when the others change.

use std::io::Read;

use serde::Serialize;

use super::lock::PinRequest;
use super::{Fetcher, PinnedSource, SnapshotFiles, SourcePin, snapshot};
use crate::error::Result;
use crate::event::Task;
use crate::format::lock::ContentPin;
use crate::model::tree::Tree;
use crate::oci::{Digest, EntryPath};
use crate::recipe::{Origin, Source};

/// A source's files, in the store or on this machine.
pub struct SourceView<'a> {
    pub tree: &'a Tree,
    pub open: &'a dyn Fn(&EntryPath) -> Result<Box<dyn Read>>,
}

impl Fetcher<'_> {
    /// What `digest` makes of the patched source. `part` tells this part from others. The lock has the answer for a
    /// remote source, so that a runner need not fetch it.
    pub fn digest_of_part(
        &self,
        (source, pinned): (&Source, &PinnedSource),
        part: &(impl Serialize + std::fmt::Display),
        task: &Task,
        digest: impl Fn(&SourceView<'_>) -> Result<Digest>,
    ) -> Result<Digest> {
        let in_store = || {
            // `plan` cannot store a patched tree. Its guess is right unless a patch touches the part.
            let snapshot = if self.store.is_writable() {
                self.patched(pinned, task)?
            } else {
                self.snapshot(pinned, task)?
            };
            let files = SnapshotFiles::new(self.store, &snapshot);
            let (tree, open) = (&snapshot.tree, &|path: &EntryPath| files.open(path));
            digest(&SourceView { tree, open })
        };
        match (&source.origin, &pinned.pinned) {
            // Nor does `plan` store a local source.
            (Origin::Path { root, subdirs }, _)
                if !snapshot::exists(self.store, &pinned.input.content) =>
            {
                let scan = self.scan(source, root, subdirs)?;
                let open = &|path: &EntryPath| -> Result<Box<dyn Read>> {
                    Ok(Box::new(fs_err::File::open(
                        scan.folder.join(path.as_path()),
                    )?))
                };
                let tree = &scan.tree(self.store)?;
                digest(&SourceView { tree, open })
            }
            (_, SourcePin::Local) => in_store(),
            // It may take a container to get these files again, so all of them count.
            (_, SourcePin::Fetch(_)) => Digest::of_json(&(&pinned.input, part)),
            _ => {
                let request = PinRequest::new("content", part, &(&pinned.input, part))?;
                let resolve = || {
                    Ok(ContentPin {
                        content: in_store()?,
                    })
                };
                Ok(self.pins.get_or(&request, &[], resolve)?.content)
            }
        }
    }
}
