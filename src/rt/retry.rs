//! How long a server may be silent, and whether and when a failed attempt is made again. Registries, downloads,
//! git and the engine all use this policy.

use std::time::Duration;

use crate::error::{Error, Kind, Result};
use crate::text::duration;

/// The pause before each retry.
const PAUSES: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(4),
];
/// The limit on the total of the waits that a server asks for.
const MAX_ASKED_WAIT: Duration = Duration::from_secs(300);

/// How often a server may ask for a wait, however short.
const MAX_ASKS: usize = 8;

/// How long a transfer may move nothing.
pub fn silence_limit() -> Result<Duration> {
    super::limit("ROCSTACK_SILENCE_LIMIT", Duration::from_secs(120))
}

/// How an attempt failed.
pub enum Failure {
    /// Trying again may help.
    Retryable(Error),
    /// The server has asked for a wait of this many seconds.
    Later(Error, u32),
    Final(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.kind {
            Kind::Transient | Kind::Stalled => Self::Retryable(error),
            _ => Self::Final(error),
        }
    }
}

impl Failure {
    pub fn error(&self) -> &Error {
        let (Self::Retryable(error) | Self::Later(error, _) | Self::Final(error)) = self;
        error
    }

    /// Changes the error, and keeps whether and when to retry.
    pub fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Retryable(error) => Self::Retryable(change(error)),
            Self::Later(error, wait) => Self::Later(change(error), wait),
            Self::Final(error) => Self::Final(change(error)),
        }
    }
}

/// Counts the retries of one piece of work. A transfer starts a new count whenever it makes progress.
#[derive(Default)]
pub struct RetryPolicy {
    tries: usize,
    has_stalled: bool,
    asks: usize,
    asked_wait: Duration,
}

impl RetryPolicy {
    /// Waits until it is time for the next try, or returns the error if there is to be none.
    pub fn wait_after(&mut self, failure: Failure) -> Result<()> {
        super::sleep(self.pause_after(failure)?)
    }

    fn pause_after(&mut self, failure: Failure) -> Result<Duration> {
        match failure {
            Failure::Final(error) => Err(error),
            Failure::Later(error, seconds) => {
                let wait = Duration::from_secs(seconds.max(1).into());
                self.asked_wait = self.asked_wait.saturating_add(wait);
                self.asks += 1;
                if self.asked_wait > MAX_ASKED_WAIT || self.asks > MAX_ASKS {
                    return Err(error.help(format!(
                        "it asks to be left alone for {}; try again then",
                        duration(wait)
                    )));
                }
                Ok(wait)
            }
            // A stall has already cost the whole silence limit, so it is retried only once.
            Failure::Retryable(error)
                if error.kind == Kind::Stalled
                    && std::mem::replace(&mut self.has_stalled, true) =>
            {
                Err(error)
            }
            Failure::Retryable(error) => {
                self.tries += 1;
                PAUSES.get(self.tries - 1).copied().ok_or(error)
            }
        }
    }
}

/// Repeats `attempt` until it succeeds or the [`RetryPolicy`] gives up.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut retries = RetryPolicy::default();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(failure) => retries.wait_after(failure)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses, in seconds, until the retries of `failure` run out.
    fn pauses(failure: impl Fn() -> Failure) -> Vec<f64> {
        let mut retries = RetryPolicy::default();
        std::iter::from_fn(|| retries.pause_after(failure()).ok())
            .map(|pause| pause.as_secs_f64())
            .collect()
    }

    #[test]
    fn every_kind_of_failure_runs_out_of_tries() {
        let error = || Error::environment("no");
        let later = |seconds| pauses(|| Failure::Later(error(), seconds));
        assert_eq!(pauses(|| Failure::Retryable(error())), [0.25, 1.0, 4.0]);
        assert_eq!(pauses(|| error().blame(Kind::Stalled).into()), [0.25]);
        assert!(pauses(|| error().into()).is_empty());
        assert_eq!(later(120), [120.0, 120.0]);
        assert_eq!((later(0).len(), later(3600).len()), (MAX_ASKS, 0));
    }
}
