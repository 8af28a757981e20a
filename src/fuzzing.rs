//! What `.fuzz/` feeds with any bytes: each parser of outside input, and all that goes on to use its result.

use std::sync::{Arc, LazyLock};

use crate::bench::log::Log;
use crate::bench::{Judgement, Run, judge, preflight};
use crate::build::cache::Caches;
use crate::build::{AptSettings, Cores, Options, Session};
use crate::error::Result;
use crate::event::Events;
use crate::host::{GpuChoice, Host, Readings, network};
use crate::launch::Node;
use crate::launch::placement::{Spread, seats};
use crate::replay::Bundle;
use crate::report::{Report, compare, html, junit, table};
use crate::store::{Access, Store};

/// A bench's output.
pub fn log(bytes: &[u8]) {
    let Ok(log) = Log::read(bytes) else { return };
    for ranks in [None, Some(2)] {
        let (whole, _) = judge::saved(&log, ranks);
        table::judgement(&whole);
        draw(&Report { runs: vec![run(whole); 3], ..Report::new("fuzz", false) });
    }
}

/// A host's topology, devices and routes, as its probe prints them.
pub fn topology(bytes: &[u8]) {
    let readings = Readings::parse(&String::from_utf8_lossy(bytes));
    let _ = network::choose(&[("a", readings.interfaces())], None);
    let choice = GpuChoice { indices: None, visible: readings.visible.clone() };
    let host = Host::new("/nonexistent".into(), readings);
    let _ = (host.findings(1), host.allocate(&choice, 1).and_then(|allocation| allocation.auto_targets()));
}

/// A replay bundle, as far as it is read before anything runs.
pub fn bundle(bytes: &[u8]) {
    static SESSION: LazyLock<Result<Session>> = LazyLock::new(|| {
        let events = Events::new(|_| ());
        let store = Store::open(&std::env::temp_dir().join("rocstack-fuzzing"), Access::Shared, &events)?;
        let caches = Caches::new(&[], &[], &Default::default(), true);
        Ok(Session::new(Arc::new(store), events, Cores::given(1), true, AptSettings::default(), caches))
    });
    let open = || {
        let session = SESSION.as_ref().map_err(Clone::clone)?;
        let folder = session.store.scratch_dir()?;
        fs_err::write(folder.path().join("bundle"), bytes)?;
        let bundle = Bundle::open(session, &folder.path().join("bundle"))?;
        draw(&bundle.report);
        let host = Host::new("/nonexistent".into(), Readings::default());
        let node = Node { name: String::new(), host, allocation: Default::default() };
        for job in &bundle.manifest.jobs {
            let fitted = preflight::fit(job, &[&node], Spread::default(), &bundle.targets());
            if fitted.obstacle.is_none() {
                seats(&fitted.job.launch, &[&node], job.gpus_per_rank, &[]);
                fitted.job.launch.command();
            }
        }
        bundle.builder(Options::default(), &Default::default()).map(drop)
    };
    let _: Result<()> = open();
}

fn run(judgement: Judgement) -> Run {
    Run {
        suite: "suite".into(),
        bin: "bin".into(),
        repeat: 1,
        log: String::new(),
        judgement,
        emulated: false,
        slower_than_baseline: false,
        seconds: 0.0,
        status: None,
        command: Vec::new(),
        env: Default::default(),
        files: Vec::new(),
        trace: Vec::new(),
        log_tail: None,
        host_trouble: false,
        placement: Vec::new(),
    }
}

fn draw(report: &Report) {
    let comparison = compare::compare(report, report);
    let _ = (html::report(report), junit::render(report), html::comparison(&comparison, ["a", "b"]));
    let _ = (table::summary(report, "out".as_ref()), table::markdown(report), comparison.to_string());
}

#[cfg(test)]
mod tests {
    /// Each file there once made its parser panic, hang or run out of memory, or is a seed.
    #[test]
    fn what_fuzzing_has_found_stays_harmless() {
        let targets =
            [("log", super::log as fn(&[u8])), ("topology", super::topology), ("bundle", super::bundle)];
        for (name, target) in targets {
            let files =
                std::fs::read_dir(format!("{}/tests/fuzzed/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            assert!(files.map(|file| target(&std::fs::read(file.unwrap().path()).unwrap())).count() > 0);
        }
    }
}
