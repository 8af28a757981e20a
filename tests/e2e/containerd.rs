//! Where engines' image stores differ. These pass on any engine; `scripts/test containerd` runs them on Docker's
//! containerd store.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::Project;
use crate::support::fixtures::tiny_base;
use crate::support::gateway::{Action, Gateway};
use crate::support::servers::{Registry, faulty_engine};

/// A recipe on a root file system that no engine has.
fn maker() -> Project {
    let project = Project::new();
    project.sh(&format!(
        "cp {:?} base.tar; echo $PWD >own; tar -rf base.tar own",
        tiny_base()
    ));
    project.write("r.yaml", "base: {rootfs: base.tar}");
    project
}

fn on(base: &str) -> Project {
    let project = Project::new();
    let layer = "{prefix: /opt/a, run: 'echo ${{ n }} >$PREFIX/n'}";
    let recipe = format!("base: {{image: '{base}'}}\nparams: {{n: 0}}\nlayers: {{a: {layer}}}");
    project.write("r.yaml", recipe);
    project
}

/// The image's files can all be had from the registry, and from an export.
fn publishes_whole(project: &Project, reference: &str) {
    let ran = project.run(&format!("push r.yaml {reference}"));
    ran.code(0).never_says("warning");
    project.run("export r.yaml --oci image.tar").code(0);
    project.sh(&format!(
        "skopeo copy --src-tls-verify=false docker://{reference} dir:pulled
        skopeo copy oci-archive:image.tar dir:exported; cmp {{pulled,exported}}/manifest.json"
    ));
}

fn nameless_images(project: &Project) -> String {
    project.sh(
        r#"for image in $(docker images --quiet --filter dangling=true); do
        docker inspect --format '{{index .RootFS.Layers 0}}' $image || true; done"#,
    )
}

#[test]
fn a_pulled_base_serves_whatever_the_engine_had_before_and_gc_leaves_nothing() {
    let (registry, maker) = (Registry::start(), maker());
    let [base, stack] = ["base", "stack"].map(|name| format!("{}/{name}:1", registry.address));
    let bottom = maker.json("build r.yaml")["base"]["diff_id"].clone();
    maker.run(&format!("push r.yaml {base}")).code(0);

    // The engine has the base's layer uncompressed, so the containerd store pulls no blob of it.
    let first = on(&base);
    assert_eq!(first.inside("", "cat /opt/a/n"), "0");
    publishes_whole(&first, &stack);
    for project in [&first, &maker] {
        project.forget();
    }
    maker.sh(&format!("docker rmi {base}"));

    let second = on(&base);
    let jobs = [1, 2].map(|n| second.spawn(&format!("exec r.yaml --set n={n} -- cat /opt/a/n")));
    for (job, said) in jobs.into_iter().zip(["1\n", "2\n"]) {
        assert_eq!(
            crate::support::Ran::from(job.wait_with_output().unwrap())
                .code(0)
                .stdout,
            said
        );
    }
    publishes_whole(&second, &stack);
    second.forget();
    maker.sh(&format!("docker rmi {base}"));
    assert!(!nameless_images(&maker).contains(bottom.as_str().unwrap()));
}

#[test]
fn no_host_is_asked_about_a_base_that_is_only_on_the_engine() {
    let (registry, maker) = (Registry::start(), maker());
    let other = Gateway::start(&registry.address, |_, _| Action::Answer("404 Not Found"));
    let base = format!("{}/private:1", other.address);
    maker.sh(&format!("docker import base.tar {base}"));
    let project = on(&base);
    assert_eq!(project.inside("", "cat /opt/a/n"), "0");
    publishes_whole(&project, &format!("{}/stack:1", registry.address));
    project.forget();
    maker.sh(&format!("docker rmi {base}"));
    assert_eq!(other.take_traffic().requests.len(), 0);
}

#[test]
fn a_job_that_loses_the_race_for_a_tag_goes_on() {
    let tags = AtomicUsize::new(0);
    let engine = faulty_engine(move |request| {
        let is_lost = request.contains("/tag?") && tags.fetch_add(1, SeqCst) < 2;
        is_lost.then_some("AlreadyExists: image already exists")
    });
    let project = maker().with_env("DOCKER_HOST", engine);
    let tag = project.json("build r.yaml")["image"]["tag"].clone();
    project.sh(&format!("docker image inspect {tag}"));
}

#[test]
fn gc_leaves_a_users_own_image_under_one_of_its_tags() {
    let project = maker();
    let tag = project.run("build r.yaml").code(0).stdout;
    let id = project.sh(&format!("tar --create r.yaml | docker import - {tag}"));
    project.run("gc --max-size 0").code(0);
    project.sh(&format!("docker rmi {id}"));
}
