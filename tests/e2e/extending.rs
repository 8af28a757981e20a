//! A recipe that extends another.

use serde_json::json;

use crate::support::{Project, fixtures, list};

fn project() -> Project {
    let project = Project::new();
    project.write("common/src/file", "from the parent's folder\n");
    project.write(
        "common/layer.yaml",
        "params: {a: '', b: ''}\nprefix: /opt/used\nrun: echo ${{ a }} ${{ b }} >$PREFIX/file\n",
    );
    project.write(
        "common/parent.yaml",
        format!(
            r#"name: parent
base: {{rootfs: {:?}}}
params: {{word: old, twice: "${{{{ word }}}}${{{{ word }}}}"}}
matrix: {{word: [x, y]}}
layers:
  copied: {{prefix: /opt/copied, sources: {{s: {{path: src}}}}, run: cp file $PREFIX, env: {{KEPT: 1, SET: 1}}}}
  used: {{use: layer.yaml, needs: [copied], with: {{a: "${{{{ twice }}}}", b: old}}}}
bench:
  bins: [tool]
  args: --old
  ranks: 2
  suites: [{{name: first, ranks: 3, args: --first}}, {{name: second}}]
"#,
            fixtures::tiny_base()
        ),
    );
    project.write(
        "r.yaml",
        "extends: common/parent.yaml
params: {word: new}
layers:
  own: {prefix: /opt/own, needs: [used]}
  used: {with: {b: new}}
  copied: {env: {SET: 2}}
bench:
  args: --new
  suites: [{name: third, command: other}, {name: first, ranks: 4}]
",
    );
    project
}

#[test]
fn params_layers_variables_and_suites_merge_by_name() {
    let project = project();
    assert_eq!(
        project.inside("", "cat /opt/*/file; echo $KEPT $SET"),
        "from the parent's folder\nnewnew new\n1 2"
    );
    let listed = project.json("run r.yaml --list");
    let cases: Vec<_> = list(&listed["runs"])
        .iter()
        .map(|run| json!([run["suite"], run["ranks"], run["argv"]]))
        .collect();
    assert_eq!(
        json!(cases),
        json!([
            ["first", 4, ["tool", "--new", "--first"]],
            ["second", 2, ["tool", "--new"]],
            ["third", 2, ["other"]]
        ])
    );
    project.run("build r.yaml").code(0).says("rocstack/r:");
}

#[test]
fn an_error_points_into_the_file_that_has_the_mistake() {
    for (file, from, to, place) in [
        (
            "common/parent.yaml",
            "ranks: 2",
            "ranks: many",
            "parent.yaml:11:",
        ),
        (
            "common/parent.yaml",
            "needs: [copied]",
            "needs: [copid]",
            "parent.yaml:7:",
        ),
        ("common/parent.yaml", "bins:", "bin:", "parent.yaml:9:"),
        (
            "common/parent.yaml",
            "{{ word }}\"",
            "{{ wrod }}\"",
            "parent.yaml:3:",
        ),
        (
            "common/parent.yaml",
            "name: parent",
            "extends: ../r.yaml",
            "in a cycle",
        ),
        ("r.yaml", "{b: new}", "{c: new}", "r.yaml:5:"),
        ("r.yaml", "parent.yaml", "gone.yaml", "r.yaml:1:"),
    ] {
        let project = project();
        project.edit(file, from, to);
        project.run("plan r.yaml").code(2).says(place);
    }
}

#[test]
fn the_other_recipes_image_stays_when_a_layer_is_added() {
    let project = project();
    let shipped = |rest: &str| {
        project.write(
            "r.yaml",
            format!("extends: common/parent.yaml\nparams: {{word: x}}\n{rest}"),
        );
        project.inside("", "cd /opt; echo *")
    };
    let extra = "layers: {extra: {prefix: /opt/extra}}";
    assert_eq!(shipped(extra), "copied extra used");
    assert_eq!(
        shipped(&format!("{extra}\nimage: {{layers: extra}}")),
        "extra"
    );
    assert_eq!(
        shipped("layers: {tool: {prefix: /opt/tool}, used: {build_needs: tool}}"),
        "copied used"
    );
}
