//! Progress on standard error: a live line for each task on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::event::{Event, EventKind, Events, Phase, Progress};
use crate::rt;
use crate::rt::running::Channel;
use crate::rt::{lock, stdio};
use crate::text::{duration, size};

/// A CI system takes a job for hung if it says nothing, and linking RCCL says nothing for hours.
const HEARTBEAT: Duration = Duration::from_secs(60);

/// A task that is under way.
struct TaskLine {
    name: String,
    text: String,
    started: Instant,
    last_printed: Instant,
    bar: Option<ProgressBar>,
}

struct Printer {
    /// The live lines, on a terminal.
    bars: Option<MultiProgress>,
    verbose: bool,
    lines: HashMap<u64, TaskLine>,
}

/// With `verbose`, the builds' own output is shown too.
pub fn events(verbose: bool) -> Events {
    let is_live = std::io::stderr().is_terminal()
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let printer = Arc::new(Mutex::new(Printer {
        bars: is_live.then(MultiProgress::new),
        verbose,
        lines: HashMap::new(),
    }));
    if !is_live {
        let printer = Arc::downgrade(&printer);
        std::thread::spawn(move || {
            while let Some(printer) = printer.upgrade() {
                lock(&printer).heartbeat();
                drop(printer);
                std::thread::sleep(HEARTBEAT / 12);
            }
        });
    }
    Events::new(move |event| lock(&printer).show(event))
}

impl Printer {
    fn print(&self, line: impl Display) {
        // A closed stderr must not stop a build.
        let print = || {
            let _ = stdio::offer(Channel::Stderr, format!("{line}\n").as_bytes());
        };
        match &self.bars {
            Some(bars) => bars.suspend(print),
            None => print(),
        }
    }

    fn heartbeat(&mut self) {
        let mut reminders = Vec::new();
        for line in self.lines.values_mut() {
            if line.last_printed.elapsed() >= HEARTBEAT {
                line.last_printed = Instant::now();
                let took = duration(line.started.elapsed());
                reminders.push(format!("{:<20} still {} ({took})", line.name, line.text));
            }
        }
        for reminder in reminders {
            self.print(reminder);
        }
    }

    fn show(&mut self, Event { at, kind }: Event<'_>) {
        let (id, name, progress) = match kind {
            EventKind::Note(text) => return self.print(text),
            EventKind::Warning(text) => {
                return self.print(format_args!(
                    "{} {text}",
                    style("warning:").yellow().bold().for_stderr()
                ));
            }
            EventKind::Task { id, name, progress } => (id, name, progress),
        };
        match progress {
            Progress::Phase(phase, text) => {
                self.open(id, name, text, at);
                self.show_phase(id, text, "");
                // The reason for a build is worth keeping after its live line has moved on.
                if phase == Phase::Building && self.bars.is_some() {
                    self.print(format_args!(
                        "  {name:<20} {}",
                        style(text).dim().for_stderr()
                    ));
                }
            }
            Progress::Transfer(text, total) => {
                self.open(id, name, text, at);
                self.show_transfer(id, text, total);
            }
            Progress::Detail(_) => {}
            Progress::Moved(bytes) => {
                if let Some(bar) = self.bar(id) {
                    bar.inc(bytes);
                }
            }
            Progress::Output(text) => self.show_output(id, name, text),
            Progress::Done(outcome, took) => {
                self.close(id);
                self.show_outcome(style("✓").green(), name, outcome, took);
            }
            Progress::Failed(took) => {
                self.close(id);
                let outcome = if rt::check_interrupt().is_ok() {
                    "failed"
                } else {
                    "stopped"
                };
                self.show_outcome(style("✗").red(), name, outcome, took);
            }
            Progress::Closed => self.close(id),
        }
    }

    fn bar(&self, id: u64) -> Option<&ProgressBar> {
        self.lines.get(&id)?.bar.as_ref()
    }

    fn open(&mut self, id: u64, name: &str, text: &str, at: Instant) {
        let line = self.lines.entry(id).or_insert_with(|| {
            let bar = self
                .bars
                .as_ref()
                .map(|bars| bars.add(ProgressBar::no_length().with_prefix(name.to_owned())));
            TaskLine {
                name: name.to_owned(),
                text: String::new(),
                started: at,
                last_printed: at,
                bar,
            }
        });
        line.text = text.to_owned();
        line.last_printed = at;
    }

    fn close(&mut self, id: u64) {
        if let (Some(bar), Some(bars)) =
            (self.lines.remove(&id).and_then(|line| line.bar), &self.bars)
        {
            bar.finish_and_clear();
            bars.remove(&bar);
        }
    }

    /// `meter` is the part of the bar's template that counts bytes.
    fn show_phase(&self, id: u64, text: &str, meter: &str) {
        let Some(line) = self.lines.get(&id) else {
            return;
        };
        let Some(bar) = &line.bar else {
            return self.print(format_args!("{:<20} {text}", line.name));
        };
        let template = format!(
            "{{spinner:.cyan}} {{prefix:20.bold}} {{elapsed_precise:.dim}} {meter}{{wide_msg}}"
        );
        bar.set_style(
            ProgressStyle::with_template(&template)
                .unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        bar.set_position(0);
        bar.set_message(text.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
    }

    fn show_transfer(&self, id: u64, text: &str, total: Option<u64>) {
        match (self.bar(id), total) {
            (Some(bar), Some(total)) => {
                bar.set_length(total);
                self.show_phase(id, text, "{bar:16.cyan/dim} {bytes}/{total_bytes} ");
            }
            (None, Some(total)) => self.show_phase(id, &format!("{text} ({})", size(total)), ""),
            (_, None) => self.show_phase(id, text, "{bytes} "),
        }
    }

    fn show_output(&self, id: u64, name: &str, text: &str) {
        if self.verbose {
            self.print(format_args!("{name} | {text}"));
        } else if let Some(bar) = self.bar(id)
            && !text.trim().is_empty()
        {
            bar.set_message(text.trim().replace('\t', " "));
        }
    }

    fn show_outcome(
        &self,
        mark: console::StyledObject<&str>,
        name: &str,
        outcome: &str,
        took: Duration,
    ) {
        let mark = if self.bars.is_some() {
            format!("{} ", mark.for_stderr())
        } else {
            String::new()
        };
        let took = if took.as_millis() < 100 {
            String::new()
        } else {
            format!(" ({})", duration(took))
        };
        self.print(format_args!("{mark}{name:<20} {outcome}{took}"));
    }
}
