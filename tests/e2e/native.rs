//! The native runtime: as root, with subordinate ids and with one uid.

use rustix::process::Signal;

use crate::support::runtimes::{NATIVE, On};
use crate::support::servers::Registry;
use crate::support::{Project, assert_verdicts, fixtures, layer, signal, wait_until};

const OWNERS: &str = r#"layers:
  system:
    run: |
      echo x >/etc/made; rm /etc/gone; rm -r /etc/old; mkdir /etc/old /var /var/mail; ln -s made /etc/link
      chown 5:6 /etc/made /var/mail; chown -h 7:8 /etc/link; chmod g+s /var/mail; touch /var/mail/new
      cp /usr/bin/id /usr/bin/able; setcap cap_net_raw+ep /usr/bin/able; cp /usr/bin/id /usr/bin/su; chmod u+s /usr/bin/su
      { id; env | grep -v ^JOBS; cat /etc/hosts /etc/hostname; ls -A / /etc; grep ^Cap /proc/self/status; } >/seen
  again: {needs: [system], run: 'ln -s made /etc/moved; chown -h 7:8 /etc/moved; rm /etc/link; ln /usr/bin/true /true; cp -p /dev/null /null; echo y >>/etc/made; chown 9 /usr/bin/su'}
  a:
    prefix: /opt/deep/a
    needs: [again]
    run: |
      cd $PREFIX; cp -a /var /etc/made /etc/moved /usr/bin/able .; mkfifo pipe; chown 9:9 pipe . ; ln made second
      mkdir -m 0 closed; touch -d 2001-01-01 old
  b:
    prefix: /opt/b
    needs: [a]
    run: cp -a /opt/deep/a/. $PREFIX; stat -c '%n %Y %u:%g %a' /opt/deep/a/* >$PREFIX/seen
    check: ['[ $(stat -c %u:%g /opt/b/moved) = 7:8 ]']"#;

#[test]
fn every_kind_of_user_gets_dockers_digest() {
    let expected = Project::tiny(OWNERS).digest("");
    for on in NATIVE {
        let project = on.run(|| Project::tiny(OWNERS));
        assert_eq!(project.digest(""), expected, "{on:?}");
        // A layer that is unpacked from its tar must be like the one that its build left.
        project.sh(r#"$([ $UID = 0 ] || echo sudo) rm -r "$ROCSTACK_HOME"/native-*"#);
        project.run("verify r.yaml").code(0);
        project.run("gc --max-size 0").code(0);
        assert_eq!(
            project.sh(r#"find "$ROCSTACK_HOME"/native-* -mindepth 2"#),
            "",
            "{on:?}"
        );
    }
}

/// Docker on fuse-overlayfs gets these wrong, so the kernel is the reference.
#[test]
fn owners_are_inherited_and_kept_as_the_kernel_would() {
    let layers = r#"layers:
  low: {run: 'mkdir /d; chown 5:6 /d; chmod g+s /d; mkdir /d/sub; ln -s a /d/sub/link; ln -s a /link; chown -h 7:8 /link'}
  high: {needs: [low], run: 'mv /link /moved; mv /d /e; mkfifo /e/pipe; stat -c "%u:%g %a" /moved /e/* /e/sub/* >/seen'}"#;
    let digests = NATIVE.map(|on| {
        let project = on.run(|| Project::tiny(layers));
        assert_eq!(
            project.inside("", "cat /seen"),
            "7:8 777\n0:6 644\n0:6 2755\n0:6 777",
            "{on:?}"
        );
        project.digest("")
    });
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn real_packages_and_other_users_give_dockers_digest() {
    // These bring setgid programs, a capability, new users and groups, and a script that runs as `man`.
    let recipe = r#"base: {debian: trixie}
layers:
  system:
    packages: [cron, iputils-clockdiff, libcap2-bin, man-db]
    run: |
      useradd --create-home app; runuser -u app -- sh -c 'id >~/id; mkdir ~/folder; ln -s id ~/link'
      apt-get purge --yes cron; rm -r /var/cache/man/*
"#;
    let on_docker = fixtures::quickstart();
    on_docker.write("r.yaml", recipe);
    let expected = on_docker.digest("");
    for on in [On::Subordinate, On::OneUid] {
        let project = on.run(Project::new);
        project.write("r.yaml", recipe);
        project.write("r.lock", on_docker.read("r.lock"));
        on_docker.write("base.yaml", "base: {debian: trixie}");
        on_docker.json(&format!(
            "build base.yaml --lock r.lock --locked --cache-to {:?}",
            project.path("cache")
        ));
        let built = project.json("build r.yaml --locked --cache cache");
        assert_eq!(layer(&built, "system")["status"], "built");
        assert_eq!(built["image"]["config_digest"], expected, "{on:?}");
    }
}

#[test]
fn what_cannot_be_done_without_root_is_refused_even_if_the_script_goes_on() {
    let (device, set_id, right) = (
        "it makes the device /device",
        "setuid or setgid file /f",
        "no right to the file",
    );
    let refusals = [
        (
            On::Subordinate,
            "chown 70000 /etc/gone",
            "beyond this user's subordinate ids /etc/gone",
        ),
        (On::Subordinate, "./mknod /device c 1 3", device),
        (On::OneUid, "./mknod /device c 1 3", device),
        (On::Subordinate, "touch /f; chmod u+s /f; echo >>/f", set_id),
        (On::OneUid, "touch /f; chmod u+s /f; echo >>/f", set_id),
        (On::OneUid, "./as rm /etc/gone", right),
        (On::OneUid, "./as touch /tmp/f; ./as mv /tmp/f /etc", right),
        (On::OneUid, "./as touch /tmp/f; ./as chown 0 /tmp/f", right),
        (
            On::OneUid,
            "chmod 700 /etc/old; ./as cat /etc/old/deep/file",
            right,
        ),
        (
            On::OneUid,
            r#"./as bash -c "[ -w /etc ]" || ./as chmod 0 /etc"#,
            right,
        ),
    ];
    for (on, command, why) in refusals {
        let layers = format!(
            "layers: {{a: {{sources: {{tools: {{path: tools}}}}, run: '{command} || true'}}}}"
        );
        let project = on.run(|| Project::tiny(&layers));
        project.write(
            "tools/as",
            "#!/bin/bash\nexec ./chroot --userspec=7:7 --skip-chdir / \"$@\"",
        );
        project.sh("cp /usr/bin/mknod /usr/sbin/chroot tools; chmod +x tools/as");
        project
            .run("build r.yaml")
            .code(4)
            .says("cannot give the bytes that root would")
            .says(why);
        assert_eq!(
            project.sh(r#"ls "$ROCSTACK_HOME"/records/layers | wc -l"#),
            "1"
        );
    }
}

#[test]
fn a_build_reaches_nothing_of_the_host() {
    let server = crate::support::servers::listen(drop).replace(':', "/");
    let script = format!(
        r#"layers:
  a:
    prefix: /opt/a
    sources: {{tools: {{path: tools}}}}
    run: |
      never() {{ if "$@"; then echo "could: $*"; exit 1; fi; }}
      never bash -c ': <>/dev/tcp/{server}'
      never touch /etc/new; never touch /opt/beside
      never test -e $OUTSIDE; never test -e /proc/1/root$OUTSIDE; never test -n "${{AMBIENT-}}"
      never bash -c 'echo 1 >/proc/sys/kernel/sysrq'; never ./unshare --user true
      [ "$(ls /sys/class/net | grep -c '^e')" = 0 -a "$(ls /proc | grep -c '^[0-9]')" -lt 9 ]
      ln -s $OUTSIDE $PREFIX/out"#
    );
    for on in NATIVE {
        let project = on.run(Project::new).with_env("AMBIENT", "1");
        let outside = project.path("tools").display().to_string();
        project.recipe(&script.replace("$OUTSIDE", &outside));
        project.sh("mkdir tools; cp /usr/bin/unshare tools");
        project.run("build r.yaml").code(0);
    }
    // Real root can make a device, as under Docker, but nowhere open it.
    let project = On::Native.run(|| {
        Project::tiny(
            "layers: {a: {sources: {tools: {path: tools}}, run: 'for at in / /dev /dev/shm /tmp; do
              ./mknod $at/z c 240 0; [[ $(head -c 1 $at/z 2>&1) == *[pP]ermi* ]] || exit; done'}}",
        )
    });
    project.sh("mkdir tools; cp /usr/bin/mknod tools");
    project.sh(r#"$([ $UID = 0 ] || echo sudo -E) "$ROCSTACK" build r.yaml; $([ $UID = 0 ] || echo sudo) rm -r "$ROCSTACK_HOME""#);
}

#[test]
fn benches_get_gpus_mounts_and_time_limits_and_a_kill_leaves_nothing() {
    let bench = r#"bench:
  launcher: none
  mounts: ['data:/data:ro', 'results:/results']
  suites:
    - {name: gpu, gpus: 1, command: [bash, -ec, 'echo >/dev/kfd; echo >/dev/dri/renderD128; [ ! -e /dev/dri/renderD136 ]']}
    - {name: files, command: [bash, -ec, 'cat /data/in >/results/out; echo 1 >made; ! touch /data/new'], artifacts: [made]}
    - {name: slow, command: sleep 9876, timeout: 1s}"#;
    for on in NATIVE {
        let project = on.run(|| Project::tiny(bench));
        fixtures::gpu_host(&project, &[90010; 2]);
        project.sh("mkdir -m 777 data results; echo text >data/in");
        let report = project
            .run("run r.yaml --json --host-root host --gpus 0 --out out")
            .code(1)
            .json();
        assert_verdicts(
            &report,
            &[
                ("gpu", "pass", ""),
                ("files", "pass", ""),
                ("slow", "timeout", ""),
            ],
        );
        assert_eq!(
            project.sh("cat results/out out/artifacts/*/made"),
            "text\n1"
        );
        assert!(project.sh("cat out/logs/*slow*.log").contains("sleep 9876"));
        if on != On::Native {
            project.sh("$([ $UID = 0 ] || echo sudo) chgrp 0 host/dev/kfd");
            project
                .run("run r.yaml --host-root host --suite gpu")
                .code(4)
                .says("/dev/kfd");
        }
        let typed = project.sh(r#"echo 'test -t 0 && echo $((6 * 7)); exit' | script -qec '"$ROCSTACK" shell r.yaml' /dev/null"#);
        assert!(typed.contains("42"), "{typed}");

        let mut job =
            project.spawn("exec r.yaml -- bash -c 'trap \"\" TERM; echo up; sleep 9876' >alive");
        project.wait_for("alive", "up");
        let processes = project.running_containers();
        assert_eq!(processes.len(), 1);
        signal(&job, Signal::KILL);
        job.wait().unwrap();
        wait_until("the container has died", || {
            project.running_containers().is_empty()
        });
        project.inside("", "true");
        assert_eq!(project.leftovers(), [""; 0], "{on:?}");
    }
}

