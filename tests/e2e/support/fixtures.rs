//! Bases, hosts and logs that several tests use.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Project, checkout};

pub const GIT_IDENTITY: [(&str, &str); 5] = [
    ("GIT_AUTHOR_NAME", "test"),
    ("GIT_AUTHOR_EMAIL", "test@example.org"),
    ("GIT_COMMITTER_NAME", "test"),
    ("GIT_COMMITTER_EMAIL", "test@example.org"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
];

/// Kept between test runs.
fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// A root file system of bash and a few of this machine's tools, on which a layer builds in a second.
pub fn tiny_base() -> &'static Path {
    static BASE: LazyLock<PathBuf> = LazyLock::new(|| {
        let archive = kept("tiny-base.tar");
        Project::new().sh(&format!(
            r#"mkdir -p usr/bin etc/old/deep opt root && mkdir -m 1777 tmp && ln -s usr/bin bin && echo one >etc/same-size && touch etc/old/deep/file etc/gone
            for tool in bash cat chmod chown cp date env false find grep head id ln ls mkdir mkfifo mv rm seq setcap getcap sleep stat tail touch true xargs yes; do
              program=$(PATH=$PATH:/usr/sbin:/sbin type -P $tool) && cp -L "$program" usr/bin/
              ldd "$program" | grep -o '/[^ ]*' | xargs cp -L --parents -t .
            done
            tar --owner=0 --group=0 --sort=name --mtime=@0 -cf {archive:?}.$$ . && mv {archive:?}.$$ {archive:?}"#
        ));
        archive
    });
    &BASE
}

/// The tiny base with this machine's make and ccache, and as much of its gcc as `cc -c` needs.
pub fn compiler_base() -> &'static Path {
    static BASE: LazyLock<PathBuf> = LazyLock::new(|| {
        let (tiny, archive) = (tiny_base(), kept("compiler-base.tar"));
        Project::new().sh(&format!(
            r#"tar -xf {tiny:?} && ln -s bash usr/bin/sh && ln -s gcc usr/bin/cc
            for program in /usr/bin/{{gcc,as,make,ccache}} $(/usr/bin/gcc -print-prog-name=cc1); do
              {{ echo "$program"; ldd "$program" | grep -o '/[^ ]*'; }} | xargs cp -L --parents -t .
            done
            cp -L --parents "$(ldd /usr/bin/gcc | grep -o '/[^ ]*/libc.so.6' | sed 's/libc.so.6/libdl.so.2/')" .
            tar --owner=0 --group=0 --sort=name --mtime=@0 -cf {archive:?}.$$ . && mv {archive:?}.$$ {archive:?}"#
        ));
        archive
    });
    &BASE
}

/// The quickstart, built once in a store that all tests on real Debian layers share.
pub fn quickstart() -> Project {
    static BUILT: LazyLock<()> = LazyLock::new(|| {
        let project = on_shared_store();
        project
            .run(&format!(
                "build {:?} --lock {:?}",
                checkout().join("recipes/quickstart.yaml"),
                kept("quickstart.lock")
            ))
            .code(0);
    });
    LazyLock::force(&BUILT);
    let project = on_shared_store();
    project.run("init").code(0);
    std::fs::copy(
        kept("quickstart.lock"),
        project.path("recipes/quickstart.lock"),
    )
    .unwrap();
    std::fs::copy(kept("quickstart.lock"), project.path("r.lock")).unwrap();
    project
}

pub fn on_shared_store() -> Project {
    let mut project = Project::new();
    project.store = kept("store");
    project
}

/// The quickstart's layers in `r.yaml`, and a layer `own` with `faults.c` and whatever `script` installs.
pub fn mpi_project(script: &str, bench: &str) -> Project {
    let project = quickstart();
    project.write("own/faults.c", include_str!("faults.c"));
    project.write("own/opener.c", include_str!("opener.c"));
    project.write("own/short.c", include_str!("short.c"));
    let quickstart = project
        .read("recipes/quickstart.yaml")
        .replace("../images", "images");
    let layers = quickstart.split("image:\n").next().unwrap();
    project.write(
        "r.yaml",
        format!(
            r#"{layers}  own:
    prefix: /opt/own
    needs: [runtime, collbench, tracer, emulator]
    build_packages: *compiler
    sources: {{own: {{path: own}}, collbench: {{path: images/collbench}}}}
    paths: {{PATH: [/opt/own/bin]}}
    run: |
      mkdir $PREFIX/bin $PREFIX/lib && mpicc faults.c -D__HIP_PLATFORM_AMD__ -lrccl -o $PREFIX/bin/faults
      {script}
bench:
  ranks: 4
  timeout: 100s
{bench}"#
        ),
    );
    project
}

/// A host under `host/` with a GPU of each `gfx_target_version`. Null devices stand in for its nodes.
pub fn gpu_host(project: &Project, versions: &[u32]) {
    let nodes = "host/sys/class/kfd/kfd/topology/nodes";
    project.write(
        &format!("{nodes}/0/properties"),
        "cpu_cores_count 8\nsimd_count 0\n",
    );
    let mut script = "node() { $([ $UID = 0 ] || echo sudo) sh -c \"mknod -m 660 $1 c 1 3 && chgrp $2 $1\"; }; mkdir -p host/dev/dri; node host/dev/kfd 4401".to_owned();
    for (index, version) in versions.iter().enumerate() {
        let minor = 128 + 8 * index;
        project.write(
            &format!("{nodes}/{}/properties", index + 1),
            format!("simd_count 416\ngfx_target_version {version}\ndrm_render_minor {minor}\n"),
        );
        script += &format!("; node host/dev/dri/renderD{minor} 4402");
    }
    project.sh(&script);
}

