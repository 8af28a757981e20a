//! Reads the stacks that `unwind.sh` wrote, and folds those that are alike.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;

use super::output::quotable;
use crate::model::report::FoldedStack;
use crate::text::{printable, ranks_in_words};

/// The most stacks in a report. The files beside the log have them all.
const MAX_FOLDED: usize = 64;
/// The most frames in a line of a diagnosis.
const SHOWN_FRAMES: usize = 8;

/// One process, at its crash or at its launch's stop.
#[derive(Debug, PartialEq)]
pub struct ProcessStacks {
    pub rank: Option<u32>,
    pub signal: Option<String>,
    program: String,
    /// The frames of each thread, innermost first. The first is the main thread, or the one that crashed.
    threads: Vec<Vec<String>>,
    /// The unwinder's first complaint.
    pub complaint: Option<String>,
}

impl ProcessStacks {
    /// `text` has the line "RANK SIGNAL PROGRAM", and then the output of `eu-stack --activation --module`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines().map(printable);
        let heading = lines.next()?;
        let (rank, signal, program) = heading.splitn(3, ' ').collect_tuple()?;
        let mut process = Self {
            rank: rank.parse().ok(),
            signal: (signal != "-").then(|| quotable(signal)),
            program: quotable(program),
            threads: Vec::new(),
            complaint: None,
        };
        for line in lines {
            if line.starts_with("TID ") {
                process.threads.push(Vec::new());
            } else if let (Some(frames), Some((function, was_interrupted))) =
                (process.threads.last_mut(), frame(&line))
            {
                // The frames so far are the signal's handlers.
                if was_interrupted && process.signal.is_some() {
                    frames.clear();
                }
                frames.push(function);
            } else if !line.starts_with("PID ") {
                process.complaint.get_or_insert_with(|| quotable(&line));
            }
        }
        if process.threads.is_empty() {
            process.threads.push(Vec::new());
        }
        Some(process)
    }

    pub fn has_frames(&self) -> bool {
        self.threads.iter().any(|frames| !frames.is_empty())
    }
}

