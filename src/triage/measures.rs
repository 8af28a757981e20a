//! The few speeds by which one trial is held against the others.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::speed::repeats::Repeats;
use crate::analysis::speed::{LogSpeed, Series, speeds};
use crate::model::judgement::Judgement;

/// Each metric, and the mean of each third of the sizes of each series.
pub fn measures(judgement: &Judgement) -> BTreeMap<String, LogSpeed> {
    let mut measures = BTreeMap::new();
    for (series, sizes) in speeds([judgement]) {
        let all = sizes
            .values()
            .map(|readings| Repeats(readings).speed())
            .collect_vec();
        let (name, is_in_place) = match series {
            Series::Table { name, is_in_place } => (name, is_in_place),
            Series::Metric { name, .. } => {
                measures.insert(name, all[0]);
                continue;
            }
        };
        let third = all.len().div_ceil(3);
        let spare = all.len() - third;
        for (which, start) in [
            ("small", 0),
            ("middle", spare.div_ceil(2)),
            ("large", spare),
        ] {
            let half = if is_in_place { "in place" } else { "" };
            let words = [&format!("{which} sizes"), &name, half];
            let words = words.iter().filter(|word| !word.is_empty()).join(", ");
            let sum: f64 = all[start..start + third].iter().sum();
            measures.insert(words, sum / third as f64);
        }
    }
    measures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::samples::table_result;

    #[test]
    fn a_slow_row_shows_in_any_place_and_in_either_half() {
        for sizes in 1..12 {
            let mut healthy = table_result("s", vec![1.0; sizes]).judgement;
            for row in &mut healthy.rows {
                row.in_place = Some(row.first);
            }
            for (row, is_in_place) in (0..sizes).cartesian_product([false, true]) {
                let mut slow = healthy.clone();
                let row = &mut slow.rows[row];
                let half = row.in_place.as_mut().filter(|_| is_in_place);
                half.unwrap_or(&mut row.first).time_us = Some(10.0);
                let mut slower = measures(&slow);
                slower.retain(|_, speed| *speed < 0.0);
                assert!(!slower.is_empty());
                assert!(
                    slower
                        .keys()
                        .all(|name| name.ends_with("in place") == is_in_place)
                );
            }
        }
    }
}
