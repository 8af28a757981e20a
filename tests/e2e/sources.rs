//! Downloads, archives, git and patches, and the lock that pins them.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::servers::{Files, listen, request_head};
use crate::support::{Project, layer};

fn set_source(project: &Project, source: &str) {
    project.recipe(&format!(
        "layers:\n  a:\n    prefix: /opt/a\n    sources:\n      s: {source}\n    run: cp -a . $PREFIX/s"
    ));
}

fn files(project: &Project, flags: &str) -> String {
    project
        .inside(flags, "cd /opt/a/s; grep -r '' . || true")
        .lines()
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect::<Vec<_>>()
        .join(" ")
}

fn served() -> (Project, Files) {
    let project = Project::new();
    project.write("pkg-1.0/a", "a\n");
    project.write("pkg-1.0/sub/b", "b\n");
    project.sh("mkdir www; tar -czf www/p.tar.gz pkg-1.0");
    let server = Files::serve(project.path("www"));
    (project, server)
}

#[test]
fn every_packing_of_a_tree_has_one_key() {
    let (project, server) = served();
    project.sh("for z in bz2 xz zst; do tar -caf www/p.tar.$z pkg-1.0; done; tar -C pkg-1.0 -cf www/flat .; echo plain >www/notes.txt");
    set_source(&project, "{path: pkg-1.0}");
    assert_eq!(files(&project, ""), "./a:a ./sub/b:b");
    for name in ["p.tar.gz", "p.tar.bz2", "p.tar.xz", "p.tar.zst", "flat"] {
        set_source(
            &project,
            &format!("{{url: ['{0}/missing/{name}', '{0}/{name}']}}", server.url),
        );
        assert!(project.built("").is_empty(), "{name}");
    }
    set_source(&project, &format!("{{url: '{}/notes.txt'}}", server.url));
    assert_eq!(files(&project, ""), "./notes.txt:plain");
}

