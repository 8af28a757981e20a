//! What to start, and the argv that starts it as ranks.

use serde::{Deserialize, Serialize};

use super::{CONTROL_DIR, EMULATOR_DIR, LOADER_DIR, LOG_DIR};
use crate::error::{Error, Result};
use crate::mpi;
use crate::oci::image::Env;
use crate::recipe::bench::{LAUNCHER_FIELDS, MAX_RANKS, Mount};
use crate::text::shell_words;

pub const MAX_GPUS_PER_RANK: u32 = 256;

/// Holds the path of the library that puts the emulator in HIP's place, in an image that has it.
pub const EMULATOR: &str = "ROCSTACK_EMULATOR";

/// What to start, on any host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Without this, the command runs once and with no launcher.
    pub mpirun: Option<Mpirun>,
    pub env: Env,
    /// Variables whose values come from the caller's environment, and are never recorded.
    pub passed: Vec<String>,
    pub workdir: Option<String>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    pub memory: Option<u64>,
    pub wants_gpus: bool,
    /// With this, the GPUs that it wants are emulated.
    pub emulated: Option<EmulatedGpus>,
    /// Has the dynamic loader write what each rank loads to [`LOADER_DIR`].
    pub watch_loader: bool,
    /// Preloads the image's tracer.
    pub trace: bool,
    /// A profiler's argv, to go in front of each rank's.
    pub wrap: Vec<String>,
    /// Each rank sees only its own GPUs, so many of them.
    pub gpus_per_rank: Option<u32>,
    /// Has mpirun mark each line with its rank.
    pub tag_output: bool,
}

/// Those of each host. They are settled as the launch is fitted to its hosts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EmulatedGpus {
    pub count: u32,
    /// A comma list. A process gets the first for which it has code.
    pub gfx: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mpirun {
    pub ranks: u32,
    pub args: Vec<String>,
    /// Another launcher's argv, in place of mpirun and `args`.
    #[serde(default)]
    pub other: Option<Vec<String>>,
}

impl Launch {
    pub fn ranks(&self) -> u32 {
        self.mpirun.as_ref().map_or(1, |mpirun| mpirun.ranks)
    }

    pub fn wants_real_gpus(&self) -> bool {
        self.wants_gpus && self.emulated.is_none()
    }

    pub fn emulated_gpus(&self) -> Option<&EmulatedGpus> {
        self.emulated.as_ref().filter(|_| self.wants_gpus)
    }

    /// Refuses counts that no recipe or flag could have given.
    pub fn check(&self) -> Result<()> {
        let gpus = self.gpus_per_rank.unwrap_or(1);
        if (1..=MAX_RANKS).contains(&self.ranks()) && (1..=MAX_GPUS_PER_RANK).contains(&gpus) {
            return Ok(());
        }
        Err(Error::input(format!("a bench cannot have {} ranks of {gpus} GPUs each", self.ranks())))
    }

    fn other_launcher(&self) -> Option<&[String]> {
        self.mpirun.as_ref()?.other.as_deref()
    }

