//! Choosing, passing and leasing GPUs, on a host of stand-in device nodes.

use crate::support::fixtures::{gpu_host, rdma_adapter};
use crate::support::servers::faulty_engine;
use crate::support::{Project, ROCSTACK, Ran, assert_verdicts, list, wait_until};

const LOOK: &str = r#"echo $(ls /dev/kfd /dev/dri 2>/dev/null) / $ROCSTACK_GPU_COUNT $ROCSTACK_GFX_TARGET ${ROCR_VISIBLE_DEVICES-}"#;

fn on_host(rest: &str) -> Project {
    let project = Project::tiny(rest).with_env("ROCSTACK_HOST_ROOT", "host");
    gpu_host(&project, &[90010, 90010, 90010]);
    project
}

#[test]
fn only_the_chosen_render_nodes_are_passed() {
    let project = on_host("");
    assert_eq!(
        project.inside("", LOOK),
        "/dev/kfd /dev/dri: renderD128 renderD136 renderD144 / 3 gfx90a"
    );
    assert_eq!(
        project.inside("--gpus 2,0", LOOK),
        "/dev/kfd /dev/dri: renderD128 renderD144 / 2 gfx90a 1,0"
    );
    assert_eq!(project.inside("--gpus none", LOOK), "/ 0");
    project
        .run("exec r.yaml --gpus 3 -- true")
        .code(4)
        .says("there is no GPU 3");
    assert_eq!(
        project
            .with_env("ROCR_VISIBLE_DEVICES", "1")
            .inside("", LOOK),
        "/dev/kfd /dev/dri: renderD136 / 1 gfx90a"
    );
}

#[test]
fn hip_visible_devices_is_obeyed_and_counts_from_0_inside() {
    let project = on_host("").with_env("HIP_VISIBLE_DEVICES", "1,2");
    let look = format!("{LOOK} $HIP_VISIBLE_DEVICES");
    assert_eq!(
        project.inside("-e HIP_VISIBLE_DEVICES", &look),
        "/dev/kfd /dev/dri: renderD136 renderD144 / 2 gfx90a 0,1"
    );
    project
        .run("exec r.yaml --gpus 0 -- true")
        .code(4)
        .says("HIP_VISIBLE_DEVICES hides GPU 0");
}

#[test]
fn a_container_with_gpus_may_open_as_many_files_as_the_engine_allows() {
    let limits = on_host("").inside("", "ulimit -Sn; ulimit -Hn");
    assert_eq!(limits.lines().next(), limits.lines().last());
}

#[test]
fn a_cdi_name_goes_to_the_engine_and_not_to_the_file_system() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, launcher: none, devices: vendor.example/nic=0, command: 'true'}]}",
    );
    project
        .run("run r.yaml --dry-run")
        .code(0)
        .says("--device vendor.example/nic=0");
    // No engine knows this one, so it must not run without it.
    let refusal = project.run("run r.yaml").code(4).stderr;
    assert!(refusal.to_lowercase().contains("cdi"), "{refusal}");
}

