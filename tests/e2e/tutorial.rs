//! Follows `docs/tutorial.md`: writes the files that it shows, runs its commands, and compares their output.

use std::path::Path;

use crate::support::{Project, ROCSTACK, Ran, checkout, fixtures};

#[test]
fn the_tutorial_does_what_it_shows() {
    let page = std::fs::read_to_string(checkout().join("docs/tutorial.md")).unwrap();
    let folder = Path::new(ROCSTACK).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let mut project = Project::new().with_env("PATH", path);

    // With the quickstart's store and pins, its image and the tutorial's base are built already.
    let quickstart = fixtures::quickstart();
    project.store.clone_from(&quickstart.store);
    let pins = quickstart.read("recipes/quickstart.lock");
    project.write("sum.lock", &pins);
    project.write("recipes/quickstart.lock", &pins);

    // That store outlives the test. A file that is new each time keeps the layer from being cached already.
    project.write("sum/unique", project.path("").to_str().unwrap());

    let mut commands = 0;
    for block in page.split("```").skip(1).step_by(2) {
        let (info, body) = block.split_once('\n').unwrap();
        if let Some((_, name)) = info.split_once(" title=") {
            project.write(name.trim_matches('"'), body);
            continue;
        }
        assert_eq!(
            info, "console",
            "a block must be a file with a title, or commands"
        );
        for step in steps(body) {
            check(&project, &step);
            commands += 1;
        }
    }
    assert!(commands > 0);
}

struct Step<'a> {
    command: &'a str,
    shown: Vec<&'a str>,
    code: i32,
}

/// A command must exit with 0, unless an `echo $?` after it shows another code.
fn steps(block: &str) -> Vec<Step<'_>> {
    let mut steps: Vec<Step> = Vec::new();
    let mut lines = block.lines();
    while let Some(line) = lines.next() {
        if line == "$ echo $?" {
            steps.last_mut().unwrap().code = lines.next().unwrap().parse().unwrap();
        } else if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step {
                command,
                shown: Vec::new(),
                code: 0,
            });
        } else {
            steps.last_mut().unwrap().shown.push(line);
        }
    }
    steps
}

/// All that is shown must be printed, in that order. `...` stands for any text.
fn check(project: &Project, step: &Step) {
    let output = project
        .command(&format!("exec 2>&1; {}", step.command))
        .output()
        .unwrap();
    let printed = Ran::from(output).code(step.code).stdout;
    let words = stable_words(&printed);
    let mut rest = words.as_str();
    for part in step.shown.iter().flat_map(|line| line.split("...")) {
        let wanted = stable_words(part);
        let Some(start) = rest.find(&wanted) else {
            panic!("`{}` did not print {part:?}:\n{printed}", step.command);
        };
        rest = &rest[start + wanted.len()..];
    }
}

/// Drops the spacing, and the times, sizes and digests. Counts of one digit stay.
fn stable_words(text: &str) -> String {
    let varies = |word: &str| word.len() > 1 && word.contains(|c: char| c.is_ascii_digit());
    let words: Vec<&str> = text
        .split_whitespace()
        .filter(|word| !varies(word))
        .collect();
    words.join(" ")
}
