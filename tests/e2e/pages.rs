//! Opens each kind of page in Chromium. The screenshots are kept in `target/tmp/pages`.

use std::path::Path;

use crate::support::{Project, fixtures};

/// Returns the document as the browser has built it.
fn open(project: &Project, page: &str, name: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages");
    std::fs::create_dir_all(&folder).unwrap();
    let picture = folder.join(format!("{name}.png"));
    let _ = std::fs::remove_file(&picture);
    // No name resolves, so the browser reaches nothing. Its sandbox does not start as root.
    let document = project.sh(&format!(
        r#"chromium --headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND' --disable-background-networking \
            --user-data-dir="$PWD/profile" --enable-logging=stderr --hide-scrollbars --window-size=1320,1500 \
            --screenshot={picture:?} --dump-dom "file://$PWD/{page}" 2>browser.log"#
    ));
    assert!(
        picture.metadata().unwrap().len() > 10_000,
        "{name} is blank"
    );
    assert!(
        !project.read("browser.log").contains(":CONSOLE"),
        "{}",
        project.read("browser.log")
    );
    assert!(!document.contains("<script") && !document.contains(" src="));
    for link in document.split(" href=\"./").skip(1) {
        let file = percent_encoding::percent_decode_str(link.split('"').next().unwrap())
            .decode_utf8_lossy();
        assert!(
            project.path(page).with_file_name(&*file).is_file(),
            "{page} links to {file}"
        );
    }
    document
}

#[test]
fn the_page_of_a_matrix_has_winners_scatter_and_artifacts() {
    let project = Project::tiny(
        r#"name: nightly
params: {rccl: 2.27.7}
matrix: {mpi: [openmpi, mpich]}
bench:
  launcher: none
  mounts: [".:/data"]
  suites:
    - name: all-reduce
      sweep: {ALGO: [Ring, Tree]}
      script: cat /data/${{ mpi }}-$ALGO.log; echo >'a b#1.txt'
      artifacts: ["*.txt"]
    - name: "<script>hpl"
      script: echo Tflops=1$(echo ${{ mpi }} | grep -c ch).5
      metrics: {tflops: {regex: 'Tflops=(.*)', unit: TF/s, better: higher}}
      expect: {metrics: {tflops: {min: 11}}}"#,
    );
    for (name, micros) in [
        ("openmpi-Ring", 10.0),
        ("openmpi-Tree", 12.0),
        ("mpich-Ring", 14.0),
        ("mpich-Tree", 9.0),
    ] {
        project.write(&format!("{name}.log"), fixtures::rccl_log(1, micros));
    }
    project.sh("git init -q; git commit -q --allow-empty -m first");
    project.run("run r.yaml --repeat 2 --out out").code(1);
    let page = open(&project, "out/report.html", "matrix");
    let commit = format!("commit {}", project.sh("git rev-parse --short=12 HEAD"));
    for text in [
        &commit,
        "rccl=2.27.7",
        ">scatter<",
        "8 KiB</td><td>mpi=mpich ALGO=Tree",
        "tflops</td><td>mpi=mpich",
        "a%20b%231.txt",
    ] {
        assert!(page.contains(text), "no {text} in {page}");
    }
    assert_eq!(page.matches("<a href=\"#run").count(), 6);
}

#[test]
fn the_pages_of_a_run_a_comparison_and_a_history_open() {
    let project = fixtures::timed_project();
    fixtures::thirty_nights(&project);
    project.run("history nights").code(1);
    let page = open(&project, "nights/history.html", "history");
    assert_eq!(
        (
            page.matches("<svg").count(),
            page.matches("<circle").count()
        ),
        (2, 60)
    );
    project.write("table.log", fixtures::rccl_log(1, 14.0));
    project
        .run("run r.yaml --repeat 3 --baseline nights --out out")
        .code(1);
    assert!(open(&project, "out/report.html", "report").contains("3 of 3 bad"));
    assert!(open(&project, "out/compare.html", "comparison").contains("figure / script (rate)"));
}

#[test]
fn the_page_of_a_triage_has_a_heat_map() {
    let project = fixtures::triage_project(4, &format!("[[ ! -e {} ]]", fixtures::GPU_2));
    project.run("triage r.yaml --out out").code(1);
    let page = open(&project, "out/triage.html", "triage");
    assert_eq!(
        ["<g class=\"failed\"", "<g class=\"pass\""].map(|cell| page.matches(cell).count()),
        [1, 3]
    );
}
