//! What the script of a `fetch` sees. Its pin follows exactly that.

use globset::Glob;
use itertools::Itertools;

use super::{Plan, StepId};
use crate::error::{Result, suggest};
use crate::model::Name;
use crate::recipe::{Fetch, pip};

pub struct View<'a> {
    pub parents: Vec<StepId>,
    /// Each source, with the globs of its files unless the script sees them all.
    pub sources: Vec<(&'a Name, Option<&'a [Glob]>)>,
    /// The layer's own `packages` or `pip` are installed first.
    pub has_packages: bool,
}

pub fn view<'a>(plan: &'a Plan, id: StepId, fetch: &'a Fetch) -> Result<View<'a>> {
    let (layer, parents) = (&plan.steps[id].layer, &plan.steps[id].parents);
    // The sources that no script makes, and the fetches before this one.
    let mut sources = Vec::new();
    let mut is_earlier = true;
    for (name, source) in &layer.sources {
        is_earlier &= *name != fetch.name;
        if is_earlier || source.fetch().is_none() {
            sources.push(name);
        }
    }
    let Some(reads) = &fetch.reads else {
        // pip has to wait for a fetch that it reads.
        let for_pip = pip::sources_in(&layer.pip);
        return Ok(View {
            parents: parents.clone(),
            sources: sources.into_iter().map(|name| (name, None)).collect(),
            has_packages: !layer.fetches().any(|fetch| for_pip.contains(&fetch.name)),
        });
    };

    let (mut seen, prefixes): (Vec<StepId>, Vec<StepId>) = parents
        .iter()
        .partition(|id| plan.steps[**id].layer.prefix.is_none());
    let mut parts = Vec::new();
    for (name, globs) in reads {
        if sources.contains(&name) {
            parts.push((name, Some(&globs[..])));
        } else if let Some(prefix) = prefixes
            .iter()
            .find(|id| plan.steps[**id].name == name.as_str())
        {
            seen.extend(plan.steps[*prefix].shipped_parents.iter().chain([prefix]));
        } else {
            let message = format!(
                "`reads` names `{name}`, which is neither a source that it can read nor a prefix layer beneath it"
            );
            let layers = prefixes.iter().map(|id| plan.steps[*id].name.as_str());
            let help = suggest(
                name.as_str(),
                sources.iter().map(|name| name.as_str()).chain(layers),
            );
            return Err(layer.sources[&fetch.name]
                .position
                .error(message)
                .help(help));
        }
    }
    Ok(View {
        parents: parents
            .iter()
            .copied()
            .filter(|id| seen.contains(id))
            .collect_vec(),
        sources: parts,
        has_packages: layer.pip.is_empty(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen_with(keys: &str) -> Result<String> {
        let plan = Plan::new(&crate::recipe::from_text(&format!(
            "layers:
  system: {{}}
  library: {{prefix: /opt/l}}
  std: {{prefix: /opt/s}}
  rust: {{prefix: /opt/r, needs: std}}
  app:
    prefix: /opt/a
    needs: [system, library, rust]
    run: x
    sources: {{before: {{fetch: x}}, own: {{fetch: x, {keys}}}, after: {{fetch: x}}, code: {{path: .}}}}"
        ))?)?;
        let id = plan.find("app")?;
        let view = view(&plan, id, plan.steps[id].layer.sources[1].fetch().unwrap())?;
        let layers = view.parents.iter().map(|id| plan.steps[*id].name.as_str());
        Ok(layers
            .chain(view.sources.iter().map(|(name, _)| name.as_str()))
            .join(" "))
    }

    #[test]
    fn reads_hides_the_sources_and_prefixes_that_it_does_not_name() {
        assert_eq!(
            seen_with("").unwrap(),
            "system library std rust before code"
        );
        assert_eq!(
            seen_with("reads: [/src/code/Cargo.*, rust]").unwrap(),
            "system std rust code"
        );
        assert_eq!(seen_with("reads: []").unwrap(), "system");
        assert!(
            seen_with("reads: after")
                .unwrap_err()
                .message
                .contains("names `after`")
        );
    }
}
