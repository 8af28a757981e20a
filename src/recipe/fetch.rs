//! Resolves a `fetch` source.

use std::collections::BTreeMap;

use globset::Glob;

use super::model::Fetch;
use super::parse::MAX_BYTES;
use super::scope::{Scope, glob};
use super::secrets::secret_names;
use super::values::{Text, items};
use super::written;
use crate::error::Result;
use crate::model::Name;
use crate::rt::file::read_text;
use crate::text::shell_words;

pub fn resolve(
    scope: &Scope<'_>,
    name: &Name,
    script: &Text,
    written: &written::Source,
) -> Result<Fetch> {
    let mut reads = None;
    if written.reads.is_some() {
        let by_source: &mut BTreeMap<Name, Vec<Glob>> = reads.get_or_insert_default();
        for (source, glob) in scope.each(&written.reads, source_and_glob)? {
            by_source.entry(source).or_default().push(glob);
        }
    }
    Ok(Fetch {
        name: name.clone(),
        script: whole_script(scope, script)?,
        secrets: secret_names(scope, items(&written.secrets))?,
        reads,
    })
}

/// Splits `app/Cargo.*`, or `/src/app/Cargo.*`. A name alone is all of that source or layer.
fn source_and_glob(text: &str) -> Result<(Name, Glob), String> {
    let text = text.strip_prefix("/src/").unwrap_or(text);
    let text = text.trim_end_matches('/');
    let (source, path) = text.split_once('/').unwrap_or((text, "**"));
    Ok((source.parse()?, glob(path)?))
}

/// A script starts in an empty folder, so a first word such as `./download.sh` can only be a file beside the recipe.
fn whole_script(scope: &Scope<'_>, written: &Text) -> Result<String> {
    let text = scope.with_revisions().text(written)?;
    let start = text.trim_start();
    if start.is_empty() {
        return Err(scope.error(written, "the script is empty"));
    }
    if !start.starts_with("./") && !start.starts_with("../") {
        return Ok(text);
    }
    let (file, rest) = start.split_at(start.find([' ', '\t', '\n', ';']).unwrap_or(start.len()));
    let path = scope.path(file);
    if !scope.readable(&path)?.is_file() {
        return Err(scope
            .error(written, format!("there is no file {}", path.display()))
            .help("a path is relative to the file that says it; a script in another source is /src/NAME/FILE"));
    }
    let content = read_text(&path, MAX_BYTES as u64)?.replace('\r', "\n");
    if content.contains('\0') {
        return Err(scope.error(written, format!("{} is not a script", path.display())));
    }
    scope.budget.spend(content.len())?;
    Ok(with_file(&content, rest))
}

/// A script that carries a file with this `content`, and runs it with the `rest` of a command line.
fn with_file(content: &str, rest: &str) -> String {
    let first_line = content.lines().next().unwrap_or_default();
    let interpreter = match first_line.strip_prefix("#!").map(str::trim) {
        // The kernel passes all that follows the program as one argument.
        Some(line) => shell_words(line.splitn(2, ' ').map(str::trim)),
        None => "bash -euo pipefail".to_owned(),
    };
    let content = shell_words([content]);
    format!("printf %s {content} >\"$BUILD/fetch\"\n{interpreter} \"$BUILD/fetch\"{rest}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_runs_under_its_own_interpreter_with_its_arguments() {
        let build = tempfile::tempdir().unwrap();
        for (content, printed) in [
            ("echo \"it's $1 $-\" | tr -cd 'a-z '", "its one ehu"),
            ("#!/usr/bin/env sh\nprintf %s \"$1\"", "one"),
        ] {
            let mut bash = std::process::Command::new("bash");
            bash.args(["-c", &with_file(content, " one")]);
            let output = bash.env("BUILD", build.path()).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), printed);
        }
    }
}
