//! From a resolved recipe to steps and their file systems, and from a step's inputs to its key.
//! Nothing here does I/O.

mod env;
pub mod explain;
pub mod fetch;
mod graph;
pub mod key;

use std::collections::{BTreeMap, BTreeSet};

use graph::Graph;
use itertools::Itertools;

use crate::error::{Error, Result, suggest};
use crate::model::Name;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::recipe::{AptRepository, Layer, Recipe};

/// An index into [`Plan::steps`].
pub type StepId = usize;

/// The name of the step for `image.run`.
const IMAGE_RUN: &str = "image:run";
/// A package, and the end of the name of the step that installs it for `ccache: true`.
const CCACHE: &str = "ccache";

/// One layer to make.
#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub layer: Layer,
    /// The file system of the step's build, bottom first, without the base.
    pub parents: Vec<StepId>,
    /// The layers of its build that are in every image with it, unlike `build_needs` and `build_packages`. With an
    /// `image.base`, these are the layers as they ship.
    pub shipped_parents: Vec<StepId>,
    /// Whether this only serves the builds of other layers, and is not in the recipe itself.
    pub is_private: bool,
    /// Whether this is built on the base that ships, and not on the recipe's `base`.
    pub is_on_shipped_base: bool,
}

impl Step {
    pub fn new(name: String, layer: Layer, parents: Vec<StepId>) -> Self {
        Self {
            name,
            layer,
            parents,
            shipped_parents: Vec::new(),
            is_private: false,
            is_on_shipped_base: false,
        }
    }

    /// The recipe's layer that the step belongs to.
    pub fn layer_name(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    /// Whether the step's packages are only for speed, so that a base with no apt goes without them.
    pub fn is_optional(&self) -> bool {
        self.name.split(':').nth(1) == Some(CCACHE)
    }

    /// The steps that must be built first. pip has to see which packages ship beneath its layer.
    pub fn waits_for(&self) -> Vec<StepId> {
        let for_pip = self
            .shipped_parents
            .iter()
            .filter(|_| !self.layer.pip.is_empty());
        self.parents
            .iter()
            .chain(for_pip)
            .copied()
            .unique()
            .collect()
    }
}

#[derive(Debug)]
pub struct Plan {
    /// The recipe's layers in its order, then the steps that are not in the recipe.
    pub steps: Vec<Step>,
    /// The recipe's layers in the image, bottom first, without the base.
    pub image: Vec<StepId>,
    /// The step for `image.run`, which lies on those.
    pub image_run: Option<StepId>,
}

impl Plan {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let graph = Graph::new(recipe)?;
        let mut plan = Self {
            steps: Vec::new(),
            image: Vec::new(),
            image_run: None,
        };
        for (id, (name, layer)) in recipe.layers.iter().enumerate() {
            let parents = graph.build_file_system(id)?;
            env::refuse_conflicts(&graph, &parents, &Env::new(), &layer.position)?;
            let mut step = Step::new(name.to_string(), layer.clone(), parents.clone());
            step.shipped_parents = parents;
            step.shipped_parents
                .retain(|parent| graph.ships_with(id, *parent));
            plan.steps.push(step);
        }
        plan.image = graph.image_file_system()?;
        if let Some(top) = recipe.image.layers.last() {
            env::refuse_conflicts(&graph, &plan.image, &recipe.image.env, &top.position)?;
        }
        if recipe.image.base.is_some() {
            plan.separate_bases();
        }
        for id in 0..recipe.layers.len() {
            plan.add_build_packages(id);
            plan.add_ccache(id);
            for fetch in plan.steps[id].layer.fetches() {
                fetch::view(&plan, id, fetch)?;
            }
        }
        if let (Some(run), Some(position)) = (&recipe.image.run, &recipe.image.run_position) {
            let mut layer = Layer::empty(position.clone());
            layer.run = Some(run.clone());
            let mut step = Step::new(IMAGE_RUN.to_owned(), layer, plan.image.clone());
            step.is_on_shipped_base = true;
            plan.image_run = Some(plan.push(step));
        }
        Ok(plan)
    }

    fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Moves the image's system layers to its own base. A build that needs one gets a twin on the recipe's base.
    fn separate_bases(&mut self) {
        for id in &self.image {
            let step = &mut self.steps[*id];
            step.is_on_shipped_base = step.layer.prefix.is_none();
        }
        let mut twins = BTreeMap::new();
        for id in 0..self.steps.len() {
            if self.steps[id].is_on_shipped_base {
                continue;
            }
            // System layers form a chain, so those before a parent are that parent's own.
            let mut parents = Vec::new();
            for parent in self.steps[id].parents.clone() {
                if self.steps[parent].is_on_shipped_base && !twins.contains_key(&parent) {
                    let Step { name, layer, .. } = &self.steps[parent];
                    let mut twin =
                        Step::new(format!("{name}:build"), layer.clone(), parents.clone());
                    twin.is_private = true;
                    twins.insert(parent, self.push(twin));
                }
                parents.push(twins.get(&parent).copied().unwrap_or(parent));
            }
            let step = &mut self.steps[id];
            step.parents = parents;
            if !self.image.contains(&id) {
                for parent in &mut step.shipped_parents {
                    *parent = twins.get(parent).copied().unwrap_or(*parent);
                }
            }
        }
    }

    fn add_build_packages(&mut self, id: StepId) {
        let packages = self.steps[id].layer.build_packages.clone();
        if !packages.is_empty() {
            let repositories = self.steps[id].layer.repositories.clone();
            self.add_packages_beneath(id, "packages", packages, repositories);
        }
    }

    /// ccache has a step of its own, so that layers with the same `build_packages` still share those.
    fn add_ccache(&mut self, id: StepId) {
        let (step, packages) = (&self.steps[id], vec![CCACHE.to_owned()]);
        let has_it = |parent: &StepId| self.steps[*parent].layer.packages.contains(&packages[0]);
        if step.layer.ccache && !step.parents.iter().any(has_it) {
            self.add_packages_beneath(id, CCACHE, packages, Vec::new());
        }
    }

    /// Puts a step with these packages between the system layers and the prefixes of a layer's build.
    fn add_packages_beneath(
        &mut self,
        id: StepId,
        suffix: &str,
        packages: Vec<String>,
        repositories: Vec<AptRepository>,
    ) {
        let Step {
            name,
            layer,
            parents,
            ..
        } = &self.steps[id];
        let systems = parents.partition_point(|id| self.steps[*id].layer.prefix.is_none());
        let packages = Layer {
            packages,
            repositories,
            ..Layer::empty(layer.position.clone())
        };
        let mut step = Step::new(
            format!("{name}:{suffix}"),
            packages,
            parents[..systems].to_vec(),
        );
        step.is_private = true;
        let packages = self.push(step);
        self.steps[id].parents.insert(systems, packages);
    }

    /// Every step whose layer is in the image, bottom first.
    pub fn shipped(&self) -> Vec<StepId> {
        self.image.iter().copied().chain(self.image_run).collect()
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
                for parent in plan.steps[id].waits_for() {
                    visit(plan, parent, seen, order);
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
        let needed = self.order(&self.shipped());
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

    /// The variables that a step's build inherits from `parents`.
    pub fn build_env(&self, base: &Env, id: StepId, parents: &[StepId]) -> Env {
        let mut env = self.env(base, parents);
        if self.steps[id].layer.prefix.is_some() {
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
    fn ccache_is_installed_unless_a_layer_beneath_has_it() {
        let beneath = |keys: &str| {
            let layers = format!(
                "tools: {{packages: ccache}}, app: {{prefix: /opt/a, run: make, ccache: true, {keys}}}"
            );
            let plan = plan(&layers).unwrap();
            let parents = &plan.steps[plan.find("app").unwrap()].parents;
            parents.iter().map(|id| &plan.steps[*id].name).join(" ")
        };
        assert_eq!(beneath("build_packages: gcc"), "app:packages app:ccache");
        assert_eq!(beneath("build_packages: gcc ccache"), "app:packages");
        assert_eq!(beneath("build_needs: tools"), "tools");
        assert_eq!(beneath("secrets: TOKEN"), "");
    }

    #[test]
    fn a_shipped_system_layer_has_a_twin_only_if_a_build_needs_it() {
        let text = "layers:
  low: {}
  high: {needs: low}
  tools: {needs: low}
  app: {prefix: /opt/a, needs: low, build_needs: tools, run_needs: high, pip: a}
image: {base: {debian: sid}, run: ldconfig}";
        let plan = Plan::new(&crate::recipe::from_text(text).unwrap()).unwrap();
        let names = |ids: &[StepId]| ids.iter().map(|id| &plan.steps[*id].name).join(" ");
        let app = &plan.steps[plan.find("app").unwrap()];
        assert_eq!(names(&plan.shipped()), "low high app image:run");
        assert_eq!(names(&app.parents), "low:build tools app:packages");
        assert_eq!(names(&app.waits_for()), "low:build tools app:packages low");
        let mut on_shipped_base = plan.everything();
        on_shipped_base.retain(|id| plan.steps[*id].is_on_shipped_base);
        assert_eq!(names(&on_shipped_base), "low high image:run");
        assert!(plan.find("high:build").is_err() && plan.unneeded().is_empty());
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
