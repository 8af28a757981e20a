//! What each MPI needs to be told before it will run in a container.

use crate::model::launch::Mpi;
use crate::oci::image::{Env, parse_env};

/// Docker's 64 MB is too little for Open MPI and RCCL. This is a ceiling, and costs nothing unused.
pub const SHARED_MEMORY: u64 = 16 << 30;

/// Shell text for a rank's number among all ranks, and among those of its host, under any launcher.
pub const RANK: &str = "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${RANK:-0}}}";
pub const LOCAL_RANK: &str = "${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-${LOCAL_RANK:-0}}}";

/// Identifies an MPI by what `mpirun --version` prints.
pub fn identify(version: &str) -> Mpi {
    if version.contains("HYDRA") {
        return Mpi::Mpich;
    }
    if version.contains("Intel(R) MPI") {
        return Mpi::Intel;
    }
    let major = version
        .split_once("(Open MPI) ")
        .or_else(|| version.split_once("(OpenRTE) "))
        .and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    match major {
        Some(..=4) => Mpi::OpenMpi4,
        Some(5) => Mpi::OpenMpi5,
        Some(_) => Mpi::OpenMpi6,
        None => Mpi::Unknown,
    }
}

/// Lets mpirun run as root, and with no ssh. As variables, these also reach an mpirun that a script starts.
/// Without `mpi`, the variables suit every MPI.
pub fn container_env(mpi: Option<Mpi>) -> Env {
    let mut env = Env::new();
    if !mpi.is_some_and(Mpi::has_hydra) {
        env.extend(parse_env([
            "OMPI_ALLOW_RUN_AS_ROOT=1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
            // mpirun can lose its own notice of an MPI_Abort, and exits with 0 if that was the error code.
            "OMPI_MCA_opal_abort_print_stack=1",
        ]));
    }
    if matches!(mpi, None | Some(Mpi::OpenMpi4 | Mpi::Unknown)) {
        // Open MPI 4 starts not even a local rank unless it finds one of these programs.
        env.insert("OMPI_MCA_plm_rsh_agent".into(), "ssh : rsh : false".into());
    }
    env
}

/// For a container with no `SYS_PTRACE`, whose ranks may not read each other's memory. Open MPI 4 would try, and
/// print an error for each large message.
pub fn env_without_ptrace(mpi: Option<Mpi>) -> Env {
    match mpi {
        Some(Mpi::OpenMpi4) => parse_env(["OMPI_MCA_btl_vader_single_copy_mechanism=none"]),
        _ => Env::new(),
    }
}

/// Lets mpirun start more ranks than there are cores. In Open MPI 5, that also turns all binding off.
pub fn oversubscribe_env(mpi: Option<Mpi>) -> Env {
    const IN_4: &str = "OMPI_MCA_rmaps_base_oversubscribe=1";
    const IN_5: &str = "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe";
    match mpi {
        None | Some(Mpi::Unknown) => parse_env([IN_4, IN_5]),
        Some(Mpi::OpenMpi4) => parse_env([IN_4]),
        Some(Mpi::OpenMpi5) => parse_env([IN_5]),
        Some(Mpi::OpenMpi6) => parse_env(["PRTE_MCA_mapby=:oversubscribe"]),
        Some(Mpi::Mpich | Mpi::Intel) => Env::new(),
    }
}

/// Has mpirun start every daemon through `agent` from the first host, and keep to `subnets`.
pub fn cluster_env(mpi: Option<Mpi>, agent: &str, subnets: &str) -> Env {
    let mut settings = match mpi {
        Some(Mpi::Mpich | Mpi::Intel) => return Env::new(),
        Some(Mpi::OpenMpi4) => vec![
            ("OMPI_MCA_plm_rsh_agent", agent),
            ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
            ("OMPI_MCA_plm_rsh_num_concurrent", "4096"),
            ("OMPI_MCA_oob_tcp_if_include", subnets),
        ],
        None | Some(Mpi::OpenMpi5 | Mpi::OpenMpi6 | Mpi::Unknown) => vec![
            ("PRTE_MCA_plm_ssh_agent", agent),
            ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
            ("PRTE_MCA_plm_ssh_num_concurrent", "4096"),
            ("PRTE_MCA_prte_if_include", subnets),
            // Under Slurm, /tmp is in the shared store.
            ("PRTE_MCA_prte_silence_shared_fs", "1"),
        ],
    };
    settings.extend([
        ("SHELL", "/bin/bash"),
        ("OMPI_MCA_btl_tcp_if_include", subnets),
    ]);
    settings
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Whether these arguments of Open MPI's mpirun say where ranks go.
pub fn maps_ranks(args: &[String]) -> bool {
    let options = [
        "map-by",
        "mapby",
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_mpirun_is_known_by_its_version() {
        for (version, expected) in [
            ("mpirun.openmpi (OpenRTE) 4.1.4", Mpi::OpenMpi4),
            ("mpirun (Open MPI) 4.1.7a1", Mpi::OpenMpi4),
            ("noise\nmpirun (Open MPI) 5.0.7\n", Mpi::OpenMpi5),
            ("mpirun (Open MPI) 6.0.0rc2", Mpi::OpenMpi6),
            ("HYDRA build details:\n Version: 4.0.2", Mpi::Mpich),
            (
                "Intel(R) MPI Library for Linux* OS, Version 2021.16",
                Mpi::Intel,
            ),
            ("mpirun (IBM Spectrum MPI) 10.4", Mpi::Unknown),
        ] {
            assert_eq!(identify(version), expected, "{version}");
        }
    }
}