#[test]
fn the_lock_holds_a_download_until_it_is_updated() {
    let (project, server) = served();
    set_source(
        &project,
        &format!(
            "{{url: '{}/p.tar.gz'}}",
            server.url.replace("://", "://me:secret@")
        ),
    );
    project
        .run("build r.yaml --locked")
        .code(2)
        .says("rocstack lock");
    project
        .run("build r.yaml --offline")
        .code(4)
        .says("--offline");
    project.built("");
    let lock = project.read("r.lock");
    assert!(
        lock.contains(&project.sh("sha256sum <www/p.tar.gz | cut -c -64"))
            && !lock.contains("127.0.0.1")
            && !lock.contains("secret")
    );

    project.sh("echo changed >pkg-1.0/a; tar -czf www/p.tar.gz pkg-1.0");
    project.write("r.lock", format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    server.take_requests();
    assert!(project.built("--locked --offline").is_empty() && server.take_requests().is_empty());
    project.forget();
    project
        .run("build r.yaml")
        .code(3)
        .says("its SHA-256 is")
        .never_says("secret");
    project.run("lock r.yaml --update nothing").code(2);
    project.run("lock r.yaml --update s").code(0);
    assert!(files(&project, "--locked").contains("changed"));

    project.write("r.lock", lock.replace("\"version\": 1", "\"version\": 2"));
    project.run("build r.yaml").code(2).says("upgrade rocstack");
}

#[test]
fn set_never_rewrites_the_lock() {
    let (project, server) = served();
    project.sh("cp www/p.tar.gz www/q.tar.gz");
    set_source(
        &project,
        &format!("{{url: '{}/${{{{ file }}}}.tar.gz'}}", server.url),
    );
    project.edit("r.yaml", "layers:", "params: {file: p}\nlayers:");
    project.built("");
    let lock = project.read("r.lock");
    project.built("--set file=q");
    project.sh("echo later >pkg-1.0/a; tar -czf www/q.tar.gz pkg-1.0");
    assert!(files(&project, "--set file=q --offline").contains("./a:a"));
    project
        .run("build r.yaml --set file=q")
        .code(0)
        .says("each run looks it up");
    assert!(files(&project, "--set file=q --offline").contains("./a:later"));
    assert_eq!(project.read("r.lock"), lock);

    let refused = project.run("build r.yaml --set file=q --locked").code(2);
    let advice: Vec<&str> = refused.stderr.split('`').skip(1).step_by(2).collect();
    project
        .run(advice[0].trim_start_matches("rocstack "))
        .code(0);
    project
        .run(&format!("build r.yaml --set file=q --locked {}", advice[1]))
        .code(0);
    assert_eq!(project.read("r.lock"), lock);
}

#[test]
fn a_branch_that_the_lock_does_not_hold_is_followed() {
    let project = monorepo();
    set_source(
        &project,
        "{git: repo, rev: '${{ rev }}', subdirs: [projects/lib]}",
    );
    project.edit("r.yaml", "layers:", "params: {rev: v1}\nlayers:");
    assert!(files(&project, "--set rev=main").contains("code:v1"));
    project.sh("cd repo; echo v2 >projects/lib/code; git commit -qam two");
    assert!(files(&project, "--set rev=main").contains("code:v2"));

    project.sh(r#"for n in 1 2 3 4; do git -C repo branch b$n; done
        for n in 1 2 3 4; do "$ROCSTACK" lock r.yaml --set rev=b$n & done; wait"#);
    for n in 1..=4 {
        project
            .run(&format!("lock r.yaml --set rev=b{n} --offline"))
            .code(0);
    }
}

#[test]
fn a_download_that_is_empty_or_wrongly_resumed_is_never_pinned() {
    let whole: Vec<u8> = (0..40_000u32).map(|n| (n % 251) as u8).collect();
    let body = whole.clone();
    let address = listen(move |mut stream| {
        let head = request_head(&stream).join("\n").to_lowercase();
        let asked = head
            .split("range: bytes=")
            .nth(1)
            .map(|rest| rest.split('-').next().unwrap().parse().unwrap());
        let partial = |range: std::ops::Range<usize>| {
            (
                format!(
                    "206 Partial\r\nContent-Range: bytes {}-{}/40000",
                    range.start,
                    range.end - 1
                ),
                range.len(),
                range,
            )
        };
        let (status, length, range) = match asked {
            _ if head.contains("empty") => ("200 OK".to_owned(), 0, 0..0),
            None => ("200 OK\r\nETag: \"a\"".to_owned(), 40_000, 0..10_000),
            Some(start) if head.contains("capped") => partial(start..start + 10_000),
            Some(_) => partial(0..40_000),
        };
        let _ = write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let _ = stream.write_all(&body[range]);
    });
    let project = Project::new();
    for (name, why) in [
        ("empty.tar.gz", "is empty"),
        ("empty", "is empty"),
        ("restarted", "cannot resume"),
    ] {
        set_source(&project, &format!("{{url: 'http://{address}/{name}'}}"));
        project.run("lock r.yaml").code(4).says(why);
    }
    assert!(!project.path("r.lock").exists());
    set_source(&project, &format!("{{url: 'http://{address}/capped'}}"));
    project.run("lock r.yaml").code(0);
    project.write("whole", whole);
    assert!(
        project
            .read("r.lock")
            .contains(&project.sh("sha256sum <whole | cut -c -64"))
    );
}

#[test]
fn hard_links_and_holes_survive() {
    let project = Project::new();
    project.sh(
        "mkdir -p t/lib; cd t/lib; echo code >z.so.1; chmod 755 z.so.1; ln z.so.1 a.so
        truncate -s 1M holes; echo middle >>holes; truncate -s 3M holes",
    );
    let look = |flags, folder| {
        let script = format!(
            "cd {folder}/lib; [ a.so -ef z.so.1 ]; stat -c %a:%s a.so holes; grep -abo middle holes; ls"
        );
        assert_eq!(
            project.inside(flags, &script),
            "755:5\n644:3145728\n1048576:middle\na.so\nholes\nz.so.1"
        );
    };
    for format in [
        "gnu",
        "pax --sparse-version=0.0",
        "pax --sparse-version=0.1",
        "pax",
    ] {
        project.sh(&format!("rm -f r.lock; tar --format={format} -Scf t.tar t"));
        set_source(
            &project,
            &format!("{{url: 'file://{}'}}", project.path("t.tar").display()),
        );
        look("", "/opt/a/s");
    }
    look("--prebuilt a=t", "/opt/a");
}

/// The lock's `content` pin, which is what older locks differ in.
fn content_pin(project: &Project) -> String {
    project.run("lock r.yaml --update").code(0);
    project.sh(r#"grep -o '"content": "sha256:[^"]*' r.lock"#)
}

#[test]
fn a_lock_that_pins_hard_links_as_copies_still_builds() {
    let project = Project::new();
    project.sh("mkdir t; echo a >t/a; ln t/a t/b; tar --hard-dereference -cf t.tar t");
    set_source(
        &project,
        &format!("{{url: 'file://{}'}}", project.path("t.tar").display()),
    );
    let as_copies = content_pin(&project);
    project.sh("tar -cf t.tar t");
    project.edit("r.lock", &content_pin(&project), &as_copies);
    project.forget();
    project
        .run("build r.yaml --locked")
        .code(0)
        .says("without its hard links");
}

#[test]
fn a_machines_git_filters_change_no_source() {
    let project = monorepo();
    project.sh(
        r#"cd repo; echo 'code filter=lfs' >.gitattributes; git add .; git commit -qm filter
        git config -f ../config filter.lfs.smudge 'sed s/v1/smudged/'"#,
    );
    set_source(&project, "{git: repo}");
    let plain = content_pin(&project);
    let config = project.path("config");
    let project = project.with_env("GIT_CONFIG_GLOBAL", config);
    project.forget();
    assert!(files(&project, "--locked").contains("code:v1"));
    assert_eq!(content_pin(&project), plain);
}

#[test]
fn a_cut_download_resumes_and_is_never_kept() {
    let (project, server) = served();
    let sha256 = project.sh("head -c 30000 /dev/urandom >pkg-1.0/noise; tar -czf www/p.tar.gz pkg-1.0; sha256sum <www/p.tar.gz | cut -c -64");
    server.cut_after.store(12_000, SeqCst);
    set_source(&project, &format!("{{url: '{}/p.tar.gz'}}", server.url));
    project.run("lock r.yaml").code(4).says("cut short");
    assert!(!project.store.join("blobs").exists() && !project.path("r.lock").exists());
    server.take_requests();
    set_source(
        &project,
        &format!(
            "{{url: '{}/p.tar.gz', sha256: {}}}",
            server.url,
            sha256.to_uppercase()
        ),
    );
    project.run("lock r.yaml").code(0);
    assert_eq!(
        server.take_requests(),
        ["/p.tar.gz 0", "/p.tar.gz 12000", "/p.tar.gz 24000"]
    );

    project.sh("head -c 9000 www/p.tar.gz >www/short.tar.gz");
    set_source(&project, &format!("{{url: '{}/short.tar.gz'}}", server.url));
    project
        .run("lock r.yaml")
        .code(4)
        .says("not a usable tar archive");
}

#[test]
fn no_archive_entry_leaves_its_folder() {
    let (project, server) = served();
    project.sh(r#"tar -cPf www/up.tar --transform 's,^pkg-1.0,../up,' pkg-1.0
        ln -s "$PWD/outside" link; mkdir outside; tar -cf www/through.tar link; tar -rf www/through.tar --transform 's,^pkg-1.0,link,' pkg-1.0/a"#);
    for (name, why) in [("up", "leaves its folder"), ("through", "not a folder")] {
        set_source(&project, &format!("{{url: '{}/{name}.tar'}}", server.url));
        project.run("build r.yaml").code(2).says(why);
    }
    assert_eq!(project.sh("ls outside"), "");
}

fn monorepo() -> Project {
    let project = Project::new();
    project.sh(r#"git init -qb main repo; cd repo; git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
        mkdir -p projects/{lib,other}; echo v1 >projects/lib/code; echo '*.log' >.gitignore; echo forced >projects/lib/kept.log
        echo other >projects/other/code; git add -f .; git commit -qm one; git tag -am one v1"#);
    project
}

#[test]
fn a_commit_outside_subdirs_rebuilds_nothing() {
    let project = monorepo();
    // A repository that has lost this file can serve only a fetch that does not ask for it.
    project.sh("cd repo; blob=$(git rev-parse HEAD:projects/other/code); mv .git/objects/${blob:0:2}/${blob:2} ../blob");
    set_source(&project, "{git: repo, rev: main, subdirs: [projects/lib]}");
    assert_eq!(
        files(&project, ""),
        "./projects/lib/code:v1 ./projects/lib/kept.log:forced"
    );

    project.sh("cd repo; echo more >>projects/other/code; git commit -qam two");
    project.run("lock r.yaml --update").code(0);
    assert!(
        project
            .read("r.lock")
            .contains(&project.sh("git -C repo rev-parse HEAD"))
            && project.built("").is_empty()
    );
    project.write("repo/projects/lib/build.log", "ignored");
    assert!(
        project.built("--source s=repo").is_empty(),
        "a clean working tree hits the cache of its commit"
    );

    project.sh("cd repo; echo v2 >projects/lib/code");
    assert_eq!(
        layer(&project.json("plan r.yaml --source s=repo"), "a")["reasons"][0],
        "source s: projects/lib/code changed"
    );
    project.sh("git -C repo commit -qam three");
    assert!(project.built("").is_empty(), "the lock holds the branch");
    for (rev, code) in [
        ("v1", "v1"),
        (&project.sh("git -C repo rev-parse HEAD"), "v2"),
    ] {
        set_source(
            &project,
            &format!("{{git: repo, rev: '{rev}', subdirs: [projects/lib]}}"),
        );
        assert!(files(&project, "").contains(&format!("code:{code}")));
    }
    set_source(&project, "{git: repo, rev: nonesuch}");
    project
        .run("build r.yaml")
        .code(2)
        .says("no tag or branch `nonesuch`");
}

#[test]
fn submodules_come_on_request() {
    let allowed = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "protocol.file.allow"),
        ("GIT_CONFIG_VALUE_0", "always"),
    ];
    let project = allowed
        .into_iter()
        .fold(monorepo(), |project, (name, value)| {
            project.with_env(name, value)
        });
    project.sh("git init -qb main dep; (cd dep; echo dep >d; git add .; git commit -qm d); cd repo; git submodule add -q ../dep projects/lib/ext; git commit -qm ext");
    set_source(
        &project,
        "{git: repo, subdirs: [projects/lib], submodules: true}",
    );
    assert_eq!(
        files(&project, ""),
        "./projects/lib/code:v1 ./projects/lib/ext/d:dep ./projects/lib/kept.log:forced"
    );
    set_source(&project, "{git: repo, subdirs: [projects/lib]}");
    assert!(!files(&project, "").contains("dep"));
}

#[test]
fn patches_apply_in_order() {
    let (project, _) = served();
    let patch = |from: &str, to: &str| format!("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-{from}\n+{to}\n");
    project.write("1.patch", patch("a", "first"));
    project.write("2.patch", patch("first", "second"));
    set_source(&project, "{path: pkg-1.0, patches: [1.patch, 2.patch]}");
    assert_eq!(files(&project, ""), "./a:second ./sub/b:b");
    project.write("2.patch", patch("first", "second").replace('\n', "\r\n"));
    assert!(project.built("").is_empty() && project.read("pkg-1.0/a") == "a\n");
    set_source(&project, "{path: pkg-1.0, patches: [2.patch]}");
    project.run("build r.yaml").code(3).says("does not apply");
}

/// A repository whose `sub/weights` is in Git LFS.
fn with_lfs() -> Project {
    let project = Project::new();
    project.sh(
        "git init -q repo; cd repo; git lfs install --local; git lfs track weights; mkdir sub
        echo real >sub/weights; git add .; git commit -qm one",
    );
    project
}

#[test]
fn a_file_in_git_lfs_is_its_content_or_an_error() {
    let project = with_lfs();
    set_source(&project, "{git: repo, subdirs: [sub]}");
    assert_eq!(files(&project, ""), "./sub/weights:real");
    set_source(&project, "{git: repo, subdirs: [sub], lfs: false}");
    assert!(files(&project, "").contains("oid sha256:"));

    // This is also the lock of a release that took pointers unasked, and the store has that layer.
    set_source(&project, "{git: repo, subdirs: [sub]}");
    project.run("build r.yaml --locked").code(2);
    assert_eq!(files(&project, ""), "./sub/weights:real");

    project.sh("rm -r repo/.git/lfs/objects; GIT_LFS_SKIP_SMUDGE=1 git clone -q repo clone");
    set_source(&project, "{path: clone, lfs: false}");
    assert_eq!(project.built(""), ["a"]);
    for source in ["{git: repo}", "{path: clone}"] {
        set_source(&project, source);
        let ran = project.run("build r.yaml");
        assert_ne!(ran.status, Some(0));
        ran.says("sub/weights is").says("lfs: false");
    }
}
