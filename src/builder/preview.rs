//! What a build would do, and why, found without doing or writing anything.

use std::time::Duration;

use super::{Builder, image};
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::format::output::{LayerStatus, PlannedLayer, PlannedStatus};
use crate::plan::StepId;

enum Outlook {
    Found(PlannedStatus),
    /// With the reasons.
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

/// The base, and then each step that the image needs.
pub fn preview(builder: &Builder) -> Result<(PlannedLayer, Vec<(StepId, PlannedLayer)>)> {
    image::warn_of_unneeded_layers(&builder.project, &builder.context.session.events);
    let base = match builder.layers.base.cached() {
        Ok(Some(base)) => base
            .layer
            .as_ref()
            .map_or(Outlook::Found(PlannedStatus::Cached), Outlook::of),
        Ok(None) => Outlook::Build(vec!["not in the store".to_owned()]),
        Err(error) => Outlook::Build(vec![missing_pin(error)?]),
    };
    let mut steps = Vec::new();
    for id in builder.project.needed_steps() {
        let took = builder.history(id).last().and_then(|last| last.took);
        steps.push((
            id,
            look_for(builder, id)?.named(&builder.project.step(id).name, took),
        ));
    }
    Ok((base.named("base", None), steps))
}

fn look_for(builder: &Builder, id: StepId) -> Result<Outlook> {
    let Builder {
        context,
        project,
        layers,
        ..
    } = builder;
    let step = project.step(id);
    let mut waits = Vec::new();
    if !layers.base.is_built() {
        waits.push("waits on base".to_owned());
    }
    for parent in step
        .parents
        .iter()
        .filter(|parent| !layers.is_built(**parent))
    {
        waits.push(format!("waits on {}", project.step(*parent).name));
    }
    let own = match builder
        .inputs(id)
        .own(&context.session.events.task(&step.name))
    {
        Ok(own) => own,
        Err(error) => return Ok(Outlook::Build([vec![missing_pin(error)?], waits].concat())),
    };
    if !waits.is_empty() {
        return Ok(Outlook::Build(
            [builder.history(id).reasons(&own, None), waits].concat(),
        ));
    }
    let inputs = builder.inputs(id).complete(own)?;
    let Some(layer) = context.cache.get(&inputs.key()?)? else {
        let parents = builder.inputs(id).named_parents()?;
        return Ok(Outlook::Build(
            builder.history(id).reasons(&inputs, Some(&parents)),
        ));
    };
    let outlook = Outlook::of(&layer);
    layers.settle(id, Some(layer));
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
