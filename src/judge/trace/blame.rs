//! Names the rank at fault. All ranks must make the same collectives in the same order, so the
//! first position at which they do not is the cause, and the odd ones out are to blame.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Call, Traces};
use crate::text::ranks_in_words;

/// For each position, each rank's call there.
type Sequence<'a> = BTreeMap<u64, BTreeMap<u32, &'a Call>>;

fn numbered(call: &Call) -> String {
    format!("{} #{}", call.name, call.ordinal)
}

pub fn blame(traces: &Traces, ranks: u32) -> Vec<String> {
    let mut sequences: BTreeMap<u64, Sequence<'_>> = BTreeMap::new();
    for (rank, trace) in traces {
        for call in &trace.calls {
            if let Some((sequence, position)) = call.place {
                let sequence = sequences.entry(sequence).or_default();
                sequence.entry(position).or_default().insert(*rank, call);
            }
        }
    }
    // RCCL's sequence first. A rank that is a call short there goes on to wait in MPI, where the others then
    // seem to be the late ones.
    let mut found = Vec::new();
    let mut stragglers = Vec::new();
    for sequence in sequences.values().rev() {
        match sequence.values().find_map(disagreement) {
            Some(mismatch) => found.push(mismatch),
            None => stragglers.extend(straggler(sequence, traces, ranks)),
        }
    }
    // Where each side waits for the other, the smaller is the odd one out.
    stragglers.sort_by_key(|straggler| straggler.late.len());
    let all_wait = |ranks: &[u32]| ranks.iter().all(|rank| waits_for_gpu(traces, *rank));
    // If only ranks that wait for their GPUs are late, no collective on all ranks is missing.
    if found.is_empty() && stragglers.iter().all(|straggler| all_wait(&straggler.late)) {
        found.extend(
            short_of_sends(traces).filter(|_| (0..ranks).any(|rank| waits_for_gpu(traces, rank))),
        );
    }
    for straggler in stragglers {
        if !all_wait(&straggler.late) || straggler.late.len() < straggler.ahead.len() {
            found.push(straggler.in_words);
        } else if found.is_empty() {
            found.push(format!(
                "{} went on to {} while {}",
                ranks_in_words(&straggler.ahead),
                straggler.call,
                whereabouts(traces, straggler.late.into_iter())
            ));
        }
    }
    let mut calls = traces.values().flat_map(|trace| &trace.calls);
    if found.is_empty() && calls.any(|call| call.end.is_none()) {
        return vec![whereabouts(traces, 0..ranks)];
    }
    found
}

/// Ranks that have not reached a call that others have.
struct Straggler {
    late: Vec<u32>,
    ahead: Vec<u32>,
    call: String,
    in_words: String,
}

fn waits_for_gpu(traces: &Traces, rank: u32) -> bool {
    let mut calls = traces.get(&rank).into_iter().flat_map(|trace| &trace.calls);
    calls.any(|call| call.end.is_none() && call.name.starts_with("hip"))
}

/// Sends and receives have no common order. But where all other ranks have made equally many, one that has
/// made fewer stands out.
fn short_of_sends(traces: &Traces) -> Option<String> {
    let mut by_count: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
    for (rank, trace) in traces {
        let made = |name: &str| {
            let last = trace.calls.iter().rfind(|call| *call.name == *name);
            last.map_or(0, |call| call.ordinal)
        };
        let count = made("ncclSend").saturating_add(made("ncclRecv"));
        by_count.entry(count).or_default().push(*rank);
    }
    let ((fewer, short), (usual, others)) = by_count.into_iter().collect_tuple()?;
    (short.len() <= others.len()).then(|| {
        format!(
            "{} made {fewer} sends and receives where {} made {usual}",
            ranks_in_words(&short),
            ranks_in_words(&others)
        )
    })
}

