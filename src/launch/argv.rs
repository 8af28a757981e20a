//! The argv that starts a launch: the launcher's words, and then what each rank runs.

use itertools::Itertools;

use super::{CONTROL_DIR, EMULATOR_DIR, LOADER_DIR, LOG_DIR};
use crate::host::Host;
use crate::model::bench::LAUNCHER_FIELDS;
use crate::model::launch::{Launch, Mpi, Mpirun};
use crate::oci::image::Env;
use crate::runtime::mpi::{self, LOCAL_RANK, RANK};
use crate::text::shell_words;

/// Holds the path of the library that puts the emulator in HIP's place, in an image that has it.
pub const EMULATOR: &str = "ROCSTACK_EMULATOR";

pub fn uses_log_dir(launch: &Launch) -> bool {
    let mut texts = launch.env.values().chain(&launch.argv);
    launch.trace || !launch.wrap.is_empty() || texts.any(|text| text.contains(LOG_DIR))
}

/// A launch's own variables, and those passed through that the caller has.
pub fn variables(launch: &Launch) -> Env {
    let mut env = launch.env.clone();
    for name in &launch.passed {
        if let Ok(value) = std::env::var(name) {
            env.insert(name.clone(), value);
        }
    }
    env
}

/// The addresses by which a cluster's hosts reach each other. A host that stands alone has none.
pub(super) fn addresses(hosts: &[Host]) -> Vec<String> {
    let interfaces = hosts.iter().filter_map(|host| host.interface.as_ref());
    interfaces
        .map(|interface| interface.address.to_string())
        .collect()
}

/// Whether each host has a core for each of its ranks. False with no hosts, or unknown cores.
pub(super) fn has_enough_cores(launch: &Launch, hosts: &[Host]) -> bool {
    let fewest = hosts
        .iter()
        .map(|host| host.info.summary.cores)
        .min()
        .flatten();
    fewest.is_some_and(|cores| launch.ranks() <= cores.saturating_mul(hosts.len() as u32))
}

/// The whole argv on `hosts[index]`.
pub fn command(launch: &Launch, hosts: &[Host], index: usize) -> Vec<String> {
    let has_enough_cores = has_enough_cores(launch, hosts);
    command_at(launch, &addresses(hosts), index, has_enough_cores)
}

fn command_at(
    launch: &Launch,
    addresses: &[String],
    index: usize,
    has_enough_cores: bool,
) -> Vec<String> {
    let mut argv = match &launch.mpirun {
        None => Vec::new(),
        Some(Mpirun {
            other: Some(launcher),
            ranks,
            ..
        }) => other_launcher(launcher, *ranks, addresses, index),
        Some(mpirun) if launch.mpi.is_some_and(Mpi::has_hydra) => hydra(launch, mpirun, addresses),
        Some(mpirun) if launch.mpi == Some(Mpi::Unknown) => {
            [mpirun_np(mpirun), mpirun.args.clone()].concat()
        }
        Some(mpirun) => open_mpi(launch, mpirun, addresses, has_enough_cores),
    };
    if launch.is_under_mpirun() && !addresses.is_empty() {
        argv.push(format!("{CONTROL_DIR}/rank.sh"));
    }
    argv.extend(rank_command(launch));
    argv
}

fn mpirun_np(mpirun: &Mpirun) -> Vec<String> {
    vec!["mpirun".into(), "-np".into(), mpirun.ranks.to_string()]
}

fn open_mpi(
    launch: &Launch,
    mpirun: &Mpirun,
    addresses: &[String],
    has_enough_cores: bool,
) -> Vec<String> {
    let mut argv = mpirun_np(mpirun);
    if !addresses.is_empty() {
        let per_host = mpirun.ranks as usize / addresses.len();
        // A daemon that detached could not be followed, and would end its Slurm step.
        argv.push("--leave-session-attached".to_owned());
        // Open MPI 5 gives its own host no slots if that is named by an address.
        let mut names = addresses.to_vec();
        names[0] = "localhost".to_owned();
        argv.extend(["--host".to_owned(), host_slots(&names, per_host)]);
        // The default mapping wants a core for each rank.
        if !has_enough_cores && !mpi::maps_ranks(&mpirun.args) {
            argv.extend(["--map-by".to_owned(), format!("ppr:{per_host}:node")]);
        }
    }
    if launch.tag_output {
        argv.push("--tag-output".to_owned());
    }
    argv.extend_from_slice(&mpirun.args);
    for name in variables(launch).into_keys() {
        argv.extend(["-x".to_owned(), name]);
    }
    argv
}

