//! What a build would do, and why, found without doing or writing anything.

use std::time::Duration;

use itertools::Itertools;

use super::base::BaseLayer;
use super::{Builder, StepBuild, image};
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::format::output::{LayerStatus, PlannedLayer, PlannedStatus};
use crate::plan::StepId;

enum Outlook {
    Found(PlannedStatus),
    /// The layer has to be built, for these reasons.
    Build(Vec<String>),
}

impl Outlook {
    fn of(layer: &BuiltLayer) -> Self {
        Self::Found(if layer.status == LayerStatus::Pulled {
            PlannedStatus::Remote
        } else {
            PlannedStatus::Cached
        })
    }

    fn named(self, name: &str, took: Option<Duration>) -> PlannedLayer {
        let (status, reasons) = match self {
            Self::Found(status) => (status, Vec::new()),
            Self::Build(reasons) => (PlannedStatus::Build, reasons),
        };
        PlannedLayer {
            name: name.to_owned(),
            status,
            reasons,
            last_build_seconds: took.map(|took| took.as_secs_f64()),
        }
    }
}

/// The image's base, the base that it is built on if that is another, and each step that it needs.
pub struct Preview {
    pub base: PlannedLayer,
    pub build_base: Option<PlannedLayer>,
    pub steps: Vec<(StepId, PlannedLayer)>,
}

pub fn preview(builder: &Builder) -> Result<Preview> {
    image::warn_of_unneeded_layers(builder);
    let base = look_for_base(&builder.base)?;
    let build_base = builder
        .separate_build_base()
        .map(look_for_base)
        .transpose()?;
    let mut steps = Vec::new();
    for id in builder.project.needed_steps() {
        let task = builder.task(id);
        let build = builder.step(id, &task);
        let took = build.last_build().and_then(|last| last.took);
        steps.push((id, look_for(build)?.named(&build.step.name, took)));
    }
    Ok(Preview {
        base,
        build_base,
        steps,
    })
}

fn look_for_base(base: &BaseLayer) -> Result<PlannedLayer> {
    let outlook = match base.cached() {
        Ok(Some(base)) => match &base.layer {
            Some(layer) => Outlook::of(layer),
            None => Outlook::Found(PlannedStatus::Cached),
        },
        Ok(None) => Outlook::Build(vec!["not in the store".to_owned()]),
        Err(error) => Outlook::Build(vec![missing_pin(error)?]),
    };
    Ok(outlook.named(base.name, None))
}

fn look_for(build: StepBuild<'_>) -> Result<Outlook> {
    let builder = build.builder;
    let mut waits = Vec::new();
    for base in [build.base(), build.base_as_shipped()]
        .into_iter()
        .unique_by(|base| base.name)
    {
        if !base.is_built() && (base.name == build.base().name || !build.step.layer.pip.is_empty())
        {
            waits.push(format!("waits on {}", base.name));
        }
    }
    for parent in build.step.waits_for() {
        if !builder.is_built(parent) {
            waits.push(format!("waits on {}", builder.project.step(parent).name));
        }
    }
    let own = match build.own_inputs() {
        Ok(own) => own,
        Err(error) => {
            return Ok(Outlook::Build(
                [vec![missing_pin(error)?], build.early_reasons(), waits].concat(),
            ));
        }
    };
    if !waits.is_empty() {
        return Ok(Outlook::Build([build.reasons(&own, None), waits].concat()));
    }
    let inputs = match build.complete_inputs(own) {
        Ok(inputs) => inputs,
        Err(error) => return Ok(Outlook::Build(vec![missing_pin(error)?])),
    };
    let key = inputs.key()?;
    tracing::debug!("the key of {} is {key}", build.step.name);
    let Some(layer) = builder.context.cache.get(&key)? else {
        let parents = build.named_parents()?;
        return Ok(Outlook::Build(build.reasons(&inputs, Some(&parents))));
    };
    let outlook = Outlook::of(&layer);
    builder.settle(build.id, Some(layer));
    Ok(outlook)
}

/// A missing pin is no error here, but a reason to build.
fn missing_pin(error: Error) -> Result<String> {
    if error.kind == Kind::Inconclusive {
        Ok(error.message)
    } else {
        Err(error)
    }
}
