//! What Open MPI needs to be told before it will run in a container.

use crate::oci::image::{Env, parse_env};

/// Lets mpirun run as root and with more ranks than cores, in Open MPI 4 and 5.
/// As variables, these also reach an mpirun that a script or a check starts.
pub fn container_env() -> Env {
    parse_env([
        "OMPI_ALLOW_RUN_AS_ROOT=1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
        "OMPI_MCA_rmaps_base_oversubscribe=1",
        "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    ])
}

/// Docker's 64 MB is too little for Open MPI and RCCL. This is a ceiling, and costs nothing unused.
pub const SHARED_MEMORY: u64 = 16 << 30;
