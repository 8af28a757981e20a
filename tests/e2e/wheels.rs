//! `pip`, with real pip and real wheels.

use crate::support::servers::Files;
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
fn slow_every_file_of_a_wheel_ships_in_a_virtual_environment() {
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

    wheel(&project, "links", "fabric", "2.0", "");
    project.edit("r.yaml", "pip: other", "pip: fabric>=2");
    project
        .run("build r.yaml")
        .code(2)
        .says("`a` has fabric 1.0");
}

#[test]
fn slow_only_what_ships_beneath_satisfies_a_requirement() {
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

/// Writes the project `FOLDER`, whose build needs the wheel `backend`, and then `helper`, which it asks for late.
fn python_project(project: &Project, folder: &str, name: &str) {
    project.write(
        &format!("{folder}/pyproject.toml"),
        "[build-system]\nrequires = ['backend']\nbuild-backend = 'backend'\n",
    );
    project.write(&format!("{folder}/NAME"), name);
    project.write(&format!("{folder}/code.txt"), "first");
}

const BACKEND: &str = r#"
import os, socket, zipfile
def get_requires_for_build_wheel(config_settings=None): return ["helper"]
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    import helper
    name = open("NAME").read()
    facts = (open("code.txt").read(), os.getcwd(), "eth0" in dict(socket.if_nameindex()).values())
    with zipfile.ZipFile(f"{wheel_directory}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"BUILD = {facts!r}")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return f"{name}-1.0-py3-none-any.whl"
"#;

#[test]
fn slow_requirements_files_source_archives_and_folders_are_pinned_and_built_once() {
    const TOKEN: &str = "t0ken-of-the-index";
    // Each run has its own keys, so that the shared store has none of its wheels yet.
    let run = std::process::id();
    let project = fixtures::quickstart().with_env("INDEX_TOKEN", TOKEN);
    let index = Files::serve_behind_login(project.path("index"), &format!("ci:{TOKEN}"));
    project.write("backend.py", BACKEND);
    wheel(&project, "index", "backend", "1.0", "cp ../backend.py .");
    wheel(&project, "index", "helper", "1.0", "");
    wheel(&project, "index", "private", "1.0", "");
    wheel(&project, "index", "private", "2.0", "");
    wheel(&project, "wheels", "nearby", "1.0", "");
    python_project(&project, "archived-1.0", "archived");
    python_project(&project, "app", "app");
    project.write("archived-1.0/run", run.to_string());
    project.write("app/deps/all.txt", "-r more.txt\n");
    project.write("app/deps/more.txt", "nearby\n");
    project.write("pins/constraints.txt", "private<2\n");
    project.write(".gitignore", "*.whl\n");
    project.sh(
        r#"git init -q; tar -czf index/archived-1.0.tar.gz archived-1.0; cd index
        for file in *; do mkdir -p simple/${file%%-*}; echo "<a href='../../$file'>$file</a>" >>simple/${file%%-*}/index.html; done"#,
    );
    let url = index.url.replace("://", "://ci:${INDEX_TOKEN}@");
    project.write(
        "requirements.txt",
        format!("\u{feff}-i {url}/simple  # ours\r\n-c pins/constraints.txt\r\n\r\nprivate\r\narchived\r\n"),
    );
    project.write(
        "r.yaml",
        "base: {debian: trixie}
layers:
  python: {packages: [python3]}
  env:
    prefix: /opt/env
    needs: python
    secrets: INDEX_TOKEN
    sources: {app: {path: app}}
    pip: [-r requirements.txt, -f wheels, -r /src/app/deps/all.txt, -e /src/app]",
    );
    let look = "python3 -c 'import app, archived, nearby; print(app.BUILD, archived.BUILD)'; ls /opt/env/lib/python3/site-packages/ | grep -e private- -e backend";
    assert_eq!(
        project.inside("", look),
        "('first', '/src/app', False) ('first', '/build/source/archived-1.0', False)\nprivate-1.0.dist-info"
    );
    let lock = project.read("r.lock");
    assert!(lock.contains("helper-1.0") && !lock.contains(TOKEN) && !lock.contains("127.0.0.1"));
    project
        .run("inspect r.yaml --sbom")
        .code(0)
        .says("pkg:pypi/archived@1.0")
        .says("pkg:pypi/backend@1.0")
        .says("pkg:pypi/app");

    // Neither an edit to the script nor one to the project's code asks the index, or builds the archive again.
    let requests = index.requests.lock().unwrap().len();
    project.edit(
        "r.yaml",
        "    pip:",
        &format!("    run: echo {run}\n    pip:"),
    );
    project
        .run("build r.yaml --locked --offline")
        .code(0)
        .says("env:app")
        .never_says("its wheel");
    project.write("app/code.txt", format!("second {run}"));
    project
        .run("plan r.yaml")
        .code(0)
        .says("wheels to build: app changed");
    assert!(
        project
            .inside("--locked --offline", look)
            .starts_with("('second")
    );
    assert_eq!(index.requests.lock().unwrap().len(), requests);

    // The pinned files are found again, and `verify` builds the wheels again too.
    project.sh(r#"for file in index/{archived,helper}* wheels/*; do rm "$ROCSTACK_HOME/blobs/sha256/$(sha256sum <$file | cut -c -64)"; done"#);
    project
        .run("verify r.yaml --layer env --locked")
        .code(0)
        .says("its wheel");

    project.write(
        "requirements.txt",
        format!("-i {url}/simple\nprivate==1.0 --hash=sha256:{:064}\n", 0),
    );
    project.edit("r.yaml", ", -r /src/app/deps/all.txt, -e /src/app]", "]");
    project
        .run("build r.yaml")
        .code(2)
        .says("DO NOT MATCH THE HASHES");
    project
        .with_env("INDEX_TOKEN", "a-wrong-token")
        .run("build r.yaml")
        .code(4)
        .says("401")
        .never_says("a-wrong-token");
}

#[test]
fn slow_a_repository_is_built_with_the_packages_beneath_it_and_updated_by_its_name() {
    let project = with_python(
        "  tools: {prefix: /opt/tools, needs: python, pip: [backend, helper]}
  env: {prefix: /opt/env, needs: tools, pip: [--no-build-isolation, --no-deps, 'app @ git+URL']}",
    );
    project.edit(
        "r.yaml",
        "URL",
        &format!("file://{}", project.path("app").display()),
    );
    project.write("backend.py", BACKEND);
    wheel(&project, "links", "backend", "1.0", "cp ../backend.py .");
    wheel(&project, "links", "helper", "1.0", "");
    python_project(&project, "app", "app");
    project.sh("cd app; git init -q; git add .; git commit -qm first");
    project.run("lock r.yaml").code(0);
    project.sh("cd app; printf second >code.txt; git commit -qam second");
    project.run("lock r.yaml --update app").code(0);
    assert_eq!(
        project.inside("--locked", "python3 -c 'import app; print(app.BUILD[0])'"),
        "second"
    );
}