#[test]
fn a_base_that_rocstack_pulls_has_the_pin_and_the_times_that_docker_gives_it() {
    let (registry, on_docker) = (Registry::start(), Project::new());
    let name = format!("{}/native-base:1", registry.address);
    on_docker.sh(&format!(
        "mkdir root; tar -xf {:?} -C root; touch -d 2003-04-05 root/etc/gone; ln -s gone root/etc/link
        tar -c -C root --owner=3 . | docker import --change 'ENV A=b' - {name}; docker push {name}; docker rmi {name}",
        fixtures::tiny_base()
    ));
    let recipe = format!(
        "base: {{image: '{name}'}}
layers:
  a:
    prefix: /opt/a
    sources: {{etc: {{image: '{name}', subdirs: [etc]}}}}
    run: stat -c '%Y %u' /etc/gone /etc/link >$PREFIX/$A; cp -r . $PREFIX"
    );
    on_docker.write("r.yaml", &recipe);
    let expected = on_docker.digest("");
    for on in NATIVE {
        let project = on.run(Project::new);
        project.write("r.yaml", &recipe);
        assert_eq!(project.digest(""), expected, "{on:?}");
        assert_eq!(project.read("r.lock"), on_docker.read("r.lock"));
        project.json(&format!("push r.yaml {}/pushed", registry.address));
        project.run("gc --max-size 0").code(0);
        project
            .run("build r.yaml --offline")
            .code(4)
            .says("--offline");
    }
    on_docker.sh(&format!("docker rmi {name}"));
}

