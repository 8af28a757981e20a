//! Builds layers again on their recorded parents, and compares the results.

use super::differences::compare_layers;
use super::{Builder, Session};
use crate::cache::BuiltLayer;
use crate::error::Result;
use crate::event::{Phase, Task};
use crate::format::output::{Verification, VerifyOutput};
use crate::oci::Blob;
use crate::plan::StepId;
use crate::rt;

/// Verifies one layer, or the base and every layer that the image needs.
pub fn verify(builder: &Builder, only: Option<StepId>) -> Result<VerifyOutput> {
    let Builder {
        session,
        project,
        layers,
        ..
    } = builder;
    let steps = only.map_or_else(|| project.needed_steps(), |id| vec![id]);
    builder.build(&steps)?;
    project.pins.finish(false)?;

    let mut output = VerifyOutput {
        reproducible: true,
        base: None,
        layers: Vec::new(),
        build_packages: Vec::new(),
    };
    if let (None, Some(layer)) = (only, &layers.base.built()?.layer) {
        let base = build_again(session, "base", layer, |task| layers.base.build(task))?;
        output.reproducible &= base.reproducible;
        output.base = Some(base);
    }
    let verified = rt::parallel(&steps, session.cores.total, |id| {
        build_again(session, &project.step(*id).name, layers.get(*id)?, |task| {
            builder.executor(*id, task).build(None)
        })
    })?;
    for (id, verification) in steps.into_iter().zip(verified) {
        output.reproducible &= verification.reproducible;
        if project.step(id).is_private {
            output.build_packages.push(verification);
        } else {
            output.layers.push(verification);
        }
    }
    Ok(output)
}

fn build_again(
    session: &Session,
    name: &str,
    first: &BuiltLayer,
    build: impl FnOnce(&Task) -> Result<Blob>,
) -> Result<Verification> {
    let task = session.events.task(name);
    task.phase(Phase::Running, "building it again");
    let second = build(&task).inspect_err(|_| task.failed())?;
    let reproducible = second == first.record.blob;
    let mut differences = Vec::new();
    if !reproducible {
        differences = compare_layers(&session.store, &session.cache.fetch(first, name)?, &second)?;
    }
    task.done(if reproducible { "the same" } else { "differs" });
    let differing = differences
        .iter()
        .map(|difference| difference.path.clone())
        .collect();
    Ok(Verification {
        name: name.to_owned(),
        reproducible,
        differing,
        differences,
    })
}
