//! Reading recipes. None of this needs an engine, so none is given.

use crate::support::{Project, checkout, list};

fn project() -> Project {
    Project::new().with_env("DOCKER_HOST", "unix:///nowhere")
}

/// One broken recipe for each mistake, with its message as it is drawn.
#[test]
fn mistakes_point_at_their_line() {
    let mistakes = [
        ("unknown key", "layers:\n  a:\n    prefx: /opt/a"),
        ("repeated key", "layers:\n  a:\n    run: x\n    run: y"),
        ("repeated layer", "layers:\n  a: {run: x}\n  a: {run: y}"),
        (
            "unknown layer",
            "layers:\n  runtime: {}\n  b:\n    needs: [runtme]",
        ),
        (
            "unknown param",
            "params: {targets: x}\nlayers:\n  a:\n    run: |\n      true\n      make ${{ target }}",
        ),
        (
            "unquoted param",
            "params: {p: x}\nlayers:\n  a: {packages: [${{ p }}]}",
        ),
        (
            "cycle",
            "layers:\n  a: {prefix: /opt/a, needs: [b]}\n  b: {prefix: /opt/b, build_needs: [a]}",
        ),
        (
            "overlap",
            "layers:\n  a: {prefix: /opt/a}\n  b: {prefix: /opt/a/b, needs: [a]}",
        ),
        ("prefix outside opt", "layers:\n  a: {prefix: /usr/local}"),
        (
            "system layers off one line",
            "layers:\n  a: {run: x}\n  b: {run: y}\n  c: {prefix: /opt/c, needs: [a, b]}",
        ),
        (
            "system on prefix",
            "layers:\n  a: {prefix: /opt/a}\n  b: {needs: [a]}",
        ),
        (
            "packages in a prefix",
            "layers:\n  a: {prefix: /opt/a, packages: [make]}",
        ),
        (
            "env conflict",
            "layers:\n  a: {prefix: /opt/a, env: {X: 1}}\n  b: {prefix: /opt/b, env: {X: 2}}\nimage: {layers: [a, b]}",
        ),
        (
            "a Dockerfile's way with PATH",
            "layers:\n  a:\n    env: {PATH: '/opt/a/bin:$PATH'}",
        ),
        ("newer schema", "future: {}\nschema: 2"),
        (
            "missing source",
            "layers:\n  a:\n    run: x\n    sources: {s: {path: gone}}",
        ),
        (
            "unknown with",
            "layers:\n  a:\n    use: layer.yaml\n    with: {flag: 1}",
        ),
        (
            "the recipe's params stay out of a layer file",
            "params: {outer: 1}\nlayers:\n  a: {use: layer.yaml}",
        ),
        ("bad duration", "bench:\n  timeout: soon"),
        (
            "suite with nothing to run",
            "bench:\n  suites:\n    - name: empty",
        ),
        ("list for a mapping", "layers: [a]"),
    ];
    let project = project();
    project.write(
        "layer.yaml",
        "params: {flags: -O2}\nrun: cc ${{ flags }} ${{ outer }}\n",
    );
    let mut drawn = String::new();
    for (name, text) in mistakes {
        project.write("r.yaml", format!("base: {{debian: trixie}}\n{text}\n"));
        drawn += &format!(
            "=== {name}\n{}\n",
            project.run("build r.yaml").code(2).stderr
        );
    }
    insta::assert_snapshot!(drawn);
}