    /// Those of `hosts` that it runs on: without a launcher, the first alone.
    pub fn hosts_among<'a, T>(&self, hosts: &'a [T]) -> &'a [T] {
        if self.mpirun.is_some() { hosts } else { hosts.get(..1).unwrap_or_default() }
    }

    pub fn is_under_mpirun(&self) -> bool {
        self.mpirun.is_some() && self.other_launcher().is_none()
    }

    /// A launcher that is told its host's index, as torchrun is, has to be started on each.
    pub fn starts_on_each_host(&self) -> bool {
        self.other_launcher().into_iter().flatten().any(|word| word.contains("{HOST_INDEX}"))
    }

    pub fn uses_log_dir(&self) -> bool {
        self.trace
            || !self.wrap.is_empty()
            || self.env.values().chain(&self.argv).any(|text| text.contains(LOG_DIR))
    }

    /// Its own variables, and those passed through that the caller has.
    pub fn variables(&self) -> Env {
        let passed = self.passed.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        self.env.clone().into_iter().chain(passed).collect()
    }

    /// What each rank runs: the argv itself, unless it takes a shell that knows its rank.
    fn rank_command(&self) -> Vec<String> {
        let (rank, local_rank) = match self.other_launcher() {
            None => ("${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}", "OMPI_COMM_WORLD_LOCAL_RANK"),
            Some(_) => (
                "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${RANK:-0}}}",
                "${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-${LOCAL_RANK:-0}}}",
            ),
        };
        let mut script = String::new();
        if let Some(count) = self.gpus_per_rank {
            // Hidden from HIP alone, the other GPUs stay within RCCL's reach. rccl-tests would count by rank.
            let own = Vec::from_iter((0..count).map(|index| format!("$(({local_rank}*{count}+{index}))")));
            script += &format!("export HIP_VISIBLE_DEVICES={} NCCL_TESTS_DEVICE=0; ", own.join(","));
        }
        if !self.wrap.is_empty() {
            script +=
                &format!("export ROCSTACK_RANK_DIR={LOG_DIR}/rank-{rank}; mkdir -p $ROCSTACK_RANK_DIR; ");
        }
        if self.emulated_gpus().is_some() {
            // With an audit library, glibc sets thread-local storage aside before it knows how much is needed.
            script += &format!(
                "export LD_AUDIT=${EMULATOR}${{LD_AUDIT:+:$LD_AUDIT}} ROCSTACK_EMULATOR_DIR={EMULATOR_DIR} \
                 GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384${{GLIBC_TUNABLES:+:$GLIBC_TUNABLES}}; "
            );
        }
        if self.watch_loader {
            script += &format!("LD_DEBUG=libs LD_DEBUG_OUTPUT={LOADER_DIR}/{rank} ");
        }
        if self.trace {
            script += &format!(
                "ROCSTACK_TRACE_DIR={LOG_DIR} LD_PRELOAD=$ROCSTACK_TRACER${{LD_PRELOAD:+:$LD_PRELOAD}} "
            );
        }
        // mpirun splits at `:`, takes MCA options from anywhere, and strips quotes.
        let is_awkward = |word: &String| {
            word.is_empty()
                || word == ":"
                || word.contains('"')
                || word.starts_with('-') && word.ends_with("mca")
        };
        if script.is_empty() && !(self.is_under_mpirun() && self.argv.iter().any(is_awkward)) {
            return self.argv.clone();
        }
        let with_folder = |word: &String| {
            Vec::from_iter(word.split("{RANKDIR}").map(|piece| shell_words([piece])))
                .join("$ROCSTACK_RANK_DIR")
                + " "
        };
        script += &format!(
            "exec {}{}",
            String::from_iter(self.wrap.iter().map(with_folder)),
            shell_words(&self.argv)
        );
        vec!["bash".to_owned(), "-c".to_owned(), script]
    }

    /// The whole argv, on one host.
    pub fn command(&self) -> Vec<String> {
        self.command_on(&[], 0)
    }

    /// The whole argv on host `index` of a cluster with these `addresses`.
    pub fn command_on(&self, addresses: &[String], index: usize) -> Vec<String> {
        let rank = self.rank_command();
        let Some(Mpirun { ranks, args, other }) = &self.mpirun else { return rank };
        let alone = ["localhost".to_owned()];
        let hosts = if addresses.is_empty() { &alone } else { addresses };
        let per_host = *ranks as usize / hosts.len();
        let slots = Vec::from_iter(hosts.iter().map(|host| format!("{host}:{per_host}"))).join(",");
        if let Some(other) = other {
            let agent = if addresses.is_empty() {
                "/bin/false".to_owned()
            } else {
                format!("{CONTROL_DIR}/agent.sh")
            };
            let values: [&dyn ToString; LAUNCHER_FIELDS.len()] =
                [ranks, &per_host, &hosts.join(","), &slots, &hosts.len(), &index, &hosts[0], &agent];
            let fill = |word: &String| {
                let fields = LAUNCHER_FIELDS.iter().zip(values);
                fields.fold(word.clone(), |word, (field, value)| {
                    word.replace(&format!("{{{field}}}"), &value.to_string())
                })
            };
            return other.iter().map(fill).chain(rank).collect();
        }
        let mut argv = vec!["mpirun".to_owned(), "-np".to_owned(), ranks.to_string()];
        let mut roll_call = Vec::new();
        if !addresses.is_empty() {
            // A daemon that detached could not be followed, and would end its Slurm step.
            argv.extend(["--leave-session-attached".to_owned(), "--host".to_owned(), slots]);
            if !mpi::maps_ranks(args) {
                argv.extend(["--map-by".to_owned(), format!("ppr:{per_host}:node")]);
            }
            roll_call.push(format!("{CONTROL_DIR}/rank.sh"));
        }
        argv.extend(self.tag_output.then(|| "--tag-output".to_owned()));
        let exports = self.variables().into_keys().flat_map(|name| ["-x".to_owned(), name]);
        argv.into_iter().chain(args.clone()).chain(exports).chain(roll_call).chain(rank).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::split_words;

    fn command(other: Option<&str>, addresses: &[String]) -> String {
        let mpirun =
            Mpirun { ranks: 4, args: vec!["-q".into()], other: other.map(|text| split_words(text).unwrap()) };
        let launch = Launch {
            argv: vec!["train".into(), "{RANKS}".into()],
            mpirun: Some(mpirun),
            ..Launch::default()
        };
        launch.command_on(addresses, 1).join(" ")
    }

    #[test]
    fn a_launcher_gets_the_hosts_and_the_command_does_not() {
        let hosts = ["a", "b"].map(String::from);
        assert_eq!(command(None, &[]), "mpirun -np 4 -q train {RANKS}");
        assert_eq!(
            command(None, &hosts),
            "mpirun -np 4 --leave-session-attached --host a:2,b:2 --map-by ppr:2:node -q /rocstack/control/rank.sh train {RANKS}"
        );
        let every_field = LAUNCHER_FIELDS.map(|field| format!("{{{field}}}")).join(" ");
        assert_eq!(
            command(Some(&every_field), &hosts),
            "4 2 a,b a:2,b:2 2 1 a /rocstack/control/agent.sh train {RANKS}"
        );
    }
}