/// What rccl-tests prints for sizes from 1 KiB to 8 KiB, each taking `micros`.
pub fn rccl_log(ranks: u32, micros: f64) -> String {
    let mut log = "# nThread 1 nGpus 1 minBytes 1024 maxBytes 8192 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n".to_owned();
    log.extend((0..ranks).map(|rank| format!("#  Rank {rank:2} Group  0 Pid     4{rank} on      7node device  {rank} [0000:05:00] AMD Instinct\n")));
    log += "#\n#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong\n";
    for size in [1024, 2048, 4096, 8192] {
        let half = format!(
            "  {micros:7.2}  {0:6.2}  {0:6.2}      0",
            f64::from(size) / micros / 1000.0
        );
        log += &format!(
            "{size:12}  {:12}     float     sum      -1{half}{half}\n",
            size / 4
        );
    }
    log + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1.5\n#\n"
}

/// An active RoCE adapter with this kernel `driver`, on the host under `root`.
pub fn rdma_adapter(project: &Project, root: &str, driver: &str) {
    let device = format!("{root}/sys/class/infiniband/rdma0");
    for (file, text) in [
        (
            "device/uevent",
            format!("DRIVER={driver}\nPCI_CLASS=20000").as_str(),
        ),
        ("fw_ver", "28.39.1002"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/rate", "400 Gb/sec (4X NDR)"),
        ("ports/1/link_layer", "Ethernet"),
        ("ports/1/gids/1", "fe80:0000:0000:0000:0000:00ff:fe00:0001"),
        ("ports/1/gid_attrs/types/1", "RoCE v2"),
        ("ports/1/gids/3", "0000:0000:0000:0000:0000:ffff:c000:020b"),
        ("ports/1/gid_attrs/types/3", "RoCE v2"),
    ] {
        project.write(&format!("{device}/{file}"), format!("{text}\n"));
    }
    project.sh(&format!(
        "mkdir -p {root}/dev/infiniband; $([ $UID = 0 ] || echo sudo) mknod -m 666 {root}/dev/infiniband/uverbs0 c 1 3"
    ));
}

/// `r.yaml` with a suite that prints the table in `table.log`, and the metric `rate`.
pub fn timed_project() -> Project {
    Project::tiny(
        r#"params: {version: "1", rate: "100"}
layers:
  old: {prefix: /opt/old, run: echo >$PREFIX/file}
  lib: {prefix: /opt/lib, needs: [old], run: "echo ${{ version }} >$PREFIX/version"}
bench:
  launcher: none
  gpus: 0
  suites:
    - {name: table, script: cat /data/table.log, mounts: [".:/data"]}
    - {name: figure, script: "echo rate=${{ rate }}", metrics: {rate: {regex: 'rate=(\S+)', unit: MB/s, better: higher}}}"#,
    )
}

/// Thirty runs in `nights/`, whose names are not in the order of their times. From the 21st, `night-79`, the
/// layer `lib` and the kernel are others, and the table takes a tenth longer. Each is a copy of one of two real runs.
pub fn thirty_nights(project: &Project) {
    let mut reports = Vec::new();
    for (version, micros) in [(1, 10.0), (2, 11.0)] {
        project.write("table.log", rccl_log(1, micros));
        reports.push(project.json(&format!("run r.yaml --set version={version} --out out")));
    }
    reports[1]["host"]["kernel"] = "7.0".into();
    for night in 0..30 {
        let mut report = reports[usize::from(night >= 20)].clone();
        report["started"] = format!("2026-01-{:02}T02:00:00Z", night + 1).into();
        let wobble = 1.0 + f64::from(night * 7 % 5) * 0.004;
        for row in report["runs"][0]["rows"].as_array_mut().unwrap() {
            row["time_us"] = (row["time_us"].as_f64().unwrap() * wobble).into();
        }
        project.write(
            &format!("nights/night-{}/report.json", 99 - night),
            report.to_string(),
        );
    }
}

/// The render node of a [`gpu_host`]'s GPU 2.
pub const GPU_2: &str = "/dev/dri/renderD144";

/// So many stand-in GPUs, and one suite that runs `script` on one of them. It may print a `rate`, and
/// `/opt/lib/rate` has the param of that name.
pub fn triage_project(gpus: usize, script: &str) -> Project {
    let project = Project::tiny(&format!(
        r#"params: {{rate: 100}}
layers: {{lib: {{prefix: /opt/lib, run: "echo ${{{{ rate }}}} >$PREFIX/rate"}}}}
bench:
  suites:
    - name: s
      launcher: none
      gpus: 1
      script: "echo rate=1; {script}"
      metrics: {{rate: {{regex: 'rate=(.*)', better: higher}}}}"#
    ));
    gpu_host(&project, &vec![90010; gpus]);
    project.with_env("ROCSTACK_HOST_ROOT", "host")
}
