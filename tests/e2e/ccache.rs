//! The compiler cache, with real gcc, make and ccache. `scripts/test emulator` tries it on HIP.

use proptest::prelude::RngExt;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::fixtures::compiler_base;
use crate::support::runtimes::On;
use crate::support::servers::Registry;
use crate::support::{Project, layer, random, signal, wait_until};

const MAKEFILE: &str = "all: $(patsubst %.c,$(PREFIX)/%.o,$(wildcard *.c))
$(PREFIX)/%.o: %.c
\t$(CC) -g $(file <flags) -I$(BUILD) -Ifirst -Isecond -isystem system -MMD -MP -c $< -o $@
";

/// A project with `files` C files, on the native runtime unless the caller has chosen another.
fn sources(files: usize) -> Project {
    let project = Project::new();
    project.write(
        "r.yaml",
        format!(
            r#"base: {{rootfs: {:?}}}
params: {{ccache: true, then: ""}}
layers:
  app:
    prefix: /opt/app
    ccache: ${{{{ ccache }}}}
    sources: {{s: {{path: s}}}}
    run: |
      [[ ! -e made.h ]] || cp made.h $BUILD/shared.h
      make -j$JOBS
      ${{{{ then }}}}
"#,
            compiler_base()
        ),
    );
    project.write("s/Makefile", MAKEFILE);
    project.write("s/flags", "-O1");
    project.write("s/second/shared.h", "#define SHARED 1\n");
    for number in 0..files {
        let text = format!("#include <shared.h>\nint f{number}(void) {{ return SHARED; }}\n");
        project.write(&format!("s/f{number}.c"), text);
    }
    project
}

fn natively(files: usize) -> Project {
    On::Native.run(|| sources(files))
}

fn build(project: &Project, flags: &str) -> Value {
    layer(&project.json(&format!("build r.yaml {flags}")), "app").clone()
}

#[track_caller]
fn counts(app: &Value) -> [u64; 2] {
    ["hits", "misses"].map(|name| app["compiler_cache"][name].as_u64().unwrap())
}

fn edit(project: &Project, file: usize, value: usize) {
    let text = format!("int f{file}(void) {{ return {value}; }}\n");
    project.write(&format!("s/f{file}.c"), text);
}

#[test]
fn an_empty_runner_compiles_only_what_has_changed() {
    let (registry, project) = (Registry::start(), sources(12));
    let cache = format!("--cache {0}/cache --cache-to {0}/cache", registry.address);
    assert_eq!(counts(&build(&project, &cache)), [0, 12]);
    let stored = || {
        let sizes = "find data -path '*/blobs/*' -name data | xargs grep -l 'objects/./' | xargs stat -c %s";
        let sizes = registry.home.sh(&format!("{sizes} | sort -n"));
        Vec::from_iter(sizes.lines().map(|size| size.parse::<u64>().unwrap()))
    };
    assert_eq!(stored().len(), 1);

    project.forget();
    edit(&project, 3, 7);
    let ran = project.run(&format!("build r.yaml {cache} --json --timings"));
    let ran = ran.code(0).says("11 of 12 compiles cached");
    assert!(ran.stderr.contains("ccache: 11 of 12"), "{}", ran.stderr);
    let [small, large] = stored()[..] else {
        panic!("{:?}", stored())
    };
    assert!(small * 4 < large);
    let plain = build(&project, "--set ccache=false");
    assert_eq!(layer(&ran.json(), "app")["diff_id"], plain["diff_id"]);
    assert!(plain["compiler_cache"].is_null() && plain["unpinned"].is_null());

    // Objects pass between the runtimes, whoever runs them.
    let other = On::OneUid.run(|| sources(12));
    std::fs::copy(compiler_base(), other.path("base.tar")).unwrap();
    other.edit("r.yaml", compiler_base().to_str().unwrap(), "base.tar");
    edit(&other, 3, 7);
    edit(&other, 4, 8);
    assert_eq!(counts(&build(&other, &cache)), [11, 1]);
}

