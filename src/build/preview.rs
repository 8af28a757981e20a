//! What a build would do, and why, found without doing or writing anything.

use serde::Serialize;

use super::base::{Base, Pin};
use super::{Builder, Made, Status};
use crate::error::{Kind, Result};
use crate::plan::StepId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outlook {
    Cached,
    Remote,
    Build,
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub name: String,
    pub status: Outlook,
    pub reasons: Vec<String>,
    pub last_build_seconds: Option<f64>,
    #[serde(skip)]
    pub private: bool,
}

/// A layer, or the reasons to build it.
type Found = Result<Made, Vec<String>>;

impl Builder<'_> {
    /// The forecast for the base, and then for each step that the image needs.
    pub fn preview(&self) -> Result<(Forecast, Vec<Forecast>)> {
        self.warn_of_unneeded_layers();
        let mut base = Forecast {
            name: "base".into(),
            status: Outlook::Cached,
            reasons: Vec::new(),
            last_build_seconds: None,
            private: false,
        };
        let found = match unless_unpinned(self.base_pin())? {
            Ok(Pin::Image(_)) => Ok(self.base()?.clone()),
            Ok(pin) => self
                .session
                .find(&pin.key()?)?
                .map(Base::of)
                .ok_or_else(|| vec!["not in the store".to_owned()]),
            Err(reasons) => Err(reasons),
        };
        match found {
            Ok(found) => {
                base.status = found.made.as_ref().map_or(Outlook::Cached, |made| self.outlook(made));
                self.base.get_or_init(|| Ok(found));
            }
            Err(reasons) => (base.status, base.reasons) = (Outlook::Build, reasons),
        }
        let mut layers = Vec::new();
        for id in self.plan.order(&self.plan.image) {
            let (step, found) = (&self.plan.steps[id], self.look_for(id)?);
            layers.push(Forecast {
                name: step.name.clone(),
                status: found.as_ref().map_or(Outlook::Build, |made| self.outlook(made)),
                reasons: found.as_ref().err().cloned().unwrap_or_default(),
                last_build_seconds: self
                    .history(id)
                    .and_then(|last| last.took)
                    .map(|took| took.as_secs_f64()),
                private: step.private,
            });
            self.slots[id].made.get_or_init(|| found.ok());
        }
        Ok((base, layers))
    }

    fn outlook(&self, made: &Made) -> Outlook {
        if made.status == Status::Pulled { Outlook::Remote } else { Outlook::Cached }
    }

    fn look_for(&self, id: StepId) -> Result<Found> {
        let step = &self.plan.steps[id];
        let unbuilt = step
            .beneath
            .iter()
            .filter(|id| self.made(**id).is_err())
            .map(|id| self.plan.steps[*id].name.as_str());
        let waits: Vec<String> = self
            .base
            .get()
            .is_none()
            .then_some("base")
            .into_iter()
            .chain(unbuilt)
            .map(|name| format!("waits on {name}"))
            .collect();
        let mut inputs = match unless_unpinned(self.own_inputs(id, &self.session.events.task(&step.name)))? {
            Ok(inputs) => inputs,
            Err(reasons) => return Ok(Err([reasons, waits].concat())),
        };
        if !waits.is_empty() {
            return Ok(Err([self.reasons(id, &inputs, None), waits].concat()));
        }
        let beneath = self.complete(id, &mut inputs)?;
        Ok(self.session.find(&inputs.key()?)?.ok_or_else(|| self.reasons(id, &inputs, Some(&beneath))))
    }
}

/// A missing pin is not an error here, but a reason.
fn unless_unpinned<T>(result: Result<T>) -> Result<Result<T, Vec<String>>> {
    match result {
        Err(error) if error.kind == Kind::Inconclusive => Ok(Err(vec![error.message])),
        other => other.map(Ok),
    }
}
