//! Judges the JSON files of rccl-tests: the one document of `-J`, and the records of `-Z json`.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::output::{SizeRange, Table};
use crate::judge::assessment::Assessment;
use crate::model::bench::MAX_RANKS;
use crate::model::judgement::{Measure, Row};

/// Whether a file starts as JSON does, and not as a log whose lines start with a bracket.
pub fn is_json(start: &[u8]) -> bool {
    let letters = start
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace())
        .take(3)
        .collect_vec();
    letters.starts_with(b"{\"") || letters == b"[{\""
}

/// `ranks` is the number of ranks that the file must show.
pub fn assess(json: &[u8], ranks: Option<u32>) -> Assessment {
    read(json, ranks).unwrap_or_else(|error| {
        let mut run = Assessment::default();
        let problem = if error.is_eof() {
            "the JSON is cut short"
        } else {
            "this is not the JSON of rccl-tests"
        };
        run.invalidate(format_args!("{problem}: {error}"));
        run
    })
}

fn read(json: &[u8], ranks: Option<u32>) -> serde_json::Result<Assessment> {
    let mut values: Vec<Value> = serde_json::Deserializer::from_slice(json)
        .into_iter()
        .try_collect()?;
    if let [document] = &values[..]
        && document.get("config").is_some()
    {
        let table = ResultsFile::deserialize(document)?.table();
        return Ok(super::read_saved(&[table], ranks).runs.remove(0));
    }
    if let [Value::Array(list)] = &mut values[..] {
        values = std::mem::take(list);
    }
    let records: Vec<HalfRow> = values.iter().map(HalfRow::deserialize).try_collect()?;
    Ok(assess_records(&records, ranks))
}

/// A number, which some versions write as a string. `N/A` and `null` are none.
fn figure(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

fn finite(value: &Value) -> Option<f64> {
    figure(value).filter(|number| number.is_finite())
}

/// Anything but 0 is wrong, `nan` too.
fn wrong_values(value: &Value) -> Option<f64> {
    figure(value).map(|count| {
        if count >= 0.0 {
            count.min(f64::MAX)
        } else {
            1.0
        }
    })
}

fn series(parts: [&Value; 3]) -> String {
    let mut words = Vec::from(parts.map(|part| match part.as_str() {
        Some(text) => text.trim().to_owned(),
        None => part.to_string(),
    }));
    words.retain(|word| !["", "null", "none", "-1"].contains(&word.as_str()));
    crate::text::printable(&words.join(" ")).into_owned()
}

fn first_wrong_size(rows: &[Row]) -> Option<u64> {
    rows.iter()
        .find(|row| row.halves().any(|half| half.wrong > Some(0.0)))
        .map(|row| row.size)
}

#[derive(Deserialize)]
struct ResultsFile {
    config: Config,
    results: Vec<Value>,
    #[serde(default)]
    out_of_bounds: Value,
    #[serde(default)]
    average_bus_bandwidth: Value,
}

#[derive(Deserialize)]
struct Config {
    nthreads: u32,
    ngpus: u32,
    minimum_bytes: u64,
    maximum_bytes: u64,
    step_factor: Option<u64>,
    step_bytes: Option<u64>,
    #[serde(default)]
    validation: Value,
    /// An entry for each process.
    devices: Vec<Value>,
}

impl ResultsFile {
    fn table(&self) -> Table {
        let config = &self.config;
        let half = |half: &Value| Measure {
            time_us: finite(&half["time"]).or(finite(&half["cpu_time"])),
            algbw: finite(&half["alg_bw"]),
            busbw: finite(&half["bus_bw"]),
            wrong: wrong_values(&half["nwrong"]),
        };
        let mut rows = Vec::new();
        for result in &self.results {
            let mut halves = [&result["out_of_place"], &result["in_place"]]
                .into_iter()
                .filter(|half| half.is_object())
                .map(half);
            rows.push(Row {
                size: result["size"].as_u64().unwrap_or(0),
                count: result["count"].as_u64(),
                series: series([&result["type"], &result["redop"], &result["root"]]),
                first: halves.next().unwrap_or_default(),
                in_place: halves.next(),
            });
        }
        let ranks_per_process = config.nthreads.saturating_mul(config.ngpus);
        let ranks = ranks_per_process.saturating_mul(config.devices.len() as u32);
        let is_false = |okay: &Value| *okay == false || *okay == "false";
        Table {
            sweep: config
                .step_factor
                .or(config.step_bytes)
                .map(|step| SizeRange {
                    min: config.minimum_bytes,
                    max: config.maximum_bytes,
                    step,
                    by_factor: config.step_factor.is_some(),
                }),
            ranks_per_process,
            ranks: (0..ranks.min(MAX_RANKS)).collect(),
            is_unchecked: config.validation == 0,
            has_header: true,
            wrong_size: first_wrong_size(&rows),
            footer_ok: figure(&self.out_of_bounds["count"])
                .map(|count| count == 0.0 && !is_false(&self.out_of_bounds["okay"])),
            avg_busbw: finite(&self.average_bus_bandwidth["bandwidth"]),
            is_under_own_floor: is_false(&self.average_bus_bandwidth["okay"]),
            rows,
            ..Table::default()
        }
    }
}

/// A record of `-Z json` or `-Z csv`: the out-of-place or the in-place half of a row.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct HalfRow {
    name: Value,
    #[serde(default)]
    num_cycle: u64,
    ranks: Option<u32>,
    gpus_per_rank: Option<u32>,
    gpus: Option<u32>,
    size: u64,
    r#type: Value,
    #[serde(default)]
    redop: Value,
    in_place: Value,
    time: Value,
    alg_bw: Value,
    bus_bw: Value,
    #[serde(alias = "#wrong")]
    wrong: Value,
}