/// Each is a way in which ccache by itself can be misled, or an ordinary edit.
const EDITS: [&str; 16] = [
    "echo 'int v$N(void) { return $N; }' >>f$((N % 3)).c",
    "echo '#define SHARED $N' >second/shared.h",
    "echo '#define SHARED 10$N' >first/shared.h",
    "rm -f first/shared.h",
    "echo '#define SHARED 20$N' >made.h",
    "rm -f made.h",
    "echo '#define SYSTEM $N' >system/system.h",
    "echo '#define OPTIONAL $N' >second/optional.h",
    "rm -f second/optional.h",
    "sed -i 's/{ /{  /' f1.c",
    "sed -i 's/{ /{  /' second/inline.h",
    "echo $N >data",
    "echo -O$((N % 3)) -DFLAG=$N >flags",
    "echo -O1 @more >flags; echo -DFLAG=$N >more",
    "echo -O1 -fstack-usage >flags",
    "echo -O1 >flags",
];

#[test]
fn random_edits_always_give_the_layer_of_a_build_with_no_cache() {
    let (project, mut random) = (natively(3), random());
    project
        .sh("mkdir s/first s/system; echo 0 >s/data; echo '#define SYSTEM 0' >s/system/system.h");
    project.write("s/second/inline.h", "int inlined(void) { return 1; }\n");
    project.write(
        "s/odd.c",
        r#"#include <system.h>
#include "inline.h"
#if __has_include(<optional.h>)
int has_optional = 1;
#endif
#ifdef FLAG
int flag = FLAG;
#endif
int from_system = SYSTEM;
__asm__(".pushsection .rodata\n.incbin \"data\"\n.popsection");
"#,
    );
    project.write("s/system.c", "#include <system.h>\nint other = SYSTEM;\n");
    project.write(
        "s/optional.c",
        "#if __has_include(<optional.h>)\nint optional;\n#endif\n#include <inline.h>\n",
    );
    let mut order = Vec::from_iter(0..EDITS.len());
    order.extend((0..EDITS.len()).map(|_| random.random_range(0..EDITS.len())));
    let (mut hits, mut done) = (0, Vec::new());
    build(&project, "");
    for (step, choice) in order.into_iter().enumerate() {
        let edit = EDITS[choice].replace("$N", &step.to_string());
        project.sh(&format!("cd s; N={step}; echo $N >step; {edit}"));
        done.push(edit);
        let (cached, plain) = (build(&project, ""), build(&project, "--set ccache=false"));
        assert_eq!(cached["diff_id"], plain["diff_id"], "{done:#?}");
        hits += counts(&cached)[0];
    }
    assert!(hits > 2 * done.len() as u64, "{hits}");
}

#[test]
fn a_changed_compiler_gets_no_old_object() {
    let project = natively(2);
    let wrapper = "printf '#!/bin/bash\\nexec gcc -DSHARED=%s \"$@\"' ${{ tool }} >$PREFIX/cc; chmod +x $PREFIX/cc";
    project.edit("r.yaml", "params: {", "params: {tool: 1, ");
    project.edit(
        "r.yaml",
        "  app:\n",
        &format!("  tool: {{prefix: /opt/tool, paths: {{PATH: /opt/tool}}, run: {wrapper:?}}}\n  app:\n    build_needs: tool\n"),
    );
    project.write("s/second/shared.h", "");
    let first = build(&project, "");
    let second = build(&project, "--set tool=2");
    assert!(counts(&second) == [0, 2] && first["diff_id"] != second["diff_id"]);

    // An assembler among the sources.
    project.write("s/flags", "-Btools/");
    for version in [1, 2] {
        let script = format!("#!/bin/bash\nexec /usr/bin/as --defsym version={version} \"$@\"");
        project.write("s/tools/as", script);
        project.sh("chmod +x s/tools/as");
        assert_eq!(counts(&build(&project, "")), [0, 2]);
    }
}

/// Each makes `a.o` in a way that depends on `$V`, by no change to the command or to the bytes of a plain header.
const ODD_INPUTS: [&str; 10] = [
    "cp /src/s/plugin$V.so p.so; gcc -DX=1 -fplugin=./p.so -c a.c >said; mv said a.o",
    "echo \"#define X $V\" >h.h; gcc -I/proc/self/cwd -include /proc/self/cwd/h.h -c a.c",
    "gcc -include <(echo \"#define X $V\") -c a.c",
    "MORE=-DX=$V /src/s/gcc -c a.c",
    "touch -d @$V a.c; gcc '-DX=__TIMESTAMP__[18]' -c a.c",
    r#"mkdir bin; ((V == 1)) || { printf '#!/bin/sh\nexec /usr/bin/as --defsym new=1 "$@"' >bin/as; chmod +x bin/as; }
    PATH=$PWD/bin:$PATH gcc -DX=1 -c a.c"#,
    "mkdir lib; ((V == 1)) || echo junk >lib/libmpc.so.3; LD_LIBRARY_PATH=$PWD/lib gcc -DX=1 -c a.c || echo failed >>a.o",
    "mkdir h.h.gch; echo '#define X 2' >h.h; ((V == 1)) || gcc h.h -o h.h.gch/one; echo '#define X 1' >h.h; gcc -include h.h -c a.c",
    "mkdir i j; echo '#define X 1' >j/h.h; ((V == 1)) && mkdir i/h.h || echo '#define X 2' >i/h.h; gcc -Ii -Ij -include h.h -c a.c",
    "((V == 1)) || ln -s target a.o; gcc -DX=1 -c a.c; ls >listing; mv listing a.o",
];

