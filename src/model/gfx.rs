//! gfx targets, AMD's names for the instruction sets of its GPUs, and which of them a stack can run on.

use std::collections::BTreeSet;

use itertools::Itertools;

/// The param whose value `auto` stands for this host's gfx targets.
pub const GPU_TARGETS: &str = "gpu_targets";

/// The targets that the emulator runs, the preferred one first.
pub const EMULATED: [&str; 3] = ["gfx942", "gfx90a", "gfx950"];

/// What is known of a stack's targets. An empty set means that nothing is.
#[derive(Clone, Debug, Default)]
pub struct GfxTargets {
    /// The targets that the stack has device code for.
    pub built: BTreeSet<String>,
    /// The recipe's `gpu_support`.
    pub supported: BTreeSet<String>,
    /// The recipe has the param `gpu_targets`.
    pub is_settable: bool,
}

impl GfxTargets {
    pub fn supports(&self, gfx: &str) -> bool {
        includes(&self.supported, gfx)
    }

    pub fn can_run_on(&self, gfx: &str) -> bool {
        self.supports(gfx) && includes(&self.built, gfx)
    }

    /// The targets that emulated GPUs may have for this stack.
    pub fn emulated(&self) -> Vec<&'static str> {
        EMULATED
            .into_iter()
            .filter(|gfx| self.can_run_on(gfx))
            .collect()
    }
}

fn includes(targets: &BTreeSet<String>, gfx: &str) -> bool {
    targets.is_empty() || targets.iter().any(|target| runs_on(target, gfx))
}

/// Whether code for `target` runs on a GPU. LLVM's guide to its AMDGPU back end lists each generic target's GPUs.
fn runs_on(target: &str, gfx: &str) -> bool {
    let starts: &[&str] = match target {
        "gfx9-generic" => &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"],
        "gfx9-4-generic" => &["gfx94", "gfx950"],
        "gfx11-generic" => &["gfx110", "gfx115"],
        "gfx12-generic" => &["gfx120"],
        // The others name their series in full, as gfx10-3-generic does.
        _ => match target.strip_suffix("-generic") {
            Some(series) => &[&series.replace('-', "")],
            None => &[],
        },
    };
    target == gfx || starts.iter().any(|start| gfx.starts_with(start))
}

/// The targets of a list such as `gfx90a:xnack-,gfx942`, without their features.
pub fn listed_in(list: &str) -> BTreeSet<String> {
    let targets = list
        .split([',', ';', ' '])
        .filter_map(|target| target.split(':').next());
    targets
        .map(str::to_lowercase)
        .filter(|target| target.starts_with("gfx"))
        .collect()
}

/// "gfx90a, gfx942".
pub fn in_words(targets: &BTreeSet<String>) -> String {
    targets.iter().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(built: &str, supported: &str) -> GfxTargets {
        GfxTargets {
            built: listed_in(built),
            supported: listed_in(supported),
            is_settable: true,
        }
    }

    #[test]
    fn a_gpu_needs_both_code_and_support() {
        assert!(targets("", "").can_run_on("gfx942"));
        assert!(targets("gfx90a:xnack-;gfx942", "gfx90a").can_run_on("gfx90a"));
        assert!(!targets("gfx90a,gfx942", "gfx90a").can_run_on("gfx942"));
        assert!(!targets("gfx90a", "gfx90a,gfx942").can_run_on("gfx942"));
        assert!(targets("gfx9-4-generic", "").can_run_on("gfx950"));
    }

    #[test]
    fn a_generic_target_covers_only_its_own_gpus() {
        let gpus =
            "gfx906 gfx908 gfx90a gfx90c gfx942 gfx950 gfx1012 gfx1030 gfx1151 gfx1201 gfx1250";
        for (target, covered) in [
            ("gfx9-generic", "gfx906 gfx90c"),
            ("gfx9-4-generic", "gfx942 gfx950"),
            ("gfx10-1-generic", "gfx1012"),
            ("gfx10-3-generic", "gfx1030"),
            ("gfx11-generic", "gfx1151"),
            ("gfx12-generic", "gfx1201"),
        ] {
            let found = gpus.split(' ').filter(|gpu| runs_on(target, gpu)).join(" ");
            assert_eq!(found, covered, "{target}");
        }
    }

    #[test]
    fn emulated_gpus_have_a_target_of_the_stack() {
        assert_eq!(
            targets("gfx90a,gfx942", "").emulated(),
            ["gfx942", "gfx90a"]
        );
        assert_eq!(targets("", "gfx908,gfx90a").emulated(), ["gfx90a"]);
        assert_eq!(targets("gfx950,gfx1201", "").emulated(), ["gfx950"]);
        assert_eq!(targets("gfx1100", "").emulated(), [""; 0]);
    }
}
