//! The rules of the source tree that the compiler does not enforce.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

const FOUNDATION: &str = "oci rt event error text";
const DATA: &str = "format model";
const SHARED: &str = "publish session runtime image store";
const BUILD_WING: &str = "builder packages source cache plan recipe";
const RUN_WING: &str = "bench judge launch backend host";
const RESULTS: &str = "report analysis";
const BELOW_RUN: &[&str] = &[RESULTS, BUILD_WING, RUN_WING, SHARED, DATA];

/// Each module, and what it may import besides the foundation. CONTRIBUTING.md says what each is for.
#[rustfmt::skip]
const MAY_IMPORT: &[(&str, &str, &[&str])] = &[
    ("cli",      "bisect triage doctor gc replay run", BELOW_RUN),
    ("testing",  "doctor replay run",                  BELOW_RUN),
    // Commands
    ("bisect",   "replay run", BELOW_RUN),
    ("triage",   "replay run", BELOW_RUN),
    ("replay",   "run",        BELOW_RUN),
    ("doctor",   "run",        BELOW_RUN),
    ("gc",       "",           BELOW_RUN),
    ("run",      "",           BELOW_RUN),
    // Results
    ("report",   "analysis", &[DATA]),
    ("analysis", "",         &[DATA]),
    // The build wing
    ("builder",  "packages source cache plan recipe", &[SHARED, DATA]),
    ("packages", "source recipe",                     &[SHARED, DATA]),
    ("source",   "recipe",                            &[SHARED, DATA]),
    ("cache",    "",                                  &[SHARED, DATA]),
    ("plan",     "recipe",                            &[DATA]),
    ("recipe",   "",                                  &[DATA]),
    // The run wing
    ("bench",    "judge launch backend host", &[SHARED, DATA]),
    ("judge",    "",                          &[DATA]),
    ("launch",   "backend host",              &[SHARED, DATA]),
    ("backend",  "host",                      &[SHARED, DATA]),
    ("host",     "",                          &[SHARED, DATA]),
    // Shared by both wings
    ("publish",  "session runtime image store", &[DATA]),
    ("session",  "runtime image store",         &[DATA]),
    ("runtime",  "image store",                 &[DATA]),
    ("image",    "store",                       &[DATA]),
    ("store",    "",                            &[DATA]),
    ("format",   "model",                       &[]),
    ("model",    "",                            &[]),
];

/// The foundation's modules may import only those after them in [`FOUNDATION`].
fn allowed(module: &str) -> Option<Vec<&'static str>> {
    let foundation: Vec<_> = FOUNDATION.split(' ').collect();
    if let Some(place) = foundation.iter().position(|name| *name == module) {
        return Some(foundation[place..].to_vec());
    }
    let (name, own, groups) = MAY_IMPORT.iter().find(|row| row.0 == module)?;
    let lists = [*name, *own, FOUNDATION]
        .into_iter()
        .chain(groups.iter().copied());
    Some(lists.flat_map(str::split_whitespace).collect())
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each file's path under `src/`, and its code without comments and unit tests.
fn sources() -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let not_code = Regex::new(r"(?m)^ *//.*$|^(pub\S* )?mod tests \{$(?s:.*?)^\}$").unwrap();
    let mut sources = Vec::new();
    for entry in ignore::Walk::new(&folder) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&folder).unwrap().display().to_string();
        if name.ends_with(".rs") && !name.contains("/tests") {
            let text = fs::read_to_string(&path).unwrap();
            sources.push((name, not_code.replace_all(&text, "").into_owned()));
        }
    }
    assert!(sources.len() > 100);
    sources
}

fn files_with(pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let mut found = sources();
    found.retain(|(_, code)| pattern.is_match(code));
    found.into_iter().map(|(path, _)| path).collect()
}

#[test]
fn a_module_imports_only_what_it_is_allowed() {
    let import = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    let mut forbidden = BTreeSet::new();
    for (path, code) in sources() {
        let module = path.split(['/', '.']).next().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let Some(allowed) = allowed(module) else {
            forbidden.insert(format!("{module} has no row in MAY_IMPORT"));
            continue;
        };
        // `crate::{a, b}`, or `super` from the top of a module, would hide an import from this test.
        let depth = path.trim_end_matches("/mod.rs").matches('/').count();
        if code.contains(&"super::".repeat(depth + 1)) {
            forbidden.insert(format!("{path} leaves its module by `super`"));
        }
        for found in import.captures_iter(&code) {
            if !allowed.contains(&&found[1]) {
                forbidden.insert(format!("{path} imports crate::{}", &found[1]));
            }
        }
    }
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}

#[test]
fn only_the_docker_runtime_knows_docker() {
    let mut outside = files_with(r"\bbollard\b|\bdocker::");
    // `runtime/mod.rs` chooses the runtime.
    outside.retain(|path| !path.starts_with("runtime/docker/") && path != "runtime/mod.rs");
    assert_eq!(outside, [""; 0]);
    assert!(!read("src/runtime/mod.rs").contains("bollard"));
}

#[test]
fn only_the_command_line_knows_clap() {
    let mut outside = files_with(r"\bclap\b");
    outside.retain(|path| !path.starts_with("cli/"));
    assert_eq!(outside, [""; 0]);
}

#[test]
fn a_case_is_never_changed() {
    assert_eq!(
        files_with(r"&mut (\[|Vec<)?Case\b|mut \w+: Case\b"),
        [""; 0]
    );
}

#[test]
fn contributing_names_every_module() {
    let page = read("CONTRIBUTING.md");
    let modules = MAY_IMPORT.iter().map(|row| row.0);
    for module in modules.chain(FOUNDATION.split(' ')) {
        assert!(page.contains(&format!("`{module}`")), "{module}");
    }
}
