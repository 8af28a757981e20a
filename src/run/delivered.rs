//! An image that is built ahead of its run.

use super::ImageSource;
use super::image::Target;
use crate::backend::Backend;
use crate::error::Result;
use crate::image::Image;
use crate::model::gfx::Targets;
use crate::model::report::Report;

/// A target whose image has been built and delivered, or has failed to be.
pub struct Delivered<'a> {
    pub target: &'a Target,
    pub image: Result<Image>,
}

impl ImageSource for Delivered<'_> {
    fn name(&self) -> &str {
        self.target.name()
    }

    fn describe(&self, report: &mut Report) {
        self.target.describe(report);
    }

    fn published(&self) -> Option<String> {
        self.target.published()
    }

    fn targets(&self) -> Targets {
        self.target.targets()
    }

    fn deliver(&mut self, _: &dyn Backend) -> Result<Image> {
        self.image.clone()
    }
}
