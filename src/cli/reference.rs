//! Generates the manual's pages of flags and of JSON fields, and tests that they are current.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::format::{comparison, history, output, triage};
use crate::model::report::Report;

const UPDATE: &str = "INSTA_UPDATE=always cargo test --lib";

fn assert_current(name: &str, title: &str, body: &str) {
    let page = format!("# {title}\n\n<!-- Generated from the code, by `{UPDATE}`. -->\n\n{body}");
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("docs/reference")
        .join(name);
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs_err::write(&path, &page).unwrap();
    }
    assert!(
        fs_err::read_to_string(path).unwrap() == page,
        "{name} is out of date: run `{UPDATE}`"
    );
}

fn row(cells: &[&str]) -> String {
    let mut cells = cells
        .iter()
        .map(|cell| cell.replace('|', "\\|").replace('\n', " "));
    format!("| {} |\n", cells.join(" | "))
}

fn flag_row(flag: &Arg) -> String {
    let short = flag.get_short().map(|letter| format!("-{letter}"));
    let aliases = flag.get_visible_aliases().unwrap_or_default();
    let mut names = short
        .into_iter()
        .chain(aliases.iter().map(|name| format!("--{name}")))
        .chain([flag.to_string()])
        .map(|name| format!("`{name}`"));
    let mut help = flag
        .get_help()
        .map(ToString::to_string)
        .unwrap_or_default()
        .replace('*', "\\*");
    let values = flag.get_possible_values();
    if flag.get_action().takes_values() && !values.is_empty() {
        write!(
            help,
            " [one of: {}]",
            values.iter().map(|value| value.get_name()).join(", ")
        )
        .unwrap();
    }
    if let (true, [default]) = (flag.get_action().takes_values(), flag.get_default_values()) {
        write!(help, " [default: {}]", default.display()).unwrap();
    }
    if let Some(variable) = flag.get_env() {
        write!(help, " [variable: `{}`]", variable.display()).unwrap();
    }
    row(&[&names.join(", "), help.trim()])
}

/// A command's table rows, by the heading that `--help` has them under.
fn flag_groups(command: &Command) -> IndexMap<&str, String> {
    let mut groups = IndexMap::<_, String>::new();
    for flag in command
        .get_arguments()
        .filter(|flag| flag.get_id() != "help")
    {
        *groups
            .entry(flag.get_help_heading().unwrap_or_default())
            .or_default() += &flag_row(flag);
    }
    groups
}

#[test]
fn the_page_of_flags_is_current() {
    const HEAD: &str = "| flag | meaning |\n|---|---|\n";
    let mut cli = super::Cli::command();
    cli.build();
    // `run` has every flag that commands share.
    let mut shared = flag_groups(cli.find_subcommand("run").unwrap());
    shared.shift_remove("");
    let mut page =
        "`rocstack COMMAND --help` prints the same, with examples.\n\n## Commands\n".to_owned();
    for command in cli
        .get_subcommands()
        .filter(|command| command.get_name() != "help")
    {
        let about = command
            .get_long_about()
            .or(command.get_about())
            .unwrap()
            .to_string();
        write!(
            page,
            "\n### {}\n\n{}.\n",
            command.get_name(),
            about.trim_end_matches('.')
        )
        .unwrap();
        let (links, own): (Vec<_>, Vec<_>) = flag_groups(command)
            .into_iter()
            .partition(|(heading, rows)| shared.get(heading) == Some(rows));
        if !own.is_empty() {
            write!(
                page,
                "\n{HEAD}{}",
                own.iter().map(|(_, rows)| rows).join("")
            )
            .unwrap();
        }
        let mut links = links
            .iter()
            .map(|(name, _)| format!("[{name}](#{})", name.to_lowercase().replace(' ', "-")));
        write!(page, "\nShared flags: {}.\n", links.join(", ")).unwrap();
    }
    page += "\n## Shared flags\n";
    for (heading, rows) in shared {
        write!(page, "\n### {heading}\n\n{HEAD}{rows}").unwrap();
    }
    assert_current("flags.md", "Commands and flags", &page);
}

/// The types in which rocstack stores a bench section for itself, which are no part of the interface.
const OPAQUE: [&str; 2] = ["Bench", "Settings"];

