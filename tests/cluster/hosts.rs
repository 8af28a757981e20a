//! The hosts that `scripts/test cluster` has made, and a stack to run on them.

use std::process::Child;

use crate::support::{Project, Ran, fixtures, wait_until};

pub fn setting(name: &str) -> String {
    std::env::var(format!("ROCSTACK_TEST_{name}")).expect("scripts/test cluster runs these tests")
}

pub fn socket(node: u8) -> String {
    format!("unix://{}/node{node}.sock", setting("HOSTS"))
}

pub fn address(node: u8) -> String {
    format!("{}.{node}", setting("SUBNET"))
}

/// node1 by its socket, node2 through sshd and node3 through TLS.
pub fn all_three() -> String {
    format!("--hosts {},node2,tcp://{}:2376", socket(1), address(3))
}

pub fn docker(node: u8, arguments: &str) -> String {
    Project::new().sh(&format!("docker --host {} {arguments}", socket(node)))
}

pub fn restart_engine(node: u8, signal: &str) {
    let (shell, daemon) = (
        Project::new(),
        format!("{}/dockerd-node{node}", setting("HOSTS")),
    );
    let pid = shell.sh(&format!("cat {daemon}.pid"));
    shell.sh(&format!("kill -{signal} {pid}"));
    wait_until("the engine has stopped", || {
        shell
            .sh(&format!("ps -o stat= -p {pid} | grep -v Z || true"))
            .is_empty()
    });
    shell.sh(&format!(
        "setsid {daemon} >>{daemon}.log 2>&1 & echo $! >{daemon}.pid"
    ));
    let ask = format!("docker --host {} info", socket(node));
    wait_until("the engine is back", || {
        shell.command(&ask).output().unwrap().status.success()
    });
}

/// The containers and volumes on all engines.
pub fn leftovers() -> String {
    (1..=3)
        .flat_map(|node| {
            [
                docker(node, "ps --all --quiet"),
                docker(node, "volume ls --quiet"),
            ]
        })
        .collect()
}

/// A host's port on the switch, which drops all that comes to it until this is dropped.
pub struct Cut(u8);

impl Cut {
    pub fn off(node: u8) -> Self {
        Project::new().sh(&format!(
            "ip -n {} link set node{node} nomaster",
            setting("SWITCH")
        ));
        Self(node)
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        Project::new().sh(&format!(
            "ip -n {} link set node{} master switch",
            setting("SWITCH"),
            self.0
        ));
    }
}

/// With `faults` on 3 ranks, rank 2 is on node3. `picky` fails on node2, and in its Pods.
pub fn project() -> Project {
    let bench = r#"  env: {OMPI_MCA_mpi_yield_when_idle: "1"}
  suites:
    - name: all-reduce
      command: collbench all_reduce --backend mpi -b 1K -e 64K -f 4 -n 2 -w 1
      judge: rccl-tests
      expect: {libraries: {libmpi.so: runtime}}
    - name: rccl
      command: collbench all_reduce --backend rccl -b 1K -e 256K -f 16 -n 1
      judge: rccl-tests
      gpus: 2
      optional: true
      expect: {libraries: {librccl.so: runtime}}
    - {name: hang, command: faults hang, ranks: 3, kill_after: 5s}
    - {name: hog, command: faults hog, ranks: 3, memory: 300M}
    - {name: survivor, command: [bash, -c, 'head -c 400M /dev/zero | tail; true'], launcher: none, memory: 200M}
    - name: files
      command: [bash, -c, 'echo $RANK >{LOGDIR}/rank-$RANK; echo $HOSTNAME >made.txt']
      artifacts: [made.txt]
    - {name: picky, command: [bash, -c, '[[ $HOSTNAME != node2 ]] && ! grep -qF 10.244.2. /proc/net/fib_trie'], ranks: 3}
    - {name: needs-gpus, command: "true", gpus: 2}
    - name: apart
      launcher: [bash, -c, 'for host in $(echo {HOSTS} | tr , " "); do {AGENT} $host "$@"; done', loop]
      command: collbench all_reduce --backend mpi -b 1K -e 4K -f 4
      judge: rccl-tests
    - name: each
      launcher: env PLACE={HOST_INDEX}/{HOST_COUNT}@{FIRST_HOST}x{RANKS_PER_HOST}
      command: [bash, -c, 'echo $HOSTNAME $PLACE']
    - name: hasty
      launcher: [bash, -c, 'for host in $(echo {HOSTS} | tr , " "); do {AGENT} $host "$@" & done; sleep 2', loop]
      command: sleep 99
    - {name: prying, command: "ln -s /etc out", artifacts: [out/passwd, ../../../../../../../../../etc/passwd], launcher: none}
    - {name: idle, launcher: "true {HOSTS}", command: "true"}"#;
    fixtures::mpi_project("", bench)
        .with_env("ROCSTACK_HOST_SILENCE_LIMIT", "8s")
        .with_env("DOCKER_CERT_PATH", setting("HOSTS") + "/certs")
}

/// Starts the suite `hang`, and waits until it does.
pub fn hanging(project: &Project, out: &str, start: impl FnOnce(&str) -> Child) -> Child {
    let run = start(&format!("--json --suite hang --out {out}"));
    let log = project.path(out).join("logs/01-hang-faults.log");
    wait_until("the bench hangs", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("hanging"))
    });
    run
}

pub fn finish(run: Child) -> Ran {
    run.wait_with_output().unwrap().into()
}