#[test]
fn an_input_of_any_kind_is_noticed() {
    let project = natively(0);
    // The base has no linker.
    project.sh(
        r#"cd s; cc='gcc -xc -include stdio.h -include stdlib.h -include unistd.h -'
        for n in 1 2; do
          echo "int plugin_is_GPL_compatible; int plugin_init() { return !puts(\"$n\"); }" | $cc -shared -fPIC -o plugin$n.so
        done
        echo 'int main(int c, char** v) { execl("/usr/bin/gcc", "/usr/bin/gcc", getenv("MORE"), v[1], v[2], NULL); }' | $cc -o gcc
        echo 'int main() {}' | $cc -fsanitize=address -o sanitized
        cp $(ldd sanitized | grep -o '/[^ ]*libasan[^ ]*') ."#,
    );
    let mut script = "export C_INCLUDE_PATH=/usr\n".to_owned();
    for (number, commands) in ODD_INPUTS.iter().enumerate() {
        script += &format!(
            "mkdir $BUILD/{number}; cd $BUILD/{number}; echo 'int x = X;' >a.c\n{commands}\n(cat -v a.o; echo THE END) >>$PREFIX/objects\n"
        );
    }
    script += "ASAN_OPTIONS=detect_leaks=0 LD_LIBRARY_PATH=/src/s /src/s/sanitized";
    project.write("s/odd.sh", script);
    let objects = |flags: &str, version: u32| {
        let flags = format!("{flags} --set 'then=V={version} bash -e odd.sh'");
        project.inside(&flags, "cat /opt/app/objects")
    };
    let (first, second) = (objects("", 1), objects("", 2));
    assert_eq!(second, objects("--set ccache=false", 2));
    for (first, second) in first
        .split("THE END")
        .zip(second.split("THE END"))
        .take(ODD_INPUTS.len())
    {
        assert_ne!(first, second);
    }
}

#[test]
fn a_script_with_a_token_leaves_no_object() {
    let project = natively(1);
    project.edit("r.yaml", "params: {", "params: {api_token: none, ");
    project.edit("r.yaml", "make -j", "TOKEN=${{ api_token }} make -j");
    build(&project, "--set api_token=a-long-secret-1 --cache-to cache");
    assert_eq!(counts(&build(&project, "--cache cache")), [0, 1]);
}

#[test]
fn a_bisection_and_a_matrix_compile_little_more_than_one_build() {
    let project = natively(20);
    project.sh(
        r#"cd s; git init -qb main; git add -A; git commit -qm start; git tag good
        for n in $(seq 16); do echo "int change$n;" >>f$n.c; git commit -qam $n; done"#,
    );
    project.edit("r.yaml", "{path: s}", "{git: s, rev: main}");
    let suite = "bench: {suites: [{name: s, launcher: none, gpus: 0, script: '! grep -q change11 /opt/app/f11.o'}]}\n";
    project.write("r.yaml", project.read("r.yaml") + suite);
    let ran = project.run("bisect r.yaml --vary s --good good --bad main --json");
    let ran = ran.code(0);
    assert_eq!(
        ran.json()["first_bad"],
        project.sh("git -C s rev-parse main~5")
    );
    let mut compiled = 0;
    for line in ran.stderr.lines() {
        if let Some((start, _)) = line.split_once(" of 20 compiles cached") {
            compiled += 20 - start.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
        }
    }
    assert!((20..=40).contains(&compiled), "{}", ran.stderr);

    let matrix = "matrix: {then: [touch $PREFIX/a, touch $PREFIX/b]}\n";
    project.write("r.yaml", project.read("r.yaml") + matrix);
    let said = project.run("build r.yaml").code(0).stderr;
    assert_eq!(said.matches("20 of 20 compiles").count(), 2, "{said}");
}