#[test]
fn huge_and_deep_files_are_refused_in_a_few_words() {
    let doubling: String = (1..60)
        .map(|n| format!("  p{n}: ${{{{ p{0} }}}}${{{{ p{0} }}}}\n", n - 1))
        .collect();
    let aliases: String = (1..12)
        .map(|n| {
            format!(
                "  a{n}: &a{n} {{suites: [{}]}}\n",
                format!("*a{},", n - 1).repeat(9)
            )
        })
        .collect();
    let files = [
        ("#".repeat(2 << 20), "over the limit of 1 MiB"),
        (format!("bench: {}", "{suites: [".repeat(10_000)), "nested"),
        (format!("params:\n  p0: xx\n{doubling}"), "16 MiB"),
        (
            format!(
                "layers: {{{}}}",
                (0..600).map(|n| format!("l{n}: {{}},")).collect::<String>()
            ),
            "at most 500 layers",
        ),
        (
            format!(
                "bench:\n suites:\n{}",
                format!("  a0: &a0 {{}}\n{aliases}")
                    .lines()
                    .map(|line| format!("  - {}\n", line.split_once(": ").unwrap().1))
                    .collect::<String>()
            ),
            "too large",
        ),
        ("layers: {a: {use: self.yaml}}".to_owned(), "cycle"),
    ];
    let project = project();
    project.write("self.yaml", "use: self.yaml");
    for (text, why) in files {
        project.write("r.yaml", format!("base: {{debian: trixie}}\n{text}\n"));
        assert!(project.run("build r.yaml").code(2).says(why).stderr.len() < 1500);
    }
}

#[test]
fn the_shipped_recipes_load_from_init() {
    let project = project();
    project.run("init").code(0);
    let names = |recipe: &str| {
        Vec::from_iter(
            list(&project.json(&format!("plan recipes/{recipe}"))["layers"])
                .iter()
                .map(|layer| layer["name"].to_string().replace('"', "")),
        )
    };
    assert_eq!(
        names("quickstart.yaml"),
        ["rocm", "runtime", "collbench", "tracer", "emulator"]
    );
    assert_eq!(
        names("debian.yaml"),
        [
            "rocm",
            "runtime",
            "toolchain",
            "openmpi",
            "rccl",
            "collbench",
            "tracer",
            "emulator"
        ]
    );
    assert_eq!(
        names("rocm7.yaml"),
        [
            "rocm",
            "runtime",
            "toolchain",
            "openmpi",
            "collbench",
            "tracer",
            "emulator"
        ]
    );
    assert_eq!(
        names("rccl.yaml"),
        [
            "runtime",
            "rocm",
            "toolchain",
            "ucx",
            "openmpi",
            "rccl",
            "rccl-tests",
            "tracer"
        ]
    );
    assert_eq!(names("rccl-prebuilt.yaml"), ["runtime", "rocm"]);
    assert_eq!(
        names("examples/netpipe.yaml"),
        ["rocm", "runtime", "netpipe"]
    );
    assert!(
        !project.store.exists() && project.sh("find . -name '*.lock'").is_empty(),
        "plan writes nothing"
    );

    project.write("recipes/debian.yaml", "mine");
    project.run("init").code(2).says("recipes/debian.yaml");
    assert_eq!(project.read("recipes/debian.yaml"), "mine");
}

#[test]
fn the_shipped_files_fit_the_schemas() {
    let project = project();
    project.sh(&format!(
        r#""$ROCSTACK" schema >recipe.json; "$ROCSTACK" schema --layer >layer.json; root={:?}
        check-jsonschema --schemafile recipe.json "$root"/recipes/*.yaml "$root"/recipes/examples/*.yaml
        check-jsonschema --schemafile layer.json "$root"/images/*.yaml
        check-jsonschema --builtin-schema vendor.github-workflows "$root"/templates/ci/github-actions.yml
        check-jsonschema --builtin-schema vendor.gitlab-ci "$root"/templates/ci/gitlab-ci.yml
        echo '{{base: {{debian: x}}, layer: {{}}}}' >bad.yaml; if check-jsonschema --schemafile recipe.json bad.yaml; then exit 1; fi"#,
        checkout()
    ));
}

#[test]
fn completions_are_a_script() {
    assert!(
        project()
            .sh(r#"source <("$ROCSTACK" completions bash); complete -p rocstack"#)
            .contains("_rocstack")
    );
}

#[test]
fn a_missing_engine_is_the_environments_fault() {
    let project = project();
    project.recipe("");
    project
        .run("build r.yaml")
        .code(4)
        .says("cannot reach the container engine");
}
