//! A step's last build, and the reasons why it must be built again.

use std::time::Duration;

use super::StepBuild;
use crate::error::Result;
use crate::format::records::BuildHistory;
use crate::model::key::LayerInputs;
use crate::model::tree::Tree;
use crate::oci::Digest;
use crate::plan::explain;
use crate::recipe::Origin;
use crate::source::snapshot;
use crate::text::secrets;

impl StepBuild<'_> {
    fn history_key(self) -> Digest {
        let recipe = &self.builder.project.recipe;
        let variant = recipe.variant.after(&recipe.name);
        Digest::of(format!("{variant} {}", self.step.name))
    }

    pub fn last_build(self) -> Option<BuildHistory> {
        self.builder.store().records.get(&self.history_key())
    }

    /// `took` is `None` if the layer came from a cache.
    pub fn record_build(
        self,
        inputs: LayerInputs,
        parents: Vec<(String, Digest)>,
        took: Option<Duration>,
    ) -> Result<()> {
        let inputs = secrets::scrubbed(&inputs)?;
        let last = self.last_build();
        if took.is_none() && last.as_ref().is_some_and(|last| last.inputs == inputs) {
            return Ok(());
        }
        let took = took.or(last.and_then(|last| last.took));
        let history = BuildHistory {
            inputs,
            parents,
            took,
        };
        let records = &self.builder.store().records;
        records.put(&self.history_key(), &history)
    }

    /// Why the step has to be built. Without `parents`, only its own inputs are compared.
    pub fn reasons(self, inputs: &LayerInputs, parents: Option<&explain::Parents>) -> Vec<String> {
        let Some(last) = self.last_build() else {
            return vec!["not built before".to_owned()];
        };
        let inputs = &secrets::scrubbed(inputs).unwrap_or_else(|_| inputs.clone());
        let mut reasons = explain::own(&last.inputs, inputs, |old, new| {
            self.changed_files(old, new).unwrap_or_default()
        });
        let Some(parents) = parents else {
            return reasons;
        };
        let then = (&last.inputs, &last.parents[..]);
        reasons.extend(explain::inherited(then, (inputs, parents)));
        if reasons.is_empty() {
            let mut reason = "its last build is no longer in the store".to_owned();
            if inputs.run.iter().any(|run| run.contains("***")) {
                reason += ", or had another secret";
            }
            reasons.push(reason);
        }
        reasons
    }

    /// What has changed in the inputs that take no pin of packages or of a fetch.
    pub fn early_reasons(self) -> Vec<String> {
        let (Some(last), Ok(mut inputs)) = (self.last_build(), self.early_inputs()) else {
            return Vec::new();
        };
        inputs.version = last.inputs.version;
        inputs.packages = last.inputs.packages;
        if let (Some(pip), Some(last)) = (&mut inputs.pip, last.inputs.pip) {
            pip.builds = last.builds;
        }
        for (name, source) in last.inputs.sources {
            if self.step.layer.sources.contains_key(&name) {
                inputs.sources.entry(name).or_insert(source);
            }
        }
        self.reasons(&inputs, None)
    }

    /// How two source trees differ, if both can still be read.
    fn changed_files(self, old: &Digest, new: &Digest) -> Option<Vec<String>> {
        let store = self.builder.store();
        let stored = |content| snapshot::find(store, content).map(|found| found.tree);
        let [old, new] = match snapshot::edited_parts(store, [old, new]) {
            Some(parts) => parts,
            None => [stored(old)?, stored(new).or_else(|| self.local_tree(new))?],
        };
        Some(explain::differences(&old.files(), &new.files()))
    }

    /// `plan` stores no snapshot, so a local source has to be read again.
    fn local_tree(self, content: &Digest) -> Option<Tree> {
        for source in self.step.layer.sources.values() {
            if let Origin::Path { root, subdirs } = &source.origin {
                let scan = self
                    .builder
                    .fetcher(self.id)
                    .scan(source, root, subdirs)
                    .ok()?;
                let tree = scan.tree(self.builder.store()).ok()?;
                if tree.content().ok()? == *content {
                    return Some(tree);
                }
            }
        }
        None
    }
}