#[test]
fn a_user_with_no_name_gets_in_through_the_nodes_groups() {
    let project = on_host("");
    let stranger = "setpriv --reuid 4321 --regid 4321 --groups $(socket=${DOCKER_HOST-/var/run/docker.sock}; stat -c %g ${socket#unix://})";
    let seen = project.sh(&format!(
        r#"as_root=$([ $UID = 0 ] || echo sudo); cp {ROCSTACK:?} {:?} .; sed -i 's,rootfs: .*,rootfs: tiny-base.tar}},' r.yaml; chmod -R a+rwX .. 2>/dev/null || true
        $as_root chmod 660 host/dev/kfd host/dev/dri/*
        as() {{ $as_root {stranger} env HOME=$PWD ROCSTACK_HOME=$PWD/own ROCSTACK_LEASE_DIR=$PWD/leases ./rocstack --host-root host "$@"; }}
        as exec r.yaml -- bash -c 'id -u; id -G; echo >/dev/kfd && echo >/dev/dri/renderD136 && touch ~/f && echo opened'
        $as_root chmod 600 host/dev/kfd; as doctor | grep -o 'no access to /dev/kfd' || true; as gc --max-size 0 >/dev/null; $as_root rm -r own leases"#,
        crate::support::fixtures::tiny_base()
    ));
    assert_eq!(seen, "4321\n4321 4401 4402\nopened\nno access to /dev/kfd");
}

#[test]
fn a_container_is_loosened_only_for_gpus() {
    let project = on_host(
        "bench:\n  launcher: none\n  command: [grep, -E, 'Seccomp:|CapBnd', /proc/self/status]\n  suites: [{name: with, gpus: 1}, {name: without, gpus: 0}]",
    );
    let commands = project.json("run r.yaml --dry-run");
    let [with, without] = [0, 1].map(|n| commands["runs"][n]["command"].as_str().unwrap());
    for setting in [
        "--ipc host",
        "--network host",
        "--cap-add SYS_PTRACE",
        "seccomp=unconfined",
        "--ulimit memlock",
        "--device",
    ] {
        assert!(
            with.contains(setting) && !without.contains(setting),
            "{setting}"
        );
    }
    project.run("run r.yaml --out out").code(0);
    let [loose, plain] = ["01", "02"].map(|n| project.sh(&format!("cut -f 2 out/logs/{n}-*")));
    let (usual, sys_ptrace) = (u64::from_str_radix(&plain[..16], 16).unwrap(), 1 << 19);
    assert_eq!((usual & sys_ptrace, &plain[16..]), (0, "\n2"));
    assert_eq!(loose, format!("{:016x}\n0", usual | sys_ptrace));
    assert_eq!(
        project.sh(with),
        project.sh("cat out/logs/01-*"),
        "a printed command can be pasted"
    );
}

#[test]
fn what_cannot_work_is_refused_before_the_build() {
    let project = on_host(
        "params: {gpu_targets: gfx942}\nlayers: {a: {prefix: /opt/a, run: 'echo ${{ gpu_targets }} >$PREFIX/f'}}\nbench: {ranks: 2, suites: [{name: s, bins: [all_reduce_perf]}]}",
    );
    project
        .run("run r.yaml")
        .code(4)
        .says("none for this host's gfx90a")
        .says("gpu_targets=auto")
        .never_says("built");
    project
        .run("run r.yaml --set gpu_targets=auto --args '-g 2'")
        .code(4)
        .says("needs 4 GPUs, and has 3")
        .never_says("built");
    project
        .run("doctor r.yaml")
        .code(4)
        .says("renderD144")
        .says("cannot run");
    assert_eq!(
        project.inside("--set gpu_targets=auto", "cat /opt/a/f"),
        "gfx90a"
    );
    project.sh("rm -f host/dev/kfd");
    project
        .run("run r.yaml --set gpu_targets=auto")
        .code(4)
        .says("there is no /dev/kfd");
    project
        .run("build r.yaml --set gpu_targets=auto --host-root .")
        .code(4)
        .says("no AMD GPU");
}

#[test]
fn doctor_names_the_kernels_settings() {
    let project = on_host("");
    let warned = |cmdline: &str, numa: &str| {
        project.write("host/proc/cmdline", cmdline);
        project.write("host/proc/sys/kernel/numa_balancing", numa);
        let findings = project.json("doctor")["findings"].clone();
        ["iommu", "numa"].map(|check| {
            list(&findings)
                .iter()
                .any(|finding| finding["check"] == check && finding["level"] == "warning")
        })
    };
    assert_eq!(
        (warned("quiet", "1\n"), warned("quiet iommu=pt\n", "0\n")),
        ([true; 2], [false; 2])
    );
}

#[test]
fn two_runs_never_share_a_gpu() {
    let project = on_host("");
    project.sh("mkdir -m 777 meet");
    let hold = "exec r.yaml --gpus 0,1 --mount meet:/meet -- bash -c 'touch /meet/held; until [ -e /meet/go ]; do sleep 0.1; done; rm /meet/held'";
    let first = project.spawn(hold);
    wait_until("the first run has its GPUs", || {
        project.path("meet/held").exists()
    });
    project
        .run("exec r.yaml --gpus 2 -- true")
        .code(0)
        .never_says("waiting");
    let second = project.spawn(
        "exec r.yaml --gpus 1,2 --mount meet:/meet -- bash -c '[ ! -e /meet/held ]' 2>second",
    );
    wait_until("the second run waits", || {
        std::fs::read_to_string(project.path("second"))
            .is_ok_and(|said| said.contains(&format!("pid {}", first.id())))
    });
    project.write("meet/go", "");
    for job in [first, second] {
        Ran::from(job.wait_with_output().unwrap()).code(0);
    }
}

#[test]
fn slow_the_next_holder_clears_the_gpus_of_a_killed_run_from_any_store() {
    let (project, other) = (on_host(""), Project::tiny(""));
    let mut killed = project.spawn("exec r.yaml -- bash -c 'echo up; sleep 600' >said");
    wait_until("it runs", || {
        std::fs::read_to_string(project.path("said")).is_ok_and(|said| said.contains("up"))
    });
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let other = other
        .with_env("ROCSTACK_HOST_ROOT", project.path("host"))
        .with_env("ROCSTACK_LEASE_DIR", project.path("../leases"));
    other.run("exec r.yaml --gpus 1 -- true").code(0);
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_remote_engines_host_is_read_through_it() {
    let url = crate::support::servers::engine_over_tcp();
    let project = Project::tiny("bench: {suites: [{name: s, launcher: none, command: ls}]}")
        .with_env("DOCKER_HOST", url);
    let kernel =
        project.sh(r#"env -u ROCSTACK_HOST_ROOT "$ROCSTACK" run r.yaml --json | grep '"kernel"'"#);
    assert!(kernel.contains(&project.sh("uname -r")), "{kernel}");
}

#[test]
fn only_too_few_gpus_skips_an_optional_suite() {
    let project = on_host(
        "params: {gpu_targets: gfx942}\nbench: {launcher: none, command: 'true', suites: [{name: cpu, gpus: 0}, {name: gpu, gpus: 2, optional: true}]}",
    );
    project
        .run("run r.yaml --gpus 0")
        .code(0)
        .says("1 pass, 1 skip");
    project
        .run("run r.yaml")
        .code(4)
        .says("none for this host's gfx90a");
    project.run("doctor r.yaml").code(4);
    project.sh("rm -f host/dev/kfd");
    project
        .run("run r.yaml --set gpu_targets=gfx90a")
        .code(4)
        .says("there is no /dev/kfd");
    project.edit("r.yaml", "optional: true", "optional: any-host");
    project
        .run("run r.yaml")
        .code(0)
        .says("1 pass, 1 skip")
        .says("modprobe amdgpu");
    project.run("run r.yaml --strict").code(4);
}

#[test]
fn the_quickstart_ends_well_on_newer_gpus_and_names_their_recipe() {
    let project = crate::support::fixtures::quickstart().with_env("ROCSTACK_HOST_ROOT", "host");
    gpu_host(&project, &[90402; 2]);
    project
        .run("run recipes/quickstart.yaml --suite mpi-broadcast,rccl-alltoall")
        .code(0)
        .says("rocm7.yaml");
}

#[test]
fn the_next_holder_clears_a_container_that_could_not_be_removed() {
    let engine = faulty_engine(|line| {
        line.starts_with("DELETE /containers/")
            .then_some("it is stuck")
    });
    let project = on_host("").with_env("STUCK", engine);
    project.built("");
    project.sh(r#"DOCKER_HOST=$STUCK "$ROCSTACK" exec r.yaml --timeout 0.1s -- sleep 600 || true"#);
    assert_ne!(project.leftovers(), [""; 0]);
    let other = Project::tiny("")
        .with_env("ROCSTACK_HOST_ROOT", project.path("host"))
        .with_env("ROCSTACK_LEASE_DIR", project.path("../leases"));
    other.run("exec r.yaml -- true").code(0);
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_host_that_cannot_be_read_is_not_one_without_gpus() {
    let project =
        Project::new().with_env("DOCKER_HOST", crate::support::servers::engine_over_tcp());
    project.sh("mkdir -p root/tmp; tar -C root -cf base.tar tmp");
    project.write(
        "r.yaml",
        "base: {rootfs: base.tar}\nbench: {suites: [{name: s, command: ls, gpus: 1, optional: true}]}",
    );
    let ran = project
        .command(r#"env -u ROCSTACK_HOST_ROOT "$ROCSTACK" run r.yaml"#)
        .output()
        .unwrap();
    Ran::from(ran).code(4).says("looking at the engine's host");
}

#[test]
fn a_suite_is_refused_a_host_without_its_kernel_or_rdma() {
    let project = on_host(
        r#"bench:
  launcher: none
  command: "true"
  suites:
    - {name: symmetric, env: {NCCL_CUMEM_ENABLE: "1"}}
    - {name: gin, env: {NCCL_GIN_TYPE: "2"}, optional: true}"#,
    );
    let kernel = "host/proc/sys/kernel/osrelease";
    project.write(kernel, "5.14.0-427.el9.x86_64\n");
    project
        .run("doctor r.yaml")
        .code(4)
        .says("cuMem needs Linux 6.8")
        .says("`gin` will be skipped: it uses GIN");
    project
        .run("run r.yaml")
        .code(4)
        .says("the kernel is 5.14")
        .never_says("built");

    project.write(kernel, "6.8.0-45-generic\n");
    let report = project.json("run r.yaml");
    assert_verdicts(
        &report,
        &[("symmetric", "pass", ""), ("gin", "skip", "RDMA")],
    );
    project.run("run r.yaml --strict").code(4).says("RDMA");
    rdma_adapter(&project, "host", "mlx5_core");
    project.run("doctor r.yaml").says("`gin` can run");
}
