//! A step's last build, and the reasons why it must be built again.

use std::time::Duration;

use super::Project;
use super::sources::StepSources;
use crate::error::Result;
use crate::format::records::BuildHistory;
use crate::model::key::LayerInputs;
use crate::model::tree::Tree;
use crate::oci::Digest;
use crate::plan::{StepId, explain};
use crate::recipe::Origin;
use crate::source::snapshot;
use crate::store::Store;
use crate::text::secrets;

pub struct StepHistory<'a> {
    pub id: StepId,
    pub project: &'a Project,
    pub store: &'a Store,
    pub sources: &'a StepSources,
}

impl StepHistory<'_> {
    fn key(&self) -> Digest {
        Digest::of(format!(
            "{} {}",
            self.project.recipe.variant.after(&self.project.recipe.name),
            self.project.step(self.id).name
        ))
    }

    pub fn last(&self) -> Option<BuildHistory> {
        self.store.records.get(&self.key())
    }

    /// `took` is `None` if the layer came from a cache.
    pub fn record(
        &self,
        inputs: LayerInputs,
        parents: Vec<(String, Digest)>,
        took: Option<Duration>,
    ) -> Result<()> {
        let inputs = secrets::scrubbed(&inputs)?;
        let last = self.last();
        if took.is_none() && last.as_ref().is_some_and(|last| last.inputs == inputs) {
            return Ok(());
        }
        let took = took.or(last.and_then(|last| last.took));
        self.store.records.put(
            &self.key(),
            &BuildHistory {
                inputs,
                parents,
                took,
            },
        )
    }

    /// Without `parents`, only the step's own inputs are compared.
    pub fn reasons(&self, inputs: &LayerInputs, parents: Option<&explain::Parents>) -> Vec<String> {
        let Some(last) = self.last() else {
            return vec!["not built before".to_owned()];
        };
        let inputs = &secrets::scrubbed(inputs).unwrap_or_else(|_| inputs.clone());
        let mut reasons = explain::own(&last.inputs, inputs, |old, new| {
            self.changed_files(old, new).unwrap_or_default()
        });
        if let Some(parents) = parents {
            reasons.extend(explain::inherited(
                (&last.inputs, &last.parents),
                (inputs, parents),
            ));
            if reasons.is_empty() {
                let has_secret = inputs.run.iter().any(|run| run.contains("***"));
                let or_secret = if has_secret {
                    ", or had another secret"
                } else {
                    ""
                };
                reasons.push(format!(
                    "its last build is no longer in the store{or_secret}"
                ));
            }
        }
        reasons
    }

    /// How two source trees differ, if both can still be read.
    fn changed_files(&self, old: &Digest, new: &Digest) -> Option<Vec<String>> {
        let parts = snapshot::edited_parts(self.store, [old, new]);
        let [old, new] = parts.or_else(|| self.whole_trees(old, new))?;
        Some(explain::differences(&old.files(), &new.files()))
    }

    fn whole_trees(&self, old: &Digest, new: &Digest) -> Option<[Tree; 2]> {
        let stored = |content| snapshot::find(self.store, content).map(|found| found.tree);
        Some([stored(old)?, stored(new).or_else(|| self.local_tree(new))?])
    }

    /// `plan` stores no snapshot, so a local source has to be read again.
    fn local_tree(&self, content: &Digest) -> Option<Tree> {
        for source in self.project.step(self.id).layer.sources.values() {
            if let Origin::Path { root, subdirs } = &source.origin {
                let tree = self
                    .sources
                    .fetcher(self.id)
                    .scan(root, subdirs)
                    .ok()?
                    .tree(self.store)
                    .ok()?;
                if tree.content().ok()? == *content {
                    return Some(tree);
                }
            }
        }
        None
    }
}