fn rows_of(records: &[HalfRow]) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    // The row that an in-place record of this cycle, series and size belongs to.
    let mut open = IndexMap::new();
    for record in records {
        let half = Measure {
            time_us: finite(&record.time),
            algbw: finite(&record.alg_bw),
            busbw: finite(&record.bus_bw),
            wrong: wrong_values(&record.wrong),
        };
        let series = series([&record.name, &record.r#type, &record.redop]);
        let key = (record.num_cycle, series.clone(), record.size);
        let is_in_place = record.in_place == true || figure(&record.in_place) == Some(1.0);
        if let Some(row) = open
            .swap_remove(&key)
            .filter(|_| is_in_place)
            .and_then(|index: usize| rows.get_mut(index))
        {
            row.in_place = Some(half);
            continue;
        }
        if !is_in_place {
            open.insert(key, rows.len());
        }
        rows.push(Row {
            size: record.size,
            series,
            first: half,
            ..Row::default()
        });
    }
    rows
}

/// Records announce no sizes and have no footer, so only a gap among them can show.
pub(super) fn assess_records(records: &[HalfRow], expected: Option<u32>) -> Assessment {
    let rows = rows_of(records);
    let mut run = Assessment::default();
    for record in records {
        let gpus = record.gpus.or(record
            .ranks
            .map(|ranks| ranks.saturating_mul(record.gpus_per_rank.unwrap_or(1))));
        run.ranks = gpus;
        if let Some(expected) = expected.filter(|_| gpus != expected && record.ranks != expected) {
            run.invalidate(format_args!(
                "it had {} ranks, and {expected} were expected",
                gpus.unwrap_or(0)
            ));
            break;
        }
    }
    if let Some(size) = first_wrong_size(&rows) {
        run.find_wrong_values(size);
    }
    if rows.iter().all(|row| row.size == 0) {
        run.invalidate("it has no record with a size above 0");
    }
    let lacks_figures = |row: &Row| {
        row.first.time_us <= Some(0.0)
            || row
                .halves()
                .any(|half| half.time_us.and(half.bandwidth()).is_none())
    };
    if let Some(row) = rows.iter().find(|row| row.size > 0 && lacks_figures(row)) {
        run.invalidate(format_args!(
            "its row for {} bytes has no number for its time or bandwidth",
            row.size
        ));
    }
    if rows.iter().any(|row| row.in_place.is_some())
        && let Some(row) = rows.iter().find(|row| row.in_place.is_none())
    {
        run.invalidate(format_args!(
            "half of its row for {} bytes is missing",
            row.size
        ));
    }
    if let Some(size) = size_before_gap(&rows) {
        run.invalidate(format_args!("a row after that for {size} bytes is missing"));
    }
    if rows
        .iter()
        .all(|row| row.halves().all(|half| half.wrong.is_none()))
    {
        run.remark("values were not checked");
    }
    run.remark("this format does not announce its sizes, so rows that are missing at its end would not show");
    Assessment { rows, ..run }
}

/// Sizes go up by one factor or by one step. Small ones are rounded too coarsely to tell.
fn size_before_gap(rows: &[Row]) -> Option<u64> {
    let sizes = rows
        .iter()
        .map(|row| row.size as f64)
        .filter(|size| *size >= 1024.0)
        .sorted_by(f64::total_cmp)
        .dedup();
    let is_near = |a: f64, b: f64| (a / b - 1.0).abs() < 0.25;
    let (_, size, _) = sizes
        .tuple_windows()
        .find(|(a, b, c)| !is_near(c / b, b / a) && !is_near(c - b, b - a))?;
    Some(size as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::judgement::Verdict;

    #[test]
    fn a_document_is_held_to_what_it_announces() {
        let half = json!({"time": 2.0, "alg_bw": 1.0, "bus_bw": 1.5, "nwrong": 0});
        let row = |size: u64| json!({"size": size, "type": "float", "redop": "sum", "root": "    -1", "out_of_place": half, "in_place": half});
        let whole = json!({
            "config": {"nthreads": 1, "ngpus": 2, "minimum_bytes": 1024, "maximum_bytes": 2048, "step_factor": 2, "devices": [{}, {}]},
            "results": [row(1024), row(2048)],
            "out_of_bounds": {"count": 0, "okay": "true"},
            "average_bus_bandwidth": {"bandwidth": 1.5, "okay": "unchecked"},
        });
        let text = whole.to_string();
        let run = assess(text.as_bytes(), Some(4));
        assert_eq!(
            (run.verdict(), run.ranks, run.rows[1].series.as_str()),
            (Verdict::Pass, Some(4), "float sum")
        );
        assert_eq!(assess(text.as_bytes(), Some(8)).verdict(), Verdict::Invalid);
        assert_eq!(
            assess(&text.as_bytes()[..text.len() - 1], None).verdict(),
            Verdict::Invalid
        );
        for (pointer, value, verdict) in [
            ("/results/1/in_place/nwrong", json!(3), Verdict::Wrong),
            ("/out_of_bounds/count", json!(1), Verdict::Wrong),
            ("/out_of_bounds", json!(null), Verdict::Invalid),
            ("/config/maximum_bytes", json!(4096), Verdict::Invalid),
            ("/average_bus_bandwidth/okay", json!("false"), Verdict::Slow),
        ] {
            let mut edited = whole.clone();
            *edited.pointer_mut(pointer).unwrap() = value;
            assert_eq!(
                assess(edited.to_string().as_bytes(), None).verdict(),
                verdict,
                "{pointer}"
            );
        }
    }

    #[test]
    fn records_are_a_list_or_lines() {
        let record = |(size, in_place): (u64, u8)| {
            json!({"name": "AllReduce", "ranks": 2, "gpusPerRank": 1, "size": size, "type": "float", "redop": "sum",
                "inPlace": in_place, "time": 2.0, "algBw": 1.0, "busBw": 1.0, "wrong": "0"})
        };
        let records = [1024, 2048, 4096, 8192]
            .into_iter()
            .cartesian_product([0, 1])
            .map(record)
            .collect_vec();
        let verdict =
            |records: &[Value]| assess(records.iter().join("\n").as_bytes(), Some(2)).verdict();
        assert_eq!(
            assess(json!(records).to_string().as_bytes(), None)
                .rows
                .len(),
            4
        );
        assert_eq!(verdict(&records), Verdict::Pass);
        assert_eq!(verdict(&records[..7]), Verdict::Invalid);
        assert_eq!(
            verdict(&[&records[..4], &records[6..]].concat()),
            Verdict::Invalid
        );
        let mut wrong = records.clone();
        wrong[3]["wrong"] = json!("nan");
        assert_eq!(verdict(&wrong), Verdict::Wrong);
        assert!(is_json(b" [\n {\"a") && !is_json(b"[node1:12] {\"a"));
    }
}
