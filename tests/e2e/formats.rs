//! What earlier releases stored still opens. The recordings are of amd64.
#![cfg(target_arch = "x86_64")]

use crate::support::{Project, checkout, layer};

#[test]
fn every_recorded_format_opens() {
    let recordings = Project::new().sh(&format!(
        "ls {:?}/*.tar.gz",
        checkout().join("tests/formats")
    ));
    for recording in recordings.lines() {
        let project = Project::new();
        project.sh(&format!("tar -xzf {recording:?}"));
        let status = |flags: &str| {
            layer(&project.json(&format!("plan r.yaml {flags}")), "a")["status"].clone()
        };
        assert_eq!([status(""), status("--cache cache")], ["build", "remote"]);
        project.run("plan locked.yaml --locked").code(0);
        assert_eq!(
            project.json("inspect image.tar")["stack"]["bench"]["defaults"]["ranks"],
            2
        );
        project
            .run("compare out out/replay.tar.gz")
            .code(5)
            .says("stacks: the same")
            .says("its verdicts are fail in A and fail in B");
        project
            .run("replay out")
            .code(1)
            .says("the rebuilt image has the same digest")
            .says("\nreproduced");
        project
            .run("replay out --debug --args=-x")
            .code(1)
            .says("no longer the same run, by --args");
        project
            .run("push r.yaml 127.0.0.1:1/x:y --passed out")
            .code(1)
            .says("did not pass");
        // The first release had no matrix.
        if !recording.ends_with("/1.tar.gz") {
            project.run("compare matrix matrix").code(5).says("x=2");
            assert_eq!(
                project.json("run image.tar --list")["runs"][1]["sweep"]["V"],
                "2"
            );
            let replayed = project.run("replay out --json").code(1).json();
            assert_eq!(
                replayed["runs"][1]["env"],
                serde_json::json!({"B": "flag", "V": "2"})
            );
        }
        project.forget();
        project.sh(r#"mv store "$ROCSTACK_HOME""#);
        assert_eq!(status(""), "cached");
    }
}
