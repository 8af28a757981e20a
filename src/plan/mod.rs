//! From a resolved recipe to steps and their file systems, and from a step's inputs to its key.
//! Nothing here does I/O.

mod env;
pub mod explain;
mod graph;
pub mod key;

use std::collections::BTreeSet;

use graph::Graph;

use crate::error::{Error, Result, suggest};
use crate::model::Name;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::recipe::{AptRepository, Layer, Recipe};

/// An index into [`Plan::steps`].
pub type StepId = usize;

/// One layer to make.
#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub layer: Layer,
    /// The file system of the step's build, bottom first, without the base.
    pub parents: Vec<StepId>,
    /// The parents that are in every image with it, unlike `build_needs` and `build_packages`.
    pub shipped_parents: Vec<StepId>,
    /// Whether this holds another layer's `build_packages`, and is not in the recipe itself.
    pub is_private: bool,
}

impl Step {
    /// The recipe's layer that the step belongs to.
    pub fn layer_name(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Plan {
    /// The recipe's layers in its order, then the private ones.
    pub steps: Vec<Step>,
    /// The file system of the image, bottom first, without the base.
    pub image: Vec<StepId>,
}

impl Plan {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let graph = Graph::new(recipe)?;
        let mut steps = Vec::new();
        let mut private = Vec::new();
        for (id, (name, layer)) in recipe.layers.iter().enumerate() {
            let mut parents = graph.build_file_system(id)?;
            env::refuse_conflicts(&graph, &parents, &Env::new(), &layer.position)?;
            let mut shipped_parents = parents.clone();
            shipped_parents.retain(|parent| graph.ships_with(id, *parent));
            if !layer.build_packages.is_empty() {
                let systems = parents.partition_point(|id| graph.layer(*id).prefix.is_none());
                let layer = Layer {
                    packages: layer.build_packages.clone(),
                    repositories: layer.repositories.clone(),
                    ..Layer::empty(layer.position.clone())
                };
                let name = format!("{name}:packages");
                private.push(Step {
                    name,
                    layer,
                    parents: parents[..systems].to_vec(),
                    shipped_parents: Vec::new(),
                    is_private: true,
                });
                parents.insert(systems, recipe.layers.len() + private.len() - 1);
            }
            steps.push(Step {
                name: name.to_string(),
                layer: layer.clone(),
                parents,
                shipped_parents,
                is_private: false,
            });
        }
        steps.append(&mut private);
        let image = graph.image_file_system()?;
        if let Some(top) = recipe.image.layers.last() {
            env::refuse_conflicts(&graph, &image, &recipe.image.env, &top.position)?;
        }
        Ok(Self { steps, image })
    }

    pub fn find(&self, name: &str) -> Result<StepId> {
        let names = || self.steps.iter().map(|step| &step.name);
        names().position(|known| known == name).ok_or_else(|| {
            Error::input(format!("unknown layer `{name}`")).help(suggest(name, names()))
        })
    }

    /// `wanted` and all that their builds need, each after what lies beneath it.
    pub fn order(&self, wanted: &[StepId]) -> Vec<StepId> {
        fn visit(plan: &Plan, id: StepId, seen: &mut BTreeSet<StepId>, order: &mut Vec<StepId>) {
            if seen.insert(id) {
                for parent in &plan.steps[id].parents {
                    visit(plan, *parent, seen, order);
                }
                order.push(id);
            }
        }
        let mut seen = BTreeSet::new();
        let mut order = Vec::new();
        for id in wanted {
            visit(self, *id, &mut seen, &mut order);
        }
        order
    }

    /// The names of the recipe's layers that neither ship nor help to build one that does.
    pub fn unneeded(&self) -> Vec<String> {
        let needed = self.order(&self.image);
        let steps = self.steps.iter().enumerate();
        steps
            .filter(|(id, step)| !step.is_private && !needed.contains(id))
            .map(|(_, step)| step.name.clone())
            .collect()
    }

    pub fn everything(&self) -> Vec<StepId> {
        self.order(&(0..self.steps.len()).collect::<Vec<_>>())
    }

    /// The environment of a file system: `base` with each layer's exports in turn.
    pub fn env(&self, base: &Env, file_system: &[StepId]) -> Env {
        env::merge(base, file_system.iter().map(|id| &self.steps[*id].layer))
    }

    /// The variables that a step's build inherits.
    pub fn build_env(&self, base: &Env, id: StepId) -> Env {
        let step = &self.steps[id];
        let mut env = self.env(base, &step.parents);
        if step.layer.prefix.is_some() {
            env::drop_read_only_folders(&mut env);
        }
        env
    }

    /// The extra apt repositories that a step sees: its own and those of the layers beneath.
    pub fn repositories(&self, id: StepId) -> Vec<&AptRepository> {
        let ids = self.steps[id].parents.iter().chain([&id]);
        ids.flat_map(|id| &self.steps[*id].layer.repositories)
            .collect()
    }

    /// For each step, a digest that is the same in two variants of a recipe if they will share its layer. Unlike
    /// a key, it is known before anything is pinned or built.
    pub fn sharing_keys(&self) -> Vec<Digest> {
        let mut sharing_keys = vec![Digest::of(""); self.steps.len()];
        for id in self.everything() {
            let Step { layer, parents, .. } = &self.steps[id];
            let sources: Vec<_> = layer
                .sources
                .values()
                .map(|source| (&source.origin, &source.patches))
                .collect();
            let parents: Vec<_> = parents
                .iter()
                .map(|parent| (sharing_keys[*parent], &self.steps[*parent].layer.env))
                .collect();
            sharing_keys[id] = Digest::of(format!(
                "{:?}",
                (&layer.run, &layer.packages, &layer.pip, sources, parents)
            ));
        }
        sharing_keys
    }

    pub fn source_names(&self) -> BTreeSet<&Name> {
        self.steps
            .iter()
            .flat_map(|step| step.layer.sources.keys())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn plan(layers: &str) -> Result<Plan> {
        Plan::new(&crate::recipe::from_text(&format!("layers: {{{layers}}}"))?)
    }

    #[test]
    fn system_layers_come_first_and_build_needs_do_not_ship() {
        let plan = plan(
            "low: {}, high: {needs: low}, tool: {prefix: /opt/t}, data: {prefix: /opt/d}, spare: {prefix: /opt/s},
             lib: {prefix: /opt/l, run_needs: data},
             app: {prefix: /opt/a, needs: [lib, high], build_needs: tool, build_packages: gcc}",
        )
        .unwrap();
        let names = |ids: &[StepId]| ids.iter().map(|id| &plan.steps[*id].name).join(" ");
        assert_eq!(names(&plan.image), "low high data lib app");
        assert_eq!(
            names(&plan.steps[plan.find("app").unwrap()].parents),
            "low high app:packages data lib tool"
        );
        assert_eq!(names(&plan.steps[plan.find("lib").unwrap()].parents), "");
        assert_eq!(plan.unneeded(), ["spare"]);
    }

    #[test]
    fn a_graph_that_gives_no_one_file_system_is_refused() {
        for (layers, why) in [
            ("a: {needs: b}, b: {needs: a}", "a -> b -> a"),
            ("a: {needs: c}", "unknown layer `c`"),
            (
                "p: {prefix: /opt/p}, a: {needs: p}",
                "cannot need the prefix layer",
            ),
            (
                "a: {}, b: {}, c: {needs: [a, b]}",
                "neither is built on the other",
            ),
            (
                "a: {prefix: /opt/a}, b: {prefix: /opt/a/b, needs: a}",
                "overlap",
            ),
            (
                "a: {env: {X: 1}}, b: {prefix: /opt/b, env: {X: 2}}, c: {prefix: /opt/c, needs: [a, b]}",
                "unrelated",
            ),
        ] {
            let message = plan(layers).unwrap_err().message;
            assert!(message.contains(why), "{message}");
        }
    }
}
