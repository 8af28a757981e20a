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

/// Has mpirun start every daemon through `agent` from the first host, and keep to `subnets`.
pub fn cluster_env(agent: &str, subnets: &str) -> Env {
    let settings = [
        ("OMPI_MCA_plm_rsh_agent", agent),
        ("PRTE_MCA_plm_ssh_agent", agent),
        ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
        ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
        ("OMPI_MCA_plm_rsh_num_concurrent", "4096"),
        ("PRTE_MCA_plm_ssh_num_concurrent", "4096"),
        ("SHELL", "/bin/bash"),
        ("OMPI_MCA_btl_tcp_if_include", subnets),
        ("OMPI_MCA_oob_tcp_if_include", subnets),
        ("PRTE_MCA_prte_if_include", subnets),
        // Under Slurm, /tmp is in the shared store.
        ("PRTE_MCA_prte_silence_shared_fs", "1"),
    ];
    settings
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Whether these arguments of mpirun's say where ranks go.
pub fn maps_ranks(args: &[String]) -> bool {
    let options = [
        "map-by",
        "N",
        "npernode",
        "pernode",
        "npersocket",
        "ppr",
        "bynode",
        "byslot",
        "rankfile",
        "rf",
    ];
    args.iter()
        .filter_map(|arg| {
            arg.strip_prefix('-')?
                .trim_start_matches('-')
                .split('=')
                .next()
        })
        .any(|name| options.contains(&name))
}

/// Docker's 64 MB is too little for Open MPI and RCCL. This is a ceiling, and costs nothing unused.
pub const SHARED_MEMORY: u64 = 16 << 30;
