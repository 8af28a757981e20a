//! `pip`, with real pip and real wheels.

use crate::support::{Project, fixtures, list};

const RECIPE: &str = "recipes/examples/mpi4py.yaml --lock r.lock";

#[test]
fn wheels_are_pinned_installed_bit_for_bit_and_listed() {
    let project = fixtures::quickstart();
    let report = project.json(&format!("run {RECIPE} --out out"));
    assert!(
        list(&report["runs"])
            .iter()
            .all(|run| run["metrics"][0]["value"].as_f64() > Some(0.0))
    );
    let layers = list(&report["image"]["stack"]["layers"]);
    let wheels = list(
        &layers
            .iter()
            .find(|layer| layer["name"] == "wheels")
            .unwrap()["packages"],
    );
    assert_eq!(
        [&wheels[0]["name"], &wheels[1]["name"]],
        ["mpi4py", "numpy"]
    );
    assert!(
        project
            .read("r.lock")
            .contains(wheels[1]["sha256"].as_str().unwrap())
    );
    project
        .run(&format!("inspect {RECIPE} --sbom --locked"))
        .code(0)
        .says("pkg:pypi/numpy@");
    project
        .run(&format!("exec {RECIPE} -- python3 -m pip"))
        .code(1)
        .says("No module named pip");

    // A store that lacks a pinned wheel gets that very file again, and then needs no network.
    std::fs::remove_file(project.blob(&wheels[0]["sha256"])).unwrap();
    project
        .run(&format!(
            "verify {RECIPE} --layer wheels --locked --offline"
        ))
        .code(4)
        .says("--offline");
    project
        .run(&format!("verify {RECIPE} --layer wheels --locked"))
        .code(0);

    project.edit("recipes/examples/mpi4py.yaml", "numpy>=2", "numpy>=2000");
    project
        .run(&format!("build {RECIPE} --locked"))
        .code(2)
        .says("no wheels pin");
    project
        .run(&format!("build {RECIPE}"))
        .code(2)
        .says("pip cannot satisfy");
    project
        .with_env("PIP_INDEX_URL", "http://user:secret@127.0.0.1:1/simple")
        .run(&format!("build {RECIPE}"))
        .code(4)
        .never_says("secret");
}

/// Writes `FOLDER/NAME-VERSION-….whl`. Its module knows its `BUILD`, and `script` may add files to it.
fn wheel(project: &Project, folder: &str, name: &str, version: &str, script: &str) {
    project.sh(&format!(
        r#"mkdir -p {folder}; out=$PWD/{folder}; cd "$(mktemp -dp .)"; info={name}-{version}.dist-info; mkdir $info
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
        printf 'Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n' >$info/METADATA
        echo 'BUILD = "{folder}"' >{name}.py; : >$info/RECORD; {script}
        python3 -m zipfile -c $out/{name}-{version}-py3-none-any.whl *"#
    ));
}

/// A project whose only wheels are those in the folder `links`.
fn with_python(layers: &str) -> Project {
    let project = fixtures::quickstart()
        .with_env("PIP_NO_INDEX", "1")
        .with_env("PIP_FIND_LINKS", "links");
    project.write(
        "r.yaml",
        format!("base: {{debian: trixie}}\nlayers:\n  python: {{packages: [python3]}}\n{layers}"),
    );
    project
}

#[test]
fn every_file_of_a_wheel_ships_in_a_virtual_environment() {
    let project = with_python(
        "  a: {prefix: /opt/a, needs: python, pip: fabric}
  b: {prefix: /opt/b, needs: python, pip: other}
image: {layers: [a, b]}",
    );
    wheel(
        &project,
        "links",
        "fabric",
        "1.0",
        r"d=fabric-1.0.data; mkdir -p $d/{data/lib,data/etc,scripts}; echo lib >$d/data/lib/libfabric.so.1; echo etc >$d/data/etc/tuning
        printf '#!python\nimport sys; print(sys.prefix)\n' >$d/scripts/where; chmod +x $d/scripts/where
        echo 'import sys; sys.hooked = True' >fabric.pth",
    );
    wheel(&project, "links", "other", "1.0", "");
    assert_eq!(
        project.inside(
            "",
            "cat /opt/a/lib/libfabric.so.1 /opt/a/etc/tuning; where
            python3 -c 'import sys, fabric, other; print(sys.prefix, sys.hooked)'
            /usr/bin/python3 -c 'import fabric, other'"
        ),
        "lib\netc\n/opt/a\n/opt/b True"
    );
}

#[test]
fn only_what_ships_beneath_satisfies_a_requirement() {
    // As in AMD's PyTorch images, the vendor's build is in a virtual environment that is first on PATH.
    let project = with_python(
        r#"  vendor:
    prefix: /opt/venv
    needs: python
    paths: {PATH: /opt/venv/bin}
    sources: {vendor: {path: vendor}}
    run: python3 -m venv --without-pip --system-site-packages $PREFIX; python3 -m zipfile -e *.whl $PREFIX/lib/*/site-packages
  a: {prefix: /opt/a, needs: vendor, pip: model}
  b: {prefix: /opt/b, needs: a, pip: [model, tensors]}"#,
    );
    wheel(&project, "vendor", "tensors", "2.0+rocm", "");
    wheel(&project, "links", "tensors", "3.0", "");
    // The build has Debian's `wheel` too, which comes with its pip and does not ship.
    wheel(&project, "links", "wheel", "0.1", "");
    let needs = r"printf 'Requires-Dist: tensors>=1\nRequires-Dist: wheel\n' >>$info/METADATA";
    wheel(&project, "links", "model", "1.0", needs);
    let builds = "python3 -c 'import model, tensors, wheel; print(tensors.BUILD, wheel.BUILD)'";
    assert_eq!(project.inside("", builds), "vendor links");
    assert!(!project.read("r.lock").contains("tensors-3.0"));

    project.edit("r.yaml", "[model, tensors]", "[model, tensors>=3]");
    assert_eq!(project.inside("", builds), "links links");

    // The index's build must not stand in for one on a page that is down.
    project
        .with_env("PIP_FIND_LINKS", "links http://127.0.0.1:1/wheels")
        .run("lock r.yaml --update b")
        .code(4)
        .says("pip cannot reach");
}