/// Parses "#1  0x00007f00 - 1 name - /lib/file.so" into the name, and whether a signal or the unwinder stopped the
/// thread there. Only a frame that has made a call has the "- 1".
fn frame(line: &str) -> Option<(String, bool)> {
    let (_number, rest) = line.strip_prefix('#')?.split_once(" 0x")?;
    let (_address, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let after_call = rest.strip_prefix("- 1");
    let rest = after_call.unwrap_or(rest);
    let (function, file) = rest.rsplit_once(" - ").unwrap_or((rest, "unknown"));
    // Drop a symbol's version, and a C++ function's parameters.
    let function = function.trim().replace("(anonymous namespace)::", "");
    let file = file.rsplit('/').next().unwrap_or(file);
    let name = match function.split(['@', '(']).next().unwrap_or_default() {
        "" => format!("[{}]", file.trim_matches(['[', ']'])),
        name => quotable(name),
    };
    Some((name, after_call.is_none()))
}

/// All frames of a crash. Of any other stack, the frames from the program's call of MPI, RCCL or HIP outwards, if it is
/// in one: the inner frames change from moment to moment while a rank polls.
fn telling_frames<'a>(frames: &'a [String], signal: &Option<String>) -> &'a [String] {
    if signal.is_some() {
        return frames;
    }
    let is_call = |name: &String| {
        ["MPI_", "PMPI_", "nccl", "hip"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    &frames[frames.iter().rposition(is_call).unwrap_or(0)..]
}

/// Sorts crashes first, then main threads. Within each, the rarest stack leads, because it is likely the one at fault.
pub fn fold(processes: &[ProcessStacks]) -> Vec<FoldedStack> {
    let has_ranks = processes.iter().any(|process| process.rank.is_some());
    let is_wanted = |process: &&ProcessStacks| {
        let is_init =
            ["docker-init", "podman-init", "catatonit"].contains(&process.program.as_str());
        process.signal.is_some() || process.rank.is_some() || !has_ranks && !is_init
    };
    let mut folded: IndexMap<_, FoldedStack> = IndexMap::new();
    for process in processes.iter().filter(is_wanted) {
        let (program, signal) = (&process.program, &process.signal);
        for (index, frames) in process.threads.iter().enumerate() {
            // A crash is news even with no stack.
            if frames.is_empty() && signal.is_none() {
                continue;
            }
            let place = telling_frames(frames, signal);
            let stack = folded
                .entry((program, signal, index == 0, place))
                .or_insert_with(|| FoldedStack {
                    ranks: Vec::new(),
                    program: program.clone(),
                    signal: signal.clone(),
                    main: index == 0,
                    frames: frames.clone(),
                });
            let outermost_first = stack.frames.iter().rev().zip(frames.iter().rev());
            let shared = outermost_first.take_while(|(a, b)| a == b).count();
            stack.frames.drain(..stack.frames.len() - shared);
            stack.ranks.extend(process.rank);
        }
    }
    let mut stacks = folded.into_values().collect_vec();
    for stack in &mut stacks {
        stack.ranks.sort_unstable();
        stack.ranks.dedup();
    }
    stacks.sort_by_key(|stack| {
        (
            Reverse((stack.signal.is_some(), stack.main)),
            stack.ranks.len(),
            stack.ranks.first().copied(),
        )
    });
    stacks.truncate(MAX_FOLDED);
    stacks
}

/// "ranks 0 and 1 (bench) were in MPI_Allreduce < step < main".
pub fn in_words(stack: &FoldedStack) -> String {
    let FoldedStack { ranks, program, .. } = stack;
    let who = if ranks.is_empty() {
        program.clone()
    } else {
        format!("{} ({program})", ranks_in_words(ranks))
    };
    let frames = telling_frames(&stack.frames, &stack.signal);
    // What lies outside `main` is the same in every program.
    let end = frames
        .iter()
        .position(|name| name == "main")
        .map_or(frames.len(), |index| index + 1);
    let mut names = frames[..end]
        .iter()
        .map(String::as_str)
        .dedup()
        .collect_vec();
    if names.len() > SHOWN_FRAMES {
        names.splice(SHOWN_FRAMES - 3..names.len() - 2, ["..."]);
    }
    let place = names.join(" < ");
    match &stack.signal {
        Some(signal) if place.is_empty() => format!("{who} died of {signal}"),
        Some(signal) => format!("{who} died of {signal} in {place}"),
        None if ranks.len() > 1 => format!("{who} were in {place}"),
        None => format!("{who} was in {place}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(heading: &str, functions: &str) -> ProcessStacks {
        let mut text = format!("{heading}\nPID 7 - process\nTID 7:\n");
        for (number, name) in functions.split(' ').enumerate() {
            let (mark, name) = name
                .strip_prefix('!')
                .map_or(("- 1", name), |name| ("   ", name));
            text += &format!("#{number:<2} 0x00007f00 {mark} {name} - /lib/libx.so.1\n");
        }
        ProcessStacks::parse(&text).unwrap()
    }

    fn lines(processes: &[ProcessStacks]) -> Vec<String> {
        fold(processes).iter().map(in_words).collect()
    }

    #[test]
    fn ranks_that_poll_in_one_call_fold_and_the_odd_one_leads() {
        let processes = [
            process("0 - bench", "!poll progress PMPI_Allreduce main _start"),
            process("1 - bench", "!yield progress PMPI_Allreduce main _start"),
            process("2 - bench", "!pause@GLIBC_2.2.5  stuck(int) main _start"),
            process("- - mpirun", "!poll main"),
        ];
        assert_eq!(
            lines(&processes),
            [
                "rank 2 (bench) was in pause < [libx.so.1] < stuck < main",
                "ranks 0 and 1 (bench) were in PMPI_Allreduce < main"
            ]
        );
        assert_eq!(
            fold(&processes)[1].frames,
            ["progress", "PMPI_Allreduce", "main", "_start"]
        );
    }

    #[test]
    fn a_crash_starts_below_its_handlers() {
        let crashed = process("3 SIGSEGV bench", "!wait4 on_crash !__restore_rt !bad main");
        assert_eq!(
            lines(&[crashed]),
            ["rank 3 (bench) died of SIGSEGV in bad < main"]
        );
        let bare = ProcessStacks::parse("- SIGABRT my bench\nno such file").unwrap();
        assert_eq!(bare.complaint.as_deref(), Some("no such file"));
        assert_eq!(lines(&[bare]), ["my bench died of SIGABRT"]);
    }
}
