//! The one error type: what went wrong, where, what to do next, and whose fault it is.

use std::fmt::{self, Display};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is. `cli::exit` turns this into the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Bad usage, recipe, lock or input file.
    Input,
    /// A layer's build or check failed, or a download's digest is wrong.
    Build,
    /// The engine, a registry, the network, the disk or the GPUs.
    Environment,
    /// The engine raced with its own clean-up, so another try can succeed.
    Transient,
    /// A server stopped answering.
    Stalled,
    /// A server rejects the login.
    Refused,
    /// A server's certificate is not one that this machine trusts.
    Untrusted,
    /// A server or a container has no such file.
    Missing,
    /// A disk is full, whatever was being read at the time.
    Full,
    /// A blob in the store was damaged and has been dropped, so another try can succeed.
    Corrupt,
    /// Nothing ran, or no conclusion can be drawn.
    Inconclusive,
    Interrupted,
    /// The work was not started, because something else had failed.
    Abandoned,
}

/// A text file that errors can point into.
#[derive(Debug)]
pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

/// A span of bytes in a file that the user wrote.
#[derive(Clone, Debug)]
pub struct Position {
    pub file: Arc<TextFile>,
    pub span: Range<usize>,
}

impl Position {
    pub fn error(&self, message: impl Display) -> Error {
        Error::input(message).at(self)
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub help: Option<Box<str>>,
    /// Help that names this machine's paths or the user's flags, and so stays out of reports.
    pub local_help: Option<Box<str>>,
    /// Another program's output, shown as it is below the message.
    pub output: Option<Box<str>>,
    /// The log file with the whole of `output`.
    pub log: Option<Box<Path>>,
    pub position: Option<Position>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            help: None,
            local_help: None,
            output: None,
            log: None,
            position: None,
        }
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(Kind::Input, message)
    }

    pub fn build(message: impl Display) -> Self {
        Self::new(Kind::Build, message)
    }

    pub fn offline(what: &str) -> Self {
        Self::environment(format!(
            "{what} is not in the store, and --offline forbids fetching it"
        ))
        .help("run it once without --offline")
    }

    pub fn environment(message: impl Display) -> Self {
        Self::new(Kind::Environment, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted")
    }

    /// An environment error that spells out `error` and its causes, or one of ours that another
    /// library has carried through its own error type.
    pub fn caused_by(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut message = String::new();
        for cause in std::iter::successors(Some(error), |error| error.source()) {
            let carried = cause
                .downcast_ref::<io::Error>()
                .and_then(io::Error::get_ref);
            if let Some(ours) = carried.and_then(|inner| inner.downcast_ref::<Self>()) {
                return ours.clone();
            }
            let text = cause.to_string();
            if message.is_empty() {
                message = text;
            } else if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
        }
        Self::environment(message)
    }

    pub fn help(mut self, help: impl Display) -> Self {
        self.help = Some(help.to_string().into());
        self
    }

    pub fn local_help(mut self, help: impl Display) -> Self {
        self.local_help = Some(help.to_string().into());
        self
    }

    pub fn log(mut self, log: &Path) -> Self {
        self.log = Some(log.into());
        self
    }

    /// Replaces the message, and keeps the kind, the help and the output.
    pub fn reworded(mut self, message: impl Display) -> Self {
        self.message = message.to_string();
        self
    }

    /// Puts "`subject`: " before the message.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// The log's path, the help and the local help, for the terminal.
    pub fn whole_help(&self) -> Option<String> {
        let mut lines = Vec::new();
        if let Some(log) = &self.log {
            lines.push(format!("the whole log is in {}", log.display()));
        }
        lines.extend(self.help.as_deref().map(String::from));
        lines.extend(self.local_help.as_deref().map(String::from));
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    pub fn output(mut self, output: &str) -> Self {
        let output = output.trim_end();
        self.output = (!output.is_empty()).then(|| output.into());
        self
    }

    pub fn at(mut self, position: &Position) -> Self {
        self.position = Some(position.clone());
        self
    }

    /// Changes the kind, unless the error is an interrupt, a damaged blob or a full disk.
    pub fn blame(self, kind: Kind) -> Self {
        match self.kind {
            Kind::Interrupted | Kind::Corrupt | Kind::Full => self,
            _ => Self { kind, ..self },
        }
    }

    pub fn is_interrupt(&self) -> bool {
        self.kind == Kind::Interrupted
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let converted = Self::caused_by(&error);
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => converted
                .blame(Kind::Full)
                .help("free some space (`rocstack gc` trims the store) and run it again"),
            _ => converted,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() {
            return io::Error::from(error).into();
        }
        Self::caused_by(&error)
    }
}

pub trait Context<T> {
    /// Says what was being done when the error happened.
    fn context(self, doing: impl Display) -> Result<T>;
    /// Marks the error as the fault of what the user gave.
    fn bad_input(self) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| match error.into() {
            error if error.is_interrupt() => error,
            error => error.about(doing),
        })
    }

    fn bad_input(self) -> Result<T> {
        self.map_err(|error| error.into().blame(Kind::Input))
    }
}

/// Help for a name that is not among `known`: the nearest one, or all of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    let wrong: String = wrong.chars().take(100).collect::<String>().to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "none is declared".to_owned(),
        None => format!("expected one of: {}", crate::text::some_of(&known, 24)),
    }
}
