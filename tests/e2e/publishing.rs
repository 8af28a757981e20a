//! Pushing and exporting, read back by skopeo, by the engine and by rocstack.

use serde_json::Value;

use crate::support::servers::Registry;
use crate::support::{Project, assert_verdicts, fixtures};

fn project() -> Project {
    let project = Project::tiny(
        r#"layers:
  tool:
    prefix: /opt/tool
    sources: {tool: {path: tool}}
    run: cp -r . $PREFIX/bin && ln -s /opt/tool/bin/tool $PREFIX/link
    env: {MPI_HOME: /opt/tool}
    paths: {PATH: [/opt/tool/bin]}
bench:
  suites: [{name: hello, command: [tool], launcher: none}]"#,
    );
    project.sh("mkdir tool; head -c 3M /dev/urandom >tool/noise; printf '#!/bin/bash\necho hello from $MPI_HOME' >tool/tool; chmod +x tool/tool");
    project
}

#[test]
fn a_pushed_image_is_standard_and_carries_its_benches() {
    let (registry, project) = (Registry::start(), project());
    let name = format!("{}/team/tool", registry.address);
    let pushed = project.json(&format!("push r.yaml {name}:one -j 1"));
    let digest = pushed["digest"].as_str().unwrap();
    assert!(
        project
            .sh(&format!(
                "skopeo inspect --tls-verify=false docker://{name}:one"
            ))
            .contains(digest)
    );

    let uploads = registry.uploads();
    project.forget();
    assert_eq!(
        project.json(&format!("push r.yaml {name}:two -j 5"))["digest"],
        digest
    );
    assert!(
        uploads > 0 && registry.uploads() == uploads,
        "a second push uploads no blob"
    );
    assert_eq!(
        project.json(&format!("push r.yaml {name}-copy:one"))["transfer"]["mounted_blobs"],
        2
    );
    project
        .run(&format!("push r.yaml {name}:zstd --compression zstd"))
        .code(0);
    assert_eq!(
        project.json("export r.yaml --oci tool.tar")["digest"],
        digest
    );
    project.forget();
    assert_eq!(project.sh(&format!("docker pull -q {name}:one >/dev/null; docker run --rm {name}:one tool; docker rmi {name}:one >/dev/null")), "hello from /opt/tool");
    project.sh(&format!("skopeo copy oci-archive:tool.tar dir:a; skopeo copy --src-tls-verify=false docker://{name}:zstd dir:b"));

    for published in [
        format!("{name}:one"),
        format!("{name}:zstd"),
        format!("{name}@{digest}"),
        project.path("tool.tar").display().to_string(),
    ] {
        let elsewhere = Project::new();
        let report = elsewhere.json(&format!("run {published}"));
        assert_verdicts(&report, &[("hello", "pass", "")]);
        assert_eq!(report["image"]["config_digest"], pushed["config_digest"]);
        elsewhere
            .run(&format!("exec {published} -- tool"))
            .code(0)
            .says("hello from");
        elsewhere
            .run(&format!("inspect {published}"))
            .code(0)
            .says("/opt/tool");
    }
    project
        .run(&format!("run {name}:none"))
        .code(4)
        .says("the registry has no");
}