/// How the calls of the ranks at one position differ, if they do.
fn disagreement(calls: &BTreeMap<u32, &Call>) -> Option<String> {
    let mut groups: BTreeMap<(&str, u64), (&Call, Vec<u32>)> = BTreeMap::new();
    for (rank, call) in calls {
        let key = (&*call.name, call.bytes);
        let (_, ranks) = groups.entry(key).or_insert((call, Vec::new()));
        ranks.push(*rank);
    }
    let mut groups = groups.into_values().collect_vec();
    groups.sort_by_key(|(_, ranks)| (ranks.len(), Reverse(ranks.first().copied())));
    let majority = groups.pop()?;
    if groups.is_empty() {
        return None;
    }
    let do_sizes_differ = groups.iter().any(|(call, _)| call.name == majority.0.name);
    let in_words = |(call, ranks): &(&Call, Vec<u32>)| {
        let size = if do_sizes_differ {
            format!(" with {} bytes", call.bytes)
        } else {
            String::new()
        };
        format!("{} called {}{size}", ranks_in_words(ranks), numbered(call))
    };
    Some(format!(
        "{} where {}",
        groups.iter().take(4).map(in_words).join(", and "),
        in_words(&majority)
    ))
}

fn straggler(sequence: &Sequence<'_>, traces: &Traces, ranks: u32) -> Option<Straggler> {
    let mut reached = vec![0; ranks as usize];
    for (position, calls) in sequence {
        for rank in calls.keys() {
            if let Some(reached) = reached.get_mut(*rank as usize) {
                *reached = *position;
            }
        }
    }
    let least = *reached.iter().min()?;
    let (_, entered) = sequence.range(least.checked_add(1)?..).next()?;
    let late: Vec<u32> = (0..ranks)
        .filter(|rank| reached[*rank as usize] == least)
        .collect();
    let (waiting, past): (Vec<u32>, Vec<u32>) = entered
        .keys()
        .partition(|rank| entered[*rank].end.is_none());
    let call = numbered(entered.values().next()?);
    let mut clauses = vec![format!("{} never entered {call}", ranks_in_words(&late))];
    if !waiting.is_empty() {
        clauses.push(with_verb(&waiting, "waits", "wait") + " in it");
    }
    if !past.is_empty() {
        clauses.push(with_verb(&past, "has", "have") + " made that call");
    }
    clauses.push(whereabouts(traces, late.iter().copied()));
    let in_words = clauses.join("; ");
    Some(Straggler {
        late,
        ahead: entered.keys().copied().collect(),
        call,
        in_words,
    })
}

/// "rank 2 is in MPI_Recv #7; ranks 0 and 1 are outside any traced call".
fn whereabouts(traces: &Traces, ranks: impl Iterator<Item = u32>) -> String {
    let mut places: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        let calls = traces.get(&rank).map_or(&[][..], |trace| &trace.calls);
        let place = match (calls.iter().rfind(|call| call.end.is_none()), calls.last()) {
            (Some(call), _) => format!("in {}", numbered(call)),
            (None, Some(last)) => format!("outside any traced call, after {}", numbered(last)),
            (None, None) => "not in the trace at all".to_owned(),
        };
        places.entry(place).or_default().push(rank);
    }
    places
        .iter()
        .take(8)
        .map(|(place, ranks)| format!("{} {place}", with_verb(ranks, "is", "are")))
        .join("; ")
}

