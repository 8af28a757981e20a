//! One combination of the values of a matrix or a sweep.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A value for each axis. It is empty where there is no matrix or sweep.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Point(pub BTreeMap<String, String>);

/// The values of each axis.
pub type Axes = BTreeMap<String, Vec<String>>;

impl Point {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text`, and then this point in brackets unless it is empty.
    pub fn after(&self, text: impl Display) -> String {
        if self.is_empty() {
            text.to_string()
        } else {
            format!("{text} [{self}]")
        }
    }
}

impl Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&pairs.join(" "))
    }
}

/// Every combination, or `None` if there are over `most`. With no axes there is one, which is empty.
pub fn combinations(axes: &Axes, most: usize) -> Option<Vec<Point>> {
    if axes.values().map(Vec::len).fold(1, usize::saturating_mul) > most {
        return None;
    }
    let mut points = vec![Point::default()];
    for (name, values) in axes {
        let mut longer = Vec::new();
        for (point, value) in points.iter().cartesian_product(values) {
            let mut point = point.clone();
            point.0.insert(name.clone(), value.clone());
            longer.push(point);
        }
        points = longer;
    }
    Some(points)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_axis_varies_fastest() {
        let axis = |name: &str| (name.to_owned(), vec!["2".to_owned(), "1".to_owned()]);
        let points = combinations(&[axis("a"), axis("b")].into(), 4).unwrap();
        assert_eq!(
            points.iter().join(", "),
            "a=2 b=2, a=2 b=1, a=1 b=2, a=1 b=1"
        );
        assert_eq!(combinations(&Axes::new(), 1), Some(vec![Point::default()]));
        let huge = (0..200).map(|number| axis(&number.to_string())).collect();
        assert_eq!(combinations(&huge, 1000), None);
    }
}
