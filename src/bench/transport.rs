//! Holds the way that RCCL moved the data against `expect.transport`.

use super::assessment::Assessment;
use super::output::RcclLog;
use crate::format::case::{Case, LogRequest};
use crate::format::judgement::{Transport, Verdict};

/// When a case has RCCL write its log to a file.
pub fn log_request(case: &Case) -> LogRequest {
    if case.expect.transport.is_some() {
        LogRequest::Needed
    } else if case.launch.wants_gpus {
        LogRequest::Unasked
    } else {
        LogRequest::Never
    }
}

/// Records the transports. A fall back to sockets fails a run that expects RDMA, and gets a warning in any other.
pub fn record(log: &RcclLog, expected: Option<Transport>, whole: &mut Assessment) {
    whole.transport = log.connections.keys().flatten().copied().collect();
    if !whole.transport.contains(&Transport::Socket) || expected == Some(Transport::Socket) {
        return;
    }
    let why = log
        .why_no_rdma
        .as_ref()
        .map(|line| format!("; the log says: {line}"))
        .unwrap_or_default();
    if expected == Some(Transport::Rdma) {
        whole.find(
            Verdict::Fail,
            format_args!("RCCL used TCP sockets, and RDMA was expected{why}"),
        );
    } else {
        whole.remark(format_args!(
            "warning: RCCL used TCP sockets, which are far slower than RDMA{why}"
        ));
    }
}

/// For a run on so many `hosts` that has been [`record`]ed.
pub fn require(expected: Transport, log: &RcclLog, hosts: usize, whole: &mut Assessment) {
    let (rival, is_network) = match expected {
        Transport::Rdma => (None, true),
        Transport::Socket => (Some(Transport::Rdma), true),
        Transport::P2p => (Some(Transport::Shm), false),
        Transport::Shm => (Some(Transport::P2p), false),
    };
    if let Some(rival) = rival.filter(|rival| whole.transport.contains(rival)) {
        whole.find(
            Verdict::Fail,
            format_args!("RCCL used {rival}, and {expected} was expected"),
        );
    }
    // A run that has failed needs no more proof.
    if whole.verdict() > Verdict::Slow {
        return;
    }
    if let Some(line) = log.connections.get(&None).filter(|_| is_network) {
        whole.find(
            Verdict::Invalid,
            format_args!("nothing proves that this network is {expected}: {line}"),
        );
        return;
    }
    if whole.transport.contains(&expected) {
        return;
    }
    if is_network && hosts < 2 {
        whole.remark(format_args!(
            "it ran on one host, so `transport: {expected}` was not checked"
        ));
    } else {
        whole.find(
            Verdict::Invalid,
            format_args!("RCCL's log shows no connection by {expected}, which was expected"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(ways: &[&str], expected: Transport, hosts: usize) -> Verdict {
        let mut log = RcclLog::default();
        for way in ways {
            log.line(&format!("NCCL INFO Channel 00 : 0[0] -> 1[0] via {way}"));
        }
        let mut whole = Assessment::default();
        record(&log, Some(expected), &mut whole);
        require(expected, &log, hosts, &mut whole);
        whole.verdict()
    }

    #[test]
    fn rdma_between_hosts_has_to_be_proved() {
        for (ways, hosts, expected) in [
            (&["P2P/IPC", "NET/IB/0"][..], 2, Verdict::Pass),
            (&["NET/IB/0", "NET/Socket/0"], 2, Verdict::Fail),
            (&["NET/Socket/0"], 1, Verdict::Fail),
            (&["NET/IB/0", "NET/UCX/0"], 2, Verdict::Invalid),
            (&["P2P/IPC"], 2, Verdict::Invalid),
            (&[], 2, Verdict::Invalid),
            (&["P2P/IPC"], 1, Verdict::Pass),
        ] {
            assert_eq!(
                verdict(ways, Transport::Rdma, hosts),
                expected,
                "{ways:?} on {hosts}"
            );
        }
        assert_eq!(
            verdict(&["P2P/IPC", "SHM/direct"], Transport::P2p, 1),
            Verdict::Fail
        );
        assert_eq!(verdict(&[], Transport::P2p, 1), Verdict::Invalid);
    }
}