fn hydra(launch: &Launch, mpirun: &Mpirun, addresses: &[String]) -> Vec<String> {
    let mut argv = vec!["mpirun".to_owned()];
    if let Some(first) = addresses.first() {
        let per_host = mpirun.ranks as usize / addresses.len();
        let agent = format!("{CONTROL_DIR}/rsh.sh");
        let options = if launch.mpi == Some(Mpi::Intel) {
            let hosts = addresses.join(",");
            format!(
                "-bootstrap ssh -bootstrap-exec {agent} -localhost {first} -hosts {hosts} -ppn {per_host}"
            )
        } else {
            let slots = host_slots(addresses, per_host);
            format!("-launcher ssh -launcher-exec {agent} -localhost {first} -hosts {slots}")
        };
        argv.extend(options.split(' ').map(String::from));
        // Each host's container has the variables already, with that host's own values.
        argv.push("-genvnone".to_owned());
    }
    if launch.tag_output {
        // Imitate Open MPI's tags.
        argv.extend(["-prepend-pattern", "[0,%r]<stdout>: "].map(String::from));
    }
    argv.extend_from_slice(&mpirun.args);
    argv.extend(["-np".to_owned(), mpirun.ranks.to_string()]);
    argv
}

/// The recipe's own launcher, with its fields filled in.
fn other_launcher(
    launcher: &[String],
    ranks: u32,
    addresses: &[String],
    index: usize,
) -> Vec<String> {
    let (hosts, agent) = match addresses {
        [] => (vec!["localhost".to_owned()], "/bin/false".to_owned()),
        _ => (addresses.to_vec(), format!("{CONTROL_DIR}/rsh.sh")),
    };
    let per_host = ranks as usize / hosts.len();
    let values: [String; LAUNCHER_FIELDS.len()] = [
        ranks.to_string(),
        per_host.to_string(),
        hosts.join(","),
        host_slots(&hosts, per_host),
        hosts.len().to_string(),
        index.to_string(),
        hosts[0].clone(),
        agent,
    ];
    let mut argv = launcher.to_vec();
    for word in &mut argv {
        for (field, value) in LAUNCHER_FIELDS.iter().zip(&values) {
            *word = word.replace(&format!("{{{field}}}"), value);
        }
    }
    argv
}

/// "a:8,b:8".
fn host_slots(hosts: &[String], per_host: usize) -> String {
    hosts
        .iter()
        .map(|host| format!("{host}:{per_host}"))
        .join(",")
}

/// What each rank runs: the program itself, or a shell that sets the rank up and then execs it.
fn rank_command(launch: &Launch) -> Vec<String> {
    let mut script = rank_setup(launch);
    let needs_shell =
        launch.is_under_mpirun() && launch.argv.iter().any(|word| confuses_mpirun(word));
    if script.is_empty() && !needs_shell {
        return launch.argv.clone();
    }
    script += "exec ";
    for word in &launch.wrap {
        script += &word
            .split("{RANKDIR}")
            .map(|piece| shell_words([piece]))
            .join("$ROCSTACK_RANK_DIR");
        script.push(' ');
    }
    script += &shell_words(&launch.argv);
    vec!["bash".to_owned(), "-c".to_owned(), script]
}

/// mpirun splits its command at `:`, takes MCA options from anywhere in it, and strips quotes.
fn confuses_mpirun(word: &str) -> bool {
    word.is_empty()
        || word == ":"
        || word.contains('"')
        || word.starts_with('-') && word.ends_with("mca")
}

