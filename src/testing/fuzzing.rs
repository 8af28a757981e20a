//! What `tests/fuzz/` feeds with any bytes: each parser of outside input, and all that goes on to use its result.

use std::sync::LazyLock;

use crate::analysis::compare::compare;
use crate::bench::place::place;
use crate::builder::{BuildContext, BuildOptions};
use crate::error::Result;
use crate::event::Events;
use crate::host::select::{self, GpuChoice};
use crate::host::{Host, HostFiles, HostInfo, network};
use crate::judge::verdict;
use crate::launch::placement::place_ranks;
use crate::launch::{argv, launch_for};
use crate::model::report::{CaseResult, Report};
use crate::model::request::RunRequest;
use crate::packages::AptSettings;
use crate::replay::Bundle;
use crate::replay::cases::with_flags;
use crate::report::{html, junit, markdown, terminal};
use crate::session::Session;
use crate::store::{Access, Store};

/// A bench's output.
pub fn log(bytes: &[u8]) {
    for ranks in [None, Some(2)] {
        let Ok(judgement) = verdict::of_file(bytes, ranks).map(|output| output.whole) else {
            return;
        };
        terminal::judgement(&judgement);
        let result = CaseResult {
            suite: "suite".into(),
            bin: "bin".into(),
            repeat: 1,
            judgement,
            ..CaseResult::default()
        };
        draw(&Report {
            runs: vec![result; 3],
            ..Report::new("fuzz")
        });
    }
}

/// A host's topology, devices and routes, as its probe prints them.
pub fn topology(bytes: &[u8]) {
    let files = HostFiles::parse(&String::from_utf8_lossy(bytes));
    let _ = network::choose(&[("a", files.interfaces())], None);
    let choice = GpuChoice {
        indices: None,
        visible: files.visible.clone(),
        visible_to_hip: files.visible.clone(),
    };
    let info = HostInfo::new("/nonexistent".into(), files);
    crate::doctor::host::machine(&info, 1);
    let _ = select::choose(&info, &choice, 1).and_then(|selection| selection.auto_targets());
}

/// A replay bundle, as far as it is read before anything runs.
pub fn bundle(bytes: &[u8]) {
    let _ = open_bundle(bytes);
}

fn open_bundle(bytes: &[u8]) -> Result<()> {
    static CONTEXT: LazyLock<Result<BuildContext>> = LazyLock::new(|| {
        let events = Events::new(|_| ());
        let store = Store::open(
            &std::env::temp_dir().join("rocstack-fuzzing"),
            Access::Shared,
            &events,
        )?;
        let session = Session {
            is_offline: true,
            ..Session::new(store, events, Default::default())
        };
        Ok(BuildContext::new(session, &[], &[], AptSettings::default()))
    });
    let context = CONTEXT.as_ref().map_err(Clone::clone)?;
    let folder = context.session.store.scratch_dir()?;
    fs_err::write(folder.path().join("bundle"), bytes)?;
    let bundle = Bundle::open(context, &folder.path().join("bundle"))?;
    draw(&bundle.report);
    let hosts = [Host::alone(HostInfo::new(
        "/nonexistent".into(),
        HostFiles::default(),
    ))];
    for case in &with_flags(&bundle.manifest, &RunRequest::default())? {
        if let Ok(placement) = place(&case.asked, &hosts, &bundle.targets()) {
            let launch = launch_for(&case.asked, &placement, &Default::default());
            place_ranks(&launch, case.asked.gpu_need, &hosts, &[]);
            argv::command(&launch, &hosts, 0);
        }
    }
    bundle.builder(BuildOptions::default())?;
    Ok(())
}

fn draw(report: &Report) {
    let comparison = compare(report, report);
    let report = std::slice::from_ref(report);
    let _ = html::report(report);
    let _ = html::comparison(&comparison, Default::default());
    let _ = junit::render(report);
    terminal::summary(report, "out".as_ref());
    terminal::comparison(&comparison);
    markdown::render(report);
}

#[cfg(test)]
mod tests {
    /// Each file there once made its parser panic, hang or run out of memory, or is a seed.
    #[test]
    fn what_fuzzing_has_found_stays_harmless() {
        let targets = [
            ("log", super::log as fn(&[u8])),
            ("topology", super::topology),
            ("bundle", super::bundle),
        ];
        for (name, target) in targets {
            let folder = format!("{}/tests/fuzzed/{name}", env!("CARGO_MANIFEST_DIR"));
            let files: Vec<_> = std::fs::read_dir(folder).unwrap().collect();
            assert!(!files.is_empty());
            for file in files {
                target(&std::fs::read(file.unwrap().path()).unwrap());
            }
        }
    }
}
