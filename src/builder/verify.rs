//! Builds layers again on their recorded parents, and compares the results.

use super::Builder;
use super::differences::compare_layers;
use crate::builder::BuildContext;
use crate::cache::BuiltLayer;
use crate::error::Result;
use crate::event::{Phase, Task};
use crate::format::output::{Verification, VerifyOutput};
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::rt;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// By its key, the second build of each layer so far.
#[derive(Default)]
pub struct Verified(Mutex<BTreeMap<Digest, Blob>>);

/// Verifies one layer, or the base and every layer that the image needs.
pub fn verify(
    builder: &Builder,
    only: Option<StepId>,
    verified: &Verified,
) -> Result<VerifyOutput> {
    let Builder {
        context,
        project,
        layers,
        ..
    } = builder;
    let steps = only.map_or_else(|| project.needed_steps(), |id| vec![id]);
    builder.build(&steps)?;
    project.finish_pins(false)?;

    let mut output = VerifyOutput {
        reproducible: true,
        base: None,
        layers: Vec::new(),
        build_packages: Vec::new(),
    };
    if let (None, Some(layer)) = (only, &layers.base.built()?.layer) {
        let base = build_again(context, verified, "base", layer, |task| {
            layers.base.build(task, || ())
        })?;
        output.reproducible &= base.reproducible;
        output.base = Some(base);
    }
    let verifications = rt::parallel(&steps, context.session.cores.total, |id| {
        build_again(
            context,
            verified,
            &project.step(*id).name,
            layers.get(*id)?,
            |task| builder.executor(*id, task).build(None),
        )
    })?;
    for (id, verification) in steps.into_iter().zip(verifications) {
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
    context: &BuildContext,
    verified: &Verified,
    name: &str,
    first: &BuiltLayer,
    build: impl FnOnce(&Task) -> Result<Blob>,
) -> Result<Verification> {
    let task = context.session.events.task(name);
    let known = rt::lock(&verified.0).get(&first.key).copied();
    let second = match known {
        Some(blob) => blob,
        None => {
            task.phase(Phase::Running, "building it again");
            build(&task).inspect_err(|_| task.failed())?
        }
    };
    rt::lock(&verified.0).insert(first.key, second);
    let reproducible = second == first.record.blob;
    let mut differences = Vec::new();
    if !reproducible {
        differences = compare_layers(
            &context.session.store,
            &context.cache.fetch(first, name)?,
            &second,
        )?;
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