#[test]
fn a_failed_build_leaves_its_objects_and_a_killed_one_nothing_damaged() {
    let project = natively(4);
    let ran = project.run("build r.yaml --set then=false --cache-to cache");
    ran.code(3);
    project.forget();
    edit(&project, 0, 5);
    let mut job = project
        .spawn("build r.yaml --cache cache --cache-to cache --set 'then=echo waiting; sleep 99'");
    wait_until("it has compiled", || {
        let logs = r#"cat "$ROCSTACK_HOME"/logs/* 2>/dev/null || true"#;
        project.sh(logs).contains("waiting")
    });
    signal(&job, Signal::KILL);
    job.wait().unwrap();
    assert_eq!(counts(&build(&project, "--cache cache")), [3, 1]);
    project.run("verify r.yaml").code(0);
}

#[test]
fn a_cache_that_is_down_or_corrupt_costs_only_time() {
    let (registry, project) = (Registry::start(), natively(4));
    let both = "--cache cache --cache-to cache";
    build(&project, both);
    project.sh(
        r#"for blob in $(grep -rl 'objects/./' cache/blobs "$ROCSTACK_HOME/blobs"); do
        printf x | dd of=$blob bs=1 seek=2100 conv=notrunc; done"#,
    );
    edit(&project, 0, 5);
    let ran = project.run(&format!("build r.yaml {both}")).code(0);
    ran.says("cannot read the cache").says("0 of 4 compiles");
    project.forget();
    edit(&project, 0, 6);
    let ran = project.run(&format!("build r.yaml {both}")).code(0);
    ran.never_says("warning").says("3 of 4 compiles");

    registry.stop();
    edit(&project, 0, 7);
    let down = format!("--cache {0}/c --cache-to {0}/c", registry.address);
    assert_eq!(counts(&build(&project, &down)), [3, 1]);
}

#[test]
fn two_runners_that_write_at_once_both_leave_their_objects() {
    let registry = Registry::start();
    let cache = format!("--cache {0}/cache --cache-to {0}/cache", registry.address);
    let [one, two, third] = [(); 3].map(|()| natively(4));
    for (file, project) in [&one, &two].into_iter().enumerate() {
        build(project, "");
        edit(project, file, 5);
        edit(&third, file, 5);
    }
    for job in [&one, &two].map(|project| project.spawn(&format!("build r.yaml {cache}"))) {
        assert!(job.wait_with_output().unwrap().status.success());
    }
    assert_eq!(counts(&build(&third, &cache)), [4, 0]);
}

#[test]
fn only_the_objects_of_a_shared_layer_leave_the_store() {
    let project = natively(3);
    edit(&project, 0, 1234);
    build(&project, "");
    edit(&project, 0, 5);
    build(&project, "");
    assert!(build(&project, "--cache-to cache")["compiler_cache"].is_null());
    project.forget();
    edit(&project, 0, 1234);
    assert_eq!(counts(&build(&project, "--cache cache")), [2, 1]);

    project.edit("r.yaml", "    run: |", "    secrets: [TOKEN]\n    run: |");
    let project = project.with_env("TOKEN", "a-long-secret-value");
    assert!(build(&project, "")["compiler_cache"].is_null());
}

#[test]
fn verify_uses_no_cached_object_and_gc_removes_them() {
    let project = natively(2);
    let note = "--set 'then=cp /.ccache/counts $PREFIX'";
    build(&project, "");
    assert_eq!(counts(&build(&project, note)), [2, 0]);
    let ran = project.run(&format!("verify r.yaml {note}"));
    ran.code(1).says("/opt/app/counts");
    project.run("gc --max-size 0").code(0);
    assert_eq!(counts(&build(&project, "")), [0, 2]);
}

#[test]
fn a_base_with_no_ccache_and_no_apt_builds_without() {
    let recipe = "layers: {app: {prefix: /opt/app, ccache: true, run: touch $PREFIX/a}}";
    let project = On::Native.run(|| Project::tiny(recipe));
    project.run("build r.yaml").code(0).says("install ccache");
    project.edit("r.yaml", "prefix: /opt/app, ", "");
    project.run("build r.yaml").code(2).says("`prefix`");
}