#[test]
fn the_sbom_is_valid_and_names_nothing_private() {
    let (registry, project) = (Registry::start(), fixtures::quickstart());
    project.write("www/code", "code");
    let url = crate::support::servers::Files::serve(project.path("www"))
        .url
        .replace("://", "://me:secret@");
    project.write("r.yaml", format!(
        r#"params: {{here: {:?}, url: "{url}/code?token=secret"}}
base: {{debian: trixie}}
layers:
  a: {{prefix: /opt/a, network: true, run: "true", sources: {{local: {{path: "${{{{ here }}}}"}}, remote: {{url: "${{{{ url }}}}"}}}}}}
bench: {{suites: [{{name: s, command: ls /data, launcher: none, mounts: ["${{{{ here }}}}:/data"]}}]}}"#,
        project.path("www")
    ));
    let name = format!("{}/a", registry.address);
    let digest = project.json(&format!("push r.yaml {name}:1"))["digest"]
        .as_str()
        .unwrap()
        .replace(':', "-");
    let fetch = |path: &str| {
        project.sh(&format!(
            "curl -sf -H 'Accept: application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json' http://{}/v2/a/{path}",
            registry.address
        ))
    };
    let artifact: Value =
        serde_json::from_str(&fetch(&format!("manifests/{digest}.sbom"))).unwrap();
    let document = |artifact: &Value| {
        let digest = artifact["layers"][0]["digest"].as_str().unwrap();
        fetch(&format!("blobs/{digest}"))
    };
    let referrers: Value = serde_json::from_str(&fetch(&format!("manifests/{digest}"))).unwrap();
    let [sbom, provenance] = [0, 1].map(|n| {
        let digest = referrers["manifests"][n]["digest"].as_str().unwrap();
        document(&serde_json::from_str(&fetch(&format!("manifests/{digest}"))).unwrap())
    });
    assert_eq!(document(&artifact), sbom);
    project.write("sbom.spdx.json", &sbom);
    project.sh("pyspdxtools -i sbom.spdx.json");
    assert!(
        sbom.contains("pkg:deb/debian/libc6@")
            && provenance.contains(r#""unpinned":[{"layer":"a","why":"network"}]"#)
    );
    for text in [sbom, provenance, fetch("manifests/1")] {
        assert!(
            !text.contains("secret") && !text.contains(project.path("").to_str().unwrap()),
            "{text}"
        );
    }
    project
        .run(&format!("run {name}:1"))
        .code(2)
        .says("--mount DIR:/data");
    project
        .run(&format!("run {name}:1 --mount www:/data"))
        .code(0)
        .says("code");
}

#[test]
fn only_the_image_that_passed_is_pushed() {
    let (registry, project) = (Registry::start(), project());
    let push = format!("push r.yaml {}/tool:1 --passed out", registry.address);
    project.run("run r.yaml --out out").code(0);
    project.run(&push).code(0);
    project.edit("tool/tool", "echo", "exit 1; echo");
    project.run(&push).code(1).says("the recipe now gives");
    project.run("run r.yaml --out out").code(1);
    project.run(&push).code(1).says("did not pass");
}

#[test]
fn tls_and_passwords_are_enforced() {
    let registry = Registry::secured();
    let project = project().with_env("DOCKER_CONFIG", "docker");
    let log_in = |password: &str| {
        project.sh(&format!(r#"mkdir -p docker; echo '{{"auths": {{"{}": {{"auth": "'$(printf ci:{password} | base64)'"}}}}}}' >docker/config.json"#, registry.address))
    };
    let push = format!("push r.yaml {}/tool:1", registry.address);
    let trusting = format!("{push} --registry-ca {:?}", registry.home.path("ca.crt"));
    log_in("wrong");
    project.run(&push).code(4).says("--registry-ca");
    project
        .run(&trusting)
        .code(4)
        .says("docker login")
        .never_says("wrong");
    log_in("right");
    project.run(&trusting).code(0);

    project.write("docker/config.json", r#"{"credsStore": "test"}"#);
    project.write(
        "bin/docker-credential-test",
        "#!/bin/sh\ncat >/dev/null; echo '{\"Username\": \"ci\", \"Secret\": \"right\"}'",
    );
    project.sh(&format!(
        "chmod +x bin/*; PATH=$PWD/bin:$PATH \"$ROCSTACK\" {trusting}"
    ));
}

#[test]
fn a_broken_transfer_is_clear_and_the_next_one_succeeds() {
    let (registry, project) = (Registry::start(), project());
    let (direct, doomed) = (
        format!("{}/tool:1", registry.address),
        format!("{}/tool:1", registry.doomed(1 << 20)),
    );
    project
        .run(&format!("push r.yaml {doomed}"))
        .code(4)
        .says(&doomed);
    registry.restart();
    project.run(&format!("push r.yaml {direct}")).code(0);
    project.forget();
    project
        .run(&format!("run {doomed}"))
        .code(4)
        .says("downloading blob");
    registry.restart();

    project.sh("head -c 9M /dev/urandom >tool/noise");
    project.run(&format!("push r.yaml {direct}")).code(0);
    project.forget();
    registry.flip_a_byte();
    project
        .run(&format!("run {direct}"))
        .code(4)
        .says("downloading blob");
    registry.flip_a_byte();
    project.run(&format!("run {direct}")).code(0);
}

#[test]
fn a_base_is_pulled_by_digest_from_an_index_and_its_layers_are_reused() {
    let (registry, project) = (Registry::start(), project());
    let base = format!("{}/base", registry.address);
    project.sh(&format!(
        r#"docker import -c 'ENV OWN={0}' {2:?} {base}:one >/dev/null; docker push -q {base}:one; docker rmi {base}:one
        skopeo inspect --raw --tls-verify=false docker://{base}:one >one.json
        entry() {{ echo '{{"mediaType": "'$(grep -o 'application/[a-z.]*manifest.v[12]+json' one.json)'", "size": '$(stat -c %s one.json)', "digest": "sha256:'$(sha256sum <one.json | cut -c -64)'", "platform": {{"os": "linux", "architecture": "'$1'"}}}}'; }}
        kind=application/vnd.docker.distribution.manifest.list.v2+json
        echo '{{"schemaVersion": 2, "mediaType": "'$kind'", "manifests": ['"$(entry s390x), $(entry {1})"']}}' >index.json
        curl -sf -X PUT -H "Content-Type: $kind" --data-binary @index.json http://{0}/v2/base/manifests/multi"#,
        registry.address,
        project.sh("dpkg --print-architecture"),
        fixtures::tiny_base()
    ));
    project.edit(
        "r.yaml",
        &format!("rootfs: {:?}", fixtures::tiny_base()),
        &format!("image: '{base}:multi'"),
    );
    let digest = project.digest("");
    // Podman lists this platform's manifest beside the index, and does not say which is which.
    let files = if project.is_on_podman() {
        "index.json one.json"
    } else {
        "index.json"
    };
    let pinned = project.sh(&format!(
        "sha256sum {files} | cut -c -64 | grep -m 1 -o -f - r.lock"
    ));
    project.forget();
    project.sh(&format!("docker rmi {base}:multi"));

    let pushed = project.json(&format!("push r.yaml {}/tool:1 --locked", registry.address));
    assert_eq!(
        (
            &pushed["config_digest"],
            &pushed["transfer"]["mounted_blobs"]
        ),
        (&digest.into(), &1.into())
    );
    project.assert_base_is_not_copied_without_need("4M");
    project.forget();
    project.sh(&format!("docker rmi {base}@sha256:{pinned}"));
    project
        .run(&format!("run {}/tool:1", registry.address))
        .code(0);
}

#[test]
fn prefixes_run_from_any_folder() {
    let project = project();
    project.run("export r.yaml --dir out").code(0);
    project
        .run("export r.yaml --dir out")
        .code(2)
        .says("not empty");
    let seen = project.sh("mv out 'moved here'; source 'moved here/env.sh'; tool; 'moved here'/opt/tool/link >/dev/null; echo $ROCM_PATH");
    assert_eq!(
        seen,
        format!(
            "hello from {}\n/opt/rocm",
            project.path("moved here/opt/tool").display()
        )
    );
}
