//! Hosts, cases and results with given figures, for unit tests.

use crate::bench::cases::expand;
use crate::host::select::GpuSelection;
use crate::host::{Host, HostFiles, HostInfo};
use crate::launch::launch_for;
use crate::model::bench::{Bench, Program, Settings, Suite};
use crate::model::case::{Case, CaseId, PlacedCase};
use crate::model::host::Gpu;
use crate::model::judgement::{Measure, Row, Verdict};
use crate::model::metric::{Better, Metric};
use crate::model::report::CaseResult;
use crate::model::request::RunRequest;
use crate::model::workload::Placement;
use crate::oci::image::Env;

pub fn id(suite: &str) -> CaseId {
    CaseId {
        suite: suite.into(),
        bin: "b".into(),
        sweep: Default::default(),
    }
}

/// A pass with a row for each time. The sizes double from 1 MiB.
pub fn table_result(suite: &str, times: impl IntoIterator<Item = f64>) -> CaseResult {
    let mut result = CaseResult::new(id(suite), 1);
    result.judgement.verdict = Verdict::Pass;
    for (time, power) in times.into_iter().zip(20..) {
        result.judgement.rows.push(Row {
            size: 1 << power,
            first: Measure {
                time_us: Some(time),
                ..Measure::default()
            },
            ..Row::default()
        });
    }
    result
}

/// A pass with the one metric `m`.
pub fn metric_result(suite: &str, value: f64, better: Better) -> CaseResult {
    let mut result = table_result(suite, []);
    result.judgement.metrics.push(Metric {
        name: "m".into(),
        value,
        unit: String::new(),
        better: Some(better),
    });
    result
}

/// A host that stands alone, with GPUs of these targets.
pub fn host(gfx: &[&str]) -> Host {
    let gpu = |(index, gfx): (usize, &&str)| Gpu {
        index,
        gfx: gfx.to_string(),
        render_node: String::new(),
        partitions: 1,
        xgmi_peers: Default::default(),
        unique_id: 0,
    };
    let selection = GpuSelection {
        gpus: gfx.iter().enumerate().map(gpu).collect(),
        ..GpuSelection::default()
    };
    Host {
        selection,
        ..Host::alone(HostInfo::new("/".into(), HostFiles::default()))
    }
}

/// The case of a suite that has these settings and runs `program`.
pub fn case(mut settings: Settings) -> Case {
    settings.program = Some(Program::Bins(vec!["program".into()]));
    let suite = Suite {
        name: "s".into(),
        settings,
    };
    let bench = Bench {
        suites: vec![suite],
        ..Bench::default()
    };
    expand(&bench, &RunRequest::default()).unwrap().remove(0)
}

/// A case with the ranks that it names, on no host in particular.
pub fn placed(case: Case) -> PlacedCase {
    let placement = Placement::nominal(&case.asked);
    PlacedCase {
        launch: launch_for(&case.asked, &placement, &Env::new()),
        case,
        placement,
        overrides: Default::default(),
    }
}
