//! The scatter of a case's repeats, for the summary's table.

pub use super::speed::median;
use super::speed::quantile;
use crate::format::comparison::Sample;
use crate::format::judgement::Measure;

pub struct Repeats {
    pub sample: Sample,
}

impl Repeats {
    pub fn new(measures: &[Measure]) -> Self {
        let speed = |measure: &Measure| measure.time_us.map(f64::recip).or(measure.bandwidth());
        Self::of_speeds(measures.iter().filter_map(speed))
    }

    pub fn of_speeds(speeds: impl Iterator<Item = f64>) -> Self {
        let speeds: Vec<f64> = speeds.filter(|v| *v > 0.0 && v.is_finite()).collect();
        let at = |fraction| quantile(speeds.iter().copied(), fraction);
        let scatter = || Some((at(1.0)? - at(0.0)?) / at(0.5)? * 100.0);
        let sample = Sample {
            samples: speeds.len(),
            time_us: None,
            busbw: None,
            scatter_percent: scatter(),
        };
        Self { sample }
    }
}
