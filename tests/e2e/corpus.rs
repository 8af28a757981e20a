//! Real machines' logs, topologies and matrices. They are other people's data and are not in this
//! repository: `ROCSTACK_TEST_CORPUS=DIR scripts/test e2e corpus::` reads them from DIR.

use std::path::PathBuf;

use crate::support::{Project, fixtures, list};

fn corpus(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("ROCSTACK_TEST_CORPUS").expect("ROCSTACK_TEST_CORPUS is set"))
        .join(name)
}

#[test]
#[ignore = "needs ROCSTACK_TEST_CORPUS"]
fn logs_get_their_expected_verdicts() {
    let table = std::fs::read_to_string(corpus("logs/expected.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    for row in table.lines().skip(1) {
        let cells: Vec<&str> = row.split('\t').collect();
        let result = Project::new()
            .run(&format!(
                "judge --json {:?}/{}-*.log",
                corpus("logs"),
                cells[0]
            ))
            .json();
        let found = [
            result["verdict"].as_str().unwrap().to_owned(),
            result["ranks"].to_string(),
            list(&result["rows"]).len().to_string(),
            result["avg_busbw"].to_string(),
        ];
        assert!(
            cells[1..5]
                .iter()
                .zip(&found)
                .all(|(expected, found)| *expected == "-" || expected == found),
            "{row}: {found:?}"
        );
    }
}

#[test]
#[ignore = "needs ROCSTACK_TEST_CORPUS"]
fn topologies_give_their_gpus() {
    for (name, expected) in [
        ("mi210", "gfx90a /dev/dri/renderD128 1"),
        (
            "mi300x-cpx",
            "gfx942 /dev/dri/renderD128 2 gfx942 /dev/dri/renderD129 2",
        ),
    ] {
        let project = Project::new();
        project.sh(&format!(
            "mkdir -p host/sys/class/kfd/kfd; ln -s {:?} host/sys/class/kfd/kfd/topology",
            corpus("topology").join(name)
        ));
        let gpus = project.run("doctor --json --host-root host").json()["gpus"].clone();
        let seen = Vec::from_iter(list(&gpus).iter().map(|gpu| {
            format!(
                "{} {} {}",
                gpu["gfx"], gpu["render_node"], gpu["partitions"]
            )
            .replace('"', "")
        }));
        assert_eq!(seen.join(" "), expected);
    }
}

#[test]
#[ignore = "needs ROCSTACK_TEST_CORPUS"]
fn matrices_run_unchanged() {
    let project = fixtures::mpi_project(crate::mpi::STAND_INS, "");
    fixtures::gpu_host(&project, &[90010; 4]);
    // The GIN suites need one.
    fixtures::rdma_adapter(&project, "host", "mlx5_core");
    for (name, runs) in [
        ("device-api-tests.json", 9),
        ("device-api-nongin-tests.json", 5),
    ] {
        let report = project.json(&format!(
            "run r.yaml --host-root host --debug --matrix {:?}",
            corpus("matrix").join(name)
        ));
        assert_eq!(
            list(&report["runs"])
                .iter()
                .filter(|run| run["verdict"] == "pass" && list(&run["files"]).len() == 4)
                .count(),
            runs
        );
    }
}
