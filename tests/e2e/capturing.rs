//! A layer has the same bytes, whether the container's `tar`, the engine or the native runtime hands its files over.

use serde_json::Value;

use crate::support::{Project, fixtures, layer};

const WITH_TAR: &str = "reading it with tar";
const FROM_ENGINE: &str = "reading it from the engine";

/// The diff ID of the layer `a`, which each runtime builds anew, and the chart of Docker's build.
fn build(project: &Project, layers: &str) -> (Value, String) {
    project.write(
        "r.yaml",
        format!("base: {{debian: trixie}}\nlayers:\n{layers}"),
    );
    project.run("build r.yaml").code(0);
    let chart = project.sh("$ROCSTACK verify r.yaml --layer a --timings 2>&1");
    project
        .run("verify r.yaml --layer a --runtime native")
        .code(0);
    let diff_id = layer(&project.json("build r.yaml"), "a")["diff_id"].clone();
    (diff_id, chart)
}

#[test]
fn a_layer_of_packages_is_the_same_with_a_script_that_does_nothing() {
    let project = fixtures::quickstart();
    // These bring hard links, a capability, a setgid program and new groups.
    let packages = "packages: [bzip2, iputils-clockdiff, libcap2-bin, cron]";
    let (quick, chart) = build(&project, &format!("  a: {{{packages}}}"));
    assert!(
        chart.contains(WITH_TAR) && !chart.contains(FROM_ENGINE),
        "{chart}"
    );
    project.inside(
        "",
        "[ /usr/bin/bzip2 -ef /usr/bin/bzcat -a -g /usr/bin/crontab ]
        getcap /usr/bin/clockdiff | grep cap_net_raw",
    );

    let (slow, chart) = build(&project, &format!("  a: {{{packages}, run: 'true'}}"));
    assert!(chart.contains(FROM_ENGINE), "{chart}");
    assert_eq!(quick, slow);
}

#[test]
fn a_large_prefix_is_the_same_whatever_has_become_of_tar() {
    let project = fixtures::quickstart();
    let layers = |script: &str| {
        format!(
            r#"  low: {{packages: [libcap2-bin], run: '{script}', env: {{TAR_OPTIONS: --exclude=Z}}}}
  a:
    needs: [low]
    prefix: /opt/deep/odd
    run: |
      cd $PREFIX && long=$(printf 'n%.0s' {{1..200}}) && mkdir -p a/$long a.b empty ./-dash
      echo x >a/$long/$'caf\xe9' && ln a/$long/$'caf\xe9' a.b/second && ln a.b/second Z && ln -s a/$long/é link
      cp /usr/bin/id able && chown 12:34 able
      chmod 6711 able && setcap cap_net_raw+ep able && mkfifo pipe && touch é 'back\n'
      truncate --size 70MB big && rm -rf /tmp/.rocstack"#
        )
    };
    let (quick, chart) = build(&project, &layers("true"));
    assert!(
        chart.contains(WITH_TAR) && !chart.contains(FROM_ENGINE),
        "{chart}"
    );

    let wrap_tar = r##"mv /usr/bin/tar /usr/bin/real; printf "#!/bin/sh\nexec /usr/bin/real --exclude=able \"\$@\"" >/usr/bin/tar; chmod +x /usr/bin/tar"##;
    let (slow, chart) = build(&project, &layers(wrap_tar));
    assert!(chart.contains(FROM_ENGINE), "{chart}");
    assert_eq!(quick, slow);
}
