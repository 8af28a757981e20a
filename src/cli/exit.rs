//! Exit codes, and how an error is shown.

use std::process::ExitCode;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use crate::error::{Error, Kind, Site};
use crate::rt::stdio;
use crate::rt::streamed::Output;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    /// A bad verdict, a regression or a failed verification.
    pub const FAILURE: Self = Self(1);
    /// Of `exec --timeout`, as of timeout(1).
    pub const TIMED_OUT: Self = Self(124);

    pub fn success_if(succeeded: bool) -> Self {
        if succeeded { Self::SUCCESS } else { Self::FAILURE }
    }
}

impl From<Kind> for Exit {
    fn from(kind: Kind) -> Self {
        Self(match kind {
            Kind::Input => 2,
            Kind::Build => 3,
            Kind::Environment
            | Kind::Transient
            | Kind::Stalled
            | Kind::Missing
            | Kind::Corrupt
            | Kind::Full => 4,
            Kind::Inconclusive => 5,
            Kind::Interrupted => 130,
        })
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

pub fn report(error: &Error, json: bool) -> Exit {
    // Ctrl-C also reaches the programs that rocstack runs, which then fail in their own ways.
    let error = &crate::rt::check_interrupt().err().unwrap_or_else(|| error.clone());
    report_as(error, error.kind.into(), json)
}

pub fn report_as(error: &Error, exit: Exit, json: bool) -> Exit {
    let _ = stdio::write(Output::Stderr, draw(error).as_bytes());
    if json && !super::output::has_printed() {
        let _ = super::output::json(
            &serde_json::json!({"error": {"message": error.message, "help": error.whole_help(), "exit": exit.0}}),
        );
    }
    exit
}

fn draw(error: &Error) -> String {
    let shorten = |text: &str| {
        text.lines()
            .map(|line| console::truncate_str(&printable(line), 1000, "…").into_owned())
            .take(40)
            .collect::<Vec<_>>()
            .join("\n")
    };
    let mut diagnostic = MietteDiagnostic::new(shorten(&error.message));
    let (mut source, mut place) = (None, String::new());
    if let Some(Site { file, span }) = &error.site {
        let start = file.text.floor_char_boundary(span.start);
        let line = file.text[..start].matches('\n').count() + 1;
        // A file of one enormous line would be printed whole.
        if file.text.lines().skip(line.saturating_sub(2)).take(3).all(|line| line.len() < 400) {
            let end = file.text.floor_char_boundary(span.end).max(start);
            let length = file.text[start..end].lines().next().map_or(0, str::len);
            diagnostic = diagnostic.with_label(LabeledSpan::underline(start..start + length));
            source = Some(NamedSource::new(
                file.path.display().to_string(),
                file.text.replace(|c: char| c.is_ascii_control() && !"\n\t".contains(c), "?"),
            ));
        } else {
            place = format!("  at {}:{line}\n", file.path.display());
        }
    }
    let report = source.into_iter().fold(Report::new(diagnostic), Report::with_source_code);
    let theme = if console::colors_enabled_stderr() {
        GraphicalTheme::unicode()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    let mut drawn = String::new();
    // Lines are not wrapped, so that paths and commands can be copied.
    let _ = GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .render_report(&mut drawn, report.as_ref());
    let output: String =
        error.output.iter().flat_map(|output| output.lines()).map(|line| format!("  │ {line}\n")).collect();
    let help = error
        .whole_help()
        .map(|help| format!("  help: {}\n", shorten(&help).replace('\n', "\n        ")))
        .unwrap_or_default();
    format!("{}\n{place}{output}{help}", drawn.trim_end())
}
