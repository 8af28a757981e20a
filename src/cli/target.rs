//! What a command runs in: a recipe to build, or a published image.

use std::path::Path;

use super::flags::RecipeFlags;
use super::place::Place;
use crate::build::{Builder, Destination, Image};
use crate::error::{Error, Result};
use crate::gfx::Targets;
use crate::oci::{registry, tar};
use crate::publish::Published;
use crate::recipe::bench::Bench;
use crate::replay::Origin;

pub enum Target<'a> {
    Recipe(Box<Builder<'a>>),
    Published(Box<Published<'a>>),
}

impl<'a> Target<'a> {
    pub fn open(place: &Place<'a>, name: &Path, flags: &RecipeFlags) -> Result<Self> {
        let (session, text) = (place.session, name.to_string_lossy());
        let published = if is_tar(name) {
            Published::from_archive(session, name)?
        } else if !name.exists()
            && registry::names_host(&text)
            && !text.ends_with(".yaml")
            && !text.ends_with(".yml")
        {
            Published::from_registry(session, &registry::parse(&text)?, &flags.machine.registry_access())?
        } else {
            let builder = Builder::new(session, flags.load_for(place, name, None)?, flags.options(name))?;
            return Ok(Self::Recipe(builder.into()));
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
    pub fn gfx_targets(&self) -> Targets {
        match self {
            Self::Recipe(builder) => builder.recipe.targets(),
            Self::Published(published) => published.stack.targets(),
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        match self {
            Self::Recipe(builder) => Origin::Recipe(builder),
            Self::Published(published) => Origin::Published(published.reference()),
        }
    }

    /// Builds or pulls the image, and puts it on the session's engine or `elsewhere`.
    pub fn image(&mut self, elsewhere: Option<&dyn Destination>) -> Result<Image> {
        match self {
            Self::Recipe(builder) => builder.repairing(|builder| builder.image(elsewhere)),
            Self::Published(published) => published.image(elsewhere),
        }
    }

    /// Looks at the hosts, with as little of the image as will do.
    pub fn survey(&mut self, place: &Place<'_>) -> Result<()> {
        place.survey(|elsewhere: Option<&dyn Destination>| match self {
            Self::Recipe(builder) => builder.repairing(|builder| builder.load_base(elsewhere)),
            Self::Published(published) => Ok(place.session.own_name(&published.image(elsewhere)?.digest)),
        })
    }
}

pub fn is_tar(path: &Path) -> bool {
    path.is_file() && std::fs::File::open(path).is_ok_and(tar::has_magic)
}
