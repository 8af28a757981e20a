//! Results with given figures, for unit tests.

use crate::model::case::CaseId;
use crate::model::judgement::{Measure, Row, Verdict};
use crate::model::metric::{Better, Metric};
use crate::model::report::CaseResult;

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
