//! The rules of `docs/architecture.md` that the compiler does not enforce.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each file's path under `src/`, and its code without its unit tests.
fn sources() -> Vec<(String, String)> {
    let folder = root().join("src");
    let unit_tests = Regex::new(r"#\[cfg\(test\)\]\n(pub\S* )?mod ").unwrap();
    let mut sources = Vec::new();
    for entry in ignore::Walk::new(&folder) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = unit_tests.split(&text).next().unwrap();
            sources.push((
                path.strip_prefix(&folder).unwrap().display().to_string(),
                code.to_owned(),
            ));
        }
    }
    assert!(sources.len() > 100);
    sources
}

/// The modules of the manual's table, from the top.
fn documented_modules() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| module"));
    let mut modules = Vec::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cell = row.split('|').nth(1).unwrap();
        modules.extend(cell.split('`').skip(1).step_by(2).map(String::from));
    }
    modules
}

#[test]
fn a_module_uses_only_those_below_it() {
    let modules = documented_modules();
    let place = |name: &str| {
        let found = modules.iter().position(|module| module == name);
        found.unwrap_or_else(|| panic!("docs/architecture.md does not list `{name}`"))
    };
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let first_word = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
    let mut upward = Vec::new();
    for (path, code) in sources() {
        let module = path.split(['/', '.']).next().unwrap();
        if ["lib", "main", "fuzzing", "random"].contains(&module) {
            continue;
        }
        for found in import.captures_iter(&code) {
            for used in first_word.captures_iter(&found[1]) {
                if place(&used[1]) < place(module) {
                    upward.push(format!("{path} uses {}", &used[1]));
                }
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn a_types_methods_are_in_one_file() {
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum|type) (\w+)").unwrap();
    let methods = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut elsewhere = BTreeMap::<String, Vec<String>>::new();
    for (path, code) in sources() {
        let own: BTreeSet<String> = definition
            .captures_iter(&code)
            .map(|found| found[1].to_owned())
            .collect();
        for found in methods
            .captures_iter(&code)
            .filter(|found| !own.contains(&found[1]))
        {
            elsewhere
                .entry(found[1].to_owned())
                .or_default()
                .push(path.clone());
        }
    }
    // These two only wrap the engine's API, with a file for each of its parts.
    elsewhere.remove("Engine");
    elsewhere.remove("EngineContainer");
    assert_eq!(elsewhere, BTreeMap::new());
}
