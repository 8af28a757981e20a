//! Judges the CSV file of rccl-tests' `-Z csv`, whose rows are the records of `-Z json`.

use csv::{ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::json::{HalfRow, assess_records};
use crate::judge::assessment::Assessment;
use crate::judge::programs::MAX_ROWS;

/// Whether a file starts with the header of rccl-tests' CSV.
pub fn is_csv(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start).to_lowercase();
    let header = start.trim_start().lines().next().unwrap_or_default();
    let has = |name: &str| {
        let mut headings = header.split(',');
        headings.any(|heading| heading.trim().trim_matches('"') == name)
    };
    has("collective") && has("inplace") && has("busbw")
}

/// `ranks` is the number of ranks that the file must show.
pub fn assess(csv: &[u8], ranks: Option<u32>) -> Assessment {
    let mut records = Vec::new();
    let outcome = read(csv, &mut records);
    // The rows before a damaged one may have wrong values, which is the worse finding.
    let mut run = assess_records(&records, ranks);
    if let Err(problem) = outcome {
        run.invalidate(problem);
    }
    run
}

fn read(csv: &[u8], records: &mut Vec<HalfRow>) -> Result<(), String> {
    let damaged = |error: csv::Error| format!("the CSV is damaged: {error}");
    let mut reader = ReaderBuilder::new()
        .flexible(true)
        .trim(Trim::All)
        .from_reader(csv.trim_ascii_start());
    let header = reader.headers().map_err(damaged)?.clone();
    let mut columns: Vec<String> = header.iter().map(field_name).collect();
    for (row, number) in reader.records().zip(1..) {
        let row = row.map_err(damaged)?;
        // Files that were joined with `cat` repeat the header.
        if row == header || row.iter().all(str::is_empty) {
            continue;
        }
        if records.len() == 2 * MAX_ROWS {
            return Err(format!(
                "the CSV was read only as far as its first {MAX_ROWS} sizes"
            ));
        }
        if records.is_empty() && row.len() == columns.len() + 1 {
            add_unnamed_nodes(&mut columns);
        }
        if row.len() != columns.len() {
            return Err(format!(
                "row {number} of the CSV has {} of {} cells",
                row.len(),
                columns.len()
            ));
        }
        let record = record(&columns, &row);
        records.push(record.map_err(|why| format!("row {number} of the CSV is damaged: {why}"))?);
    }
    Ok(())
}

/// With MPI, rccl-tests writes the number of nodes before the ranks, and leaves it out of the header.
fn add_unnamed_nodes(columns: &mut Vec<String>) {
    if !columns.iter().any(|name| name == "nodes")
        && let Some(ranks) = columns.iter().position(|name| name == "ranks")
    {
        columns.insert(ranks, "nodes".to_owned());
    }
}

/// The name that the JSON has for a column.
fn field_name(heading: &str) -> String {
    let heading = heading.trim_matches('"').to_lowercase();
    let name = match heading.as_str() {
        "collective" => "name",
        "numcycle" => "numCycle",
        "gpusperrank" => "gpusPerRank",
        "inplace" => "inPlace",
        "algbw" => "algBw",
        "busbw" => "busBw",
        "#wrong" => "wrong",
        other => other,
    };
    name.to_owned()
}

fn record(columns: &[String], row: &StringRecord) -> Result<HalfRow, String> {
    let mut fields = Map::new();
    for (name, cell) in columns.iter().zip(row) {
        // Older versions put a space before a quote, which then stays in the cell.
        let cell = cell.trim_matches('"');
        if name == "wrong" && cell != "N/A" && cell.parse::<f64>().is_err() {
            return Err("its #wrong is no number".to_owned());
        }
        let value = cell.parse::<u64>().map_or(Value::from(cell), Value::from);
        fields.insert(name.clone(), value);
    }
    HalfRow::deserialize(Value::Object(fields)).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::verdict::of_file;
    use crate::model::judgement::{Judgement, Verdict};

    const HEADER: &str = "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong\n";

    /// `layout` is the cells between the collective and the size.
    fn rows(layout: &str) -> String {
        let mut text = String::new();
        for size in [1024, 2048, 4096, 8192] {
            for in_place in [0, 1] {
                text += &format!(
                    "0,\"AllReduce\",{layout},{size},\"float\",\"sum\",{in_place},20.5,1.5,2.5,\"0\"\n"
                );
            }
        }
        text
    }

    fn judge(text: &str, ranks: u32) -> Judgement {
        of_file(text.as_bytes(), Some(ranks)).unwrap().whole
    }

    #[test]
    fn every_layout_gives_the_same_rows() {
        let with_mpi = HEADER.to_owned() + &rows("2,16,8,1");
        for text in [
            with_mpi.clone(),
            with_mpi.replace(',', ", "),
            format!("\u{feff}{}\r\n", with_mpi.replace('\n', "\r\n")),
            HEADER.to_owned() + &rows("16,8,1"),
            HEADER.replace("ranks,", "nodes,ranks,") + &rows("2,16,8,1"),
            HEADER.replace("ranks,rankspernode,gpusperrank", "gpus") + &rows("16"),
        ] {
            let run = judge(&text, 16);
            assert_eq!(
                (run.verdict, run.ranks, run.rows.len()),
                (Verdict::Pass, Some(16), 4),
                "{text}"
            );
            assert_eq!(run.rows[3].series, "AllReduce float sum");
            assert_eq!(run.rows[3].in_place.unwrap().busbw, Some(2.5));
            assert_eq!(judge(&text, 2).verdict, Verdict::Invalid);
        }
        assert_eq!(judge(&with_mpi.repeat(2), 16).rows.len(), 8);
    }

    #[test]
    fn a_file_that_is_cut_or_wrong_never_passes() {
        let whole = HEADER.to_owned() + &rows("1,8,8,1");
        for cut in 3..60 {
            let text = &whole[..whole.len() - cut];
            assert_eq!(judge(text, 8).verdict, Verdict::Invalid, "{text}");
        }
        assert_eq!(judge(HEADER, 8).verdict, Verdict::Invalid);
        let wrong = whole.replacen("\"0\"", "\"12\"", 1);
        assert_eq!(judge(&wrong, 8).verdict, Verdict::Wrong);
        assert_eq!(judge(&wrong[..wrong.len() - 9], 8).verdict, Verdict::Wrong);
        assert!(!is_csv(b"# size count type redop time algbw busbw #wrong"));
    }
}
