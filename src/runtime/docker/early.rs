//! Inspecting an image takes as long as the rest of a build with nothing changed, so both are done at once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bollard::models::ImageInspect;
use tokio::task::JoinHandle;

use super::Endpoint;
use super::load::latest_tag;
use crate::image;
use crate::rt;

/// An answer is not trusted for longer: too much may have happened on the engine.
const LASTS: Duration = Duration::from_secs(1);

/// A question about a recipe's newest image, asked before its answer is needed. Any failure is only no answer.
#[derive(Clone, Default)]
pub struct EarlyLook(Arc<Mutex<Option<Question>>>);

struct Question {
    tag: String,
    asked: Instant,
    answer: JoinHandle<Option<ImageInspect>>,
}

impl Question {
    fn is_about(&self, tag: &str) -> bool {
        self.tag == tag && self.asked.elapsed() < LASTS
    }
}

impl EarlyLook {
    /// Does not wait, even to connect. Only an engine on this machine is asked.
    pub fn ask(&self, endpoint: &Endpoint, recipe_name: &str) {
        let tag = latest_tag(&image::repository(recipe_name));
        let mut question = rt::lock(&self.0);
        if !endpoint.is_local() || question.as_ref().is_some_and(|own| own.is_about(&tag)) {
            return;
        }
        let Ok(runtime) = rt::runtime() else { return };
        let (endpoint, image) = (endpoint.clone(), tag.clone());
        let inspect = async move { endpoint.client(None).ok()?.inspect_image(&image).await.ok() };
        *question = Some(Question {
            tag,
            asked: Instant::now(),
            answer: runtime.spawn(inspect),
        });
    }

    pub(super) fn answer(&self, tag: &str) -> Option<ImageInspect> {
        let question = rt::lock(&self.0).take().filter(|own| own.is_about(tag))?;
        rt::wait(question.answer).ok()?.ok()?
    }
}
