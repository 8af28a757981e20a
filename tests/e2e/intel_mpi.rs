//! The Intel MPI Benchmarks under Intel's mpirun.

use crate::support::{assert_verdicts, fixtures, list};

#[test]
fn slow_each_part_passes_when_it_is_whole_and_only_then() {
    let project = fixtures::quickstart();
    project.write(
        "r.yaml",
        r#"base: {debian: trixie}
layers:
  python: {packages: [python3]}
  intel: {prefix: /opt/intel, needs: python, pip: impi-rt}
bench:
  ranks: 2
  gpus: 0
  env: {I_MPI_FABRICS: shm, I_MPI_THREAD_YIELD: 2, I_MPI_SPIN_COUNT: 1}
  suites:
    - {name: mpi1, command: IMB-MPI1 -msglog 2:4 -iter 3}
    - {name: nbc, command: IMB-NBC -msglog 2:4 -iter 3}
    - {name: rma, command: IMB-RMA -msglog 2:4 -iter 3}
    - {name: p2p, command: IMB-P2P -msglog 2:4 -iter 3 -pause 0, ranks: 4}
    - {name: typo, command: IMB-MPI1 -msglog 2:4 -iter 3 PingPong Allreduse}
    - {name: silent-typo, command: IMB-P2P -msglog 2:4 -iter 3 -pause 0 PingPong Pingpang}
    - {name: unfit, command: IMB-P2P -msglog 2:4 -iter 3 -pause 0 PingPong Stencil3D}
    - {name: starved, command: IMB-MPI1 Alltoall -msglog 20:22 -mem 0.005 -iter 2}"#,
    );
    let report = project.run("run r.yaml --json --out out").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("mpi1", "pass", ""),
            ("nbc", "pass", ""),
            ("rma", "pass", ""),
            ("p2p", "pass", "Stencil3D does not fit"),
            ("typo", "invalid", "no benchmark `allreduse`"),
            ("silent-typo", "invalid", "no benchmark `Pingpang`"),
            ("unfit", "invalid", "Stencil3D was asked for"),
            ("starved", "invalid", "out-of-mem"),
        ],
    );
    let rows = list(&report["runs"][3]["rows"]).iter();
    let of_stencil = rows.filter(|row| row["series"] == "Stencil2D, 4 processes");
    assert_eq!(of_stencil.count(), 3);
}
