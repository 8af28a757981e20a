//! Builds layers again on their recorded parents, and compares the results.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Builder;
use super::differences::compare_layers;
use crate::cache::BuiltLayer;
use crate::error::Result;
use crate::event::{Phase, Task};
use crate::format::output::{Verification, VerifyOutput};
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::rt;

/// The second build of each layer so far, by its key.
#[derive(Default)]
pub struct Verified(Mutex<BTreeMap<Digest, Blob>>);

/// Verifies one layer, or the base and every layer that the image needs.
pub fn verify(
    builder: &Builder,
    only: Option<StepId>,
    verified: &Verified,
) -> Result<VerifyOutput> {
    let project = &builder.project;
    let steps = only.map_or_else(|| project.needed_steps(), |id| vec![id]);
    builder.build(&steps)?;
    project.finish_pins(false)?;

    let mut output = VerifyOutput {
        reproducible: true,
        base: None,
        layers: Vec::new(),
        build_packages: Vec::new(),
    };
    if let (None, Some(layer)) = (only, &builder.base.built()?.layer) {
        let build = |task: &Task| builder.base.build(task, || ());
        let base = build_again(builder, verified, "base", layer, build)?;
        output.reproducible &= base.reproducible;
        output.base = Some(base);
    }
    if let (None, Some(base)) = (only, builder.separate_build_base())
        && let Some(layer) = &base.built()?.layer
    {
        let base = build_again(builder, verified, base.name, layer, |task| {
            base.build(task, || ())
        })?;
        output.reproducible &= base.reproducible;
        output.build_packages.push(base);
    }
    let verifications = rt::parallel(&steps, builder.context.session.cores.total, |id| {
        let (name, first) = (&project.step(*id).name, builder.layer(*id)?);
        let build = |task: &Task| {
            let mut step = builder.step(*id, task);
            step.is_verifying = true;
            step.execute(&first.key, None)
        };
        build_again(builder, verified, name, first, build)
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
    builder: &Builder,
    verified: &Verified,
    name: &str,
    first: &BuiltLayer,
    build: impl FnOnce(&Task) -> Result<Blob>,
) -> Result<Verification> {
    let task = builder.events().task(name);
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
        let first = builder.context.cache.fetch(first, name)?;
        differences = compare_layers(builder.store(), &first, &second)?;
    }
    task.done(if reproducible { "the same" } else { "differs" });
    let differing = differences.iter().map(|file| file.path.clone()).collect();
    Ok(Verification {
        name: name.to_owned(),
        reproducible,
        differing,
        differences,
    })
}
