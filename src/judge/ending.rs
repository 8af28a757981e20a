//! Judges a case by how its launch ended.

use super::assessment::Assessment;
use super::output::Symptoms;
use crate::model::case::PlacedCase;
use crate::model::exit::{Exit, Silence, Stop};
use crate::model::judgement::Verdict;
use crate::model::launch::Mpi;
use crate::text::{duration, size};

/// Status 137 is the same for the kernel's memory killer, for SIGKILL and for `exit(137)`. So the cause comes
/// from the engine, the clock and mpirun's own words.
pub fn assess(placed: &PlacedCase, exit: &Exit, symptoms: &Symptoms, whole: &mut Assessment) {
    if exit.stop.is_none() && exit.faults.is_empty() {
        if exit.status == 0 && symptoms.has_abort && placed.launch.is_under_mpirun() {
            whole.find(
                Verdict::Fail,
                "a rank called MPI_Abort, though mpirun exited with 0",
            );
        }
        return assess_status(exit.status, placed.launch.mpi, symptoms, whole);
    }
    whole.cap_at_fail();
    if let Some(stop) = exit.stop {
        assess_stop(stop, placed, exit, whole);
    }
    if let Some(kill) = exit.memory_kill() {
        let limit = match placed.launch.memory {
            Some(bytes) => format!("its memory limit of {}", size(bytes)),
            None => "the host's memory".to_owned(),
        };
        whole.find(Verdict::Oom, format_args!("{kill} for going over {limit}"));
    }
    for fault in exit.host_faults() {
        whole.find_cause(Verdict::Fail, fault);
    }
}

fn assess_stop(stop: Stop, placed: &PlacedCase, exit: &Exit, whole: &mut Assessment) {
    let output = in_words(exit.silence);
    let mut text = match stop {
        Stop::TimeLimit(limit) => {
            format!("it was still running after {}, {output}", duration(limit))
        }
        Stop::Stall(limit) => format!(
            "it was silent for {}, which is its `stall` limit",
            duration(limit)
        ),
        Stop::Interrupt => {
            return whole.find_cause(
                Verdict::Invalid,
                format_args!("it was interrupted, {output}"),
            );
        }
    };
    if exit.was_killed {
        text += &format!(
            "; it ignored SIGTERM for {}, and was killed",
            duration(placed.case.asked.limits().kill_after)
        );
    }
    whole.find_cause(
        Verdict::Timeout,
        text + "; its processes are listed at the end of the log",
    );
}

/// The length of the silence tells a slow run from one that hangs.
fn in_words(Silence { length, is_total }: Silence) -> String {
    if is_total {
        "and had been silent from its start".to_owned()
    } else if length.as_secs() < 3 {
        format!(
            "and was still printing: its last output was {} before",
            duration(length)
        )
    } else {
        format!("and had been silent for {}", duration(length))
    }
}

fn assess_status(status: i64, mpi: Option<Mpi>, symptoms: &Symptoms, whole: &mut Assessment) {
    // MPICH's status is the signal itself.
    let is_bare_signal = mpi.is_some_and(Mpi::has_hydra) && symptoms.has_crash && status < 128;
    let signal = if is_bare_signal { status } else { status - 128 };
    let crash_signal = match signal {
        4 => Some("SIGILL"),
        6 => Some("SIGABRT"),
        7 => Some("SIGBUS"),
        8 => Some("SIGFPE"),
        11 => Some("SIGSEGV"),
        _ => None,
    };
    match crash_signal {
        _ if status == 0 => {}
        Some(name) if symptoms.has_crash || !symptoms.has_rank_exit => {
            whole.find(Verdict::Crash, format_args!("it died of {name}"))
        }
        None if symptoms.has_crash && signal > 0 => whole.find(
            Verdict::Crash,
            format_args!("a rank died of signal {signal}"),
        ),
        _ => whole.find(
            Verdict::Fail,
            format_args!("it exited with status {status}"),
        ),
    }
}