#[test]
fn a_runner_does_not_repeat_the_checks_that_a_cache_vouches_for() {
    let (project, registry) = (On::Native.run(|| Project::tiny(OWNERS)), Registry::start());
    let cache = format!("{}/cache", registry.address);
    let digest = project.digest(&format!("--cache-to {cache}"));
    let runner = Project::tiny(OWNERS);
    runner
        .run(&format!("build r.yaml --cache {cache}"))
        .code(0)
        .never_says("check");
    runner.edit("r.yaml", "= 7:8", "= 8:7");
    runner
        .run(&format!("build r.yaml --cache {cache}"))
        .code(3)
        .says("a check of b failed");
    let with_one_uid = On::OneUid.run(|| Project::tiny(OWNERS));
    with_one_uid.json("build r.yaml --cache-to cache");
    let doubter = Project::tiny(OWNERS);
    let build = format!("build r.yaml --cache {:?}", with_one_uid.path("cache"));
    doubter.run(&build).code(0).says("running 1 check");
    // A newer engine pulls the cache's image by itself.
    let image = format!("docker://{cache}:{}", digest.replace("sha256:", "v1-"));
    let config = project.sh(&format!(
        "skopeo inspect --tls-verify=false --config --raw {image} | sha256sum"
    ));
    assert_eq!(config[..64], digest[7..]);
}

