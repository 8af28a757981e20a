//! Exit codes, and how an error is shown.

use std::process::ExitCode;

use itertools::Itertools;
use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
};

use crate::cli::print;
use crate::error::{Error, Kind, Position};
use crate::format::output::{ErrorDetails, ErrorOutput};
use crate::model::point::Point;
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::text::printable;

/// An exit code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u8);

impl Code {
    pub const SUCCESS: Self = Self(0);
    /// A bad verdict, a regression or a failed verification.
    pub const FAILURE: Self = Self(1);
    /// `exec --timeout` has stopped the command. timeout(1) uses the same code.
    pub const TIMED_OUT: Self = Self(124);
    /// The reader of `exec`'s output has gone. A shell gives the same code for SIGPIPE.
    pub const BROKEN_PIPE: Self = Self(141);

    pub fn success_if(succeeded: bool) -> Self {
        if succeeded {
            Self::SUCCESS
        } else {
            Self::FAILURE
        }
    }
}

impl From<Kind> for Code {
    fn from(kind: Kind) -> Self {
        Self(match kind {
            Kind::Input => 2,
            Kind::Build | Kind::Abandoned => 3,
            Kind::Environment
            | Kind::Transient
            | Kind::Stalled
            | Kind::Refused
            | Kind::Untrusted
            | Kind::Missing
            | Kind::Corrupt
            | Kind::Full => 4,
            Kind::Inconclusive => 5,
            Kind::Interrupted => 130,
        })
    }
}

impl From<Code> for ExitCode {
    fn from(exit: Code) -> Self {
        exit.0.into()
    }
}

pub fn report(error: &Error, json: bool) -> Code {
    // Ctrl-C also reaches the programs that rocstack runs, which then fail in their own ways.
    let error = &crate::rt::check_interrupt()
        .err()
        .unwrap_or_else(|| error.clone());
    report_as(error, error.kind.into(), json)
}

pub fn report_as(error: &Error, code: Code, json: bool) -> Code {
    let _ = stdio::write(Channel::Stderr, draw(error).as_bytes());
    if json && !print::has_printed() {
        let _ = print::json(&ErrorOutput {
            error: details(error, code),
        });
    }
    code
}

/// Shows help, or a mistake in the command line, which may quote a secret.
pub fn report_usage(error: &clap::Error) -> Code {
    if !error.use_stderr() {
        error.exit();
    }
    let text = if console::colors_enabled_stderr() {
        error.render().ansi().to_string()
    } else {
        error.render().to_string()
    };
    let _ = stdio::write(Channel::Stderr, text.as_bytes());
    let _ = stdio::flush();
    Kind::Input.into()
}

pub fn details(error: &Error, code: Code) -> ErrorDetails {
    ErrorDetails {
        message: error.message.clone(),
        help: error.whole_help(),
        exit: code.0,
    }
}

/// Shows the error of one variant, which does not end the command.
pub fn report_variant(variant: &Point, error: &Error) -> Code {
    report(
        &Error {
            message: format!("with {variant}: {error}"),
            ..error.clone()
        },
        false,
    )
}

fn draw(error: &Error) -> String {
    let mut text = draw_message(error);
    for line in error.output.as_deref().unwrap_or_default().lines() {
        text += &format!("  │ {line}\n");
    }
    if let Some(help) = error.whole_help() {
        text += &format!("  help: {}\n", shortened(&help).replace('\n', "\n        "));
    }
    text
}

/// The message, with the place in the user's file that it is about.
fn draw_message(error: &Error) -> String {
    let diagnostic = MietteDiagnostic::new(shortened(&error.message));
    let Some(Position { file, span }) = &error.position else {
        return render(&Report::new(diagnostic));
    };
    let start = file.text.floor_char_boundary(span.start);
    let line = file.text[..start].matches('\n').count() + 1;
    // A file of one enormous line would be printed whole.
    if file
        .text
        .lines()
        .skip(line.saturating_sub(2))
        .take(3)
        .any(|line| line.len() >= 400)
    {
        return format!(
            "{}  at {}:{line}\n",
            render(&Report::new(diagnostic)),
            file.path.display()
        );
    }
    let end = file.text.floor_char_boundary(span.end).max(start);
    let length = file.text[start..end].lines().next().map_or(0, str::len);
    let text = file
        .text
        .replace(|c: char| c.is_ascii_control() && !"\n\t".contains(c), "?");
    let source = NamedSource::new(file.path.display().to_string(), text);
    render(
        &Report::new(diagnostic.with_label(LabeledSpan::underline(start..start + length)))
            .with_source_code(source),
    )
}

fn render(report: &Report) -> String {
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
    format!("{}\n", drawn.trim_end())
}

fn shortened(text: &str) -> String {
    text.lines()
        .take(40)
        .map(|line| console::truncate_str(&printable(line), 1000, "…").into_owned())
        .join("\n")
}
