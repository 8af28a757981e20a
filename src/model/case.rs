//! A case: one command of a suite, as its recipe declares it and as the run asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::Expect;
use super::launch::Launch;
use super::metric::MetricSpec;
use super::point::Point;
use super::workload::{Placement, Workload};

/// Names a case. All repeats of a case share one ID.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct CaseId {
    pub suite: String,
    pub bin: String,
    /// The values of the variables that its suite sweeps.
    #[serde(default)]
    pub sweep: Point,
}

impl Display for CaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} / {}", self.suite, self.sweep.after(&self.bin))
    }
}

/// A case is never changed once it is made. What depends on the hosts or the image is in a [`PlacedCase`].
#[derive(Clone, Debug)]
pub struct Case {
    pub id: CaseId,
    /// Counts from 1 under `--repeat`.
    pub repeat: u32,
    /// The section and the suite, with no flag.
    pub declared: Arc<Workload>,
    /// The section, the suite and the flags. This is what runs.
    pub asked: Arc<Workload>,
    pub judge: String,
    /// The suite is one of `--matrix`, and not the recipe's own.
    pub is_from_matrix: bool,
    /// The flags and keys that were given and cannot apply to this case.
    pub ignored: Vec<&'static str>,
}

impl Case {
    pub fn title(&self) -> String {
        if self.repeat > 1 {
            format!("{} #{}", self.id, self.repeat)
        } else {
            self.id.to_string()
        }
    }

    /// A copy that runs `asked`, for a command that chooses ranks or limits itself.
    pub fn with(&self, asked: Workload) -> Self {
        Self {
            asked: asked.into(),
            ..self.clone()
        }
    }

    pub fn expect(&self) -> &Expect {
        static NOTHING: LazyLock<Expect> = LazyLock::new(Expect::default);
        self.asked.settings.expect.as_ref().unwrap_or(&NOTHING)
    }

    pub fn metrics(&self) -> &BTreeMap<String, MetricSpec> {
        static NONE: BTreeMap<String, MetricSpec> = BTreeMap::new();
        self.asked.settings.metrics.as_ref().unwrap_or(&NONE)
    }

    pub fn is_optional(&self) -> bool {
        self.asked.settings.optional == Some(true)
    }
}

/// A case as it runs on some hosts, in some image.
pub struct PlacedCase {
    pub case: Case,
    pub placement: Placement,
    pub launch: Launch,
    /// The flags that made the case easier than its recipe declares.
    pub overrides: BTreeSet<String>,
}