#[test]
fn an_incremental_build_keeps_no_secret() {
    let layers = "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, secrets: [KEY], run: 'echo $KEY >$BUILD/key'}}";
    let project = On::Native
        .run(|| Project::tiny(layers))
        .with_env("KEY", "a-long-secret");
    project.write("s/file", "");
    assert_eq!(project.built("--incremental"), ["a"]);
    assert_eq!(
        project.sh(r#"grep -rl a-long-secret "$ROCSTACK_HOME" || true"#),
        ""
    );
}

#[test]
fn a_machine_that_cannot_run_it_says_why_at_once() {
    let project = On::OneUid.run(|| Project::tiny(""));
    project.run("doctor").says("with one uid");
    project
        .run("exec r.yaml --scratch 'a:b, c' -- true")
        .code(0);
    project.recipe("image: {user: nosuch}");
    project
        .run("build r.yaml")
        .code(3)
        .says("there is no nosuch");
    project.recipe(
        "layers: {a: {run: 'false'}}\nbench: {suites: [{name: s, command: 'true', memory: 1G}]}",
    );
    project
        .run("run r.yaml")
        .code(2)
        .says("cannot apply `memory` without root");
    // Inside a user namespace, the limit is that namespace's own.
    let forbidden = format!(
        "unshare --user --map-root-user sh -c 'echo 0 >/proc/sys/user/max_user_namespaces
          ROCSTACK_HOME=$PWD/other exec {:?} build r.yaml' 2>&1 || echo $?",
        crate::support::ROCSTACK
    );
    let said = project.sh(&forbidden);
    assert!(
        said.contains("sysctl user.max_user_namespaces") && said.ends_with('4'),
        "{said}"
    );

    let on_overlay = r#"mkdir lower upper work merged; $([ $UID = 0 ] || echo sudo -E) unshare --mount sh -c '
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged
        exec "$ROCSTACK" build r.yaml --scratch merged' 2>&1 || echo $?"#;
    let said = project.sh(on_overlay);
    assert!(
        said.contains("is on overlayfs") && said.contains("--scratch") && said.ends_with('4'),
        "{said}"
    );
}

#[test]
fn a_squashfs_has_the_images_files_and_owners_and_is_the_same_twice() {
    let [one, other] = [On::Docker, On::Native].map(|on| on.run(|| Project::tiny(OWNERS)));
    for project in [&one, &other] {
        project
            .run("export r.yaml --squashfs a.sqsh --sif a.sif")
            .code(0);
    }
    assert_eq!(one.sh("sha256sum a.*"), other.sh("sha256sum a.*"));
    let listing = one.sh("unsquashfs -lln a.sqsh | awk '{ print $1, $2, $6 }'");
    for line in [
        "-rw-r--r-- 5/6 squashfs-root/etc/made",
        "lrwxrwxrwx 7/8 squashfs-root/etc/moved",
        "drwxr-sr-x 5/6 squashfs-root/var/mail",
        "prw-r--r-- 9/9 squashfs-root/opt/b/pipe",
    ] {
        assert!(listing.contains(line), "{line}:\n{listing}");
    }
    for gone in ["etc/gone", "etc/link", "old/deep", ".wh."] {
        assert!(!listing.contains(gone), "{gone}:\n{listing}");
    }
    let able = "$([ $UID = 0 ] || echo sudo) sh -c 'unsquashfs -q -n a.sqsh usr; getcap squashfs-root/usr/bin/able; rm -r squashfs-root'";
    assert!(one.sh(able).contains("cap_net_raw"));
}