/// Shell text for the variables that differ by rank, or that mpirun itself must not have.
fn rank_setup(launch: &Launch) -> String {
    let mut script = String::new();
    if let Some(count) = launch.gpus_per_rank {
        // The other GPUs are hidden from HIP alone, so RCCL can still reach them. Without NCCL_TESTS_DEVICE,
        // rccl-tests would choose a device by its rank.
        let own = (0..count)
            .map(|index| format!("$(({LOCAL_RANK}*{count}+{index}))"))
            .join(",");
        script += &format!("export HIP_VISIBLE_DEVICES={own} NCCL_TESTS_DEVICE=0; ");
    }
    if !launch.wrap.is_empty() {
        script += &format!(
            "export ROCSTACK_RANK_DIR={LOG_DIR}/rank-{RANK}; mkdir -p $ROCSTACK_RANK_DIR; "
        );
    }
    if launch.emulated_gpus().is_some() {
        // With an audit library, glibc sets thread-local storage aside before it knows how much is needed.
        script += &format!(
            "export LD_AUDIT=${EMULATOR}${{LD_AUDIT:+:$LD_AUDIT}} ROCSTACK_EMULATOR_DIR={EMULATOR_DIR} \
             GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384${{GLIBC_TUNABLES:+:$GLIBC_TUNABLES}}; "
        );
    }
    if launch.watch_loader {
        script += &format!("LD_DEBUG=libs LD_DEBUG_OUTPUT={LOADER_DIR}/{RANK} ");
    }
    if launch.trace {
        script += &format!(
            "ROCSTACK_TRACE_DIR={LOG_DIR} LD_PRELOAD=$ROCSTACK_TRACER${{LD_PRELOAD:+:$LD_PRELOAD}} "
        );
    }
    script
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::split_words;

    fn launch(other: Option<&str>) -> Launch {
        let mpirun = Mpirun {
            ranks: 4,
            args: vec!["-q".into()],
            other: other.map(|text| split_words(text).unwrap()),
        };
        Launch {
            argv: vec!["train".into(), "{RANKS}".into()],
            mpirun: Some(mpirun),
            ..Launch::default()
        }
    }

    fn on_two_hosts(launch: &Launch, has_enough_cores: bool) -> String {
        command_at(launch, &["a", "b"].map(String::from), 1, has_enough_cores).join(" ")
    }

    #[test]
    fn a_launcher_gets_the_hosts_and_the_command_does_not() {
        assert_eq!(
            command_at(&launch(None), &[], 0, true).join(" "),
            "mpirun -np 4 -q train {RANKS}"
        );
        assert_eq!(
            on_two_hosts(&launch(None), true),
            "mpirun -np 4 --leave-session-attached --host localhost:2,b:2 -q /rocstack/control/rank.sh train {RANKS}"
        );
        let every_field = LAUNCHER_FIELDS
            .map(|field| format!("{{{field}}}"))
            .join(" ");
        assert_eq!(
            on_two_hosts(&launch(Some(&every_field)), true),
            "4 2 a,b a:2,b:2 2 1 a /rocstack/control/rsh.sh train {RANKS}"
        );
    }

    #[test]
    fn ranks_are_mapped_only_if_they_outnumber_the_cores() {
        assert!(on_two_hosts(&launch(None), false).contains("--map-by ppr:2:node"));
    }

    #[test]
    fn only_open_mpi_gets_open_mpis_options() {
        for (mpi, expected) in [
            (Mpi::Mpich, "mpirun -q -np 4 train {RANKS}"),
            (Mpi::Intel, "mpirun -q -np 4 train {RANKS}"),
            (Mpi::Unknown, "mpirun -np 4 -q train {RANKS}"),
        ] {
            let mut launch = Launch {
                mpi: Some(mpi),
                ..launch(None)
            };
            launch.env.insert("A".into(), "1".into());
            assert_eq!(command_at(&launch, &[], 0, false).join(" "), expected);
        }
    }
}
