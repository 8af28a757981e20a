//! Progress on standard error: a live line for each task on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::event::{Event, Events, Progress};
use crate::rt::streamed::Output;
use crate::rt::{lock, stdio};
use crate::text::{duration, size};

/// A CI system takes a job for hung if it says nothing, and linking RCCL says nothing for hours.
const HEARTBEAT: Duration = Duration::from_secs(60);

struct Line {
    name: String,
    phase: String,
    started: Instant,
    spoke: Instant,
    bar: Option<ProgressBar>,
}

pub struct Display {
    bars: Option<MultiProgress>,
    verbose: bool,
    lines: Mutex<HashMap<u64, Line>>,
}

/// With `verbose`, the builds' own output is shown too.
pub fn events(verbose: bool) -> Events {
    let live = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let display = Arc::new(Display { bars: live.then(MultiProgress::new), verbose, lines: Mutex::default() });
    if !live {
        let display = Arc::downgrade(&display);
        std::thread::spawn(move || {
            while display.upgrade().map(|display| display.heartbeat()).is_some() {
                std::thread::sleep(HEARTBEAT / 12);
            }
        });
    }
    Events::new(move |event| display.show(event))
}

impl Display {
    fn print(&self, line: impl std::fmt::Display) {
        // Nobody reading progress is no reason to stop a build.
        let print = || drop(stdio::offer(Output::Stderr, format!("{line}\n").as_bytes()));
        self.bars.as_ref().map_or_else(print, |bars| bars.suspend(print));
    }

    fn heartbeat(&self) {
        for line in lock(&self.lines).values_mut().filter(|line| line.spoke.elapsed() >= HEARTBEAT) {
            line.spoke = Instant::now();
            self.print(format_args!(
                "{:<20} still {} ({})",
                line.name,
                line.phase,
                duration(line.started.elapsed())
            ));
        }
    }

    fn show(&self, event: Event<'_>) {
        match event {
            Event::Note(text) => self.print(text),
            Event::Warning(text) => {
                self.print(format_args!("{} {text}", style("warning:").yellow().bold().for_stderr()))
            }
            Event::Task { id, name, progress } => self.task(id, name, progress),
        }
    }

    fn task(&self, id: u64, name: &str, progress: Progress<'_>) {
        let mut lines = lock(&self.lines);
        let bar = lines.get(&id).and_then(|line| line.bar.clone());
        let mut close = |mark: console::StyledObject<&str>, outcome: Option<(&str, Duration)>| {
            if let (Some(bars), Some(bar)) = (&self.bars, lines.remove(&id).and_then(|line| line.bar)) {
                bar.finish_and_clear();
                bars.remove(&bar);
            }
            if let Some((outcome, took)) = outcome {
                let mark =
                    if self.bars.is_some() { format!("{} ", mark.for_stderr()) } else { String::new() };
                let took =
                    if took.as_millis() < 100 { String::new() } else { format!(" ({})", duration(took)) };
                self.print(format_args!("{mark}{name:<20} {outcome}{took}"));
            }
        };
        match progress {
            Progress::Done(outcome, took) => close(style("✓").green(), Some((outcome, took))),
            Progress::Failed(took) => close(
                style("✗").red(),
                Some((if crate::rt::check_interrupt().is_ok() { "failed" } else { "stopped" }, took)),
            ),
            Progress::Closed => close(style(""), None),
            Progress::Phase(phase) => self.enter(&mut lines, id, name, phase, None),
            Progress::Transfer(phase, total) => self.enter(&mut lines, id, name, phase, Some(total)),
            Progress::Moved(bytes) => bar.iter().for_each(|bar| bar.inc(bytes)),
            Progress::Output(text) if self.verbose => self.print(format_args!("{name} | {text}")),
            Progress::Output(text) if !text.trim().is_empty() => {
                bar.iter().for_each(|bar| bar.set_message(text.trim().replace('\t', " ")))
            }
            Progress::Output(_) => {}
        }
    }

    fn enter(
        &self,
        lines: &mut HashMap<u64, Line>,
        id: u64,
        name: &str,
        phase: &str,
        transfer: Option<Option<u64>>,
    ) {
        let now = Instant::now();
        let line = lines.entry(id).or_insert_with(|| {
            let bar = self
                .bars
                .as_ref()
                .map(|bars| bars.add(ProgressBar::no_length().with_prefix(name.to_owned())));
            Line { name: name.to_owned(), phase: String::new(), started: now, spoke: now, bar }
        });
        (line.phase, line.spoke) = (phase.to_owned(), now);
        let Some(bar) = &line.bar else {
            let total = transfer.flatten().map(|total| format!(" ({})", size(total))).unwrap_or_default();
            return self.print(format_args!("{name:<20} {phase}{total}"));
        };
        // The reason for a build is worth keeping after its line has moved on.
        if phase.starts_with("building:") {
            self.print(format_args!("  {name:<20} {}", style(phase).dim().for_stderr()));
        }
        let detail = match transfer {
            Some(Some(_)) => "{bar:16.cyan/dim} {bytes}/{total_bytes} ",
            Some(None) => "{bytes} ",
            None => "",
        };
        let template =
            format!("{{spinner:.cyan}} {{prefix:20.bold}} {{elapsed_precise:.dim}} {detail}{{wide_msg}}");
        bar.set_style(
            ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        bar.set_position(0);
        bar.set_length(transfer.flatten().unwrap_or(0));
        bar.set_message(phase.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
    }
}
