//! When a launch has to be stopped: at its time limit, or after too long a silence.

use std::cell::Cell;
use std::time::Instant;

use crate::model::exit::{Silence, Stop};
use crate::model::launch::Limits;

pub(super) struct Timer {
    limits: Limits,
    started: Instant,
    last_output: Cell<Option<Instant>>,
}

impl Timer {
    pub fn start(limits: Limits) -> Self {
        Self {
            limits,
            started: Instant::now(),
            last_output: Cell::new(None),
        }
    }

    pub fn note_output(&self) {
        self.last_output.set(Some(Instant::now()));
    }

    /// The first limit that will be reached if nothing more is printed, and when. A limit of zero is none.
    fn next(&self) -> Option<(Instant, Stop)> {
        let timeout = self.limits.timeout;
        let stall = self.limits.stall.unwrap_or_default();
        let limits = [
            (self.started, timeout, Stop::TimeLimit(timeout)),
            (
                self.last_output.get().unwrap_or(self.started),
                stall,
                Stop::Stall(stall),
            ),
        ];
        limits
            .into_iter()
            .filter(|(_, limit, _)| !limit.is_zero())
            .filter_map(|(since, limit, stop)| Some((since.checked_add(limit)?, stop)))
            .min_by_key(|(deadline, _)| *deadline)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next().map(|(deadline, _)| deadline)
    }

    /// The limit that has been reached, if one has.
    pub fn expired(&self) -> Option<Stop> {
        self.next()
            .filter(|(deadline, _)| *deadline <= Instant::now())
            .map(|(_, stop)| stop)
    }

    pub fn silence(&self) -> Silence {
        let last_output = self.last_output.get();
        Silence {
            length: last_output.unwrap_or(self.started).elapsed(),
            is_total: last_output.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn output_puts_off_a_stall_but_not_the_time_limit() {
        let seconds = Duration::from_secs;
        let timer = |age, timeout| Timer {
            started: Instant::now() - seconds(age),
            ..Timer::start(Limits {
                timeout: seconds(timeout),
                kill_after: seconds(1),
                stall: Some(seconds(10)),
            })
        };
        for timeout in [0, 600] {
            let silent = timer(11, timeout);
            assert_eq!(silent.expired(), Some(Stop::Stall(seconds(10))));
            silent.note_output();
            assert_eq!(silent.expired(), None);
        }
        let talkative = timer(13, 12);
        talkative.note_output();
        assert_eq!(talkative.expired(), Some(Stop::TimeLimit(seconds(12))));
    }
}
