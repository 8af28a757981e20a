//! A folder with a recipe and a store of its own, in which rocstack is run.

pub mod fixtures;
pub mod gateway;
pub mod runtimes;
pub mod servers;
pub mod tokens;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use self::runtimes::On;

pub const ROCSTACK: &str = env!("CARGO_BIN_EXE_rocstack");

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub struct Project {
    root: tempfile::TempDir,
    pub store: PathBuf,
    env: Vec<(String, String)>,
    pub on: On,
    program: PathBuf,
}

impl Project {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("project")).unwrap();
        Self {
            store: root.path().join("store"),
            on: On::current(),
            program: On::current().program(root.path()),
            root,
            env: Vec::new(),
        }
    }

    /// With `r.yaml`: the tiny base, and then `rest`.
    pub fn tiny(rest: &str) -> Self {
        let project = Self::new();
        project.recipe(rest);
        project
    }

    pub fn recipe(&self, rest: &str) {
        let mut base = fixtures::tiny_base().to_owned();
        // Another user may not be able to read the checkout.
        if matches!(self.on, On::Subordinate | On::OneUid) {
            base = self.root.path().join("tiny-base.tar");
            fs::copy(fixtures::tiny_base(), &base).unwrap();
        }
        self.write(
            "r.yaml",
            format!("schema: 1\nbase: {{rootfs: {base:?}}}\n{rest}\n"),
        );
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<Path>) -> Self {
        self.env
            .push((name.to_owned(), value.as_ref().display().to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("project").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Waits until a file that some job writes has `text` in it.
    #[track_caller]
    pub fn wait_for(&self, name: &str, text: &str) {
        wait_until(&format!("{name} has {text:?}"), || {
            fs::read_to_string(self.path(name)).is_ok_and(|written| written.contains(text))
        });
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} has no {from}");
        self.write(name, text.replace(from, to));
    }

    /// A shell script in the project, with `$ROCSTACK` and rocstack's environment.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(self.path(""));
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("ROCSTACK_") && !name.starts_with("ROCSTACK_APT"))
        {
            command.env_remove(name);
        }
        command
            .env_remove("GITHUB_STEP_SUMMARY")
            .env_remove("ROCR_VISIBLE_DEVICES")
            .env_remove("HIP_VISIBLE_DEVICES");
        // No test may depend on the GPUs of the machine that runs it.
        command
            .env("ROCSTACK_HOST_ROOT", self.root.path())
            .env("ROCSTACK_LEASE_DIR", self.root.path().join("leases"));
        command
            .envs((self.on != On::Docker).then_some(("ROCSTACK_RUNTIME", "native")))
            .env("ROCSTACK", &self.program)
            .env("ROCSTACK_HOME", &self.store)
            .envs(fixtures::GIT_IDENTITY)
            .envs(self.env.clone());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The output of a script that must succeed.
    pub fn sh(&self, script: &str) -> String {
        Ran::from(self.command(script).output().unwrap())
            .code(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// `arguments` are as a shell reads them.
    pub fn spawn(&self, arguments: &str) -> Child {
        self.command(&format!("exec \"$ROCSTACK\" {arguments}"))
            .spawn()
            .unwrap()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.spawn(arguments).wait_with_output().unwrap().into()
    }

    /// Runs rocstack as the user 4321, who has no name, and a store of its own.
    pub fn run_as_stranger(&self, arguments: &str) -> Ran {
        let script = format!(
            r#"as_root=$([ $UID = 0 ] || echo sudo); socket=${{DOCKER_HOST-/var/run/docker.sock}}
            cp "$ROCSTACK" .; chmod a+rwx . ..
            stranger() {{
              $as_root setpriv --reuid 4321 --regid 4321 --groups $(stat -c %g ${{socket#unix://}}) \
                env HOME=$PWD USER=stranger ROCSTACK_HOME=$PWD/own ./rocstack "$@"
            }}
            trap 'stranger gc --max-size 0 &>/dev/null; $as_root chown -R $UID own' EXIT
            stranger {arguments}"#
        );
        self.command(&script).output().unwrap().into()
    }

    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("--json {arguments}")).code(0).json()
    }

    /// The layers that a build of `r.yaml` built, by name.
    pub fn built(&self, flags: &str) -> Vec<String> {
        with_status(&self.json(&format!("build r.yaml {flags}")), "built")
    }

    pub fn digest(&self, flags: &str) -> String {
        self.json(&format!("build r.yaml {flags}"))["image"]["config_digest"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The output of a script in the image of `r.yaml`.
    pub fn inside(&self, flags: &str, script: &str) -> String {
        self.run(&format!(
            "exec r.yaml {flags} -- bash -euc {}",
            shlex::try_quote(script).unwrap()
        ))
        .code(0)
        .stdout
        .trim()
        .to_owned()
    }

    /// Replays the failed run in `out`, whose image must be built again and be the same.
    #[track_caller]
    pub fn assert_replay_rebuilds(&self, flags: &str) {
        let ran = self.run(&format!("replay out --json --out again {flags}"));
        let result = ran.code(1).says("running its script").json();
        assert!(result["same_image"] == true && result["reproduced"] == true);
    }

    fn store_id(&self) -> String {
        let header: Value =
            serde_json::from_slice(&fs::read(self.store.join("store.json")).unwrap()).unwrap();
        header["id"].as_str().unwrap().to_owned()
    }

    /// The containers and volumes of jobs, on the engine, that carry this store's label. Natively, those are the jobs'
    /// folders, and any mount or process that has no job.
    pub fn leftovers(&self) -> Vec<String> {
        if self.on != On::Docker {
            let jobs = r#"$([ $UID = 0 ] || echo sudo) find "$ROCSTACK_HOME" -path '*/native-*/jobs/[!.]*' -prune -print
                grep -F "$ROCSTACK_HOME/" /proc/mounts || true"#;
            let mut left = Vec::from_iter(self.sh(jobs).lines().map(String::from));
            left.extend(self.running_containers().into_iter().skip(left.len()));
            return left;
        }
        let format =
            r#"--filter label=dev.rocstack.owner --format '{{.Label "dev.rocstack.owner"}}'"#;
        let (owners, own) = (
            self.sh(&format!(
                "docker ps --all {format}; docker volume ls {format}"
            )),
            self.store_id() + "/",
        );
        owners
            .lines()
            .filter(|owner| owner.starts_with(&own))
            .map(String::from)
            .collect()
    }

    /// The ids of this store's containers that run.
    pub fn running_containers(&self) -> Vec<String> {
        if !self.store.join("store.json").exists() {
            return Vec::new();
        }
        if self.on != On::Docker {
            let first_processes = r#"for pid in $(pgrep --exact docker-init); do
                ! grep -qsF "$ROCSTACK_HOME/" /proc/$pid/mountinfo || echo $pid; done"#;
            return self.sh(first_processes).lines().map(String::from).collect();
        }
        let all = self.sh(r#"docker ps --format '{{.ID}} {{.Label "dev.rocstack.owner"}}'"#);
        let own = format!(" {}/", self.store_id());
        all.lines()
            .filter_map(|line| Some(line.split_once(&own)?.0.to_owned()))
            .collect()
    }

    /// Removes from the engine, behind rocstack's back, the images that this store has loaded.
    pub fn remove_images(&self) {
        if self.on != On::Docker {
            self.sh(r#"$([ $UID = 0 ] || echo sudo) rm -rf "$ROCSTACK_HOME"/native-*"#);
            return;
        }
        let own = format!("store-{}", self.store_id());
        self.sh(&format!(
            r#"all=$(docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}')
            for short in $(grep -o '{own}:.\{{12\}}' <<<"$all" | cut -d : -f 2); do
              grep -e "{own}:$short" -e "rocstack/[a-z-]*:$short$" <<<"$all"
            done | while read -r tag; do
              # Another test may move `latest` at any time.
              docker inspect --format '{{{{join .RepoTags "\n"}}}}' $tag | grep '^rocstack/.*:latest$' | xargs -r docker rmi || true
              docker rmi $tag
            done"#
        ));
    }

    /// The containerd store wants a layer's blob once, unless some other image has brought it.
    pub fn assert_base_is_not_copied_without_need(&self, larger_than: &str) {
        let copies = self
            .sh(&format!(
                r#"find "$ROCSTACK_HOME/blobs" -size +{larger_than}"#
            ))
            .lines()
            .count();
        assert!(
            copies
                <= self
                    .sh("docker info")
                    .contains("io.containerd.snapshotter")
                    .into()
        );
    }

    pub fn is_on_podman(&self) -> bool {
        self.on == On::Docker && self.sh("docker version").contains("Podman")
    }

    pub fn blob(&self, digest: &Value) -> PathBuf {
        self.store
            .join("blobs")
            .join(digest.as_str().unwrap().replace(':', "/"))
    }

    /// Leaves the store, and the engine, as if nothing had been built.
    pub fn forget(&self) {
        self.run("gc --max-size 0").code(0);
        fs::remove_dir_all(&self.store).unwrap();
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.store.starts_with(self.root.path())
            && self.store.exists()
            && !std::thread::panicking()
        {
            self.run("gc --max-size 0");
        }
    }
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            status: output.status.code(),
            stdout,
            stderr,
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn code(self, expected: i32) -> Self {
        assert_eq!(
            self.status,
            Some(expected),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}

pub fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn with_status(result: &Value, status: &str) -> Vec<String> {
    let layers = list(&result["layers"])
        .iter()
        .filter(|layer| layer["status"] == status);
    layers
        .map(|layer| layer["name"].as_str().unwrap().to_owned())
        .collect()
}

pub fn layer<'a>(result: &'a Value, name: &str) -> &'a Value {
    list(&result["layers"])
        .iter()
        .find(|layer| layer["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {result}"))
}

/// For each suite, "VERDICT: DIAGNOSIS".
pub fn verdicts(report: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |run: &Value| {
        format!(
            "{}: {}",
            text(&run["verdict"]),
            Vec::from_iter(list(&run["diagnosis"]).iter().map(text)).join(" | ")
        )
    };
    list(&report["runs"])
        .iter()
        .map(|run| (text(&run["suite"]), line(run)))
        .collect()
}

#[track_caller]
pub fn assert_verdicts(report: &Value, expected: &[(&str, &str, &str)]) {
    let found = verdicts(report);
    for (suite, verdict, why) in expected {
        let line = &found[*suite];
        assert!(
            line.starts_with(&format!("{verdict}:")) && line.contains(why),
            "{suite} is {line:?}, not {verdict} for {why:?}"
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(
            started.elapsed() < Duration::from_secs(180),
            "never: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn random() -> proptest::test_runner::TestRng {
    use proptest::test_runner::{RngAlgorithm, TestRng};
    let seed: u64 = std::env::var("ROCSTACK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4))
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
