//! The recipe's layers as a graph, and the rules that every file system made of them must obey.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};

use super::StepId;
use crate::error::{Position, Result, suggest};
use crate::model::Name;
use crate::recipe::{Layer, Need, Recipe};

/// Docker's classic store holds 125 layers, and a base has some of its own.
const MAX_DEPTH: usize = 100;

pub struct Graph<'a> {
    recipe: &'a Recipe,
    names: Vec<&'a Name>,
    /// For each layer, all that ships with it, in order, without itself.
    ships_with: Vec<Vec<StepId>>,
}

impl<'a> Graph<'a> {
    pub fn new(recipe: &'a Recipe) -> Result<Self> {
        let mut graph = Self {
            recipe,
            names: recipe.layers.keys().collect(),
            ships_with: vec![Vec::new(); recipe.layers.len()],
        };
        let mut done = BTreeSet::new();
        for id in 0..recipe.layers.len() {
            graph.visit(id, &mut Vec::new(), &mut done)?;
        }
        Ok(graph)
    }

    pub fn name(&self, id: StepId) -> &'a Name {
        self.names[id]
    }

    pub fn layer(&self, id: StepId) -> &'a Layer {
        &self.recipe.layers[id]
    }

    /// Whether every image that has `layer` has `other` too.
    pub fn ships_with(&self, layer: StepId, other: StepId) -> bool {
        self.ships_with[layer].contains(&other)
    }

    fn id(&self, need: &Need) -> Result<StepId> {
        let layers = &self.recipe.layers;
        layers.get_index_of(&need.name).ok_or_else(|| {
            need.position
                .error(format!("unknown layer `{}`", need.name))
                .help(suggest(need.name.as_str(), layers.keys()))
        })
    }

    fn visit(
        &mut self,
        id: StepId,
        trail: &mut Vec<StepId>,
        done: &mut BTreeSet<StepId>,
    ) -> Result<()> {
        if done.contains(&id) {
            return Ok(());
        }
        let layer = self.layer(id);
        trail.push(id);
        for need in chain!(&layer.needs, &layer.build_needs, &layer.run_needs) {
            let needed = self.id(need)?;
            if let Some(start) = trail.iter().position(|id| *id == needed) {
                let cycle = trail[start..].iter().chain([&needed]);
                let cycle = cycle.map(|id| self.name(*id)).join(" -> ");
                let message = format!("layers need each other in a cycle: {cycle}");
                let help = "remove one of these dependencies";
                return Err(need.position.error(message).help(help));
            }
            if layer.prefix.is_none() && self.layer(needed).prefix.is_some() {
                let (name, other) = (self.name(id), &need.name);
                let message =
                    format!("the system layer `{name}` cannot need the prefix layer `{other}`");
                let help = format!("give `{name}` a `prefix` too");
                return Err(need.position.error(message).help(help));
            }
            self.visit(needed, trail, done)?;
        }
        trail.pop();
        self.ships_with[id] = self.closure(layer.needs.iter().chain(&layer.run_needs))?;
        done.insert(id);
        Ok(())
    }

    /// `needs` and all that ships with them, depth first in the order written, each after its own dependencies.
    fn closure(&self, needs: impl Iterator<Item = &'a Need>) -> Result<Vec<StepId>> {
        let mut order = indexmap::IndexSet::new();
        for need in needs {
            let id = self.id(need)?;
            if !order.contains(&id) {
                order.extend(self.ships_with[id].iter().copied().chain([id]));
            }
            if order.len() > MAX_DEPTH {
                return Err(need
                    .position
                    .error(format!("a file system can have at most {MAX_DEPTH} layers")));
            }
        }
        Ok(order.into_iter().collect())
    }

    pub fn build_file_system(&self, id: StepId) -> Result<Vec<StepId>> {
        let layer = self.layer(id);
        let place = format!("the build of `{}`", self.name(id));
        let needed = self.closure(layer.needs.iter().chain(&layer.build_needs))?;
        let stack = self.stack(needed, &place, &layer.position)?;
        self.refuse_overlap(id, &stack, &place)?;
        Ok(stack)
    }

    pub fn image_file_system(&self) -> Result<Vec<StepId>> {
        let roots = &self.recipe.image.layers;
        let Some(top) = roots.last() else {
            return Ok(Vec::new());
        };
        self.stack(self.closure(roots.iter())?, "the image", &top.position)
    }

    /// Orders a file system: system layers, each built on the one before, then prefix layers.
    fn stack(&self, layers: Vec<StepId>, place: &str, position: &Position) -> Result<Vec<StepId>> {
        let (mut stack, prefixes): (Vec<_>, Vec<_>) = layers
            .into_iter()
            .partition(|id| self.layer(*id).prefix.is_none());
        for (lower, upper) in stack.iter().zip(stack.iter().skip(1)) {
            if !self.ships_with(*upper, *lower) {
                let lower = self.name(*lower);
                let upper = self.name(*upper);
                return Err(position
                    .error(format!("the system layers `{lower}` and `{upper}` are both in {place}, but neither is built on the other"))
                    .help(format!("add `needs: [{lower}]` to `{upper}`")));
            }
        }
        for id in prefixes {
            self.refuse_overlap(id, &stack, place)?;
            stack.push(id);
        }
        Ok(stack)
    }

    fn refuse_overlap(&self, id: StepId, others: &[StepId], place: &str) -> Result<()> {
        let Some(prefix) = &self.layer(id).prefix else {
            return Ok(());
        };
        for other in others {
            if let Some(taken) = &self.layer(*other).prefix
                && taken.overlaps(prefix)
            {
                let name = self.name(id);
                let other = self.name(*other);
                let message = format!(
                    "the prefixes of `{name}` ({prefix}) and `{other}` ({taken}) overlap in {place}"
                );
                let help = "give each a folder of its own";
                return Err(self.layer(id).position.error(message).help(help));
            }
        }
        Ok(())
    }
}
