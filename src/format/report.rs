//! `report.json`, in each of its versions.

use super::parse_versioned;
use crate::error::{Error, Result};
use crate::model::report::{FORMAT, Report};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The report of a recipe with a matrix. Its paths are relative to the output folder of all variants.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MatrixReport {
    format: u32,
    pub variants: Vec<Report>,
}

impl MatrixReport {
    pub fn new(variants: Vec<Report>) -> Self {
        Self {
            format: FORMAT,
            variants,
        }
    }
}

/// A report for each variant of a matrix, or the one of any other run.
pub fn parse_reports(json: &str) -> Result<Vec<Report>> {
    // Nearly every file is a plain report that can be read in one pass.
    if let Ok(report) = serde_json::from_str::<Report>(json)
        && report.format <= FORMAT
    {
        return Ok(vec![report]);
    }
    #[derive(Deserialize)]
    struct Head {
        variants: Option<serde::de::IgnoredAny>,
    }
    if parse_versioned::<Head>(json, FORMAT)?.variants.is_none() {
        return Ok(vec![parse_report(json)?]);
    }
    let MatrixReport { variants, .. } = parse_versioned(json, FORMAT)?;
    if variants.is_empty() {
        return Err(Error::input("it has no variants"));
    }
    Ok(variants)
}

/// The report of one variant, or of a run with no matrix.
pub fn parse_report(json: &str) -> Result<Report> {
    parse_versioned(json, FORMAT)
}

/// What `report.json` holds, and `run --json` prints.
#[derive(Serialize)]
#[serde(untagged)]
pub enum ReportFile {
    Plain(Box<Report>),
    Matrix(MatrixReport),
}

impl ReportFile {
    pub fn new(mut reports: Vec<Report>, is_flat: bool) -> Self {
        match reports.pop_if(|_| is_flat) {
            Some(only) => Self::Plain(only.into()),
            None => Self::Matrix(MatrixReport::new(reports)),
        }
    }
}
