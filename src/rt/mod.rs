//! Waiting and stopping. rocstack is plain threaded code; this is where it meets the async clients,
//! and every wait here ends early on an interrupt, so that destructors can clean up.

pub mod family;
pub mod file;
pub mod http;
mod pipe;
pub mod process;
pub mod proxy;
mod retry;
pub mod running;
pub mod stdio;
pub mod stream;
pub mod tls;
pub mod transcript;

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::pipe::{Tee, pipe};
pub use self::retry::{Failure, RetryPolicy, retry, silence_limit};
use crate::error::{Error, Result};
use crate::text::parse_duration;

static INTERRUPT: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
/// How many calls of [`uninterrupted`] are running.
static UNINTERRUPTED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Cancelled by an interrupt. For the `extra` work of [`beside`], also cancelled when the main work ends.
    static STOP: RefCell<CancellationToken> = RefCell::new(INTERRUPT.clone());
}

pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        // This fails only if a provider is already installed, which serves as well.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
    });
    RUNTIME
        .as_ref()
        .map_err(|error| Error::environment(format!("starting threads: {error}")))
}

/// A time limit that the environment variable `name` may change.
pub fn limit(name: &str, default: Duration) -> Result<Duration> {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => {
            parse_duration(&text).map_err(|why| Error::input(format!("{name}: {why}")))
        }
        _ => Ok(default),
    }
}

/// Whether this process was started with SIGHUP ignored, as `nohup` does.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))
        .unwrap_or_default();
    u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 == 1)
}

/// Turns SIGINT, SIGTERM and SIGHUP into an orderly stop.
pub fn catch_signals() -> Result<()> {
    let runtime = runtime()?;
    let _entered = runtime.enter();
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    if !ignores_hangup() {
        kinds.push(SignalKind::hangup());
    }
    for kind in kinds {
        let mut signals = signal(kind)?;
        runtime.spawn(async move {
            signals.recv().await;
            INTERRUPT.cancel();
            // One stop often arrives as several signals. A later one means "do not wait".
            let grace_ends = Instant::now() + Duration::from_secs(5);
            while signals.recv().await.is_some() {
                if Instant::now() > grace_ends {
                    std::process::exit(130);
                }
            }
        });
    }
    Ok(())
}

/// Runs `work`, on any threads, as if no interrupt had come: for the reports of an interrupted run.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    UNINTERRUPTED.fetch_add(1, Ordering::Relaxed);
    let value = work();
    UNINTERRUPTED.fetch_sub(1, Ordering::Relaxed);
    value
}

/// Runs `work`, with `extra` on another thread. Once `work` has ended, `extra` is stopped as if by an interrupt.
pub fn beside<T>(extra: impl FnOnce() + Send, work: impl FnOnce() -> T) -> T {
    let stop = STOP.with_borrow(CancellationToken::child_token);
    std::thread::scope(|scope| {
        let _at_the_end = stop.clone().drop_guard();
        scope.spawn(|| {
            STOP.set(stop);
            extra();
        });
        work()
    })
}

pub fn check_interrupt() -> Result<()> {
    if STOP.with_borrow(CancellationToken::is_cancelled)
        && UNINTERRUPTED.load(Ordering::Relaxed) == 0
    {
        Err(Error::interrupted())
    } else {
        Ok(())
    }
}

/// Waits for `future`, or for an interrupt.
pub fn wait<F: Future>(future: F) -> Result<F::Output> {
    check_interrupt()?;
    if UNINTERRUPTED.load(Ordering::Relaxed) > 0 {
        return finish(future);
    }
    let stop = STOP.with_borrow(Clone::clone);
    finish(stop.run_until_cancelled(future))?.ok_or_else(Error::interrupted)
}

/// Like [`wait`], but gives `None` once `deadline` has passed.
pub fn wait_until<F: Future>(deadline: Option<Instant>, future: F) -> Result<Option<F::Output>> {
    match deadline {
        None => wait(future).map(Some),
        Some(deadline) if Instant::now() >= deadline => Ok(None),
        Some(deadline) => {
            wait(async { tokio::time::timeout_at(deadline.into(), future).await.ok() })
        }
    }
}

/// The deadline that is `time` from now, or none if that overflows.
pub fn after(time: Duration) -> Option<Instant> {
    Instant::now().checked_add(time)
}

/// Waits for `future` through any interrupt: for clean-up, and for what must not be half done.
pub fn finish<F: Future>(future: F) -> Result<F::Output> {
    Ok(runtime()?.block_on(future))
}

/// Waits for `future` through any interrupt, but no longer than `limit`.
pub fn finish_within<F: Future>(limit: Duration, future: F) -> Result<Option<F::Output>> {
    finish(async { tokio::time::timeout(limit, future).await.ok() })
}

pub fn sleep(time: Duration) -> Result<()> {
    wait(async { tokio::time::sleep(time).await })
}

/// Locks a mutex whose value stays sound even if another thread died holding it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Maps `items` on up to `threads` threads, keeping their order. After an error, no further item is started.
pub fn parallel<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::with_capacity(items.len()));
    let worker = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            let result = check_interrupt().and_then(|()| work(item));
            if result.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            lock(&results).push((index, result));
        }
    };
    let stop = STOP.with_borrow(Clone::clone);
    std::thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            scope.spawn(|| {
                STOP.set(stop.clone());
                worker();
            });
        }
        worker();
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn extra_work_and_its_threads_stop_with_the_main_work_and_nothing_else_does() {
        let all_begun = Barrier::new(3);
        let for_ever = |_: &()| {
            all_begun.wait();
            wait(std::future::pending::<()>())
        };
        let mut outcome = Ok(Vec::new());
        beside(
            || outcome = parallel(&[(), ()], 2, for_ever),
            || all_begun.wait(),
        );
        assert!(outcome.unwrap_err().is_interrupt());
        assert!(check_interrupt().is_ok());
    }
}