/// "rank 2 is", "ranks 0 and 1 are".
fn with_verb(ranks: &[u32], singular: &str, plural: &str) -> String {
    let verb = if ranks.len() == 1 { singular } else { plural };
    format!("{} {verb}", ranks_in_words(ranks))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::trace::RankTrace;

    /// Each rank's calls as `NAME BYTES`, with a `+` on one that has not returned.
    fn blamed(ranks: &[&[&str]]) -> Vec<String> {
        let trace = |calls: &[&str]| {
            let sequence = |call: &str| match call {
                _ if call.starts_with("hip") || call.starts_with("ncclSend") => None,
                _ if call.starts_with("nccl") => Some(2),
                _ => Some(1),
            };
            let call = |(text, number): (&&str, u64)| {
                let (name, bytes) = text.trim_end_matches('+').split_once(' ').unwrap();
                let so_far = || calls[..number as usize].iter();
                let position = so_far()
                    .filter(|earlier| sequence(earlier) == sequence(name))
                    .count() as u64;
                Call {
                    name: name.into(),
                    ordinal: so_far().filter(|earlier| earlier.starts_with(name)).count() as u64,
                    place: sequence(name).map(|sequence| (sequence, position)),
                    bytes: bytes.parse().unwrap(),
                    start: 1,
                    end: (!text.ends_with('+')).then_some(2),
                }
            };
            RankTrace {
                ranks: 0,
                totals: Vec::new(),
                calls: calls.iter().zip(1..).map(call).collect(),
            }
        };
        blame(
            &(0..).zip(ranks.iter().map(|calls| trace(calls))).collect(),
            ranks.len() as u32,
        )
    }

    #[test]
    fn the_rank_that_is_behind_is_blamed() {
        let waiting: &[&str] = &["Sum 8", "Sum 8+"];
        assert_eq!(
            blamed(&[waiting, waiting, &["Sum 8"], waiting]),
            [
                "rank 2 never entered Sum #2; ranks 0, 1 and 3 wait in it; rank 2 is outside any traced call, after Sum #1"
            ]
        );
    }

    #[test]
    fn queued_collectives_are_blamed_alike() {
        assert!(
            blamed(&[&["Sum 8"], &[]])[0]
                .starts_with("rank 1 never entered Sum #1; rank 0 has made that call")
        );
    }

    #[test]
    fn the_odd_one_out_is_blamed() {
        assert_eq!(
            blamed(&[&["Cast 8+"], &["Sum 8+"], &["Sum 8+"]]),
            ["rank 0 called Cast #1 where ranks 1 and 2 called Sum #1"]
        );
        assert_eq!(
            blamed(&[&["Sum 8+"], &["Sum 4+"], &["Sum 8+"]]),
            ["rank 1 called Sum #1 with 4 bytes where ranks 0 and 2 called Sum #1 with 8 bytes"]
        );
    }

    #[test]
    fn a_rank_that_is_an_rccl_call_short_comes_first_and_the_waiting_are_not_blamed() {
        let waiting: &[&str] = &["ncclSum 8", "ncclSum 8", "hipWait 0+"];
        let short: &[&str] = &["ncclSum 8", "hipWait 0", "Barrier 0+"];
        assert_eq!(
            blamed(&[waiting, waiting, short]),
            [
                "rank 2 never entered ncclSum #2; ranks 0 and 1 have made that call; rank 2 is in Barrier #1"
            ]
        );
        assert!(
            matches!(&blamed(&[waiting, short])[..], [only] if only.starts_with("rank 1 never entered ncclSum"))
        );
    }

    #[test]
    fn a_rank_that_is_an_mpi_call_short_comes_first_too() {
        let waiting: &[&str] = &["Barrier 0+"];
        let found = blamed(&[waiting, &["ncclSum 8", "hipWait 0+"], waiting]);
        assert!(
            found[0].starts_with("rank 1 never entered Barrier #1"),
            "{found:?}"
        );
    }

    #[test]
    fn a_rank_that_is_a_send_short_comes_first() {
        let done: &[&str] = &["ncclSend 8", "Barrier 0+"];
        let waiting: &[&str] = &["ncclSend 8", "hipWait 0+"];
        let found = blamed(&[done, &["Barrier 0+"], waiting]);
        assert_eq!(
            found[0],
            "rank 1 made 0 sends and receives where ranks 0 and 2 made 1"
        );
        assert_eq!(
            blamed(&[done, waiting]),
            ["rank 0 went on to Barrier #1 while rank 1 is in hipWait #1"]
        );
    }

    #[test]
    fn agreement_blames_nobody() {
        assert!(blamed(&[&["Sum 8"], &["Sum 8"]]).is_empty());
    }
}
