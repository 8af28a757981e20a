//! What a case's verdict rests on.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One claim that a case had to prove, and whether it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub claim: String,
    pub result: ProofResult,
    pub evidence: String,
    /// Why the case may pass though this claim was not checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<Exception>,
}

/// Whether a claim held. The values go from the best to the worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum ProofResult {
    Held,
    #[serde(rename = "not checked")]
    NotChecked,
    Broken,
}

/// Every reason for which a case may pass with a claim that was not checked.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Exception {
    /// A speed limit under `--emulate`.
    Emulated,
    /// A network transport on one host.
    OneHost,
    /// What only a look inside the processes could show, where they allow none.
    Unwatched,
}

impl Exception {
    /// The flag that makes `push --passed` accept this exception.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Emulated => "--allow-emulated",
            Self::OneHost => "--allow-one-host",
            Self::Unwatched => "--allow-unwatched",
        }
    }
}

impl Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.claim, self.evidence)
    }
}
