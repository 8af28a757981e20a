//! `pip`, with real pip and real wheels.

use crate::support::{fixtures, list};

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
