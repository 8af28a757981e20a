//! Holds the way that RCCL moved the data against `expect.transport`.

use super::assessment::Assessment;
use super::claims::Claim;
use super::output::RcclLog;
use crate::model::case::PlacedCase;
use crate::model::judgement::{Transport, Verdict};
use crate::model::launch::LogRequest;
use crate::model::proof::Exception;

/// When a case has RCCL write its log to a file.
pub fn log_request(placed: &PlacedCase) -> LogRequest {
    if placed.case.expect().transport.is_some() || must_not_fall_back(placed) {
        LogRequest::Needed
    } else if placed.launch.wants_gpus {
        LogRequest::Unasked
    } else {
        LogRequest::Never
    }
}

/// Whether the suite has chosen TCP, by `expect.transport` or by RCCL's own variables.
pub fn asks_for_sockets(placed: &PlacedCase) -> bool {
    let is = |name: &str, value: &str| {
        let own = placed.launch.env.get(name);
        own.is_some_and(|own| own.trim().eq_ignore_ascii_case(value))
    };
    placed.case.expect().transport == Some(Transport::Socket)
        || is("NCCL_IB_DISABLE", "1")
        || is("NCCL_NET", "socket")
}

/// Whether the case runs between hosts that all have working RDMA, and names no transport.
pub fn must_not_fall_back(placed: &PlacedCase) -> bool {
    placed.placement.hosts > 1
        && placed.placement.has_rdma
        && placed.launch.emulated.is_none()
        && placed.case.expect().transport.is_none()
        && !asks_for_sockets(placed)
}

pub fn record(log: &RcclLog, whole: &mut Assessment) {
    whole.transport = log.connections.keys().flatten().copied().collect();
}

/// Records the transports of a case, and settles its claim about them.
pub fn assess(placed: &PlacedCase, log: &RcclLog, whole: &mut Assessment) {
    record(log, whole);
    if let Some(expected) = placed.case.expect().transport {
        require(expected, log, placed.placement.hosts as usize, whole);
    } else if !must_not_fall_back(placed) {
        warn_of_sockets(log, whole);
    } else if whole.transport.contains(&Transport::Socket) {
        let text = format!(
            "RCCL used TCP sockets, though every host has working RDMA{}",
            why_no_rdma(log)
        );
        whole.refute(Claim::NoSocketFallback, Verdict::Invalid, text);
        whole.remark("If sockets are meant, give the suite `expect: {transport: socket}`.");
    } else {
        whole.hold(
            Claim::NoSocketFallback,
            "RCCL's log shows no connection by socket",
        );
    }
}

pub fn warn_of_sockets(log: &RcclLog, whole: &mut Assessment) {
    if whole.transport.contains(&Transport::Socket) {
        whole.remark(format_args!(
            "warning: RCCL used TCP sockets, which are far slower than RDMA{}",
            why_no_rdma(log)
        ));
    }
}

fn why_no_rdma(log: &RcclLog) -> String {
    let line = log.why_no_rdma.as_ref();
    line.map(|line| format!("; the log says: {line}"))
        .unwrap_or_default()
}

fn require(expected: Transport, log: &RcclLog, hosts: usize, whole: &mut Assessment) {
    let claim = Claim::Transport(expected);
    let (rival, is_network) = match expected {
        Transport::Rdma => (Transport::Socket, true),
        Transport::Socket => (Transport::Rdma, true),
        Transport::P2p => (Transport::Shm, false),
        Transport::Shm => (Transport::P2p, false),
    };
    if whole.transport.contains(&rival) {
        let text = match rival {
            Transport::Socket => format!(
                "RCCL used TCP sockets, and RDMA was expected{}",
                why_no_rdma(log)
            ),
            _ => format!("RCCL used {rival}, and {expected} was expected"),
        };
        return whole.refute(claim, Verdict::Fail, text);
    }
    if expected != Transport::Socket {
        warn_of_sockets(log, whole);
    }
    // A run that has failed needs no more proof.
    if whole.verdict() > Verdict::Slow {
        return;
    }
    if let Some(line) = log.connections.get(&None).filter(|_| is_network) {
        whole.doubt(
            claim,
            format_args!("nothing proves that this network is {expected}: {line}"),
        );
    } else if let Some(line) = log.connections.get(&Some(expected)) {
        whole.hold(claim, line);
    } else if is_network && hosts < 2 {
        let why = format!("it ran on one host, so `transport: {expected}` was not checked");
        whole.excuse(claim, Exception::OneHost, why);
    } else {
        whole.doubt(
            claim,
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
        record(&log, &mut whole);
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
