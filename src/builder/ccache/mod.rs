//! `ccache: true`: gives a build the objects of earlier ones, and takes the new ones.
//!
//! `enter.sh` preloads `launch.c`, which sends each compile through ccache, whatever started the compiler. Links in
//! `PATH` would miss the clang that hipcc runs, and would put their own paths in CMake's and libtool's files.
//!
//! ccache alone can give a stale object, for it does not know every file that a compile depends on. So `record.c`
//! logs those files, and `inputs.c` tells ccache of them. The layers beneath need no log: an object is given only to
//! a build on the same layers.

use super::StepBuild;
use crate::cache::{ObjectScope, Objects};
use crate::error::Result;
use crate::format::output::CompilerCache;
use crate::oci::Digest;
use crate::plan::key;
use crate::runtime::{LocalContainer, unless_missing};

/// The volume with the libraries and the objects.
pub const HOME: &str = "/.ccache";

const FILES: [(&str, &[u8]); 4] = [
    (
        "launch.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/launch.so")),
    ),
    (
        "record.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/record.so")),
    ),
    ("ccache.conf", include_bytes!("ccache.conf")),
    ("link.c", b""),
];

/// Raised when the libraries would find other inputs for the same compile.
const VERSION: u32 = 1;

impl StepBuild<'_> {
    /// Puts the libraries in a container of a step that has `ccache`, and if `wants_objects`, the objects too.
    /// Returns those, unless the build is to take none and leave none.
    pub fn give_objects(
        self,
        container: &dyn LocalContainer,
        wants_objects: bool,
    ) -> Result<Option<Objects>> {
        let (cache, project) = (&self.builder.context.cache, &self.builder.project);
        if !self.step.layer.ccache {
            return Ok(None);
        }
        let mut objects = None;
        // A bundle's script may be someone else's, and could leave a false object.
        if wants_objects && !self.is_verifying && !project.is_from_bundle {
            let scope = ObjectScope {
                layer: key::derived("objects", &(&project.recipe.name, &self.step.name))?,
                parents: Digest::of_json(&(VERSION, self.parent_layers()?.diff_ids))?,
            };
            objects = Some(cache.objects(scope, self.task)?);
        }
        self.task.detail("sending cached objects");
        container.upload(HOME, &|tar| {
            for (name, content) in FILES {
                tar.file(name, content)?;
            }
            tar.dir("work", 0o755)?;
            tar.dir("objects", 0o755)?;
            let objects = objects.as_ref();
            objects.map_or(Ok(()), |objects| {
                objects.append_to(tar, self.builder.store())
            })
        })?;
        Ok(objects)
    }

    /// Counts the hits of a build that has ended, and keeps its objects for the layer with this `key`.
    pub fn take_objects(
        self,
        container: &dyn LocalContainer,
        given: Option<&Objects>,
        key: &Digest,
    ) -> Result<()> {
        if !self.step.layer.ccache {
            return Ok(());
        }
        let counts = unless_missing(container.read_file(&format!("{HOME}/counts")))?;
        let count = |letter| counts.iter().flatten().filter(|c| **c == letter).count();
        let (hits, misses) = (count(b'h'), count(b'm'));
        let counted = CompilerCache { hits, misses };
        self.task.detail(format_args!("ccache: {counted}"));
        let _ = self.builder.steps[self.id].compiler_cache.set(counted);
        if let Some(given) = given.filter(|_| hits + misses > 0) {
            let archive = container.archive(&format!("{HOME}/objects"))?;
            let cache = &self.builder.context.cache;
            cache.keep_objects(given, archive, key)?;
        }
        Ok(())
    }
}
