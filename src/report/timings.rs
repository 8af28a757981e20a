//! `--timings`: when each task did what, as a chart of text.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use super::table::Table;
use crate::event::{Event, EventKind, Progress};

/// The chart's width in characters.
const COLUMNS: f64 = 40.0;
/// A span is left out if it took less than this share of the whole.
const SHORTEST: f64 = 0.005;
const LONGEST_TEXT: usize = 40;

/// One thing that a task did. Its times count from the start of the command.
struct Span {
    task: String,
    text: String,
    start: Duration,
    end: Option<Duration>,
}

pub struct Timings {
    began: Instant,
    spans: Vec<Span>,
    /// The index of each task's current span.
    open: HashMap<u64, usize>,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            spans: Vec::new(),
            open: HashMap::new(),
        }
    }
}

impl Timings {
    /// A span lasts until its task moves on or ends.
    pub fn record(&mut self, event: Event<'_>) {
        let EventKind::Task { id, name, progress } = event.kind else {
            return;
        };
        let next = match progress {
            Progress::Moved(_) | Progress::Output(_) => return,
            Progress::Phase(_, text) | Progress::Detail(text) | Progress::Transfer(text, _) => {
                Some(text)
            }
            Progress::Done(..) | Progress::Failed(_) | Progress::Closed => None,
        };
        let now = event.at.duration_since(self.began);
        if let Some(index) = self.open.remove(&id) {
            self.spans[index].end = Some(now);
        }
        if let Some(text) = next {
            self.open.insert(id, self.spans.len());
            self.spans.push(Span {
                task: name.to_owned(),
                text: console::truncate_str(text, LONGEST_TEXT, "…").into_owned(),
                start: now,
                end: None,
            });
        }
    }

    fn chart(&self, whole: Duration) -> Table {
        let headings = ["start", "seconds", "task", "doing", ""];
        let mut table = Table::with_headings(&headings).align_right(0..2);
        let whole = whole.as_secs_f64();
        let mut row = |task: &str, text: &str, start: f64, end: f64| {
            let first = (start / whole * COLUMNS) as usize;
            let last = (end / whole * COLUMNS).round() as usize;
            let bar = "·".repeat(first) + &"█".repeat(last.saturating_sub(first).max(1));
            let took = format!("{:.3}", end - start);
            table.row(&[&format!("{start:.3}"), &took, task, text, &bar]);
        };
        for span in &self.spans {
            let start = span.start.as_secs_f64();
            let end = span.end.map_or(whole, |end| end.as_secs_f64());
            if end - start >= SHORTEST * whole {
                row(&span.task, &span.text, start, end);
            }
        }
        row("all", "", 0.0, whole);
        table
    }
}

impl Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chart(self.began.elapsed()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_ends_when_its_own_task_moves_on() {
        let mut timings = Timings::default();
        for (millis, id, name, progress) in [
            (0, 1, "a", Progress::Detail("blinking")),
            (1, 1, "a", Progress::Transfer("pulling", None)),
            (1000, 2, "b", Progress::Detail("waiting")),
            (1500, 1, "a", Progress::Moved(1)),
            (2001, 1, "a", Progress::Closed),
        ] {
            timings.record(Event {
                at: timings.began + Duration::from_millis(millis),
                kind: EventKind::Task { id, name, progress },
            });
        }
        insta::assert_snapshot!(timings.chart(Duration::from_secs(4)), @r"
        start  seconds  task  doing
        0.001    2.000  a     pulling  ████████████████████
        1.000    3.000  b     waiting  ··········██████████████████████████████
        0.000    4.000  all            ████████████████████████████████████████
        ");
    }
}