/// A schema in words. Each type that it refers to is added to `used`.
fn type_of(schema: &Value, used: &mut Vec<String>) -> String {
    let list = |key: &str| schema[key].as_array().cloned().unwrap_or_default();
    if let Some((_, name)) = schema["$ref"]
        .as_str()
        .and_then(|path| path.rsplit_once('/'))
    {
        if OPAQUE.contains(&name) {
            return "internal".to_owned();
        }
        if !used.iter().any(|known| known == name) {
            used.push(name.to_owned());
        }
        return format!("[{name}](#{})", name.to_lowercase());
    }
    let choices = [list("anyOf"), list("oneOf")].concat();
    let constants = [list("enum"), Vec::from_iter(schema.get("const").cloned())].concat();
    let mut words = choices.iter().map(|each| type_of(each, used)).collect_vec();
    words.extend(constants.iter().map(|value| format!("`{value}`")));
    let kinds = [list("type"), vec![schema["type"].clone()]].concat();
    for kind in kinds
        .iter()
        .filter_map(Value::as_str)
        .filter(|_| constants.is_empty())
    {
        words.push(match (&schema["items"], &schema["additionalProperties"]) {
            (item @ Value::Object(_), _) if kind == "array" => {
                format!("list of {}", type_of(item, used))
            }
            (_, value @ Value::Object(_)) if kind == "object" => {
                format!("map to {}", type_of(value, used))
            }
            _ => kind.to_owned(),
        });
    }
    words.iter().unique().join(" or ")
}

#[test]
fn the_page_of_json_fields_is_current() {
    let mut generator = SchemaSettings::default().for_serialize().into_generator();
    let mut page = "With `--json`, a command prints one document. [Output](output.md) says how a matrix wraps it. A field that is marked\n\
        *optional* is left out where it is empty.\n\n| command | prints |\n|---|---|\n".to_owned();
    let mut used = Vec::new();
    macro_rules! commands {
        ($($command:literal => $type:ty,)*) => {
            $(page += &row(&[$command, &type_of(generator.subschema_for::<$type>().as_value(), &mut used)]);)*
        };
    }
    commands! {
        "`init`" => output::InitOutput,
        "`build`" => output::BuildOutput,
        "`run`, and its `report.json`" => Report,
        "`run --list`" => output::ListOutput,
        "`run --dry-run`" => output::DryRunOutput,
        "`plan`" => output::PlanOutput,
        "`lock`" => output::LockOutput,
        "`verify`" => output::VerifyOutput,
        "`judge`" => output::JudgeOutput,
        "`compare`" => comparison::Comparison,
        "`history`" => history::HistoryOutput,
        "`replay`" => output::ReplayOutput,
        "`bisect`" => output::BisectOutput,
        "`triage`, and its `triage.json`" => triage::TriageOutput,
        "`push`" => output::PushOutput,
        "`export`" => output::ExportOutput,
        "`inspect`" => output::InspectOutput,
        "`doctor`" => output::DoctorOutput,
        "`gc`" => output::GcOutput,
        "any that fails before it has a result" => output::ErrorOutput,
    }
    let mut done = 0;
    while let Some(name) = used.get(done).cloned() {
        done += 1;
        let schema = &generator.definitions()[&name];
        write!(page, "\n## {name}\n\n").unwrap();
        if let Some(description) = schema["description"].as_str() {
            write!(page, "{description}\n\n").unwrap();
        }
        let Some(fields) = schema["properties"].as_object() else {
            writeln!(page, "Its value: {}.", type_of(schema, &mut used)).unwrap();
            continue;
        };
        page += "| field | type | meaning |\n|---|---|---|\n";
        for (field, about) in fields {
            let is_required = schema["required"]
                .as_array()
                .is_some_and(|names| names.contains(&field.as_str().into()));
            let kind = type_of(about, &mut used) + if is_required { "" } else { ", *optional*" };
            page += &row(&[
                &format!("`{field}`"),
                &kind,
                about["description"].as_str().unwrap_or_default(),
            ]);
        }
    }
    assert_current("json.md", "JSON fields", &page);
}

#[test]
fn the_short_help_of_run_fits_on_a_screen() {
    let mut cli = super::Cli::command().term_width(80);
    cli.build();
    let help = cli
        .find_subcommand_mut("run")
        .unwrap()
        .render_help()
        .to_string();
    assert!(help.lines().count() <= 50, "{help}");
}
