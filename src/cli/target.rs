//! What a command runs in: a recipe to build, or a published image. And the host that it runs on.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use super::Global;
use super::flags::RecipeFlags;
use crate::build::{Builder, Image, Session};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::host::{Host, Readings};
use crate::oci::registry;
use crate::publish::Published;
use crate::recipe::bench::Bench;
use crate::replay::Origin;

pub enum Target<'a> {
    Recipe(Box<Builder<'a>>),
    Published(Box<Published<'a>>),
}

impl<'a> Target<'a> {
    pub fn open(session: &'a Session, name: &Path, flags: &RecipeFlags, global: &Global) -> Result<Self> {
        let text = name.to_string_lossy();
        let published = if is_tar(name) {
            Published::from_archive(session, name)?
        } else if !name.exists()
            && registry::names_host(&text)
            && !text.ends_with(".yaml")
            && !text.ends_with(".yml")
        {
            Published::from_registry(session, &registry::parse(&text)?, &flags.machine.registry_access())?
        } else {
            return flags.builder(session, name, global).map(|builder| Self::Recipe(builder.into()));
        };
        if !(flags.set.is_empty() && flags.source.is_empty() && flags.prebuilt.is_empty()) {
            return Err(Error::input(format!(
                "{text} is already built, so --set, --source and --prebuilt cannot change it"
            )));
        }
        Ok(Self::Published(published.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Recipe(builder) => builder.recipe.name.as_str(),
            Self::Published(published) => &published.stack.name,
        }
    }

    pub fn bench(&self) -> &Bench {
        match self {
            Self::Recipe(builder) => &builder.recipe.bench,
            Self::Published(published) => &published.stack.bench,
        }
    }

    /// The gfx targets, as far as they are known before anything is built or pulled.
    pub fn gfx_targets(&self) -> BTreeSet<String> {
        match self {
            Self::Recipe(builder) => builder.declared_targets(),
            Self::Published(published) => published.stack.gfx_targets.clone(),
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        match self {
            Self::Recipe(builder) => Origin::Recipe(builder),
            Self::Published(published) => Origin::Published(published.reference()),
        }
    }

    /// Builds or pulls the image.
    pub fn image(&mut self) -> Result<Image> {
        match self {
            Self::Recipe(builder) => builder.repairing(|builder| builder.image().map(|(image, _)| image)),
            Self::Published(published) => published.image(),
        }
    }

    pub fn host(&self, session: &Session, global: &Global) -> Result<Host> {
        host(session, global, || match self {
            Self::Recipe(builder) => builder.load_base(),
            Self::Published(published) => published.image().map(|image| image.tag),
        })
    }
}

pub fn is_tar(path: &Path) -> bool {
    let mut block = [0; 512];
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut block)).is_ok()
        && &block[257..262] == b"ustar"
}

/// The engine's host. `any_image` is called only if it has to be looked at through the engine.
pub fn host(session: &Session, global: &Global, any_image: impl FnOnce() -> Result<String>) -> Result<Host> {
    if let Some(root) = &global.host_root {
        let root = fs_err::canonicalize(root).bad_input().context("--host-root")?;
        return Ok(Host::new(root.clone(), Readings::local(&root)));
    }
    let here = Host::new("/".into(), Readings::local(Path::new("/")));
    if Engine::remote_endpoint().is_none() && !here.lacks_device_nodes() {
        return Ok(here);
    }
    Ok(Host::new("/".into(), Readings::through(session.engine()?, &any_image()?)?))
}
